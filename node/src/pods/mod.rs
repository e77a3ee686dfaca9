//! This node's pods.

use std::convert::Infallible;

use crate::agent::Agent;
use crate::error::Error;

#[derive(Debug, clap::Args)]
#[group(id = "pods")]
#[command(next_help_heading = "Pods")]
pub struct Options {}

pub async fn run(_agent: &Agent) -> Result<Infallible, Error> {
    std::future::pending().await
}

pub struct Pods {}

impl Pods {
    pub fn new(_settings: &crate::settings::Settings, _metrics: &crate::observe::Metrics) -> Result<Self, Error> {
        Ok(Self {})
    }
}

pub fn uninstall(_settings: &crate::settings::Settings) -> Result<(), Error> {
    Ok(())
}
