//! What the kernel should hold and what it does, so that one node's change costs the same in any cluster. Pure.

use std::collections::{BTreeMap, BTreeSet};

use tortie_topology::{Entry, Slot, Target};

/// `S` names who calls for entries. Where two want one slot, the lesser has it, and the other waits.
pub struct Ledger<S> {
    by_source: BTreeMap<S, Box<[Entry]>>,
    claimants: BTreeMap<Slot, Vec<S>>,
    present: BTreeMap<Slot, Target>,
    unsettled: BTreeSet<Slot>,
}

impl<S: Ord + Clone> Ledger<S> {
    /// Starts from what the kernel holds, of which nothing is wanted yet.
    pub fn new(present: BTreeMap<Slot, Target>) -> Self {
        Self {
            by_source: BTreeMap::new(),
            claimants: BTreeMap::new(),
            unsettled: present.keys().copied().collect(),
            present,
        }
    }

    pub fn want(&mut self, source: S, entries: Vec<Entry>) {
        for (slot, _) in self.by_source.remove(&source).unwrap_or_default() {
            self.unsettled.insert(slot);
            let Some(claimants) = self.claimants.get_mut(&slot) else { continue };
            claimants.retain(|claimant| *claimant != source);
            if claimants.is_empty() {
                self.claimants.remove(&slot);
            }
        }
        for (slot, _) in &entries {
            self.unsettled.insert(*slot);
            self.claimants.entry(*slot).or_insert_with(|| Vec::with_capacity(1)).push(source.clone());
        }
        if !entries.is_empty() {
            self.by_source.insert(source, entries.into());
        }
    }

    fn wanted(&self, slot: Slot) -> Option<Target> {
        let entries = self.by_source.get(self.claimants.get(&slot)?.iter().min()?)?;
        entries.iter().find(|(found, _)| *found == slot).map(|(_, target)| *target)
    }

    /// Each slot that is wrong, and what belongs in it. It is returned again until [`Self::record`] says it is right.
    /// Removals come last, so that an address which moves to a wider route is never without one.
    pub fn changes(&mut self) -> Vec<(Slot, Option<Target>)> {
        let unsettled = std::mem::take(&mut self.unsettled).into_iter().map(|slot| (slot, self.wanted(slot)));
        let mut changes: Vec<_> = unsettled.filter(|(slot, wanted)| !self.holds(*slot, *wanted)).collect();
        self.unsettled = changes.iter().map(|(slot, _)| *slot).collect();
        changes.sort_by_key(|(_, wanted)| wanted.is_none());
        changes
    }

    pub fn record(&mut self, slot: Slot, target: Option<Target>) {
        match target {
            Some(target) => self.present.insert(slot, target),
            None => self.present.remove(&slot),
        };
    }

    pub fn holds(&self, slot: Slot, target: Option<Target>) -> bool {
        self.present.get(&slot) == target.as_ref()
    }

    pub fn len(&self) -> usize {
        self.present.len()
    }
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, Ipv4Addr};

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn entry((slot, target): (u8, u8)) -> Entry {
        let address = |last: u8| IpAddr::V4(Ipv4Addr::new(10, 0, 0, last));
        (Slot::Route(address(slot).into()), Target::Via { gateway: address(target), link: 1 })
    }

    fn entries() -> impl Strategy<Value = Vec<Entry>> {
        prop::collection::vec((0..6_u8, 0..3_u8).prop_map(entry), 0..4)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_run_of_changes_and_failures_ends_as_a_fresh_start_would(
            found in entries(),
            steps in prop::collection::vec((0..4_u8, entries(), any::<bool>()), 1..20),
        ) {
            let mut kernel: BTreeMap<Slot, Target> = found.into_iter().collect();
            let (mut ledger, mut latest) = (Ledger::new(kernel.clone()), BTreeMap::new());
            for (source, entries, kernel_refuses) in steps {
                ledger.want(source, entries.clone());
                latest.insert(source, entries);
                let changes = ledger.changes();
                if kernel_refuses {
                    continue;
                }
                for (slot, target) in changes {
                    let before = match target { Some(target) => kernel.insert(slot, target), None => kernel.remove(&slot) };
                    prop_assert_ne!(before, target, "a write that changes nothing");
                    ledger.record(slot, target);
                }
                let first_wins: BTreeMap<Slot, Target> = latest.values().flatten().rev().copied().collect();
                prop_assert_eq!(&kernel, &first_wins);
            }
        }
    }
}
