//! The outcome of a run, and the forms that it is written in.

mod json;
mod junit;
mod table;

use std::time::Duration;

pub use table::catalogue;

use crate::checks::{Check, Level};
use crate::protocol::Version;
use crate::verdict::{Stop, Verdict};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Junit,
}

pub struct Report {
    pub network: String,
    pub plugins: Vec<String>,
    pub claimed: Vec<Version>,
    /// The version that the checks spoke, bar those about one version.
    pub version: Version,
    /// What to do about a plugin that does not work at all.
    pub note: Option<String>,
    pub findings: Vec<Finding>,
}

pub struct Finding {
    pub check: &'static Check,
    pub verdict: Verdict,
    pub time: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
enum Outcome {
    Pass,
    Fail,
    NotApplicable,
    Blocked,
}

impl Finding {
    fn outcome(&self) -> Outcome {
        match self.verdict {
            Ok(()) => Outcome::Pass,
            Err(Stop::Fail(_)) => Outcome::Fail,
            Err(Stop::NotApplicable(_)) => Outcome::NotApplicable,
            Err(Stop::Blocked(_)) => Outcome::Blocked,
        }
    }

    fn reason(&self) -> Option<&str> {
        let (Stop::Fail(reason) | Stop::NotApplicable(reason) | Stop::Blocked(reason)) = self.verdict.as_ref().err()?;
        Some(reason)
    }
}

impl Report {
    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Table => table::render(self),
            Format::Json => json::render(self),
            Format::Junit => junit::render(self),
        }
    }

    pub fn exit_code(&self, strict: bool) -> u8 {
        let any = |level, outcome| self.count(level, outcome) > 0;
        if any(Level::Must, Outcome::Fail) || (strict && any(Level::Should, Outcome::Fail)) {
            1
        } else if any(Level::Must, Outcome::Blocked) || any(Level::Should, Outcome::Blocked) {
            3
        } else {
            0
        }
    }

    fn at(&self, level: Level) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(move |finding| finding.check.level == level)
    }

    fn count(&self, level: Level, outcome: Outcome) -> usize {
        self.at(level).filter(|finding| finding.outcome() == outcome).count()
    }
}

/// Spells out line breaks, terminal escapes and whatever else does not print, so that a plugin's text stays text.
pub fn printable(text: &str) -> String {
    let spell = |c: char| if "\"'\\".contains(c) { c.to_string() } else { c.escape_debug().to_string() };
    text.chars().map(spell).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_would_steer_a_terminal_is_spelt_out_and_the_rest_is_kept() {
        assert_eq!(printable("a\x1b[2J\r\n\u{9b}\u{202e}\u{ffff}"), r"a\u{1b}[2J\r\n\u{9b}\u{202e}\u{ffff}");
        assert_eq!(printable(r#"café "网络" C:\x"#), r#"café "网络" C:\x"#);
    }
}
