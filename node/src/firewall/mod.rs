//! NAT, host ports and the tunnel filter.

use std::convert::Infallible;

use crate::agent::Agent;
use crate::error::Error;

#[derive(Debug, clap::Args)]
#[group(id = "firewall")]
#[command(next_help_heading = "Firewall")]
pub struct Options {}

pub async fn run(_agent: &Agent) -> Result<Infallible, Error> {
    std::future::pending().await
}

pub struct Firewall {}

impl Firewall {
    pub fn new(_settings: &crate::settings::Settings, _metrics: &crate::observe::Metrics) -> Result<Self, Error> {
        Ok(Self {})
    }

    pub async fn admit(&self, _agent: &Agent, _record: &tortie_attachments::Record) -> Result<(), Error> {
        Ok(())
    }
}

pub async fn uninstall() -> Result<(), Error> {
    Ok(())
}
