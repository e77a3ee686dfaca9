//! Which conntrack entries a change of pods has made stale. Pure.

use std::collections::BTreeSet;
use std::net::IpAddr;

use tortie_nftables::Protocol;
use tortie_nftables::conntrack::{Filter, Flow};

use super::claims::{Claims, Port};
use crate::firewall::stale::IsLocal;

#[derive(Default)]
pub struct Sweep {
    /// Every flow of these goes.
    pub addresses: BTreeSet<IpAddr>,
    /// Flows to these go unless they reach the right pod.
    pub ports: Claims,
}

impl Sweep {
    /// The ports that lead somewhere new. Not TCP's: a connection cannot move, and its client will make another.
    pub fn of_ports(old: &Claims, new: &Claims) -> Self {
        let moved =
            new.iter().filter(|(port, targets)| port.protocol != Protocol::TCP && old.get(port) != Some(targets));
        Self { ports: moved.map(|(port, targets)| (*port, targets.clone())).collect(), ..Self::default() }
    }
    pub fn filters(&self) -> Vec<Filter> {
        self.addresses.iter().copied().map(Filter::Address).chain(self.ports.keys().map(|port| port.filter())).collect()
    }

    pub fn dooms(&self, flow: &Flow, is_local: IsLocal) -> bool {
        let ends = [flow.original.source.ip(), flow.reply.source.ip()];
        ends.iter().any(|end| self.addresses.contains(end)) || self.is_misdirected(flow, is_local)
    }

    /// A sender that keeps its source port keeps its entry alive, and with it the old destination.
    fn is_misdirected(&self, flow: &Flow, is_local: IsLocal) -> bool {
        let dialled = flow.original.destination.ip();
        let targets = self.ports.get(&Port::of(&flow.original));
        let target = targets.and_then(|targets| targets.get(&Some(dialled)).or(targets.get(&None)));
        target.is_some_and(|target| *target != flow.reply.source) && is_local(dialled)
    }
}
