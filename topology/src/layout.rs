//! This node's part in the network: its uplinks, the tunnels that the pools call for, and the pods' MTU. Pure.

use std::net::IpAddr;

use ipnetwork::IpNetwork;
use tortie_ipam::{Encapsulation, Family, Pool, covers, enclosing};

use crate::{Mac, Peer, derived_mac};

pub const DEFAULT_VNI: u32 = 4096;
pub const DEFAULT_PORT: u16 = 4789;
const LARGEST_MTU: u32 = 65_535;

/// The node's address in one family, and the link that has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Uplink {
    /// With the prefix length of its subnet.
    pub address: IpNetwork,
    pub link: u32,
    pub name: String,
    pub mtu: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TunnelKind {
    Vxlan,
    VxlanV6,
    Ipip,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tunnel {
    pub kind: TunnelKind,
    /// The outer packets' source.
    pub local: IpAddr,
    /// The node's own address among the pods'. Absent until it has been booked and published.
    pub address: Option<IpAddr>,
    /// VXLAN's only.
    pub mac: Mac,
    pub mtu: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RoutedPool {
    pub cidr: IpNetwork,
    pub tunnel: Option<TunnelKind>,
    /// Nodes on one subnet do without the tunnel.
    pub cross_subnet: bool,
    pub nat: bool,
    /// New pods can get its addresses.
    pub is_open: bool,
}

/// What the settings and FelixConfiguration say of tunnels.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tuning {
    pub vni: Option<u32>,
    pub port: Option<u16>,
    /// In the order of [`TunnelKind::ALL`].
    pub mtus: [Option<u32>; 3],
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub uplinks: Vec<Uplink>,
    pub pools: Vec<RoutedPool>,
    pub tunnels: Vec<Tunnel>,
    /// The subnets inside the pools that are on a link of the node, as on the bridge of a plugin before ours.
    pub bridged: Vec<IpNetwork>,
    pub vni: u32,
    pub port: u16,
}

impl TunnelKind {
    pub const ALL: [Self; 3] = [Self::Vxlan, Self::VxlanV6, Self::Ipip];

    pub fn link_name(self) -> &'static str {
        match self {
            Self::Vxlan => "vxlan.tortie",
            Self::VxlanV6 => "vxlan-v6.tortie",
            Self::Ipip => "ipip.tortie",
        }
    }

    pub fn family(self) -> Family {
        if self == Self::VxlanV6 { Family::V6 } else { Family::V4 }
    }

    fn vxlan(family: Family) -> Self {
        if family == Family::V4 { Self::Vxlan } else { Self::VxlanV6 }
    }

    fn overhead(self) -> u32 {
        match self {
            Self::Vxlan => 50,
            Self::VxlanV6 => 70,
            Self::Ipip => 20,
        }
    }

    pub fn address_of(self, peer: &Peer) -> Option<IpAddr> {
        if self == Self::Ipip { peer.ipip_address } else { peer.side(self.family()).vxlan_address }
    }

    pub fn mac_of(self, name: &str, peer: &Peer) -> Mac {
        peer.side(self.family()).vxlan_mac.unwrap_or_else(|| derived_mac(name, self.family()))
    }
}

impl RoutedPool {
    /// VXLAN wins where a pool asks for both. IPIP cannot carry IPv6.
    pub fn of(pool: &Pool) -> Self {
        let (tunnel, mode) = match (pool.vxlan, pool.ipip, pool.family()) {
            (Encapsulation::Never, Encapsulation::Never, _) | (Encapsulation::Never, _, Family::V6) => {
                (None, pool.vxlan)
            }
            (Encapsulation::Never, mode, Family::V4) => (Some(TunnelKind::Ipip), mode),
            (mode, _, family) => (Some(TunnelKind::vxlan(family)), mode),
        };
        Self {
            cidr: pool.cidr,
            tunnel,
            cross_subnet: mode == Encapsulation::CrossSubnet,
            nat: pool.nat_outgoing,
            is_open: pool.refusal().is_none(),
        }
    }

    pub fn family(&self) -> Family {
        Family::of(self.cidr.ip())
    }
}

impl Layout {
    /// `own` is what this node has published.
    pub fn new(uplinks: Vec<Uplink>, pools: Vec<RoutedPool>, tuning: Tuning, name: &str, own: &Peer) -> Self {
        let (vni, port) = (tuning.vni.unwrap_or(DEFAULT_VNI), tuning.port.unwrap_or(DEFAULT_PORT));
        let mut layout = Self { uplinks, pools, tunnels: Vec::new(), bridged: Vec::new(), vni, port };
        for (kind, mtu) in TunnelKind::ALL.into_iter().zip(tuning.mtus) {
            let is_wanted = layout.pools.iter().any(|pool| pool.tunnel == Some(kind));
            let Some(uplink) = layout.uplink(kind.family()).filter(|_| is_wanted) else { continue };
            let mtu = mtu.unwrap_or(uplink.mtu.min(LARGEST_MTU).saturating_sub(kind.overhead()));
            let (address, mac) = (kind.address_of(own), kind.mac_of(name, own));
            layout.tunnels.push(Tunnel { kind, local: uplink.address.ip(), address, mac, mtu });
        }
        layout
    }

    /// `addresses` are the node's, each with its subnet's prefix length.
    pub fn with_bridged(mut self, addresses: &[IpNetwork]) -> Self {
        let subnets = addresses.iter().filter(|address| **address != address.ip().into());
        let subnets = subnets.filter_map(|address| enclosing(address.ip(), address.prefix()));
        self.bridged = subnets.filter(|subnet| self.pool_of(*subnet).is_some()).collect();
        self
    }

    pub fn uplink(&self, family: Family) -> Option<&Uplink> {
        self.uplinks.iter().find(|uplink| Family::of(uplink.address.ip()) == family)
    }

    pub fn pool_of(&self, range: IpNetwork) -> Option<&RoutedPool> {
        self.pools.iter().filter(|pool| covers(pool.cidr, range)).max_by_key(|pool| pool.cidr.prefix())
    }

    pub fn has_pool(&self, family: Family) -> bool {
        self.pools.iter().any(|pool| pool.family() == family)
    }

    /// What is left for pods if a pool whose family has no uplink yet gets one like the others.
    fn mtu_to_come(&self, pool: &RoutedPool) -> Option<u32> {
        let kind = pool.tunnel.filter(|kind| pool.is_open && self.uplink(kind.family()).is_none())?;
        self.uplinks.iter().map(|uplink| uplink.mtu.saturating_sub(kind.overhead())).min()
    }

    /// With no pool yet, the first pod's config may create one, and that will have VXLAN.
    pub fn pod_mtu(&self) -> Option<u32> {
        let of_uplink = |uplink: &Uplink| {
            let overhead = TunnelKind::vxlan(Family::of(uplink.address.ip())).overhead();
            uplink.mtu.min(LARGEST_MTU).saturating_sub(if self.pools.is_empty() { overhead } else { 0 })
        };
        let used = self
            .uplinks
            .iter()
            .filter(|uplink| self.pools.is_empty() || self.has_pool(Family::of(uplink.address.ip())));
        used.map(of_uplink)
            .chain(self.tunnels.iter().map(|tunnel| tunnel.mtu))
            .chain(self.pools.iter().filter_map(|pool| self.mtu_to_come(pool)))
            .min()
    }

    /// Whether a pod's packets can come in by the uplink while the way back is a tunnel. Without NAT, those for the
    /// node's own address do; and under cross-subnet each node decides for itself.
    pub fn has_asymmetric_paths(&self) -> bool {
        self.pools.iter().any(|pool| pool.cidr.is_ipv4() && pool.tunnel.is_some() && (!pool.nat || pool.cross_subnet))
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn uplink(address: &str, mtu: u32) -> Uplink {
        Uplink { address: address.parse().unwrap(), link: 2, name: "eth0".to_owned(), mtu }
    }

    pub fn pool(cidr: &str, tunnel: Option<TunnelKind>) -> RoutedPool {
        RoutedPool { cidr: cidr.parse().unwrap(), tunnel, cross_subnet: false, nat: true, is_open: true }
    }

    fn pod_mtu(uplinks: &[Uplink], pools: &[RoutedPool], tuning: Tuning) -> Option<u32> {
        Layout::new(uplinks.to_vec(), pools.to_vec(), tuning, "a", &Peer::default()).pod_mtu()
    }

    #[test]
    fn the_pods_mtu_is_that_of_the_tightest_path_in_use() {
        let (v4, v6) = (uplink("192.0.2.1/24", 9000), uplink("2001:db8::1/64", 1500));
        let of_mode = |tunnel| pod_mtu(std::slice::from_ref(&v4), &[pool("10.0.0.0/16", tunnel)], Tuning::default());
        assert_eq!([None, Some(TunnelKind::Ipip), Some(TunnelKind::Vxlan)].map(of_mode), [9000, 8980, 8950].map(Some));
        let both = [pool("10.0.0.0/16", None), pool("fd00::/48", Some(TunnelKind::VxlanV6))];
        assert_eq!(pod_mtu(&[v4.clone(), v6.clone()], &both, Tuning::default()), Some(1430));
        assert_eq!(
            pod_mtu(&[v4, v6], &both, Tuning { mtus: [None, Some(1300), None], ..Tuning::default() }),
            Some(1300)
        );
    }

    #[test]
    fn before_any_pool_exists_the_mtu_leaves_room_for_vxlan() {
        assert_eq!(pod_mtu(&[uplink("192.0.2.1/24", 1500)], &[], Tuning::default()), Some(1450));
        assert_eq!(pod_mtu(&[], &[], Tuning::default()), None);
    }
}
