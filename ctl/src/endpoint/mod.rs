use crate::cluster;
use crate::error::{Answer, Result};
use crate::output::Format;

#[derive(clap::Subcommand)]
pub enum Command {}

pub async fn run(command: &Command, _: &cluster::Options, _: Format) -> Result<Answer> {
    match *command {}
}
