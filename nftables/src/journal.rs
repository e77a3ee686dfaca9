//! Edits a table in memory and remembers what was there, to find the difference or to undo it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::{Chain, Change, Data, Error, Key, Set, Table};

/// For everything that was touched, what it was before the first edit.
#[derive(Default)]
pub struct Journal {
    pub chains: BTreeMap<String, Option<Chain>>,
    pub sets: BTreeMap<String, SetBefore>,
    pub counters: BTreeMap<String, bool>,
}

pub enum SetBefore {
    Whole(Option<Set>),
    Elements(BTreeMap<Key, Option<Data>>),
}

impl Journal {
    pub fn edit(&mut self, table: &mut Table, change: Change) -> Result<(), Error> {
        match change {
            Change::PutChain(name, chain) => swap(&mut table.chains, name, Some(chain), &mut self.chains),
            Change::RemoveChain(name) => swap(&mut table.chains, name, None, &mut self.chains),
            Change::PutSet(name, set) => self.swap_set(table, name, Some(set)),
            Change::RemoveSet(name) => self.swap_set(table, name, None),
            Change::PutElement(set, key, data) => self.swap_element(table, set, key, Some(data))?,
            Change::RemoveElement(set, key) => self.swap_element(table, set, key, None)?,
            Change::PutCounter(name) => {
                let existed = !table.counters.insert(name.clone());
                self.counters.entry(name).or_insert(existed);
            }
            Change::RemoveCounter(name) => {
                let existed = table.counters.remove(&name);
                self.counters.entry(name).or_insert(existed);
            }
        }
        Ok(())
    }

    fn swap_set(&mut self, table: &mut Table, name: String, new: Option<Set>) {
        let old = put(&mut table.sets, name.clone(), new);
        let before = match self.sets.remove(&name) {
            None => old,
            Some(SetBefore::Whole(first)) => first,
            Some(SetBefore::Elements(touched)) => old.map(|set| reverted(set, touched)),
        };
        self.sets.insert(name, SetBefore::Whole(before));
    }

    fn swap_element(&mut self, table: &mut Table, name: String, key: Key, new: Option<Data>) -> Result<(), Error> {
        let Some(set) = table.sets.get_mut(&name) else {
            let missing = || Error::Invalid { subject: format!("set {name}"), problem: "it does not exist".into() };
            return if new.is_none() { Ok(()) } else { Err(missing()) };
        };
        let before = match self.sets.entry(name) {
            Entry::Occupied(entry) => entry.into_mut(),
            // What merged ranges lose or gain depends on all the others.
            Entry::Vacant(entry) if set.shape.merges() => entry.insert(SetBefore::Whole(Some(set.clone()))),
            Entry::Vacant(entry) => entry.insert(SetBefore::Elements(BTreeMap::new())),
        };
        match before {
            SetBefore::Whole(_) => _ = put(&mut set.elements, key, new),
            SetBefore::Elements(touched) => swap(&mut set.elements, key, new, touched),
        }
        Ok(())
    }

    pub fn undo(self, table: &mut Table) {
        for (name, chain) in self.chains {
            put(&mut table.chains, name, chain);
        }
        for (name, before) in self.sets {
            let set = match before {
                SetBefore::Whole(set) => set,
                SetBefore::Elements(touched) => table.sets.remove(&name).map(|set| reverted(set, touched)),
            };
            put(&mut table.sets, name, set);
        }
        for (name, existed) in self.counters {
            _ = if existed { table.counters.insert(name) } else { table.counters.remove(&name) };
        }
    }
}

/// The edits that turn one table into another.
pub fn replacement(old: &Table, new: Table) -> Vec<Change> {
    let chains = old.chains.keys().filter(|name| !new.chains.contains_key(*name)).cloned().map(Change::RemoveChain);
    let sets = old.sets.keys().filter(|name| !new.sets.contains_key(*name)).cloned().map(Change::RemoveSet);
    let counters = old.counters.difference(&new.counters).cloned().map(Change::RemoveCounter);
    let mut changes: Vec<_> = chains.chain(sets).chain(counters).collect();
    changes.extend(new.chains.into_iter().map(|(name, chain)| Change::PutChain(name, chain)));
    changes.extend(new.sets.into_iter().map(|(name, set)| Change::PutSet(name, set)));
    changes.extend(new.counters.into_iter().map(Change::PutCounter));
    changes
}

fn reverted(mut set: Set, touched: BTreeMap<Key, Option<Data>>) -> Set {
    for (key, data) in touched {
        put(&mut set.elements, key, data);
    }
    set
}

fn put<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}

fn swap<K: Ord + Clone, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>, before: &mut BTreeMap<K, Option<V>>) {
    let old = put(map, key.clone(), value);
    before.entry(key).or_insert(old);
}
