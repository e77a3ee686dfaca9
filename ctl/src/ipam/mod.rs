//! `ipam`: who holds which address.

pub mod booking;
pub mod census;
pub mod check;
mod here;

use crate::cluster;
use crate::error::{Answer, Result};
use crate::output::Format;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find leaks, duplicates and orphans, against the pods and nodes that exist
    Check(check::Options),
}

pub async fn run(command: &Command, cluster: &cluster::Options, format: Format) -> Result<Answer> {
    match command {
        Command::Check(options) => check::run(options, cluster, format).await,
    }
}
