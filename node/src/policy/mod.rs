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

    pub async fn admit(&self, _agent: &Agent, _record: &tortie_attachments::Record) -> Result<(), Error> {
        Ok(())
    }

    pub fn drops(&self) -> tokio::sync::broadcast::Receiver<tortie_policy::DropReport> {
        tokio::sync::broadcast::channel(1).1
    }
}

pub async fn uninstall() -> Result<(), Error> {
    Ok(())
}
