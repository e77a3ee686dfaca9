//! One line for each message, on standard error.

use std::io::Write;

use jiff::Timestamp;
use log::{LevelFilter, Log, Metadata, Record};
use tortie_datastore::printable;

struct Logger;

pub fn start_logging(level: LevelFilter) {
    let _ = log::set_logger(&Logger);
    log::set_max_level(level);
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
