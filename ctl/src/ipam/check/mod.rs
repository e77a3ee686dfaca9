//! `ipam check`: holds the datastore against the pods and nodes that exist.

mod fault;
mod inquiry;
mod judge;
mod leaks;
mod repair;
#[cfg(test)]
mod tests;

use std::fmt::{self, Display};
use std::time::Duration;

use serde::Serialize;

pub use self::fault::Fault;
use self::inquiry::Inquiry;
pub(super) use self::leaks::abandonment;
pub(super) use self::repair::free;
use super::here::Here;
use crate::cluster::{self, Datastore};
use crate::consent::Consent;
use crate::error::{Answer, Result};
use crate::output::{Format, Progress, Tone, counted, notice};

/// Kubernetes' usual grace period, within which the DEL of a pod that was deleted by force arrives.
const SETTLE_SECONDS: u32 = 30;

#[derive(clap::Args)]
pub struct Options {
    /// Mend what there is evidence for
    #[arg(long)]
    fix: bool,
    /// Free a deleted node's addresses without a quarantine, since its machine is off; may be repeated
    #[arg(long = "node-is-gone", value_name = "NAME", requires = "fix")]
    gone_nodes: Vec<String>,
    /// How long to watch a suspect, which may be a pod on its way, before it counts as a fault
    #[arg(long, value_name = "SECONDS", default_value_t = SETTLE_SECONDS)]
    settle: u32,
    #[command(flatten)]
    consent: Consent,
}

/// The faults that last. It is safe while pods come and go, and takes up to half a minute unless there are none.
pub async fn faults(datastore: &Datastore) -> Result<Vec<Fault>> {
    Ok(Inquiry::run(datastore, None, Duration::from_secs(SETTLE_SECONDS.into()), &[]).await?.faults)
}

pub async fn run(options: &Options, cluster: &cluster::Options, format: Format) -> Result<Answer> {
    let datastore = cluster.store().await?;
    let here = Here::find(cluster, &datastore);
    let mut inquiry =
        Inquiry::run(&datastore, here.as_ref(), Duration::from_secs(options.settle.into()), &options.gone_nodes)
            .await?;
    warn_of_limits(&datastore, &inquiry);
    let census = &inquiry.census;
    let mut report = Report {
        addresses: census.bookings.len(),
        blocks: census.blocks.len(),
        pods: census.nodes.as_ref().map(|_| inquiry.pods),
        nodes: census.nodes.as_ref().map(|nodes| nodes.len()),
        fixed: Vec::new(),
        faults: Vec::new(),
    };
    if options.fix && is_agreed(&datastore, &inquiry, options.consent).await? {
        // The question may have waited for long.
        let agreed: Vec<_> = inquiry.faults.iter().filter(|fault| fault.repair.is_some()).cloned().collect();
        inquiry.look_again().await?;
        report.fixed = fix(&datastore, here.as_ref(), &mut inquiry, &agreed).await?;
    }
    report.faults = inquiry.faults;
    drop(inquiry.census);
    format.print(&report)?;
    Ok(if report.faults.is_empty() { Answer::Yes } else { Answer::No })
}

fn warn_of_limits(datastore: &Datastore, inquiry: &Inquiry<'_>) {
    if inquiry.census.on_etcd && inquiry.census.nodes.is_none() {
        notice("note: with no Kubernetes to ask, only a node's own leaks show, when this is run on it");
    }
    if !inquiry.is_own_cluster && !inquiry.faults.is_empty() {
        notice(format_args!(
            "note: no pod reports an address that {datastore} has booked for it, so the kubeconfig may lead to another \
             cluster, and nothing is freed on its word; check --context, or pass --no-kubernetes"
        ));
    }
    if inquiry.census.is_locked {
        notice("note: datastoreReady is false, so the nodes' releases are waiting");
    }
}

async fn is_agreed(datastore: &Datastore, inquiry: &Inquiry<'_>, consent: Consent) -> Result<bool> {
    let fixable: Vec<&Fault> = inquiry.faults.iter().filter(|fault| fault.repair.is_some()).collect();
    if fixable.is_empty() {
        return Ok(false);
    }
    datastore.refuse_if_locked().await?;
    if !consent.yes || consent.dry_run {
        fixable.iter().for_each(|fault| notice(format_args!("would fix {}", fault.summary())));
    }
    consent.confirm(format_args!("Fix {} in {datastore}", counted(fixable.len(), "fault")))
}

/// Moves the faults that it mends out of the inquiry.
async fn fix(
    datastore: &Datastore,
    here: Option<&Here>,
    inquiry: &mut Inquiry<'_>,
    agreed: &[Fault],
) -> Result<Vec<Fault>> {
    datastore.refuse_if_locked().await?;
    let agreed: std::collections::BTreeSet<_> = agreed.iter().map(Fault::identity).collect();
    let (progress, mut fixed) = (Progress::start("Fixing", Some(inquiry.faults.len())), Vec::new());
    // Indexes go first, or one would be made again for an address that has just been freed.
    for fault in std::mem::take(&mut inquiry.faults).into_iter().rev() {
        let is_mended = agreed.contains(&fault.identity())
            && repair::repair(&datastore.store, here, &inquiry.census, &fault).await?;
        if is_mended { &mut fixed } else { &mut inquiry.faults }.push(fault);
        progress.advance(1);
    }
    fixed.reverse();
    inquiry.faults.reverse();
    Ok(fixed)
}

#[derive(Serialize)]
struct Report {
    addresses: usize,
    blocks: usize,
    /// Absent without Kubernetes.
    pods: Option<usize>,
    nodes: Option<usize>,
    fixed: Vec<Fault>,
    faults: Vec<Fault>,
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for fault in &self.fixed {
            writeln!(f, "{} {}", Tone::Good.paint("fixed"), fault.summary())?;
        }
        for alike in self.faults.chunk_by(|a, b| a.remedy == b.remedy) {
            alike.iter().try_for_each(|fault| writeln!(f, "{}", fault.summary()))?;
            writeln!(f, "  fix: {}", alike[0].remedy)?;
        }
        write!(f, "Checked {} in {}", counted(self.addresses, "address"), counted(self.blocks, "block"))?;
        if let Some((pods, nodes)) = self.pods.zip(self.nodes) {
            write!(f, " against {} and {}", counted(pods, "pod"), counted(nodes, "node"))?;
        }
        match self.faults.len() {
            0 if self.fixed.is_empty() => write!(f, ": {}", Tone::Good.paint("no faults")),
            0 => write!(f, ": {}", Tone::Good.paint("no faults are left")),
            count => write!(f, ": {}", Tone::Bad.paint(counted(count, "fault"))),
        }
    }
}
