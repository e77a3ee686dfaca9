//! `migrate`: moves a cluster under its running pods. Each migration plans first, can be run again after a kill,
//! verifies at the end, and takes `--rollback`.

pub mod adoption;
pub mod calico;
mod datastore;
pub mod engine;
mod flannel;
mod host_local;

use crate::cluster;
use crate::error::{Answer, Result};
use crate::output::Format;

/// No runtime takes a file with this ending for a config.
const RETIRED: &str = ".retired-by-tortie";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Move the addresses from etcd to the Kubernetes API, or back
    Datastore(datastore::Options),
    /// Take over from flannel, node by node
    FromFlannel(flannel::Options),
    /// Take over from a plugin that uses host-local, node by node
    FromHostLocal(host_local::Options),
    /// Take over from Calico, node by node
    FromCalico(calico::Options),
    /// One node's part in from-flannel and from-host-local, which run it there
    #[command(hide = true)]
    OnNode(adoption::NodeOptions),
}

pub async fn run(command: &Command, cluster: &cluster::Options, format: Format) -> Result<Answer> {
    match command {
        Command::Datastore(options) => datastore::run(options, cluster, format).await,
        Command::FromFlannel(options) => flannel::run(options, cluster, format).await,
        Command::FromHostLocal(options) => host_local::run(options, cluster, format).await,
        Command::OnNode(options) => adoption::run_on_node(options, cluster).await,
        Command::FromCalico(options) => calico::run(options, cluster, format).await,
    }
}
