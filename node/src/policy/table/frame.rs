//! The chains that no pod or policy changes: the hooks, the dispatch by link, and the ways to refuse a packet.

use std::net::{IpAddr, Ipv6Addr};

use tortie_bookkeeping::DEFAULT_LINK_PREFIX;
use tortie_nftables::{Chain, CtState, Family, Field, Hook, Protocol, Rule, Table, Test, Value, Verdict};
use tortie_policy::{Direction, DropReason};

use super::{LOG_GROUP, Style, link_field, log_prefix, names, peer_field};

/// Ahead of conntrack, so that a forged packet cannot disturb another pod's connection.
const BEFORE_CONNTRACK: i32 = -310;
/// After a Service's or a hostPort's translation. Each direction has a base chain of its own, so that an accept in
/// one leaves the other to be asked.
const EGRESS_PRIORITY: i32 = -20;
const INGRESS_PRIORITY: i32 = -19;
/// Packets logged a second, and in a burst, for each reason and direction.
const LOG_LIMIT: (u32, u32) = (100, 200);
/// Each guard's share of the log, a second and in a burst, so that one noisy workload does not hide the others.
const GUARD_LOG_LIMIT: (u32, u32) = (20, 40);
const LINK_LOCAL: (Ipv6Addr, Ipv6Addr) = (Ipv6Addr::from_bits(0xfe80 << 112), Ipv6Addr::from_bits((0xfec0 << 112) - 1));
/// Multicast listener reports, and router solicitations; neighbour solicitations and advertisements; MLDv2 reports.
const DISCOVERY_TYPES: [(u8, u8); 3] = [(131, 133), (135, 136), (143, 143)];
const NOT_A_SYN: Test = Test::TcpFlags { mask: 0x02, set: 0 };

/// flannel's, and the standard one.
const VXLAN_PORTS: [u16; 2] = [8472, 4789];

const TUNNELLED: &str = "tunnelled";
const FOREIGN_SOURCE: &str = "foreign-source";
const SPOOFED: &str = "refuse-spoofed";

pub fn unknown_chain(direction: Direction) -> String {
    format!("refuse-unknown-{direction}")
}

fn refusing_chain(direction: Direction) -> String {
    format!("refuse-{direction}")
}

fn logging_chain(direction: Direction) -> String {
    format!("log-{direction}")
}

fn untracked_chain(direction: Direction) -> String {
    format!("refuse-untracked-{direction}")
}

pub fn add(table: &mut Table, style: Style) {
    let refusal = Rule::new().then(if style.audits { Verdict::Accept } else { Verdict::Drop });
    let mut put = |name: &str, chain| table.chains.insert(name.to_owned(), chain);
    put("sources", Chain::filter(Hook::Prerouting, BEFORE_CONNTRACK, sources()));
    put(FOREIGN_SOURCE, Chain::regular(foreign_source()));
    put(SPOOFED, Chain::regular([log(DropReason::Spoofed, Direction::Egress), refusal.clone()]));
    let discovery = DISCOVERY_TYPES
        .map(|(first, last)| Rule::new().is(Field::Icmpv6Type, Value::Icmpv6Types(first, last)).accept());
    let to_node = [established()].into_iter().chain(discovery).chain(dispatch(Direction::Egress, style));
    put("to-node", Chain::filter(Hook::Input, EGRESS_PRIORITY, to_node));
    for (direction, priority) in [(Direction::Egress, EGRESS_PRIORITY), (Direction::Ingress, INGRESS_PRIORITY)] {
        let rules = [established()].into_iter().chain(dispatch(direction, style));
        put(&format!("forward-{direction}"), Chain::filter(Hook::Forward, priority, rules));
        put(&logging_chain(direction), Chain::regular([log(DropReason::Policy, direction)]));
        let count = Rule::new().is_in([link_field(direction)], names::drops(direction));
        put(&refusing_chain(direction), Chain::regular([count, refusal.clone()]));
        put(&untracked_chain(direction), Chain::regular(log_and_refuse(direction)));
        let count = Rule::new().count(names::unknown_drops(direction));
        put(&unknown_chain(direction), Chain::regular([count, log(DropReason::Unknown, direction), refusal.clone()]));
    }
    put(TUNNELLED, Chain::regular(tunnelled()));
    table.counters.extend(Direction::BOTH.map(names::unknown_drops));
}

/// A pod that reaches itself through a Service or a hostPort.
pub fn hairpin(direction: Direction) -> [Rule; 2] {
    Family::BOTH.map(|family| {
        Rule::new().is_in([link_field(direction), peer_field(direction, family)], names::addresses(family)).accept()
    })
}

pub fn log_and_refuse(direction: Direction) -> [Rule; 2] {
    let log = Rule::new().limit(GUARD_LOG_LIMIT.0, GUARD_LOG_LIMIT.1).jump(logging_chain(direction));
    [log, Rule::new().goto(refusing_chain(direction))]
}

fn established() -> Rule {
    Rule::new().when(Test::State(CtState::ESTABLISHED | CtState::RELATED)).accept()
}

fn log(reason: DropReason, direction: Direction) -> Rule {
    Rule::new().limit(LOG_LIMIT.0, LOG_LIMIT.1).log(LOG_GROUP, log_prefix(reason, direction))
}

fn on_our_prefix(link: Field) -> Rule {
    Rule::new().is(link, Value::NamePrefix(DEFAULT_LINK_PREFIX.to_owned()))
}

fn sources() -> impl Iterator<Item = Rule> {
    let own = Family::BOTH
        .map(|family| Rule::new().is_in([Field::InputName, Field::Source(family)], names::addresses(family)).accept());
    let from_a_pod = [on_our_prefix(Field::InputName), Rule::new().is_in([Field::InputName], names::LINKS)];
    own.into_iter().chain(from_a_pod.map(|rule| rule.goto(FOREIGN_SOURCE)))
}

/// The kernel forwards nothing from the two kinds of source that neighbour discovery uses.
fn foreign_source() -> [Rule; 4] {
    let source = Field::Source(Family::V6);
    [
        Rule::new().is(source, Value::Addresses(LINK_LOCAL.0.into(), LINK_LOCAL.1.into())).accept(),
        Rule::new().is(source, IpAddr::from(Ipv6Addr::UNSPECIFIED)).accept(),
        Rule::new().is_in([Field::InputName], names::SPOOFED_DROPS).goto(SPOOFED),
        Rule::new().goto(unknown_chain(Direction::Egress)),
    ]
}

/// A node would unwrap a pod's tunnel packet, and believe any source address inside it.
fn tunnelled() -> impl Iterator<Item = Rule> {
    let to_others = Family::BOTH.map(|family| Test::In(vec![Field::Destination(family)], names::nodes(family)));
    let refuse = |test| Rule::new().when(test).is_in([Field::InputName], names::SPOOFED_DROPS).goto(SPOOFED);
    to_others.into_iter().chain([Test::LocalDestination]).map(refuse)
}

fn dispatch(direction: Direction, style: Style) -> impl Iterator<Item = Rule> {
    let link = link_field(direction);
    // Conntrack would take up an ended connection again, from whichever side may open one.
    let ended = Rule::new().when(Test::State(CtState::NEW)).is(Field::Protocol, Protocol::TCP).when(NOT_A_SYN);
    let ended = style.ends_flows.then(|| ended.is_in([link], names::LINKS).goto(untracked_chain(direction)));
    let known = Rule::new().dispatch([link], names::guards(direction));
    let udp = |port| Rule::new().is(Field::Protocol, Protocol::UDP).is(Field::DestinationPort, port);
    let tunnels = VXLAN_PORTS.map(udp).into_iter().chain([Rule::new().is(Field::Protocol, Protocol::IPIP)]);
    let tunnels = tunnels.filter(move |_| style.guards_tunnels && direction == Direction::Egress);
    ended
        .into_iter()
        .chain(tunnels.map(|rule| rule.jump(TUNNELLED)))
        .chain([known, on_our_prefix(link).goto(unknown_chain(direction))])
}
