//! Tells from the mirrors alone when the datastore and the records may have parted, so that pods that come and go in
//! the usual way cost the datastore no further read.

use std::collections::{BTreeMap, BTreeSet};

use ipnetwork::IpNetwork;
use tortie_attachments::Record;

use super::ownership::may_be_ours;
use crate::cluster::{BlockFacts, Dirty, Tenant, View};

#[derive(Default)]
pub struct Suspicion {
    /// The blocks that this node owns or borrows from, with the sequence number that each was last seen at.
    blocks: BTreeMap<IpNetwork, u64>,
    /// As it was at the last look. An ADD or a DEL that has run its course leaves it the same.
    differences: BTreeMap<IpNetwork, Difference>,
    is_raised: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Difference {
    /// The node's addresses in a block, less its reserve and those that records account for. Tunnels and Calico's pods are among them.
    surplus: isize,
    /// Pods whose address the block does not give to them.
    disowned: usize,
}

impl Suspicion {
    /// Returns whether a change concerns this node.
    pub fn note(&mut self, node: &str, view: &View, dirty: &Dirty) -> bool {
        self.is_raised |= dirty.resynced;
        let mut concerns_us = dirty.resynced;
        for cidr in &dirty.blocks {
            let facts = view.blocks().get(cidr).filter(|facts| facts.nodes().any(|holder| holder == node));
            let (before, now) = (self.blocks.remove(cidr), facts.map(|facts| facts.sequence_number));
            self.blocks.extend(now.map(|now| (*cidr, now)));
            self.is_raised |= before.zip(now).is_some_and(|(before, now)| now < before);
            concerns_us |= before.or(now).is_some() || self.differences.contains_key(cidr);
        }
        concerns_us
    }

    /// Returns whether anything has happened since the last look that calls for fresh reads.
    pub fn look<'a>(&mut self, node: &str, view: &View, live: impl Iterator<Item = &'a Record>) -> bool {
        let reserved = |cidr: &IpNetwork| view.own_blocks().get(cidr).map_or(0, Vec::len) as isize;
        let held = |cidr: &IpNetwork| {
            view.blocks().get(cidr).map_or(0, |facts| held_by(node, facts) as isize - reserved(cidr))
        };
        let mut differences: BTreeMap<IpNetwork, Difference> =
            self.blocks.keys().map(|cidr| (*cidr, Difference { surplus: held(cidr), disowned: 0 })).collect();
        for record in live.filter(|record| may_be_ours(record)) {
            for release in record.bookings() {
                let difference = differences.entry(release.block).or_default();
                difference.surplus -= 1;
                difference.disowned += usize::from(tenant(record).is_some_and(|pod| !view.books(release.address, pod)));
            }
        }
        differences.retain(|_, difference| *difference != Difference::default());
        let has_changed = differences != self.differences;
        self.differences = differences;
        std::mem::take(&mut self.is_raised) || has_changed
    }

    pub fn blocks(&self) -> BTreeSet<IpNetwork> {
        self.blocks.keys().copied().collect()
    }
}

fn held_by(node: &str, facts: &BlockFacts) -> usize {
    if facts.node.as_deref() == Some(node) {
        facts.in_use.saturating_sub(facts.lent.len())
    } else {
        facts.lent.iter().filter(|(_, borrower)| borrower == node).count()
    }
}

fn tenant(record: &Record) -> Option<Tenant<'_>> {
    record.holder.pod.as_ref().map(|pod| Tenant::Pod { namespace: &pod.namespace, name: &pod.name })
}
