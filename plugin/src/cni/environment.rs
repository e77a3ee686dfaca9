use std::env;

use super::Version;
use crate::error::{Error, Result};

/// Looks up an environment variable. An empty one is absent.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

pub fn process_variables(name: &str) -> Option<String> {
    env::var_os(name).map(|value| value.to_string_lossy().into_owned()).filter(|value| !value.is_empty())
}

/// A runtime that forgets `CNI_COMMAND` gets an error object; only a person gets the usage.
pub fn is_called_by_runtime() -> bool {
    ["CNI_COMMAND", "CNI_CONTAINERID", "CNI_NETNS", "CNI_IFNAME"].iter().any(|name| process_variables(name).is_some())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Add,
    Del,
    Check,
    Gc,
    Status,
    Version,
}

impl Command {
    pub fn from_environment(variables: Variables<'_>) -> Result<Self> {
        let text = variables("CNI_COMMAND").unwrap_or_default();
        let all = [Self::Add, Self::Del, Self::Check, Self::Gc, Self::Status, Self::Version];
        all.into_iter().find(|command| command.as_str() == text).ok_or_else(|| {
            Error::Environment(format!(
                "CNI_COMMAND is {text:?}; set it to one of {}",
                all.map(Self::as_str).join(", ")
            ))
        })
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Add => "ADD",
            Self::Del => "DEL",
            Self::Check => "CHECK",
            Self::Gc => "GC",
            Self::Status => "STATUS",
            Self::Version => "VERSION",
        }
    }

    /// Checks that the command exists in this version, and has the variables that it needs.
    pub fn check(self, version: Version, variables: Variables<'_>) -> Result<()> {
        let (since, required): (Version, &[&str]) = match self {
            Self::Add => (Version::V0_1_0, &["CNI_CONTAINERID", "CNI_NETNS", "CNI_IFNAME"]),
            Self::Del => (Version::V0_1_0, &["CNI_CONTAINERID", "CNI_IFNAME"]),
            Self::Check => (Version::V0_4_0, &["CNI_CONTAINERID", "CNI_NETNS", "CNI_IFNAME"]),
            Self::Gc | Self::Status => (Version::V1_1_0, &[]),
            Self::Version => (Version::V0_1_0, &[]),
        };
        let command = self.as_str();
        if version < since {
            return Err(Error::Version(format!("cniVersion {version} has no {command}; set it to {since} or later")));
        }
        let missing: Vec<&str> = required.iter().copied().filter(|name| variables(name).is_none()).collect();
        if missing.is_empty() {
            return Ok(());
        }
        Err(Error::Environment(format!("{command} lacks {}; the runtime must set that", missing.join(" and "))))
    }
}
