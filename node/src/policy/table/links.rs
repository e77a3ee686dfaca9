//! What the table holds of each link: its addresses, its counters, and the chain that guards it.

use std::collections::BTreeMap;

use tortie_nftables::{Chain, Change, Data, Family, Key, Kind, Rule, Set, Table, Value, Verdict};
use tortie_policy::{Direction, Guard, Id, Layout, Link};

use super::{frame, names};

pub type Links = BTreeMap<String, Link>;
type Difference<'a> = (&'a String, Option<&'a Link>, Option<&'a Link>);

pub fn add(table: &mut Table, layout: &Layout) {
    let links = Set::new([Kind::Name]);
    table.sets.extend(counting_sets().map(|name| (name, links.clone().with_counters())));
    table.sets.insert(names::LINKS.to_owned(), links);
    table.sets.extend(Family::BOTH.map(|it| (names::addresses(it), Set::new([Kind::Name, Kind::Address(it)]))));
    table.sets.extend(Direction::BOTH.map(|direction| (names::guards(direction), Set::verdict_map([Kind::Name]))));
    for (name, link) in &layout.links {
        for (set, key, data) in elements(name, link) {
            table.sets.get_mut(&set).map(|set| set.elements.insert(key, data));
        }
        for direction in Direction::BOTH {
            if let Guard::Policies(policies) = link.guard(direction) {
                table
                    .chains
                    .entry(names::guard(direction, policies))
                    .or_insert_with(|| guard_chain(policies, direction));
            }
        }
    }
}

/// The links that differ, each as it was and as it is. Where only some were `added`, no other is visited.
pub fn differences<'a>(old: &'a Links, new: &'a Links, added: Option<&'a [String]>) -> Vec<Difference<'a>> {
    if let Some(added) = added {
        return added.iter().map(|name| (name, None, new.get(name))).collect();
    }
    let gone = old.iter().filter(|(name, _)| !new.contains_key(*name)).map(|(name, link)| (name, Some(link), None));
    let present = new.iter().map(|(name, link)| (name, old.get(name), Some(link)));
    gone.chain(present.filter(|(_, was, is)| was != is)).collect()
}

/// The edits for links that came, went or changed, unless some guard's chain must come or go with them.
pub fn edits(old: &Links, new: &Links, added: Option<&[String]>) -> Option<Vec<Change>> {
    let is_needed_in = |links: &Links, link: &Link| {
        let is_shared = |direction: Direction| links.values().any(|it| it.guard(direction) == link.guard(direction));
        Direction::BOTH.into_iter().all(|it| !matches!(link.guard(it), Guard::Policies(_)) || is_shared(it))
    };
    let mut changes = Vec::new();
    for (name, was, is) in differences(old, new, added) {
        if !was.is_none_or(|link| is_needed_in(new, link)) || !is.is_none_or(|link| is_needed_in(old, link)) {
            return None;
        }
        let [before, after] = [was, is].map(|link| link.map(|link| elements(name, link)).unwrap_or_default());
        let is_kept = |set: &String, key: &Key| after.iter().any(|it| (&it.0, &it.1) == (set, key));
        let dropped = before.into_iter().filter(|(set, key, _)| !is_kept(set, key));
        changes.extend(dropped.map(|(set, key, _)| Change::RemoveElement(set, key)));
        changes.extend(after.into_iter().map(|(set, key, data)| Change::PutElement(set, key, data)));
    }
    Some(changes)
}

fn counting_sets() -> impl Iterator<Item = String> {
    Direction::BOTH.map(names::drops).into_iter().chain([names::SPOOFED_DROPS.to_owned()])
}

/// Each with the name of its set.
fn elements(name: &str, link: &Link) -> Vec<(String, Key, Data)> {
    let named = counting_sets().chain([names::LINKS.to_owned()]).map(|set| (set, name.into(), Data::None));
    let addresses = link.addresses.iter().map(|address| {
        (names::addresses(Family::of(*address)), [Value::from(name), Value::from(*address)].into(), Data::None)
    });
    let guards = Direction::BOTH.map(|it| (names::guards(it), name.into(), verdict(link.guard(it), it).into()));
    named.chain(addresses).chain(guards).collect()
}

fn verdict(guard: &Guard, direction: Direction) -> Verdict {
    match guard {
        Guard::Open => Verdict::Accept,
        Guard::Closed => Verdict::Goto(frame::unknown_chain(direction)),
        Guard::Policies(policies) => Verdict::Goto(names::guard(direction, policies)),
    }
}

fn guard_chain(policies: &[Id], direction: Direction) -> Chain {
    let asks = policies.iter().map(|id| Rule::new().jump(names::policy(direction, id)));
    Chain::regular(asks.chain(frame::hairpin(direction)).chain(frame::log_and_refuse(direction)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_links(rng: &mut fastrand::Rng) -> Links {
        let guard = |rng: &mut fastrand::Rng| match rng.u8(..4) {
            0 => Guard::Open,
            1 => Guard::Closed,
            other => Guard::Policies(vec![Id::new("default", &format!("policy-{other}"))]),
        };
        let link = |_| {
            let (name, addresses) = (format!("cali{}", rng.u8(..6)), vec![[10, 0, 0, rng.u8(..3)].into()]);
            (name, Link { pod: None, addresses, ingress: guard(rng), egress: guard(rng) })
        };
        (0..8).map(link).collect()
    }

    fn table_of(links: &Links) -> Table {
        let mut table = Table::default();
        add(&mut table, &Layout { links: links.clone(), ..Layout::default() });
        table
    }

    #[test]
    fn edits_lead_to_the_table_that_would_be_built_afresh() {
        let (rng, mut edited) = (&mut fastrand::Rng::with_seed(1), 0);
        for _ in 0..500 {
            let (old, new) = (random_links(rng), random_links(rng));
            let (Some(changes), mut table) = (edits(&old, &new, None), table_of(&old)) else { continue };
            for change in changes {
                let _ = match change {
                    Change::PutElement(set, key, data) => table.sets.get_mut(&set).unwrap().elements.insert(key, data),
                    Change::RemoveElement(set, key) => table.sets.get_mut(&set).unwrap().elements.remove(&key),
                    _ => unreachable!("a link has only elements"),
                };
            }
            assert_eq!(table, table_of(&new));
            edited += 1;
        }
        assert!((20..480).contains(&edited), "{edited}");
    }
}
