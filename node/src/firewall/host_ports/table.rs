//! The rules of hostPorts, which are the same for any pods: a port is an element of a map. Pure.

use std::net::{IpAddr, Ipv6Addr};

use tortie_nftables::Family::{V4, V6};
use tortie_nftables::Field::{Destination, DestinationPort, Source};
use tortie_nftables::{Chain, CtStatus, Data, Family, Field, Hook, Key, Kind, Rule, Set, Table, Test, Value};

use super::claims::Claims;
use crate::firewall::rules::{AFTER_KUBE_PROXY, DNAT, RAW, SNAT, named, pod_links};

const ONE_ADDRESS: &str = "at-one-address";
const ANY_ADDRESS: &str = "at-any-address";
/// The address of each pod that has a hostPort, paired with itself.
const HAIRPINS: &str = "hairpins";
const TO_PODS: &str = "to-pods";

pub fn build(claims: &Claims) -> Table {
    let mut table = Table::default();
    table.chains.insert("guard-loopback".into(), loopback_guard());
    // A node with no hostPort is spared the hooks.
    if !claims.is_empty() {
        table.chains.extend(nat_chains().map(|(name, chain)| (name.to_owned(), chain)));
        table.sets.extend(Family::BOTH.into_iter().flat_map(|family| sets(claims, family)));
    }
    table
}

fn nat_chains() -> [(&'static str, Chain); 4] {
    let dnat = |family| maps(family).map(|(map, key)| Rule::new().dnat(family, key, map));
    let enter = |hook, exception: Rule| {
        let rules = [exception.accept(), Rule::new().when(Test::LocalDestination).goto(TO_PODS)];
        Chain::nat(hook, DNAT + AFTER_KUBE_PROXY, rules)
    };
    [
        (TO_PODS, Chain::regular(Family::BOTH.into_iter().flat_map(dnat))),
        // A neighbour can address a packet to 127.0.0.1, and must not reach a port that is bound to it.
        ("arriving", enter(Hook::Prerouting, Rule::new().is(Destination(V4), loopback()))),
        // No reply can be routed to ::1. Being refused at once, a client of "localhost" goes on to 127.0.0.1.
        ("from-host", enter(Hook::Output, Rule::new().is(Source(V6), IpAddr::from(Ipv6Addr::LOCALHOST)))),
        ("hide-client", Chain::nat(Hook::Postrouting, SNAT + AFTER_KUBE_PROXY, hide_client())),
    ]
}

/// Each map's name and key, in order of precedence.
fn maps(family: Family) -> [(String, Vec<Field>); 2] {
    [
        (named(ONE_ADDRESS, family), vec![Destination(family), Field::Protocol, DestinationPort]),
        (named(ANY_ADDRESS, family), vec![Field::Protocol, DestinationPort]),
    ]
}

fn sets(claims: &Claims, family: Family) -> [(String, Set); 3] {
    let address = Kind::Address(family);
    let [mut one, mut any] = maps(family)
        .map(|(name, key)| (name, Set::endpoint_map(Vec::from_iter(key.into_iter().map(Field::kind)), family)));
    let mut hairpins = Set::new([address, address]);
    for (port, targets) in claims.iter().filter(|(port, _)| port.family == family) {
        for (host, pod) in targets {
            let key = host.map(Value::from).into_iter().chain([port.protocol.into(), port.number.into()]);
            let (_, map) = if host.is_some() { &mut one } else { &mut any };
            map.elements.insert(Key(key.collect()), (*pod).into());

            hairpins.elements.insert([pod.ip().into(), pod.ip().into()].into(), Data::None);
        }
    }
    [one, any, (named(HAIRPINS, family), hairpins)]
}

/// Only the two clients whose addresses the pod would not answer through the host.
fn hide_client() -> Vec<Rule> {
    let hairpin = |family| Rule::new().is_in([Source(family), Destination(family)], named(HAIRPINS, family));
    let from_loopback = Rule::new().is(Source(V4), loopback()).is(Field::OutputName, pod_links());
    let clients = [hairpin(V4), hairpin(V6), from_loopback];
    clients.map(|client| client.when(Test::Status(CtStatus::DNAT)).masquerade()).into()
}

/// Pods' links have `route_localnet` on, so that a hostPort can answer 127.0.0.1. Those answers get that address only
/// from NAT, after this chain. Whatever has it already is a pod reaching for the host's private services.
fn loopback_guard() -> Chain {
    let refuse = |end| Rule::new().is(end, loopback()).is(Field::InputName, pod_links()).drop();
    Chain::filter(Hook::Prerouting, RAW, [Source(V4), Destination(V4)].map(refuse))
}

fn loopback() -> Value {
    Value::Addresses([127, 0, 0, 0].into(), [127, 255, 255, 255].into())
}
