//! What a node's rules would do with a flow.

use std::net::IpAddr;

use super::{Guard, Link, Planner};
use crate::{Direction, Id, Peer, Protocol, Rule};

impl Planner {
    /// Whether a link's guard lets a new connection through, as of the last update.
    pub fn permits(
        &self,
        link: &Link,
        direction: Direction,
        (source, destination): (IpAddr, IpAddr),
        (protocol, port): (Protocol, u16),
    ) -> bool {
        let other = if direction == Direction::Ingress { source } else { destination };
        let allows = |rule: &Rule| {
            self.has_peer(rule, other) && rule.has_port(self.pod_at(destination).map(|pod| &**pod), protocol, port)
        };
        let rules = |id: &Id| self.layout.policies.get(&(direction, id.clone()))?.rules(direction);
        link.addresses.contains(&other)
            || match link.guard(direction) {
                Guard::Open => true,
                Guard::Policies(policies) => policies.iter().filter_map(rules).flatten().any(allows),
                Guard::Closed => false,
            }
    }

    fn has_peer(&self, rule: &Rule, address: IpAddr) -> bool {
        let holder = self.holders.get(address);
        let matches = |peer: &Peer| match peer {
            Peer::Block(block) => block.contains(address),
            Peer::Pods(pods) => holder.is_some_and(|it| pods.matches(&it.pod, it.namespace_labels.as_ref())),
        };
        rule.peers.is_empty() || rule.peers.iter().any(matches)
    }
}
