use crate::cluster;
use crate::error::{Answer, Result};
use crate::output::Format;

#[derive(clap::Args)]
pub struct Options {}

pub async fn run(_: &Options, _: &cluster::Options, _: Format) -> Result<Answer> {
    unimplemented!()
}
