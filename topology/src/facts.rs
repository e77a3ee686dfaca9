//! What the agent keeps of a block or a node: a small part, since it keeps it for the whole cluster. Pure.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::LazyLock;

use ipnetwork::IpNetwork;
use tortie_datastore::model::{Block, Node, Owner};
use tortie_ipam::{Family, block_node, block_owners, parse_cidr};

use super::Mac;

/// Keyed afresh by each process, so that nobody can name a pod to collide with another.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BlockFacts {
    /// The node that the block is affine to.
    pub node: Option<String>,
    /// The addresses that other nodes hold in it, and those nodes.
    pub lent: Box<[(IpAddr, String)]>,
    /// How many of its addresses are not free.
    pub in_use: usize,
    /// Changes with every write, and goes back with a restore.
    pub sequence_number: u64,
    /// A sorted hash of each address with its [`Tenant`], and of each such address alone.
    tenancies: Box<[u64]>,
}

/// Who an address is booked for.
#[derive(Clone, Copy, Debug, Hash)]
pub enum Tenant<'a> {
    Pod { namespace: &'a str, name: &'a str },
    TunnelOf(&'a str),
}

impl<'a> Tenant<'a> {
    fn of(owner: &'a Owner) -> Option<Self> {
        match owner.attribute("namespace").zip(owner.attribute("pod")) {
            Some((namespace, name)) => Some(Self::Pod { namespace, name }),
            None => owner.attribute("type").and(owner.attribute("node")).map(Self::TunnelOf),
        }
    }
}

impl BlockFacts {
    pub fn of(block: &Block) -> Self {
        let node = block_node(block);
        let lent = block_owners(block).filter_map(|(address, owner)| {
            owner.attribute("node").filter(|holder| Some(*holder) != node).map(|holder| (address, holder.to_owned()))
        });
        let tenancy = |(address, owner): (IpAddr, &Owner)| {
            Some([HASHER.hash_one((address, Tenant::of(owner)?)), HASHER.hash_one(address)])
        };
        let mut tenancies: Box<[u64]> = block_owners(block).filter_map(tenancy).flatten().collect();
        tenancies.sort_unstable();
        Self {
            node: node.map(str::to_owned),
            lent: lent.collect(),
            in_use: block.allocations.len().saturating_sub(block.unallocated.len()),
            sequence_number: block.sequence_number,
            tenancies,
        }
    }

    pub fn books(&self, address: IpAddr, tenant: Tenant<'_>) -> bool {
        self.tenancies.binary_search(&HASHER.hash_one((address, tenant))).is_ok()
    }

    pub fn has_tenant(&self, address: IpAddr) -> bool {
        self.tenancies.binary_search(&HASHER.hash_one(address)).is_ok()
    }

    /// Its owner, and each node that has borrowed from it.
    pub fn nodes(&self) -> impl Iterator<Item = &str> {
        self.node.iter().chain(self.lent.iter().map(|(_, node)| node)).map(String::as_str)
    }
}

/// A node, as it has published itself. A value that cannot be read counts as missing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Peer {
    pub ipv4: Side,
    pub ipv6: Side,
    pub ipip_address: Option<IpAddr>,
    pub pod_cidrs: Box<[IpNetwork]>,
    /// Kubernetes knows these before the node's agent has ever run.
    pub internal_ips: Box<[IpAddr]>,
    /// On etcd it may differ from the name that the datastore knows.
    pub kubernetes_name: Option<Box<str>>,
}

/// What a node publishes for one family.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Side {
    /// The node's address, with the prefix length of its subnet.
    pub address: Option<IpNetwork>,
    pub vxlan_address: Option<IpAddr>,
    pub vxlan_mac: Option<Mac>,
}

impl Peer {
    pub fn of(node: &Node) -> Self {
        let (spec, bgp) = (&node.spec, node.spec.bgp.clone().unwrap_or_default());
        let of_family = |family: Family, text: &Option<String>| {
            text.as_deref()?.trim().parse::<IpNetwork>().ok().filter(|found| Family::of(found.ip()) == family)
        };
        let side = |family: Family, address: &Option<String>, tunnel: &Option<String>, mac: &Option<String>| Side {
            address: of_family(family, address),
            vxlan_address: of_family(family, tunnel).map(|found| found.ip()),
            vxlan_mac: mac.as_deref().and_then(|text| text.parse().ok()),
        };
        let internal = spec.addresses.iter().filter(|address| address.kind == "InternalIP");
        Self {
            ipv4: side(Family::V4, &bgp.ipv4_address, &spec.ipv4_vxlan_tunnel_addr, &spec.vxlan_tunnel_mac_addr),
            ipv6: side(Family::V6, &bgp.ipv6_address, &spec.ipv6_vxlan_tunnel_addr, &spec.vxlan_tunnel_mac_addr_v6),
            ipip_address: of_family(Family::V4, &bgp.ipv4_ipip_tunnel_addr).map(|found| found.ip()),
            pod_cidrs: node.pod_cidrs().iter().filter_map(|cidr| parse_cidr(cidr)).collect(),
            kubernetes_name: node.kubernetes_name().map(Box::from),
            internal_ips: internal.filter_map(|address| Some(parse_cidr(&address.address)?.ip())).collect(),
        }
    }

    pub fn side(&self, family: Family) -> &Side {
        if family == Family::V4 { &self.ipv4 } else { &self.ipv6 }
    }

    /// The addresses that its tunnel packets come from.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> + use<> {
        [self.ipv4.address, self.ipv6.address].into_iter().flatten().map(|address| address.ip())
    }
}
