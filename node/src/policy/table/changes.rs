//! The edits that bring the table up to date. Policies and groups that it has already are not built again.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use tortie_nftables::{Change, Data, Family, Key, Kind, Set, Table};
use tortie_policy::{Direction, Group, Id, Member, Planner, Policy, Update};

use super::links::Links;
use super::{Style, frame, links, names, rules};
use crate::cluster::NodeAddresses;

pub struct Writer {
    style: Style,
    /// As of the last changes that were made.
    policies: BTreeMap<(Direction, Id), Arc<Policy>>,
    links: Links,
    /// Addresses at which the nodes may take tunnel packets, unless the table has them already.
    nodes: Option<BTreeSet<IpAddr>>,
    /// The same, as the datastore tells. Once it has listed them, the table is given only what has `moved`.
    known_nodes: NodeAddresses,
    moved: BTreeMap<IpAddr, bool>,
    has_listed_nodes: bool,
}

/// A table, but for the chains and sets that are right as they are.
#[derive(Default)]
struct Wanted {
    table: Table,
    kept: BTreeSet<String>,
}

impl Writer {
    pub fn new(style: Style) -> Self {
        let (policies, links, known_nodes, moved) = Default::default();
        Self { style, policies, links, nodes: Some(BTreeSet::new()), known_nodes, moved, has_listed_nodes: false }
    }

    pub fn set_node(&mut self, name: &str, addresses: impl Iterator<Item = IpAddr>) {
        if self.style.guards_tunnels {
            self.known_nodes.set(name, addresses, &mut self.moved);
        }
    }

    pub fn note_nodes_listed(&mut self) {
        if !std::mem::replace(&mut self.has_listed_nodes, true) {
            self.nodes = Some(self.known_nodes.all().collect());
            self.moved.clear();
        }
    }

    pub fn set_nodes(&mut self, addresses: impl Iterator<Item = IpAddr>) {
        if self.style.guards_tunnels {
            self.nodes = Some(addresses.collect());
        }
    }

    /// With no update, what `current` holds of policies and groups is not relied on.
    pub fn changes(&self, current: &Table, planner: &Planner, update: Option<&Update>) -> Vec<Change> {
        let mut changes = match update {
            Some(update) if !update.layout_changed => Vec::new(),
            Some(_) => self.link_edits(planner).unwrap_or_else(|| self.wanted(current, planner).replacing(current)),
            None => self.wanted(&Table::default(), planner).replacing(current),
        };
        if let Some(Update { added, removed, .. }) = update {
            let set_of = |group: &Group, member: &Member| names::group(group, Family::of(member.address));
            changes.extend(removed.iter().map(|(group, it)| Change::RemoveElement(set_of(group, it), key(*it))));
            changes.extend(added.iter().map(|(group, it)| Change::PutElement(set_of(group, it), key(*it), Data::None)));
        }
        if let Some(nodes) = &self.nodes {
            changes.extend(Family::BOTH.map(|family| {
                let addresses = nodes.iter().copied().filter(|address| Family::of(*address) == family);
                Change::PutSet(names::nodes(family), Set::new([Kind::Address(family)]).with_keys(addresses))
            }));
        }
        changes.extend(self.moved.iter().filter(|_| self.has_listed_nodes).map(|(address, is_node)| {
            let (set, key) = (names::nodes(Family::of(*address)), (*address).into());
            if *is_node { Change::PutElement(set, key, Data::None) } else { Change::RemoveElement(set, key) }
        }));
        changes
    }

    /// Call it once the changes have been made.
    pub fn note_written(&mut self, planner: &Planner, update: &Update, was_in_step: bool) {
        self.nodes = None;
        self.moved.clear();
        if update.layout_changed {
            self.policies = planner.layout().policies.clone();
            let added = planner.added_links().filter(|_| was_in_step);
            let differences = links::differences(&self.links, &planner.layout().links, added).into_iter();
            for (name, link) in Vec::from_iter(differences.map(|(name, _, link)| (name.clone(), link.cloned()))) {
                match link {
                    Some(link) => self.links.insert(name, link),
                    None => self.links.remove(&name),
                };
            }
        }
    }

    /// A pod that comes or goes beside others like it changes only a few elements.
    fn link_edits(&self, planner: &Planner) -> Option<Vec<Change>> {
        let layout = planner.layout();
        (layout.policies == self.policies).then(|| links::edits(&self.links, &layout.links, planner.added_links()))?
    }

    fn wanted(&self, trusted: &Table, planner: &Planner) -> Wanted {
        let mut wanted = Wanted { kept: Family::BOTH.map(names::nodes).into(), ..Wanted::default() };
        frame::add(&mut wanted.table, self.style);
        links::add(&mut wanted.table, planner.layout());
        for (key @ (direction, id), policy) in &planner.layout().policies {
            let name = names::policy(*direction, id);
            if self.policies.get(key) == Some(policy) && trusted.chains.contains_key(&name) {
                wanted.kept.extend(below(&trusted.chains, &name).chain(below(&trusted.sets, &name)));
                wanted.kept.insert(name);
            } else {
                rules::add(&mut wanted.table, policy, *direction);
            }
        }
        for group in planner.groups() {
            let names = Family::BOTH.map(|family| names::group(group, family));
            if names.iter().all(|name| trusted.sets.contains_key(name)) {
                wanted.kept.extend(names);
            } else {
                wanted.table.sets.extend(names.into_iter().zip(group_sets(group, planner.members(group))));
            }
        }
        wanted
    }
}

impl Wanted {
    fn replacing(self, current: &Table) -> Vec<Change> {
        let Self { table, kept } = self;
        let chains = current.chains.keys().filter(|name| !table.chains.contains_key(*name) && !kept.contains(*name));
        let sets = current.sets.keys().filter(|name| !table.sets.contains_key(*name) && !kept.contains(*name));
        let mut changes: Vec<_> = chains.cloned().map(Change::RemoveChain).collect();
        changes.extend(sets.cloned().map(Change::RemoveSet));
        let chains = table.chains.into_iter().filter(|(name, chain)| current.chains.get(name) != Some(chain));
        changes.extend(chains.map(|(name, chain)| Change::PutChain(name, chain)));
        let sets = table.sets.into_iter().filter(|(name, set)| current.sets.get(name) != Some(set));
        changes.extend(sets.map(|(name, set)| Change::PutSet(name, set)));
        changes.extend(table.counters.into_iter().map(Change::PutCounter));
        changes
    }
}

/// The names that were made from a policy's.
fn below<T>(named: &BTreeMap<String, T>, policy: &str) -> impl Iterator<Item = String> {
    let prefix = format!("{policy}/");
    named.range(prefix.clone()..).map(|(name, _)| name).take_while(move |name| name.starts_with(&prefix)).cloned()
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
