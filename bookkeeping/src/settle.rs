//! Finishing with detached records: their endpoints are withdrawn and their addresses released. Safe to repeat.

use futures_util::future::{join_all, try_join_all};
use tortie_attachments::{Entry, Record};
use tortie_ipam::{Allocation, Release};

use crate::detach::{self, LINGER_POLLS};
use crate::error::{Error, Result};
use crate::{Ledger, Machine};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeName {
    pub text: String,
    /// It is only the host name, for want of anything better.
    pub is_guess: bool,
}

/// How much a release may wait for the kernel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    OwnCall,
    InPassing,
}

pub struct Settlement<'a> {
    pub node: &'a Machine,
    pub ledger: &'a Ledger,
    /// For records that do not say.
    pub node_name: Option<NodeName>,
    /// Whether the network takes its addresses from our IPAM now, whatever it did when a record was made.
    pub has_own_ipam: bool,
    pub urgency: Urgency,
}

impl Settlement<'_> {
    /// How many entries are best settled at once.
    pub const BATCH: usize = 16;

    /// Does the datastore's part for each entry, and removes those that are done. The caller holds their containers'
    /// locks. Returns the first failure, after doing all that it can.
    pub async fn settle(&self, entries: &mut [Entry]) -> Result<()> {
        let standing = self.ledger.open_standing().await?;
        let mut outcomes = join_all(entries.iter_mut().map(|entry| self.prepare(entry))).await;
        let prepared =
            || entries.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok()).map(|(entry, _)| &entry.record);
        let releases: Vec<Release> = prepared().flat_map(|record| record.releases.clone()).collect();
        let mut corrupt = Vec::new();
        if !releases.is_empty() {
            self.node.state.mark_freed(prepared().flat_map(Record::bookings).map(|release| release.address));
            let _turn = self.ledger.take_turn().await?;
            corrupt = tortie_ipam::release(self.ledger.store()?, &releases).await?;
        }
        if let Some(standing) = &standing {
            self.ledger.confirm_writes(standing).await?;
        }
        for (entry, outcome) in entries.iter().zip(&mut outcomes).filter(|(_, outcome)| outcome.is_ok()) {
            match entry.record.releases.iter().find(|release| corrupt.contains(&release.block)) {
                Some(stuck) => *outcome = Err(Error::TryLater(format!("block {} is corrupt; repair it", stuck.block))),
                None => entry.finish(),
            }
        }
        outcomes.into_iter().collect()
    }

    async fn prepare(&self, entry: &mut Entry) -> Result<()> {
        let successor = self.node.successor(&entry.record)?;
        let nameless = || Error::TryLater("this node's name is not known; correct nodename".to_owned());
        let name = match entry.record.holder.node.as_str() {
            "" => self.node_name.clone().ok_or_else(nameless)?,
            recorded => NodeName { text: recorded.to_owned(), is_guess: false },
        };
        entry.record.holder.node.clone_from(&name.text);
        if self.may_hold_more(&entry.record) {
            let found = find_unrecorded(self.ledger, &entry.record, successor.as_ref(), &name).await?;
            adopt(self.node, entry, &found, self.urgency).await?;
        }
        let is_published = entry.record.host_link.is_some() && successor.is_none();
        if is_published && !detach::is_on_another_network(self.node, &entry.record).await? {
            self.ledger.withdraw(&entry.record).await?;
        }
        Ok(())
    }

    fn may_hold_more(&self, record: &Record) -> bool {
        match record.delegate {
            // `-upgrade` books a delegate's addresses when a node changes to our IPAM.
            Some(_) => self.has_own_ipam,
            None => !record.finished && self.ledger.datastore.is_some(),
        }
    }
}

/// Adds to an entry the allocations that it did not list, and what they tell of their holder.
async fn adopt(node: &Machine, entry: &mut Entry, found: &[Allocation], urgency: Urgency) -> Result<()> {
    let Some(first) = found.first() else { return Ok(()) };
    // With no record of its link, the route is the only sign that an address is still in use.
    for Allocation { address, .. } in found {
        if !detach::is_unrouted(node, *address, if urgency == Urgency::OwnCall { LINGER_POLLS } else { 0 }).await? {
            return Err(Error::TryLater(format!("{address} is still routed to a pod; it is freed once that is gone")));
        }
    }
    let holder = &mut entry.record.holder;
    holder.node = first.node().unwrap_or(&holder.node).to_owned();
    holder.pod = holder.pod.take().or_else(|| first.pod());
    entry.record.releases.extend(found.iter().map(Allocation::release));
    // Once the block is written the handle no longer leads to them, and a kill then would strand the endpoint.
    entry.save().unwrap_or_else(|error| log::warn!("{error}"));
    Ok(())
}

/// The allocations of an attachment whose record is cut short, lost, or was never made because Calico added it.
async fn find_unrecorded(
    ledger: &Ledger,
    record: &Record,
    successor: Option<&Record>,
    name: &NodeName,
) -> Result<Vec<Allocation>> {
    let (holder, store) = (&record.holder, ledger.store()?);
    let oldest_style =
        holder.pod.as_ref().map_or(holder.container_id.clone(), |pod| format!("{}.{}", pod.namespace, pod.name));
    let handles: Vec<String> =
        [holder.handle()].into_iter().chain(record.is_stand_in().then_some(oldest_style)).collect();
    let held = try_join_all(handles.iter().map(|handle| tortie_ipam::held_by_handle(store, handle))).await?;
    if held.first().is_some_and(Vec::is_empty) {
        tortie_ipam::recount_handle(store, &holder.handle()).await?;
    }

    let is_its = |found: &Allocation| {
        // Container ids outside Kubernetes can repeat from node to node.
        let here = found.node().is_none_or(|node| node == name.text)
            || (name.is_guess && holder.pod.is_some() && found.pod() == holder.pod);
        let this_add = match found.attempt() {
            Some(attempt) => {
                let is_this_container = found.container() == Some((&holder.network, &holder.container_id));
                let is_successors = successor.is_some_and(|live| live.holder.attempt == attempt);
                is_this_container && found.interface() == Some(&holder.interface) && !is_successors
            }
            None => record.is_stand_in(),
        };
        here && this_add && !record.releases.contains(&found.release())
    };
    Ok(held.into_iter().flatten().filter(is_its).collect())
}
