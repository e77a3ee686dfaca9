//! The ranges that a pool must keep clear of. Pure.

use std::collections::BTreeMap;

use ipnetwork::IpNetwork;
use tortie_ipam::{enclosing, overlap};

use crate::Peer;

pub struct Taken<'a> {
    /// This node's addresses, each with its subnet's prefix length.
    pub own: &'a [IpNetwork],
    pub nodes: &'a BTreeMap<String, Peer>,
    pub services: &'a [IpNetwork],
}

impl Taken<'_> {
    /// What the pool overlaps, in words.
    pub fn clash(&self, pool: IpNetwork) -> Option<String> {
        let subnet =
            |address: IpNetwork| enclosing(address.ip(), address.prefix()).filter(|subnet| overlap(*subnet, pool));
        let own = || self.own.iter().copied().find_map(subnet).map(|subnet| format!("the nodes' network {subnet}"));
        let of_peer = |(name, peer): (&String, &Peer)| {
            let published = [peer.ipv4.address, peer.ipv6.address].into_iter().flatten();
            let found = published.chain(peer.internal_ips.iter().map(|address| (*address).into())).find_map(subnet)?;
            Some(format!("the nodes' network {found}, which node {name:?} is on"))
        };
        let services =
            || self.services.iter().copied().find_map(subnet).map(|range| format!("the Service range {range}"));
        own().or_else(|| self.nodes.iter().find_map(of_peer)).or_else(services)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clash_names_the_range_that_is_in_the_way() {
        let far = Peer { internal_ips: ["198.51.100.7".parse().unwrap()].into(), ..Peer::default() };
        let (own, services) = (["192.0.2.1/24".parse().unwrap()], ["10.96.0.0/12".parse().unwrap()]);
        let taken = Taken { own: &own, nodes: &[("far".to_owned(), far)].into(), services: &services };
        let clash = |pool: &str| taken.clash(pool.parse().unwrap());
        assert_eq!(clash("192.0.2.128/25").unwrap(), "the nodes' network 192.0.2.0/24");
        assert_eq!(clash("198.51.0.0/16").unwrap(), "the nodes' network 198.51.100.7/32, which node \"far\" is on");
        assert_eq!(clash("10.0.0.0/8").unwrap(), "the Service range 10.96.0.0/12");
        assert_eq!([clash("10.112.0.0/16"), clash("::/0")], [None, None]);
    }
}
