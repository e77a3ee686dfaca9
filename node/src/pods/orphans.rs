//! Allocations that are booked to this node, and that nothing on it accounts for.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;
use tortie_attachments::{Attachment, Folder, Loaded, Record, RecordName};
use tortie_bookkeeping::detach::{self, Presence};
use tortie_bookkeeping::{Error, Ledger, Sweep, attachment_of};
use tortie_ipam::{Allocation, Bookings, Release};

use super::Live;
use super::reclaims::{Reason, tell_reclaimed};
use crate::agent::Agent;

/// The name of the routed network in Calico's manifests.
const CALICO_NETWORK: &str = "k8s-pod-network";

pub struct Orphans<'a> {
    agent: &'a Agent,
    ledger: &'a Ledger,
    /// When each will have been an orphan for long enough. Calico's ADDs, and those of another `state_dir`, hold no
    /// lock of ours while they are in flight.
    waiting: BTreeMap<Attachment, (Vec<Release>, Instant)>,
    /// Some have no record and are still in use, as the pods that Calico added are.
    pub awaits_links: bool,
}

impl<'a> Orphans<'a> {
    pub fn new(agent: &'a Agent, ledger: &'a Ledger) -> Self {
        Self { agent, ledger, waiting: BTreeMap::new(), awaits_links: false }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.waiting.values().map(|(_, due)| *due).min()
    }

    pub async fn queue_those_due(&mut self, live: &Live, bookings: &Bookings) -> Result<(), Error> {
        let (machine, started) = (&self.agent.pods.machine, Instant::now());
        let grace = Duration::from_secs(self.agent.settings.pods.orphan_grace_seconds.into());
        let (sweep, mut waited) = (Sweep::new(machine, None)?, std::mem::take(&mut self.waiting));
        self.awaits_links = false;
        for (attachment, held) in self.candidates(live, bookings) {
            let Some(record) = self.stand_in_if_orphan(&attachment, &held).await? else {
                self.awaits_links = true;
                continue;
            };
            let is_of_earlier_boot = held.iter().all(|found| self.is_of_earlier_boot(found));
            let known = waited.remove(&attachment).filter(|(releases, _)| *releases == record.releases);
            let due = known.map_or(started + grace, |(_, due)| due);
            if !is_of_earlier_boot && due > started {
                self.waiting.insert(attachment, (record.releases, due));
                continue;
            }
            if sweep.try_lock(&RecordName::of(&attachment))?
                && self.stand_in_if_orphan(&attachment, &held).await?.is_some()
            {
                let queued = machine.state.enqueue(record);
                tell_reclaimed(
                    self.agent,
                    &queued.record,
                    if is_of_earlier_boot { Reason::EarlierBoot } else { Reason::Orphan },
                );
            }
            sweep.unlock()?;
        }
        Ok(())
    }

    fn is_of_earlier_boot(&self, allocation: &Allocation) -> bool {
        allocation.boot_id().is_some_and(|boot| boot != self.agent.pods.machine.boot_id)
    }

    /// Those for which the lack of a link and a route is evidence. Under a bridge or macvlan there never was either.
    fn candidates(&self, live: &Live, bookings: &Bookings) -> BTreeMap<Attachment, Vec<Allocation>> {
        let namespaces = || live.values().filter_map(|record| Some(record.host_link.as_ref()?.netns));
        let sees_links =
            namespaces().next().is_none() || namespaces().any(|netns| netns == self.agent.pods.machine.netns);
        let mut candidates: BTreeMap<Attachment, Vec<Allocation>> = BTreeMap::new();
        for found in bookings.allocations().filter(|found| found.node() == Some(&self.agent.name)) {
            let Some(attachment) = attachment_of(&found) else { continue };
            let is_routed =
                found.is_routed() || (found.pod().is_some() && is_routed_network(&attachment.network, live));
            if self.is_of_earlier_boot(&found) || (is_routed && sees_links) {
                candidates.entry(attachment).or_default().push(found);
            }
        }
        candidates.retain(|attachment, _| !live.contains_key(&RecordName::of(attachment)));
        candidates
    }

    async fn stand_in_if_orphan(&self, attachment: &Attachment, held: &[Allocation]) -> Result<Option<Record>, Error> {
        let machine = &self.agent.pods.machine;
        let is_of_earlier_boot = held.iter().all(|found| self.is_of_earlier_boot(found));
        let has_record = match machine.state.load(Folder::Attachments, &RecordName::of(attachment))? {
            Loaded::Missing => machine.state.is_only_queued(attachment)?,
            Loaded::Damaged => !is_of_earlier_boot,
            Loaded::Whole(_) | Loaded::Newer => true,
        };
        let Some(mut record) = held.first().filter(|_| !has_record).and_then(|first| machine.stand_in_for(first))
        else {
            return Ok(None);
        };
        for found in held {
            if machine.is_live(found.address).await? {
                return Ok(None);
            }
        }
        (record.releases, record.finished) = (held.iter().map(Allocation::release).collect(), true);
        record.datastore = self.ledger.identity().cloned();
        // A link that is down has no route.
        Ok(match detach::host_link(machine, &record).await? {
            Presence::Gone => Some(record),
            Presence::Unlabelled if is_of_earlier_boot => Some(record),
            Presence::Ours(_) | Presence::Unlabelled | Presence::Unknowable => None,
        })
    }
}

/// For allocations that do not say, as Calico's do not.
fn is_routed_network(network: &str, live: &Live) -> bool {
    let mut records = live.values().filter(|record| record.holder.network == network).peekable();
    (records.peek().is_some() || network == CALICO_NETWORK) && records.all(|record| record.host_link.is_some())
}
