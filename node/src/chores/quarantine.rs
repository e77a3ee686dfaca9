//! The nodes that may be deleted, and how long each has been. Pure.
//!
//! It is kept in memory and timed by one monotonic clock. A new leader starts each quarantine afresh, so a change of
//! leader can lengthen one and never shorten it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use tokio::time::Instant;
use tortie_ipam::Release;

pub struct Quarantine {
    length: Duration,
    hasher: RandomState,
    cases: BTreeMap<String, Case>,
}

struct Case {
    next_look: Instant,
    /// When the node was first found deleted, and the sorted hashes of what it held then.
    opened: Option<(Instant, Box<[u64]>)>,
}

impl Quarantine {
    pub fn new(length: Duration) -> Self {
        Self { length, hasher: RandomState::new(), cases: BTreeMap::new() }
    }

    /// Keeps a case for each of these nodes, and for no other.
    pub fn suspect(&mut self, nodes: &BTreeSet<&str>, now: Instant) {
        self.cases.retain(|node, _| nodes.contains(node.as_str()));
        for node in nodes {
            self.cases.entry((*node).to_owned()).or_insert(Case { next_look: now, opened: None });
        }
    }

    /// For nodes that have shown a sign of life, however brief.
    pub fn forget(&mut self, is_concerned: impl Fn(&str) -> bool) {
        self.cases.retain(|node, _| !is_concerned(node));
    }

    pub fn due(&self, now: Instant) -> impl Iterator<Item = &str> {
        self.cases.iter().filter(move |(_, case)| case.next_look <= now).map(|(node, _)| node.as_str())
    }

    pub fn next_look(&self) -> Option<Instant> {
        self.cases.values().map(|case| case.next_look).min()
    }

    pub fn is_open(&self, node: &str) -> bool {
        self.cases.get(node).is_some_and(|case| case.opened.is_some())
    }

    pub fn count_open(&self) -> usize {
        self.cases.values().filter(|case| case.opened.is_some()).count()
    }

    /// Notes that the node is deleted and holds these, and returns whether its quarantine is over. One that has taken
    /// an address since it began is still running, and begins another.
    pub fn found_deleted(&mut self, node: &str, holdings: &[Release], now: Instant) -> bool {
        let hash = |held: &Release| self.hasher.hash_one((held.address, held.stamp, &held.handle, &held.attempt));
        let mut hashes: Box<[u64]> = holdings.iter().map(hash).collect();
        hashes.sort_unstable();
        let Some(case) = self.cases.get_mut(node) else { return false };
        case.opened.take_if(|(_, before)| hashes.iter().any(|held| before.binary_search(held).is_err()));
        let (since, _) = case.opened.get_or_insert((now, hashes));
        case.next_look = *since + self.length;
        case.next_look <= now
    }

    /// Ends any quarantine of the node's, and leaves it alone for `pause`.
    pub fn spare(&mut self, node: &str, now: Instant, pause: Duration) {
        if let Some(case) = self.cases.get_mut(node) {
            *case = Case { next_look: now + pause, opened: None };
        }
    }

    pub fn postpone(&mut self, node: &str, until: Instant) {
        if let Some(case) = self.cases.get_mut(node) {
            case.next_look = until;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held(stamp: u64) -> Release {
        let (address, block) = ([10, 0, 0, 1].into(), "10.0.0.0/26".parse().unwrap());
        Release { address, block, stamp, handle: "pods.a".into(), interface: None, attempt: None }
    }

    /// Whether each look, so many seconds after the first, ends a quarantine of 100.
    fn looks<const N: usize>(steps: [(u64, &[Release], bool); N]) -> [bool; N] {
        let (mut quarantine, start) = (Quarantine::new(Duration::from_secs(100)), Instant::now());
        steps.map(|(seconds, holdings, was_back)| {
            let now = start + Duration::from_secs(seconds);
            quarantine.forget(|_| was_back);
            quarantine.suspect(&["a"].into(), now);
            quarantine.found_deleted("a", holdings, now)
        })
    }

    #[test]
    fn a_quarantine_runs_its_whole_length_though_addresses_are_released() {
        let (both, one) = ([held(1), held(2)], [held(2)]);
        assert_eq!(looks([(0, &both, false), (99, &both, false), (100, &one, false)]), [false, false, true]);
    }

    #[test]
    fn a_node_that_takes_an_address_or_is_briefly_back_starts_again() {
        let (old, new) = ([held(1)], [held(7)]);
        let expected = [false, false, false, true];
        assert_eq!(looks([(0, &old, false), (100, &new, false), (199, &new, false), (200, &new, false)]), expected);
        assert_eq!(looks([(0, &old, false), (100, &old, true), (199, &old, false), (200, &old, false)]), expected);
    }
}
