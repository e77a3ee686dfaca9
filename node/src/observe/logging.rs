//! One line for each message, on standard error.

use std::io::Write;

use jiff::Timestamp;
use log::{LevelFilter, Log, Metadata, Record};

struct Logger;

pub fn start_logging(level: LevelFilter) {
    let _ = log::set_logger(&Logger);
    log::set_max_level(level);
}

/// Keeps what came from outside from forging a line or driving a terminal.
pub(super) fn printable(text: &str) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut line, c| {
        if c.is_control() {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
        line
    })
}

impl Log for Logger {
    /// Other crates' messages are dropped: they may hold headers or keys.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("tortie")
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            let line =
                format!("{:.3} {} {}\n", Timestamp::now(), record.level(), printable(&record.args().to_string()));
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
    }

    fn flush(&self) {}
}
