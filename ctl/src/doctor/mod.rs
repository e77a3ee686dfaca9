//! `doctor`: what is wrong with a node or the cluster, and how to fix it. It changes nothing.

mod fleet;
mod node;
mod policies;
mod pools;
mod report;
mod rights;
mod survey;

use ipnetwork::IpNetwork;

use self::report::Report;
use crate::error::{Answer, Error, Result};
use crate::output::{Format, counted, notice};
use crate::{cluster, errand};

#[derive(clap::Args)]
pub struct Options {
    /// Examine only this node of the cluster; may be repeated
    #[arg(long = "node", value_name = "NAME", conflicts_with_all = ["here", "skip_nodes"])]
    nodes: Vec<String>,
    /// Examine this machine, as root [default: where no cluster is found]
    #[arg(long, conflicts_with = "skip_nodes")]
    here: bool,
    /// Leave out the nodes, and so start no pod
    #[arg(long, conflicts_with = "skip_cluster")]
    skip_nodes: bool,
    /// Leave out the cluster-wide checks
    #[arg(long)]
    skip_cluster: bool,
    /// The Services' ranges, with commas between [default: the ServiceCIDRs, else kubeadm's]
    #[arg(long, env = "TORTIE_SERVICE_CIDRS", value_name = "CIDRS", value_delimiter = ',', value_parser = range)]
    service_cidrs: Vec<IpNetwork>,
    #[command(flatten)]
    machine: node::Options,
    #[command(flatten)]
    errands: errand::Options,
}

fn range(text: &str) -> Result<IpNetwork, &'static str> {
    tortie_connect::parse_range(text).ok_or("write a CIDR such as 10.96.0.0/12")
}

pub async fn run(options: &Options, access: &cluster::Options, format: Format) -> Result<Answer> {
    let is_for_cluster = options.skip_nodes || !options.nodes.is_empty();
    let report = if !options.here && (is_for_cluster || access.connect_if_any()?.is_some()) {
        fleet::examine(options, access).await?
    } else {
        if !options.here {
            notice("note: no cluster was found, so this machine is examined; --skip-nodes examines a datastore alone");
        }
        node::examine(options, access).await?
    };
    format.print(&report)?;
    answer(&report)
}

/// Finding nothing is a clean bill only if everything was looked at.
fn answer(report: &Report) -> Result<Answer> {
    match (report.findings.len(), report.unchecked.len()) {
        (0, 0) => Ok(Answer::Yes),
        (0, count) => Err(Error::Access(format!("nothing was found, but {} could not run", counted(count, "check")))),
        _ => Ok(Answer::No),
    }
}
