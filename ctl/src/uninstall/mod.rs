//! `uninstall`: turns Tortie's DaemonSet into one that cleans its node, waits for every node, and then deletes it and
//! the objects around it. What is left to do shows in the cluster, so a killed run is resumed by running it again.

mod daemon_set;
mod data;
mod node;
mod objects;
mod plan;
mod reserves;
mod rollout;

use std::path::PathBuf;

use self::plan::Plan;
use crate::cluster::{self, Cluster, Datastore};
use crate::consent::Consent;
use crate::errand::{self, Errands};
use crate::error::{Answer, Error, Result};
use crate::output::{Format, counted, notice};

#[derive(clap::Args)]
pub struct Options {
    /// Also delete the pools and every allocation from the datastore
    #[arg(long)]
    delete_data: bool,
    /// Do so even though Calico has used that datastore
    #[arg(long, requires = "delete_data")]
    including_calicos: bool,
    /// Do not wait for this node, which keeps what it has; may be repeated
    #[arg(long = "skip-node", value_name = "NAME")]
    skipped: Vec<String>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    errands: errand::Options,
    /// The last step on a node, whose folders are under this one
    #[arg(long, hide = true, conflicts_with = "dry_run")]
    on_node: Option<PathBuf>,
    /// The state folder as its parent's mount shows it, from where it can be removed
    #[arg(long, hide = true, requires = "on_node")]
    state_in_parent: Option<PathBuf>,
}

pub async fn run(options: &Options, cluster_options: &cluster::Options, format: Format) -> Result<Answer> {
    if let Some(root) = &options.on_node {
        return node::finish(root, cluster_options.state_dir(), options.state_in_parent.as_deref()).await;
    }
    let cluster = cluster_options.connect()?;
    let errands = match Errands::new(&cluster, &options.errands).await {
        Err(Error::Input(_)) => None,
        found => Some(found?),
    };
    let datastore = if options.delete_data { Some(cluster_options.store().await?) } else { None };
    let mut plan = Plan::make(options, &cluster, errands.as_ref(), datastore.as_ref()).await?;
    if options.consent.dry_run || !plan.blockers.is_empty() || plan.is_empty() {
        format.print(&plan)?;
        return Ok(if plan.blockers.is_empty() { Answer::Yes } else { Answer::No });
    }
    notice(&plan);
    let data = if options.delete_data { ", and delete its pools and allocations" } else { "" };
    options.consent.confirm(format_args!("Remove Tortie from {}{data}", counted(plan.nodes.len(), "node")))?;

    if let Some(errands) = &errands {
        step("turning the DaemonSet into one that uninstalls");
        let cleaner = daemon_set::cleaner(errands.daemon_set.as_ref(), options, cluster_options.state_dir());
        rollout::start(&cluster, errands, &cleaner).await?;
        step("waiting for each node to clean and check itself");
        rollout::wait(&cluster, errands, &plan.nodes).await?;
        if !options.delete_data {
            reserves::report(cluster_options).await;
        }
    }
    clear_cluster(&cluster, datastore.as_ref(), &plan).await?;
    plan.done = true;
    format.print(&plan).map(|()| Answer::Yes)
}

/// The data goes first: it is the DaemonSet and the settings that say where it is.
async fn clear_cluster(cluster: &Cluster, datastore: Option<&Datastore>, plan: &Plan) -> Result<()> {
    if let Some(datastore) = datastore {
        step("deleting the stored data");
        data::delete(datastore).await?;
    }
    step("taking Tortie's marks off the Nodes");
    objects::unmark_nodes(cluster).await?;
    step("deleting Tortie's objects");
    // Listed again, since the DaemonSet may be new.
    for object in objects::find(cluster).await? {
        cluster.api.delete(&object.path).await?;
    }
    step("verifying");
    let left: Vec<_> = objects::find(cluster).await?.iter().map(ToString::to_string).collect();
    if left.is_empty() {
        return Ok(());
    }
    let cause = if plan.helm_release.is_some() { "a controller that applies the chart" } else { "a controller" };
    Err(Error::Refused(format!("{} stayed or came back; look for a finalizer or {cause}", left.join(", "))))
}

fn step(what: &str) {
    notice(format_args!("step: {what}"));
}
