use crate::cluster;
use crate::error::{Answer, Result};
use crate::output::Format;

#[derive(clap::Args)]
pub struct BackupOptions {}

pub async fn backup(_: &BackupOptions, _: &cluster::Options, _: Format) -> Result<Answer> {
    unimplemented!()
}

#[derive(clap::Args)]
pub struct RestoreOptions {}

pub async fn restore(_: &RestoreOptions, _: &cluster::Options, _: Format) -> Result<Answer> {
    unimplemented!()
}
