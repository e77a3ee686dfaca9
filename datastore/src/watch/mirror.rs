use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::time::Instant;

use super::Event;

/// What a watch has shown so far. It reads as a map.
#[derive(Clone, Debug)]
pub struct Mirror<K, V> {
    objects: BTreeMap<K, V>,
    /// What the list under way has yet to show.
    unseen: BTreeSet<K>,
    synced: bool,
    stale_since: Option<Instant>,
}

impl<K, V> Default for Mirror<K, V> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), unseen: BTreeSet::new(), synced: false, stale_since: Some(Instant::now()) }
    }
}

impl<K, V> Mirror<K, V> {
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether a list has ever been completed. Until then, an absent object may merely be yet to come.
    pub fn is_synced(&self) -> bool {
        self.synced
    }

    /// Since when the view has been known to lag. `None` while it is current.
    pub fn stale_since(&self) -> Option<Instant> {
        self.stale_since
    }
}

impl<K: Ord + Clone, V: PartialEq> Mirror<K, V> {
    /// Returns the keys whose values really changed.
    pub fn apply(&mut self, event: Event<K, V>) -> Vec<K> {
        let mut changed = Vec::new();
        self.apply_with(event, |key, _, _| changed.push(key.clone()));
        changed
    }

    /// Calls `changed` with the key, the old value and the new, for each value that really changed.
    pub fn apply_with(&mut self, event: Event<K, V>, mut changed: impl FnMut(&K, Option<V>, Option<&V>)) {
        match event {
            Event::Put(key, value) => {
                self.unseen.remove(&key);
                if self.objects.get(&key) != Some(&value) {
                    let old = self.objects.insert(key.clone(), value);
                    changed(&key, old, self.objects.get(&key));
                }
            }
            Event::Delete(key) => self.remove(&key, &mut changed),
            Event::Listing => {
                self.unseen = self.objects.keys().cloned().collect();
                self.stale_since.get_or_insert_with(Instant::now);
            }
            Event::Listed => {
                std::mem::take(&mut self.unseen).iter().for_each(|key| self.remove(key, &mut changed));
                (self.synced, self.stale_since) = (true, None);
            }
            Event::Interrupted(_) => self.stale_since = self.stale_since.or(Some(Instant::now())),
            Event::Resumed => self.stale_since = None,
        }
    }

    fn remove(&mut self, key: &K, changed: &mut impl FnMut(&K, Option<V>, Option<&V>)) {
        if let Some(old) = self.objects.remove(key) {
            changed(key, Some(old), None);
        }
    }
}

impl<K, V> Deref for Mirror<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.objects
    }
}
