//! GC: remove every attachment of this network on this node that the runtime does not list.

use std::collections::BTreeSet;

use tortie_attachments::{Folder, Loaded, Record, RecordName};
use tortie_bookkeeping::{Sweep, attachment_of, detach};
use tortie_ipam::Allocation;

use super::rebuild::rebuild;
use super::sweep::{Depth, replay, retire_dead};
use super::{Context, configured_delegate, stand_in};
use crate::cni::{Attachment, Command};
use crate::config::{self, Document, IpamPlugin};
use crate::delegate::Subject;
use crate::error::{Error, Result};
use crate::node::Node;

struct Collector<'a> {
    context: &'a Context<'a>,
    sweep: Sweep<'a>,
    /// The records that there were when the call began. The runtime's list cannot speak for any later one.
    known: &'a [(RecordName, Loaded)],
}

pub async fn gc(node: &Node, document: &Document) -> Result<()> {
    let mut context = Context::open(node, document, None)?;
    let valid = config::valid_attachments(document, &node.basics.network)?;
    let known = records_of(node)?;
    context.following(async |context| collect(context, valid.as_ref(), &known).await).await
}

fn records_of(node: &Node) -> Result<Vec<(RecordName, Loaded)>> {
    let mut known = Vec::new();
    for name in node.state.list(Folder::Attachments, &node.basics.network)? {
        match node.state.load(Folder::Attachments, &name) {
            Ok(loaded) => known.push((name, loaded)),
            Err(error) => log::warn!("{error}"),
        }
    }
    Ok(known)
}

async fn collect(
    context: &Context<'_>,
    valid: Option<&BTreeSet<Attachment>>,
    known: &[(RecordName, Loaded)],
) -> Result<()> {
    let Context { node, document, .. } = context;
    let collector = Collector { context, sweep: Sweep::new(node, None)?, known };
    // Each step runs whatever became of those before it.
    let mut outcomes = Vec::new();
    if let Some(valid) = valid {
        outcomes.push(collector.retire_unlisted(valid).await);
    }
    outcomes.push(retire_dead(context, &collector.sweep, Depth::Thorough).await);
    outcomes.push(replay(context, &collector.sweep, Depth::Thorough).await);
    if let Some(valid) = valid.filter(|_| matches!(node.basics.ipam, IpamPlugin::Own(_))) {
        outcomes.push(collector.release_unrecorded(valid).await);
    }
    if let Some(delegate) = configured_delegate(node, document)? {
        outcomes.push(delegate.forward(Command::Gc, Subject::Inherited).await);
    }
    outcomes.into_iter().collect()
}

impl Collector<'_> {
    async fn retire_unlisted(&self, valid: &BTreeSet<Attachment>) -> Result<()> {
        let listed: BTreeSet<RecordName> = valid.iter().map(RecordName::of).collect();
        let mut outcome = Ok(());
        for (name, loaded) in self.known.iter().filter(|(name, _)| !listed.contains(name)) {
            outcome = outcome.and(self.retire(name, loaded).await).and(self.sweep.unlock().map_err(Error::from));
        }
        outcome
    }

    async fn retire(&self, name: &RecordName, at_first: &Loaded) -> Result<()> {
        let node = self.context.node;
        // A record that has changed belongs to an ADD that was in flight.
        if !self.sweep.try_lock(name)? || node.state.load(Folder::Attachments, name)? != *at_first {
            return Ok(());
        }
        let record = match at_first {
            Loaded::Whole(record) => Some(Record::clone(record)),
            Loaded::Damaged => rebuild(self.context, name).await?,
            Loaded::Missing | Loaded::Newer => None,
        };
        let Some(record) = record else { return Ok(()) };
        let retired = self.sweep.retire(record).await?;
        log::info!("reclaiming {}, which the runtime does not list", retired.record.attachment());
        Ok(())
    }

    /// Frees what the node's blocks hold for unlisted containers that have no record: lost ones, and Calico's.
    async fn release_unrecorded(&self, valid: &BTreeSet<Attachment>) -> Result<()> {
        let Context { node, cluster, .. } = self.context;
        let name = node.name(&cluster.config.node, true)?;
        cluster.ledger.check_not_moved().await?;
        let held = tortie_ipam::held_in_blocks_of(cluster.store()?, &name.text).await?;
        let mut orphans: Vec<Record> = Vec::new();
        for allocation in &held {
            let Some(mut record) = self.orphan(allocation, valid).await? else { continue };
            log::info!("reclaiming {}, whose container the runtime does not list", allocation.address);
            match orphans.iter_mut().find(|known| known.attachment() == record.attachment()) {
                Some(known) => known.releases.append(&mut record.releases),
                None => orphans.push(record),
            }
        }
        orphans.into_iter().for_each(|record| drop(node.state.enqueue(record)));
        replay(self.context, &self.sweep, Depth::Thorough).await
    }

    async fn orphan(&self, allocation: &Allocation, valid: &BTreeSet<Attachment>) -> Result<Option<Record>> {
        let node = self.context.node;
        let Some(attachment) = attachment_of(allocation).filter(|found| found.network == node.basics.network) else {
            return Ok(None);
        };
        let is_listed = match allocation.interface() {
            Some(_) => valid.contains(&attachment),
            None => valid.iter().any(|listed| listed.container_id == attachment.container_id),
        };
        let name = RecordName::of(&attachment);
        if is_listed || !self.sweep.try_lock(&name)? || node.state.load(Folder::Attachments, &name)? != Loaded::Missing
        {
            return Ok(None);
        }
        let mut record = stand_in(node, self.context.document, &attachment, allocation.pod())?;
        detach::remove_link(node, &record, None).await?;
        // A link that we cannot prove to be this container's stays, and so does its address.
        if node.is_live(allocation.address).await? {
            return Ok(None);
        }
        record.holder.node = allocation.node().unwrap_or_default().to_owned();
        record.datastore = self.context.cluster.ledger.identity().cloned();
        (record.releases, record.finished) = (vec![allocation.release()], true);
        Ok(Some(record))
    }
}
