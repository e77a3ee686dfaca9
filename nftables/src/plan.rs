//! What to send to the kernel, decided without it.

use crate::batch::{Batch, invalid};
use crate::element::{Element, Layout, Span, elements, spans};
use crate::found::Found;
use crate::journal::{Journal, SetBefore};
use crate::{Chain, Data, Error, Key, Set, Shape, Table, uapi};

/// In the order of sending: nothing is deleted while it is in use, or used before it is made.
#[derive(Default)]
pub struct Plan<'a> {
    flush_chains: Vec<&'a str>,
    delete_elements: Vec<(&'a str, Vec<Element>)>,
    flush_sets: Vec<&'a str>,
    delete_sets: Vec<&'a str>,
    delete_chains: Vec<&'a str>,
    delete_objects: Vec<(&'a str, u32)>,
    add_counters: Vec<&'a str>,
    add_chains: Vec<(&'a str, &'a Chain)>,
    add_sets: Vec<(&'a str, &'a Shape)>,
    add_elements: Vec<(&'a str, Vec<Element>)>,
    fill_chains: Vec<(&'a str, &'a Chain)>,
}

impl<'a> Plan<'a> {
    /// For a kernel that holds the table as it was before the journal's edits.
    pub fn after(journal: &'a Journal, table: &'a Table) -> Result<Self, Error> {
        let mut plan = Self::default();
        for (name, old) in &journal.chains {
            let new = table.chains.get(name);
            if old.as_ref() != new {
                plan.chain(name, old.as_ref().map(|old| new.is_some_and(|new| new.base == old.base)), new);
            }
        }
        for (name, before) in &journal.sets {
            plan.edited_set(name, before, table.sets.get(name))?;
        }
        for (name, existed) in &journal.counters {
            match (existed, table.counters.contains(name)) {
                (true, false) => plan.delete_objects.push((name, uapi::OBJECT_COUNTER)),
                (false, true) => plan.add_counters.push(name),
                _ => {}
            }
        }
        Ok(plan)
    }

    /// For a kernel that holds `found`. Hooks, elements and counters that are right stay, and all rules are rewritten:
    /// a packet sees a chain's old rules or its new ones, but could pass between an old hook and its replacement.
    pub fn converging(found: &'a Found, table: &'a Table) -> Result<Self, Error> {
        let mut plan = Self::default();
        for name in found.chains.keys().filter(|name| !table.chains.contains_key(*name)) {
            plan.chain(name, Some(false), None);
        }
        for (name, chain) in &table.chains {
            plan.chain(name, found.chains.get(name).map(|found| found.serves_as(chain.base)), Some(chain));
        }
        for name in found.sets.keys().filter(|name| !table.sets.contains_key(*name)) {
            plan.replace_set(name, true, None)?;
        }
        for (name, set) in &table.sets {
            match found.sets.get(name) {
                Some((layout, present)) if *layout == Layout::of(&set.shape) => plan.refill(name, present, set)?,
                other => plan.replace_set(name, other.is_some(), Some(set))?,
            }
        }
        let is_wanted = |name, kind| kind == uapi::OBJECT_COUNTER && table.counters.contains(name);
        let strays = found.objects.iter().filter(|(name, kind)| !is_wanted(name, *kind));
        plan.delete_objects.extend(strays.map(|(name, kind)| (name.as_str(), *kind)));
        // Adding one that exists leaves its count alone.
        plan.add_counters.extend(table.counters.iter().map(String::as_str));
        Ok(plan)
    }

    /// `reusable` is `None` if the kernel has no chain of this name.
    fn chain(&mut self, name: &'a str, reusable: Option<bool>, new: Option<&'a Chain>) {
        self.flush_chains.extend(reusable.map(|_| name));
        self.delete_chains.extend((reusable == Some(false)).then_some(name));
        self.add_chains.extend(new.filter(|_| reusable != Some(true)).map(|chain| (name, chain)));
        self.fill_chains.extend(new.map(|chain| (name, chain)));
    }

    fn edited_set(&mut self, name: &'a str, before: &SetBefore, new: Option<&'a Set>) -> Result<(), Error> {
        match (before, new) {
            (SetBefore::Elements(touched), Some(new)) => {
                let changed = touched.iter().filter(|(key, old)| new.elements.get(key) != old.as_ref());
                let gone = changed.clone().filter_map(|(key, old)| Some((key, old.as_ref()?)));
                self.exchange(name, &new.shape, gone, changed.filter_map(|(key, _)| new.elements.get_key_value(key)))
            }
            (SetBefore::Whole(Some(old)), Some(new)) if old == new => Ok(()),
            (SetBefore::Whole(Some(old)), Some(new)) if old.shape == new.shape => {
                self.exchange(name, &new.shape, differing(old, new), differing(new, old))
            }
            (SetBefore::Whole(None), _) => self.replace_set(name, false, new),
            _ => self.replace_set(name, true, new),
        }
    }

    fn exchange<'e>(
        &mut self,
        name: &'a str,
        shape: &Shape,
        old: impl Iterator<Item = (&'e Key, &'e Data)>,
        new: impl Iterator<Item = (&'e Key, &'e Data)>,
    ) -> Result<(), Error> {
        let (old, new) = (checked_spans(name, shape, old)?, checked_spans(name, shape, new)?);
        self.delete_elements.push((name, elements(shape, without(&old, &new))));
        self.add_elements.push((name, elements(shape, without(&new, &old))));
        Ok(())
    }

    fn replace_set(&mut self, name: &'a str, exists: bool, new: Option<&'a Set>) -> Result<(), Error> {
        if exists {
            // Older kernels count a deleted map's elements as uses of their chains until the batch is over.
            self.flush_sets.push(name);
            self.delete_sets.push(name);
        }
        let Some(set) = new else { return Ok(()) };
        self.add_sets.push((name, &set.shape));
        self.add_elements.push((name, all_elements(name, set)?));
        Ok(())
    }

    /// `present` is sorted.
    fn refill(&mut self, name: &'a str, present: &[Element], set: &Set) -> Result<(), Error> {
        let wanted = all_elements(name, set)?;
        if !set.shape.has_intervals() {
            self.delete_elements.push((name, without(present, &wanted).collect()));
            self.add_elements.push((name, without(&wanted, present).collect()));
        } else if wanted.len() != present.len() || without(&wanted, present).next().is_some() {
            // One end of an interval cannot be changed alone.
            self.flush_sets.push(name);
            self.add_elements.push((name, wanted));
        }
        Ok(())
    }

    pub fn write(self, batch: &mut Batch) -> Result<(), Error> {
        self.flush_chains.iter().for_each(|name| batch.flush_chain(name));
        self.delete_elements.iter().for_each(|(name, list)| batch.delete_elements(name, list));
        self.flush_sets.iter().for_each(|name| batch.flush_set(name));
        self.delete_sets.iter().for_each(|name| batch.delete_set(name));
        self.delete_chains.iter().for_each(|name| batch.delete_chain(name));
        self.delete_objects.iter().for_each(|(name, kind)| batch.delete_object(name, *kind));
        self.add_counters.iter().try_for_each(|name| batch.add_counter(name))?;
        self.add_chains.iter().try_for_each(|(name, chain)| batch.add_chain(name, chain.base))?;
        self.add_sets.iter().try_for_each(|(name, shape)| batch.add_set(name, shape))?;
        self.add_elements.iter().for_each(|(name, list)| batch.add_elements(name, list));
        for (name, chain) in self.fill_chains {
            chain.rules.iter().zip(1..).try_for_each(|(rule, number)| batch.add_rule(name, number, rule, None))?;
        }
        Ok(())
    }
}

/// The entries of `set` that may not be in the kernel if it holds `other`.
fn differing<'a>(set: &'a Set, other: &'a Set) -> impl Iterator<Item = (&'a Key, &'a Data)> {
    set.elements.iter().filter(|(key, data)| set.shape.merges() || other.elements.get(key) != Some(data))
}

fn without<'a, T: Ord + Clone>(items: &'a [T], sorted: &'a [T]) -> impl Iterator<Item = T> {
    items.iter().filter(|item| sorted.binary_search(item).is_err()).cloned()
}

fn all_elements(name: &str, set: &Set) -> Result<Vec<Element>, Error> {
    Ok(elements(&set.shape, checked_spans(name, &set.shape, set.elements.iter())?))
}

fn checked_spans<'a>(
    name: &str,
    shape: &Shape,
    entries: impl Iterator<Item = (&'a Key, &'a Data)>,
) -> Result<Vec<Span>, Error> {
    spans(shape, entries).map_err(|problem| invalid(&format!("an element of set {name}"))(problem))
}
