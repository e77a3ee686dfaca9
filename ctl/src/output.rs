//! Results go to standard output, for people or for scripts. Everything else goes to standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::ops::ControlFlow;

use serde::Serialize;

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
            Self::Text => Ok(printable(result)),
            Self::Json => serde_json::to_string_pretty(result).map_err(io::Error::other),
            Self::Yaml => serde_saphyr::to_string(result).map_err(io::Error::other),
        };
        write(text).map(drop)
    }

    /// One of many: a line, or a YAML document. Breaks once nobody reads them.
    pub fn print_item(self, item: &(impl Serialize + Display)) -> Result<ControlFlow<()>> {
        write(match self {
            Self::Text => Ok(printable(item)),
            Self::Json => serde_json::to_string(item).map_err(io::Error::other),
            Self::Yaml => serde_saphyr::to_string(item).map(|yaml| format!("---\n{yaml}")).map_err(io::Error::other),
        })
    }
}

pub fn notice(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&text));
}

fn write(text: io::Result<String>) -> Result<ControlFlow<()>> {
    match text.and_then(|text| writeln!(io::stdout(), "{}", text.trim_end())) {
        Ok(()) => Ok(ControlFlow::Continue(())),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(ControlFlow::Break(())),
        Err(error) => Err(Error::Output(error)),
    }
}

/// Names come from files and from other people's objects, and must not drive the terminal.
fn printable(text: &impl Display) -> String {
    let mut safe = String::new();
    for character in text.to_string().chars() {
        match character {
            '\n' => safe.push(character),
            _ if character.is_control() => safe.extend(character.escape_default()),
            _ => safe.push(character),
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_escape_sequence_is_shown_and_not_obeyed() {
        assert_eq!(super::printable(&"a\u{1b}[2J\rb\né"), "a\\u{1b}[2J\\rb\né");
    }
}
