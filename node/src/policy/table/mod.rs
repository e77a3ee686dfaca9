//! From the planner's layout and groups to changes of the nftables table. Pure.

mod frame;
pub mod names;
mod rules;

use std::collections::BTreeSet;

use tortie_nftables::{Chain, Change, Data, Family, Field, Key, Kind, Rule, Set, Table, Value, Verdict};
use tortie_policy::{Direction, DropReason, Group, Guard, Id, Layout, Member, Planner, Update};

pub const NAME: &str = "tortie-policy";
pub const LOG_GROUP: u16 = 9641;
/// Each guard's share of the log, a second and in a burst, so that one noisy workload does not hide the others.
const GUARD_LOG_LIMIT: (u32, u32) = (20, 40);

#[derive(Clone, Copy, Debug)]
pub struct Style {
    pub audits: bool,
    pub ends_flows: bool,
}

pub fn log_prefix(reason: DropReason, direction: Direction) -> String {
    format!("{reason} {direction}")
}

/// The link of the pod whose policies are asked.
fn link_field(direction: Direction) -> Field {
    if direction == Direction::Ingress { Field::OutputName } else { Field::InputName }
}

fn peer_field(direction: Direction, family: Family) -> Field {
    if direction == Direction::Ingress { Field::Source(family) } else { Field::Destination(family) }
}

/// The changes that follow an update of the planner. With no update, nothing in `current` is relied on.
pub fn changes(current: &Table, planner: &Planner, update: Option<&Update>, style: Style) -> Vec<Change> {
    let mut changes = Vec::new();
    if update.is_none_or(|update| update.layout_changed) {
        let (mut wanted, mut kept) = (without_groups(planner.layout(), style), BTreeSet::new());
        for group in planner.groups() {
            let names = Family::BOTH.map(|family| names::group(group, family));
            if update.is_some() && names.iter().all(|name| current.sets.contains_key(name)) {
                kept.extend(names);
            } else {
                wanted.sets.extend(names.into_iter().zip(group_sets(group, planner.members(group))));
            }
        }
        changes = replace(current, wanted, &kept);
    }
    let set_of = |group: &Group, member: &Member| names::group(group, Family::of(member.address));
    if let Some(Update { added, removed, .. }) = update {
        changes.extend(removed.iter().map(|(group, it)| Change::RemoveElement(set_of(group, it), key(*it))));
        changes.extend(added.iter().map(|(group, it)| Change::PutElement(set_of(group, it), key(*it), Data::None)));
    }
    changes
}

fn replace(current: &Table, wanted: Table, kept_sets: &BTreeSet<String>) -> Vec<Change> {
    let chains = current.chains.keys().filter(|name| !wanted.chains.contains_key(*name));
    let sets = current.sets.keys().filter(|name| !wanted.sets.contains_key(*name) && !kept_sets.contains(*name));
    let mut changes: Vec<_> = chains.cloned().map(Change::RemoveChain).collect();
    changes.extend(sets.cloned().map(Change::RemoveSet));
    let chains = wanted.chains.into_iter().filter(|(name, chain)| current.chains.get(name) != Some(chain));
    changes.extend(chains.map(|(name, chain)| Change::PutChain(name, chain)));
    let sets = wanted.sets.into_iter().filter(|(name, set)| current.sets.get(name) != Some(set));
    changes.extend(sets.map(|(name, set)| Change::PutSet(name, set)));
    changes.extend(wanted.counters.into_iter().map(Change::PutCounter));
    changes
}

fn key(Member { address, port }: Member) -> Key {
    port.map_or(address.into(), |port| [address.into(), port.into()].into())
}

fn group_sets(group: &Group, members: impl Iterator<Item = Member>) -> [Set; 2] {
    let port = matches!(group, Group::Port { .. }).then_some(Kind::Port);
    let (v4, v6): (Vec<_>, Vec<_>) = members.partition(|member| member.address.is_ipv4());
    [(Family::V4, v4), (Family::V6, v6)].map(|(family, members)| {
        let columns: Vec<_> = [Kind::Address(family)].into_iter().chain(port).collect();
        // Collected at once, a B-tree's nodes are full.
        Set { elements: members.into_iter().map(|member| (key(member), Data::None)).collect(), ..Set::new(columns) }
    })
}

fn without_groups(layout: &Layout, style: Style) -> Table {
    let mut table = Table::default();
    frame::add(&mut table, style);
    add_links(&mut table, layout);
    for direction in Direction::BOTH {
        let guards = layout.links.iter().map(|(name, link)| (name.as_str(), link.guard(direction)));
        let entries: Vec<_> = guards.map(|(name, guard)| (name, add_guard(&mut table, guard, direction))).collect();
        table.sets.insert(names::guards(direction), Set::verdict_map([Kind::Name]).with_entries(entries));
    }
    for ((direction, _), policy) in &layout.policies {
        rules::add(&mut table, policy, *direction);
    }
    table
}

fn add_links(table: &mut Table, layout: &Layout) {
    let links = Set::new([Kind::Name]).with_keys(layout.links.keys().map(String::as_str));
    for name in Direction::BOTH.map(names::drops).into_iter().chain([names::SPOOFED_DROPS.to_owned()]) {
        table.sets.insert(name, links.clone().with_counters());
    }
    table.sets.insert(names::LINKS.to_owned(), links);
    for family in Family::BOTH {
        let pairs = layout.links.iter().flat_map(|(name, link)| {
            let addresses = link.addresses.iter().filter(move |address| Family::of(**address) == family);
            addresses.map(|address| [Value::from(name.as_str()), Value::from(*address)])
        });
        table.sets.insert(names::addresses(family), Set::new([Kind::Name, Kind::Address(family)]).with_keys(pairs));
    }
}

fn add_guard(table: &mut Table, guard: &Guard, direction: Direction) -> Verdict {
    match guard {
        Guard::Open => Verdict::Accept,
        Guard::Closed => Verdict::Goto(frame::unknown_chain(direction)),
        Guard::Policies(policies) => {
            let name = names::guard(direction, policies);
            table.chains.entry(name.clone()).or_insert_with(|| guard_chain(policies, direction));
            Verdict::Goto(name)
        }
    }
}

fn guard_chain(policies: &[Id], direction: Direction) -> Chain {
    let asks = policies.iter().map(|id| Rule::new().jump(names::policy(direction, id)));
    let log = Rule::new().limit(GUARD_LOG_LIMIT.0, GUARD_LOG_LIMIT.1).jump(frame::logging_chain(direction));
    let refuse = Rule::new().goto(frame::refusing_chain(direction));
    Chain::regular(asks.chain(frame::hairpin(direction)).chain([log, refuse]))
}
