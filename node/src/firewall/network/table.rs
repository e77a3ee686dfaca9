//! The rules of outgoing NAT and of the tunnel filter. Pure.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnetwork::IpNetwork;
use tortie_nftables::Field::{Destination, DestinationPort, InputName, OutputName, Source};
use tortie_nftables::{
    Chain, Change, CtStatus, Data, Family, Field, Hook, Kind, Protocol, Rule, Set, Table, Test, Value,
};

use crate::firewall::rules::{AFTER_KUBE_PROXY, RAW, SNAT, named, pod_links};
use crate::routing::{Layout, Tunnel, TunnelKind};

pub const DROPS: &str = "tunnel-drops";
const POOLS: &str = "pools";
const NAT_POOLS: &str = "nat-pools";
const NODES: &str = "nodes";
/// The ranges that may send tunnel packets, besides single addresses.
const PEERS: &str = "peers";
const BEFORE_FILTERS: i32 = -10;

pub fn build(layout: &Layout, peers: Vec<IpNetwork>) -> Table {
    let mut table = Table::default();
    for family in Family::BOTH {
        let pools =
            |nat_only: bool| layout.pools.iter().filter(move |pool| pool.nat || !nat_only).map(|pool| pool.cidr);
        table.sets.insert(named(POOLS, family), ranges(family, pools(false)));
        table.sets.insert(named(NAT_POOLS, family), ranges(family, pools(true)));
    }
    let nat = layout.tunnels.iter().filter_map(host_masquerade).chain(Family::BOTH.map(outgoing_nat));
    table.chains.insert("outgoing-nat".into(), Chain::nat(Hook::Postrouting, SNAT + AFTER_KUBE_PROXY, nat));
    if !layout.tunnels.is_empty() {
        add_tunnel_filter(&mut table, layout, &peers);
    }
    table
}

/// Lets in each address that is now a node's, and shuts out each that no longer is.
pub fn node_changes(table: &Table, addresses: BTreeMap<IpAddr, bool>) -> Vec<Change> {
    let change = |(address, is_node): (IpAddr, bool)| {
        let set = Some(named(NODES, Family::of(address))).filter(|set| table.sets.contains_key(set))?;
        Some(if is_node {
            Change::PutElement(set, address.into(), Data::None)
        } else {
            Change::RemoveElement(set, address.into())
        })
    };
    addresses.into_iter().filter_map(change).collect()
}

fn ranges(family: Family, networks: impl Iterator<Item = IpNetwork>) -> Set {
    Set::new([Kind::Address(family)]).with_ranges().with_keys(networks.filter(|it| Family::of(it.ip()) == family))
}

fn outgoing_nat(family: Family) -> Rule {
    let leaving = Rule::new().is_in([Source(family)], named(NAT_POOLS, family));
    leaving.is_not_in([Destination(family)], named(POOLS, family)).masquerade().comment("pods leaving the pools")
}

/// A host picks its source for a Service's address, before it knows that the pod is across the tunnel.
fn host_masquerade(tunnel: &Tunnel) -> Option<Rule> {
    let entering = Rule::new().is(OutputName, tunnel.kind.link_name());
    let rule = entering.is_not(Source(Family::of(tunnel.local)), tunnel.address?).when(Test::LocalSource);
    Some(rule.masquerade().comment("so that the reply comes back through the tunnel"))
}

fn add_tunnel_filter(table: &mut Table, layout: &Layout, peers: &[IpNetwork]) {
    let outers = || layout.tunnels.iter().map(|tunnel| Outer { tunnel, layout, family: Family::of(tunnel.local) });
    let untrack = |local: Test| outers().map(move |outer| outer.ours(outer.any()).when(local.clone()).untrack());
    let filter = |hook, rules: Vec<Rule>| Chain::filter(hook, BEFORE_FILTERS, rules);
    let chains = [
        ("untrack-arriving", Chain::filter(Hook::Prerouting, RAW, untrack(Test::LocalDestination))),
        ("untrack-leaving", Chain::filter(Hook::Output, RAW, untrack(Test::LocalSource))),
        // Both come after DNAT, since a Service can turn any packet into one for the tunnel's port.
        ("tunnel-input", filter(Hook::Input, outers().map(|outer| outer.any().goto(outer.chain("to-here"))).collect())),
        (
            "tunnel-forward",
            filter(Hook::Forward, outers().map(|outer| outer.any().goto(outer.chain("onward"))).collect()),
        ),
    ];
    table.chains.extend(chains.map(|(name, chain)| (name.to_owned(), chain)));
    table.counters.insert(DROPS.into());
    for outer in outers() {
        table.chains.insert(outer.chain("to-here"), outer.arriving());
        table.chains.insert(outer.chain("onward"), outer.passing());
        // Single addresses go in a hash, which costs the same per packet however large the cluster is.
        let (nodes, others): (Vec<IpNetwork>, Vec<_>) =
            peers.iter().partition(|peer| **peer == IpNetwork::from(peer.ip()));
        let nodes = nodes.iter().map(IpNetwork::ip).filter(|node| Family::of(*node) == outer.family);
        table.sets.insert(named(NODES, outer.family), Set::new([Kind::Address(outer.family)]).with_keys(nodes));
        table.sets.insert(named(PEERS, outer.family), ranges(outer.family, others.into_iter()));
    }
}

/// One tunnel's outer packets.
struct Outer<'a> {
    tunnel: &'a Tunnel,
    layout: &'a Layout,
    family: Family,
}

impl Outer<'_> {
    fn chain(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.tunnel.kind.link_name().trim_end_matches(".tortie"))
    }

    fn any(&self) -> Rule {
        let rule = Rule::new().is(Field::Family, self.family);
        match self.tunnel.kind {
            TunnelKind::Ipip => rule.is(Field::Protocol, Protocol::IPIP),
            _ => rule.is(Field::Protocol, Protocol::UDP).is(DestinationPort, self.layout.port),
        }
    }

    /// Leaves out other overlays that share the port.
    fn ours(&self, rule: Rule) -> Rule {
        if self.tunnel.kind == TunnelKind::Ipip { rule } else { rule.is(Field::Vni, Value::Vni(self.layout.vni)) }
    }

    /// A pod's packets are dropped whatever their VNI: it can send several as one, of which rules see only the first.
    fn arriving(&self) -> Chain {
        let from = |set| Rule::new().is_in([Source(self.family)], named(set, self.family));
        // Other nodes stop their pods' packets only on the way to the address that this one has published.
        let accept = |set| from(set).is(Destination(self.family), self.tunnel.local).accept();
        let from_pod_link = Rule::new().is(InputName, pod_links());
        Chain::regular([
            refuse(from_pod_link),
            refuse(redirected()),
            accept(NODES),
            accept(PEERS),
            refuse(from(POOLS)),
            refuse(self.ours(Rule::new())),
        ])
    }

    /// NAT would give these this node's address, which its peers trust.
    fn passing(&self) -> Chain {
        let to = |set| Rule::new().is_in([Destination(self.family)], named(set, self.family));
        let rules = [NODES, PEERS].map(|set| {
            let from_stranger = to(set).is_not_in([Source(self.family)], named(NODES, self.family));
            [to(set).is(InputName, pod_links()), from_stranger, to(set).when(Test::Status(CtStatus::DNAT))].map(refuse)
        });
        Chain::regular(rules.into_iter().flatten())
    }
}

/// It may be a pod's, under its node's address, that a Service has turned to the tunnel's port.
fn redirected() -> Rule {
    Rule::new().when(Test::Status(CtStatus::DNAT))
}

fn refuse(rule: Rule) -> Rule {
    rule.count(DROPS).drop()
}
