//! The routes, neighbours and forwarding entries that one block or one node calls for. Pure.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnetwork::IpNetwork;
use tortie_ipam::{Family, covers, overlap};

use super::layout::{Layout, TunnelKind};
use crate::{BlockFacts, Mac, Peer};

/// A place in the kernel's tables. A route comes after what it depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    Forwarding { link: u32, mac: Mac },
    Neighbour { link: u32, address: IpAddr },
    Route(IpNetwork),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Remote(IpAddr),
    Mac(Mac),
    Via { gateway: IpAddr, link: u32 },
    Blackhole,
}

pub type Entry = (Slot, Target);

pub struct Planner<'a> {
    pub name: &'a str,
    pub layout: &'a Layout,
    /// The index of each tunnel that exists.
    pub links: &'a BTreeMap<TunnelKind, u32>,
    pub nodes: &'a BTreeMap<String, Peer>,
    pub use_pod_cidr: bool,
}

impl Planner<'_> {
    pub fn for_block(&self, cidr: IpNetwork, block: &BlockFacts) -> Vec<Entry> {
        let whole = block.node.iter().filter(|node| !self.is_in_pod_cidr(cidr, node)).map(|node| (cidr, node));
        let lent = block.lent.iter().map(|(address, node)| ((*address).into(), node));
        // A block of one address that is lent has one place for two routes, and the first counts.
        lent.chain(whole).filter_map(|(range, node)| self.route(range, node)).collect()
    }

    pub fn for_node(&self, name: &str) -> Vec<Entry> {
        let Some(peer) = self.nodes.get(name) else { return Vec::new() };
        let pod_cidrs = peer.pod_cidrs.iter().filter(|_| self.use_pod_cidr);
        let mut entries: Vec<Entry> = pod_cidrs.filter_map(|cidr| self.route(*cidr, name)).collect();
        for kind in [TunnelKind::Vxlan, TunnelKind::VxlanV6].into_iter().filter(|_| name != self.name) {
            let (Some(link), Some(remote)) = (self.links.get(&kind), self.remote(peer, kind.family())) else {
                continue;
            };
            let Some(address) = gateway(kind, name, peer) else { continue };
            let mac = kind.mac_of(name, peer);
            entries.push((Slot::Forwarding { link: *link, mac }, Target::Remote(remote)));
            entries.push((Slot::Neighbour { link: *link, address }, Target::Mac(mac)));
        }
        entries
    }

    fn is_in_pod_cidr(&self, block: IpNetwork, node: &str) -> bool {
        let is_routed_whole = |cidr: &IpNetwork| covers(*cidr, block) && self.layout.pool_of(*cidr).is_some();
        self.use_pod_cidr && self.nodes.get(node).is_some_and(|peer| peer.pod_cidrs.iter().any(is_routed_whole))
    }

    /// A peer that still shows an address that is now ours cannot be reached until it has published its new one.
    fn remote(&self, peer: &Peer, family: Family) -> Option<IpAddr> {
        let own = self.layout.uplink(family)?.address.ip();
        peer.side(family).address.map(|address| address.ip()).filter(|address| *address != own)
    }

    fn route(&self, range: IpNetwork, node: &str) -> Option<Entry> {
        let pool = self.layout.pool_of(range)?;
        let uplink = self.layout.uplink(pool.family())?;
        // Such a route would cut the node off from its own network.
        if overlap(range, uplink.address) {
            return None;
        }
        if node == self.name {
            // Packets for its free addresses would otherwise leave by the default route.
            let is_bridged = self.layout.bridged.iter().any(|subnet| covers(*subnet, range));
            return (range.prefix() < pool.family().bits() && !is_bridged)
                .then_some((Slot::Route(range), Target::Blackhole));
        }
        let peer = self.nodes.get(node)?;
        let remote = self.remote(peer, pool.family()).filter(|remote| !range.contains(*remote))?;
        let is_adjacent = uplink.address.contains(remote);
        let target = match pool.tunnel.filter(|_| !(pool.cross_subnet && is_adjacent)) {
            Some(kind) => Target::Via { gateway: gateway(kind, node, peer)?, link: *self.links.get(&kind)? },
            None if is_adjacent => Target::Via { gateway: remote, link: uplink.link },
            // The routers between the subnets must know the way, and the node's own routes lead to them.
            None => return None,
        };
        Some((Slot::Route(range), target))
    }
}

/// A VXLAN gateway never shows on the wire: it only leads to a MAC. So a peer without a tunnel address is reached too.
fn gateway(kind: TunnelKind, name: &str, peer: &Peer) -> Option<IpAddr> {
    match kind {
        TunnelKind::Ipip => peer.ipv4.address.map(|address| address.ip()),
        TunnelKind::Vxlan => peer.ipv4.vxlan_address.or(peer.ipv4.address.map(|address| address.ip())),
        // The kernel refuses a global gateway that another link's route covers, as that of a borrowed address does.
        TunnelKind::VxlanV6 => Some(kind.mac_of(name, peer).link_local().into()),
    }
}

#[cfg(test)]
mod tests {
    use super::super::layout::tests::{pool, uplink};
    use super::super::layout::{RoutedPool, Tuning};
    use super::*;
    use crate::Side;

    const VXLAN: u32 = 7;
    const IPIP: u32 = 8;

    fn peer(address: &str, tunnel: &str) -> Peer {
        let ipv4 = Side { address: address.parse().ok(), vxlan_address: tunnel.parse().ok(), vxlan_mac: None };
        Peer { ipv4, ..Peer::default() }
    }

    fn target(pool: RoutedPool, range: &str, node: &str) -> Option<Target> {
        let layout =
            Layout::new(vec![uplink("192.0.2.1/24", 1500)], vec![pool], Tuning::default(), "own", &Peer::default());
        let nodes = [
            ("near", peer("192.0.2.2/24", "10.0.1.0")),
            ("far", peer("198.51.100.2/24", "10.0.2.0")),
            ("starting", peer("", "")),
            ("stale", peer("192.0.2.1/24", "10.0.3.0")),
        ];
        let nodes = &nodes.map(|(name, peer)| (name.to_owned(), peer)).into();
        let links = &[(TunnelKind::Vxlan, VXLAN), (TunnelKind::Ipip, IPIP)].into();
        let planner = Planner { name: "own", layout: &layout, links, nodes, use_pod_cidr: false };
        planner.route(range.parse().unwrap(), node).map(|(_, target)| target)
    }

    fn via(gateway: &str, link: u32) -> Option<Target> {
        Some(Target::Via { gateway: gateway.parse().unwrap(), link })
    }

    #[test]
    fn each_mode_takes_its_own_way_to_near_and_far_nodes() {
        let ways = |tunnel, cross_subnet| {
            ["near", "far"]
                .map(|node| target(RoutedPool { cross_subnet, ..pool("10.0.0.0/16", tunnel) }, "10.0.9.0/26", node))
        };
        assert_eq!(ways(None, false), [via("192.0.2.2", 2), None]);
        assert_eq!(ways(Some(TunnelKind::Vxlan), false), [via("10.0.1.0", VXLAN), via("10.0.2.0", VXLAN)]);
        assert_eq!(ways(Some(TunnelKind::Vxlan), true), [via("192.0.2.2", 2), via("10.0.2.0", VXLAN)]);
        assert_eq!(ways(Some(TunnelKind::Ipip), false), [via("192.0.2.2", IPIP), via("198.51.100.2", IPIP)]);
        assert_eq!(ways(Some(TunnelKind::Ipip), true), [via("192.0.2.2", 2), via("198.51.100.2", IPIP)]);
    }

    #[test]
    fn nothing_is_routed_to_a_node_that_is_not_ready_or_outside_the_pools() {
        let pool = pool("10.0.0.0/16", Some(TunnelKind::Vxlan));
        assert_eq!(["starting", "stale", "unknown"].map(|node| target(pool, "10.0.9.0/26", node)), [None; 3]);
        assert_eq!(target(pool, "10.1.0.0/26", "near"), None);
    }

    #[test]
    fn an_own_block_is_a_blackhole_unless_it_is_one_address() {
        let pool = pool("10.0.0.0/16", None);
        assert_eq!(
            ["10.0.9.0/26", "10.0.9.7/32"].map(|range| target(pool, range, "own")),
            [Some(Target::Blackhole), None]
        );
    }

    #[test]
    fn no_route_captures_the_nodes_own_network() {
        let pool = pool("192.0.0.0/4", Some(TunnelKind::Vxlan));
        assert_eq!(["own", "near"].map(|node| target(pool, "192.0.2.64/26", node)), [None; 2]);
        assert_eq!(target(pool, "198.51.100.0/26", "far"), None);
    }
}
