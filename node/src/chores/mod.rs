//! Cluster-wide chores.

use std::convert::Infallible;

use crate::agent::Agent;
use crate::error::Error;

#[derive(Debug, clap::Args)]
#[group(id = "chores")]
#[command(next_help_heading = "Chores")]
pub struct Options {}

pub async fn run(_agent: &Agent) -> Result<Infallible, Error> {
    std::future::pending().await
}
