//! Results go to standard output, for people or for scripts. Everything else goes to standard error.

mod progress;
mod style;
mod table;

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::ops::ControlFlow;

use serde::Serialize;

pub use self::progress::Progress;
pub use self::style::Tone;
use self::style::{printable, wants_colour};
pub use self::table::Table;
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
    Yaml,
}

impl Format {
    /// A command's whole result.
    pub fn print(self, result: &(impl Serialize + Display)) -> Result<()> {
        let text = match self {
            Self::Text => Ok(printable(result, wants_colour(&io::stdout()))),
            Self::Json => serde_json::to_string_pretty(result).map_err(io::Error::other),
            Self::Yaml => serde_saphyr::to_string(result).map_err(io::Error::other),
        };
        write(text).map(drop)
    }

    /// One of many: a line, or a YAML document. Breaks once nobody reads them.
    pub fn print_item(self, item: &(impl Serialize + Display)) -> Result<ControlFlow<()>> {
        write(match self {
            Self::Text => Ok(printable(item, wants_colour(&io::stdout()))),
            Self::Json => serde_json::to_string(item).map_err(io::Error::other),
            Self::Yaml => serde_saphyr::to_string(item).map(|yaml| format!("---\n{yaml}")).map_err(io::Error::other),
        })
    }
}

/// `1 pod`, `2 pods`, `2 addresses`.
pub fn counted(count: usize, noun: &str) -> String {
    match count {
        1 => format!("1 {noun}"),
        _ if noun.ends_with('s') => format!("{count} {noun}es"),
        _ => format!("{count} {noun}s"),
    }
}

/// `a, b, c, d, e and 3 more`.
pub fn some_of(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let named = items.by_ref().take(5).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

pub fn notice(text: impl Display) {
    let _ = progress::pausing(|| writeln!(io::stderr(), "{}", printable(&text, wants_colour(&io::stderr()))));
}

pub fn write(text: io::Result<String>) -> Result<ControlFlow<()>> {
    match text.and_then(|text| writeln!(io::stdout(), "{}", text.trim_end())) {
        Ok(()) => Ok(ControlFlow::Continue(())),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(ControlFlow::Break(())),
        Err(error) => Err(Error::Output(error)),
    }
}
