//! `ipam`: who holds which address.

pub mod booking;
pub mod census;
pub mod check;
mod here;
mod release;
mod show;
mod who;

use std::net::IpAddr;

use ipnetwork::IpNetwork;

use crate::cluster;
use crate::error::{Answer, Result};
use crate::output::Format;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show how full the pools, nodes or blocks are
    Show(show::Options),
    /// Say who has an address
    Who(who::Options),
    /// Find leaks, duplicates and orphans, against the pods and nodes that exist
    Check(check::Options),
    /// Free addresses that you know to be unused
    Release(release::Options),
}

pub async fn run(command: &Command, cluster: &cluster::Options, format: Format) -> Result<Answer> {
    match command {
        Command::Show(options) => show::run(options, cluster, format).await,
        Command::Who(options) => who::run(options, cluster, format).await,
        Command::Check(options) => check::run(options, cluster, format).await,
        Command::Release(options) => release::run(options, cluster, format).await,
    }
}

/// Also as it is pasted from an endpoint, an annotation or a dual-stack socket's log.
fn parse_address(text: &str) -> Result<IpAddr, &'static str> {
    let single = tortie_ipam::parse_cidr(text).filter(|cidr| *cidr == IpNetwork::from(cidr.ip()));
    single.map(|cidr| cidr.ip().to_canonical()).ok_or("write one address, such as 10.244.0.7 or fd00::7")
}
