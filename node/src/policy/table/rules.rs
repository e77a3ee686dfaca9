//! One policy's chain, which accepts what the policy allows and otherwise returns.

use std::collections::{BTreeMap, BTreeSet};

use tortie_nftables::{Chain, Family, Field, Protocol, Rule, Set, Table, Test, Value, Verdict};
use tortie_policy::{Direction, Group, Peer, Policy, Port};

use super::{names, peer_field};

/// Tests that must all hold.
type Match = Vec<Test>;

pub fn add(table: &mut Table, policy: &Policy, direction: Direction) {
    let name = names::policy(direction, &policy.id);
    let mut rules = Vec::new();
    for (index, rule) in policy.rules(direction).unwrap_or_default().iter().enumerate() {
        let mut builder = RuleBuilder { table, direction, name: format!("{name}/rule-{index}") };
        rules.extend(builder.rules(rule));
    }
    table.chains.insert(name, Chain::regular(rules));
}

struct RuleBuilder<'a> {
    table: &'a mut Table,
    direction: Direction,
    /// Starts the names of the sets and the chain that this rule needs.
    name: String,
}

impl RuleBuilder<'_> {
    fn rules(&mut self, rule: &tortie_policy::Rule) -> Vec<Rule> {
        let (peers, ports) = (self.peers(&rule.peers), self.ports(&rule.ports));
        let write = |tests: Match, verdict| tests.into_iter().fold(Rule::new(), Rule::when).then(verdict);
        if let [port] = ports.as_slice() {
            return peers.into_iter().map(|peer| write([port.clone(), peer].concat(), Verdict::Accept)).collect();
        }
        // A chain for the ports makes the rules as many as the peers plus the ports, and not their product.
        let ports = Chain::regular(ports.into_iter().map(|port| write(port, Verdict::Accept)));
        self.table.chains.insert(self.name.clone(), ports);
        peers.into_iter().map(|peer| write(peer, Verdict::Jump(self.name.clone()))).collect()
    }

    fn peers(&mut self, peers: &[Peer]) -> Vec<Match> {
        if peers.is_empty() {
            return vec![Match::new()];
        }
        let mut matches = Vec::new();
        for family in Family::BOTH {
            let (field, mut ranges) = (peer_field(self.direction, family), BTreeSet::new());
            for peer in peers {
                match peer {
                    Peer::Pods(pods) => {
                        matches.push(vec![Test::In(vec![field], names::group(&Group::Pods(pods.clone()), family))]);
                    }
                    Peer::Block(block) if Family::of(block.cidr.ip()) == family => {
                        ranges
                            .extend(block.ranges().iter().map(|range| Value::Addresses(*range.start(), *range.end())));
                    }
                    Peer::Block(_) => {}
                }
            }
            matches.extend(self.any_of(field, &names::of_family("blocks", family), ranges).map(|test| vec![test]));
        }
        matches
    }

    fn ports(&mut self, ports: &[Port]) -> Vec<Match> {
        if ports.is_empty() {
            return vec![Match::new()];
        }
        let is = |protocol: tortie_policy::Protocol| Test::Is(Field::Protocol, Protocol(protocol.into()).into());
        let (mut matches, mut numbered) = (Vec::new(), BTreeMap::<_, BTreeSet<Value>>::new());
        for port in ports {
            match *port {
                Port::Range { protocol, first, last } => {
                    numbered.entry(protocol).or_default().insert(Value::Ports(first, last));
                }
                Port::Named { protocol, ref name } => {
                    let group = Group::Port { name: name.clone(), protocol, direction: self.direction };
                    matches.extend(Family::BOTH.map(|family| {
                        let key = vec![Field::Destination(family), Field::DestinationPort];
                        vec![is(protocol), Test::In(key, names::group(&group, family))]
                    }));
                }
            }
        }
        for (protocol, ranges) in numbered {
            let test = self.any_of(Field::DestinationPort, &format!("ports-{}", u8::from(protocol)), ranges);
            matches.extend(test.map(|test| vec![is(protocol), test]));
        }
        matches
    }

    fn any_of(&mut self, field: Field, set: &str, mut ranges: BTreeSet<Value>) -> Option<Test> {
        if ranges.len() <= 1 {
            return ranges.pop_first().map(|range| Test::Is(field, range));
        }
        let name = format!("{}/{set}", self.name);
        self.table.sets.insert(name.clone(), Set::new([field.kind()]).with_ranges().with_keys(ranges));
        Some(Test::In(vec![field], name))
    }
}
