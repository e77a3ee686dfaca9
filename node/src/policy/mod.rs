//! NetworkPolicy.

use std::convert::Infallible;

use crate::agent::Agent;
use crate::error::Error;

#[derive(Debug, clap::Args)]
#[group(id = "policy")]
#[command(next_help_heading = "Policy")]
pub struct Options {}

pub async fn run(_agent: &Agent) -> Result<Infallible, Error> {
    std::future::pending().await
}

pub struct Policy {}

impl Policy {
    pub fn new(
        _settings: &crate::settings::Settings,
        _has_api: bool,
        _metrics: &crate::observe::Metrics,
    ) -> Result<Self, Error> {
        Ok(Self {})
    }
}

pub async fn uninstall() -> Result<(), Error> {
    Ok(())
}
