//! The catalogue. Each group is a table of rules, followed by the code that tries them.

mod add;
mod chain;
mod check;
mod connect;
mod del;
mod delegate;
mod error;
mod gc;
mod leftover;
mod parallel;
mod reservation;
mod result;
mod status;
mod version;

pub use version::claimed_by;

use crate::lab::Lab;
use crate::protocol::Version;
use crate::verdict::Verdict;

const GROUPS: [&[Check]; 13] = [
    version::CHECKS,
    add::CHECKS,
    result::CHECKS,
    error::CHECKS,
    del::CHECKS,
    check::CHECKS,
    status::CHECKS,
    gc::CHECKS,
    chain::CHECKS,
    delegate::CHECKS,
    parallel::CHECKS,
    connect::CHECKS,
    leftover::CHECKS,
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    /// The specification says "must", or the rule follows from one of its definitions.
    Must,
    /// It says "should", or only implies the rule.
    Should,
}

impl Level {
    pub const ALL: [Self; 2] = [Self::Must, Self::Should];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Must => "MUST",
            Self::Should => "SHOULD",
        }
    }
}

pub struct Check {
    /// The group and a name, such as `del.repeated`.
    pub id: &'static str,
    pub level: Level,
    /// The number of a section of specification 1.1.0, and a heading in it.
    pub section: &'static str,
    pub rule: &'static str,
    /// A plugin that claims no version this new is not held to the rule.
    pub since: Version,
    pub run: fn(&Lab) -> Verdict,
}

const fn must(id: &'static str, section: &'static str, rule: &'static str, run: fn(&Lab) -> Verdict) -> Check {
    Check { id, level: Level::Must, section, rule, since: Version::V0_1_0, run }
}

const fn should(id: &'static str, section: &'static str, rule: &'static str, run: fn(&Lab) -> Verdict) -> Check {
    Check { level: Level::Should, ..must(id, section, rule, run) }
}

impl Check {
    const fn since(self, since: Version) -> Self {
        Self { since, ..self }
    }

    pub fn needs_working_add(&self) -> bool {
        !matches!(self.id, "version.reported" | "version.echoed" | "add.succeeds")
    }

    fn answers_to(&self, name: &str) -> bool {
        self.id == name || self.id.split_once('.').is_some_and(|(group, _)| group == name)
    }
}

pub fn all() -> impl Iterator<Item = &'static Check> {
    GROUPS.into_iter().flatten()
}

#[derive(Debug, thiserror::Error)]
pub enum SelectionError {
    #[error("no check or group is called {0:?}; `cni-conformance list` shows them")]
    Unknown(String),
    #[error("--skip leaves no check to run")]
    Empty,
}

pub fn select(only: &[String], skip: &[String]) -> Result<Vec<&'static Check>, SelectionError> {
    if let Some(unknown) = only.iter().chain(skip).find(|name| !all().any(|check| check.answers_to(name.trim()))) {
        return Err(SelectionError::Unknown(unknown.clone()));
    }
    let among = |names: &[String], check: &Check| names.iter().any(|name| check.answers_to(name.trim()));
    let selected: Vec<_> =
        all().filter(|check| (only.is_empty() || among(only, check)) && !among(skip, check)).collect();
    if selected.is_empty() { Err(SelectionError::Empty) } else { Ok(selected) }
}
