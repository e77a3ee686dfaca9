//! `migrate`: moves a cluster under its running pods. Each migration plans first, can be run again after a kill,
//! verifies at the end, and takes `--rollback`.

use crate::cluster;
use crate::error::{Answer, Result};
use crate::output::Format;

#[derive(clap::Subcommand)]
pub enum Command {}

pub async fn run(command: &Command, _cluster: &cluster::Options, _format: Format) -> Result<Answer> {
    match *command {}
}
