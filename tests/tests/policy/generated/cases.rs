//! Every connection that a scenario is asked about.

use std::net::IpAddr;

use tortie_tests::probe::{Family, Protocol};

use super::scenario::{NODES, PORTS, outside_addresses, pod_addresses};
use crate::naive::{Connection, End, Side, Who, World};

/// The pods, then the outside hosts, then the nodes.
pub struct Parties<'a>(pub Vec<(Who<'a>, [IpAddr; 2])>);

#[derive(Clone, Copy)]
pub struct Case {
    /// Places among the [`Parties`].
    pub from: usize,
    pub to: usize,
    pub family: Family,
    pub protocol: Protocol,
    pub port: u16,
}

impl<'a> Parties<'a> {
    pub fn of(world: &'a World, nodes: [[IpAddr; 2]; NODES]) -> Self {
        let pods = world.pods.iter().enumerate().map(|(index, pod)| (Who::Pod(pod), pod_addresses(pod.node, index)));
        let outside = outside_addresses().map(|addresses| (Who::Outside, addresses));
        let nodes = nodes.into_iter().enumerate().map(|(index, addresses)| (Who::Node(index), addresses));
        Self(pods.chain(outside).chain(nodes).collect())
    }

    pub fn cases(&self) -> Vec<Case> {
        let places = 0..self.0.len();
        let pairs = places.clone().flat_map(|from| places.clone().map(move |to| (from, to)));
        let mut cases = Vec::new();
        for (from, to) in pairs.filter(|(from, to)| from != to && is_defined(self.0[*from].0, self.0[*to].0)) {
            for family in Family::BOTH {
                for protocol in Protocol::ALL {
                    cases.extend(PORTS.map(|port| Case { from, to, family, protocol, port }));
                }
            }
        }
        cases
    }

    pub fn connection(&self, case: Case) -> Connection<'a> {
        let end = |place: usize| End { who: self.0[place].0, address: self.0[place].1[case.family as usize] };
        Connection { from: end(case.from), to: end(case.to), protocol: case.protocol.name(), port: case.port.into() }
    }
}

/// Kubernetes does not say which address another node calls from, and says two things of a pod that calls its own.
fn is_defined(from: Who, to: Who) -> bool {
    match (from, to) {
        (Who::Node(node), Who::Pod(pod)) => pod.node == node,
        (Who::Pod(_), Who::Pod(_) | Who::Outside) | (Who::Outside, Who::Pod(_)) => true,
        _ => false,
    }
}

pub fn allows(sides: &[Side; 2]) -> bool {
    !sides.iter().any(|side| matches!(side, Side::Denied(_)))
}
