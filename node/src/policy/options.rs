use std::time::Duration;

use clap::{ArgAction, ValueEnum};

use crate::error::Error;

#[derive(Debug, clap::Args)]
#[group(id = "policy")]
#[command(next_help_heading = "Policy")]
pub struct Options {
    /// What to do with NetworkPolicy [default: enforce, or off where there is no Kubernetes]
    #[arg(long = "policy", id = "policy_mode", env = "TORTIE_POLICY", value_name = "MODE", ignore_case = true)]
    mode: Option<Mode>,
    /// End established connections that policy has come to forbid
    #[arg(long = "policy-ends-flows", env = "TORTIE_POLICY_ENDS_FLOWS", value_name = "BOOL", default_value = "false")]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    pub(super) ends_flows: bool,
    /// The plugin's ipam.cooldown_seconds. A view of the cluster that is older than this is reported
    #[arg(long = "cooldown-seconds", env = "TORTIE_COOLDOWN_SECONDS", value_name = "SECONDS")]
    #[arg(default_value_t = tortie_ipam::DEFAULT_COOLDOWN.as_secs())]
    pub(super) cooldown_seconds: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Mode {
    /// Drop what policy forbids
    Enforce,
    /// Count and log what policy forbids, and drop nothing
    Audit,
    /// Remove the rules
    Off,
}

impl Options {
    pub fn cooldown(&self) -> Duration {
        Duration::from_secs(self.cooldown_seconds)
    }

    pub(super) fn mode(&self, has_api: bool) -> Result<Mode, Error> {
        match (self.mode, has_api) {
            (None, true) => Ok(Mode::Enforce),
            (None | Some(Mode::Off), false) => Ok(Mode::Off),
            (Some(mode), true) => Ok(mode),
            (Some(_), false) => Err(Error::Refused(
                "NetworkPolicy comes from the Kubernetes API; set KUBECONFIG, or TORTIE_POLICY=off".to_owned(),
            )),
        }
    }
}
