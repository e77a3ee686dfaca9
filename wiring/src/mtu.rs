use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use tortie_ipam::Family;

use super::Netlink;
use crate::error::Result;

/// Addresses that only a default route is likely to cover. They are looked up, and nothing is sent to them.
pub const FAR_AWAY: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(240, 0, 0, 1)), IpAddr::V6(Ipv6Addr::new(0x3fff, 0, 0, 0, 0, 0, 0, 1))];
const LOOPBACK_INDEX: u32 = 1;

/// The MTU of the link with the default route, else the smallest among running links with an address.
/// No step lists links, whose number grows with the pods.
pub async fn uplink_mtu(netlink: &Netlink) -> Result<Option<u32>> {
    for probe in FAR_AWAY {
        let route = netlink.route_to(probe).await?;
        if let Some(mtu) = smallest_mtu(netlink, route.iter().map(|route| route.link).collect()).await? {
            return Ok(Some(mtu));
        }
    }
    for family in [Family::V4, Family::V6] {
        let links = netlink.addresses(family).await?.into_iter().map(|(link, _)| link).collect();
        if let Some(mtu) = smallest_mtu(netlink, links).await? {
            return Ok(Some(mtu));
        }
    }
    Ok(None)
}

async fn smallest_mtu(netlink: &Netlink, links: BTreeSet<u32>) -> Result<Option<u32>> {
    let mut mtus = Vec::new();
    for index in links.into_iter().filter(|index| *index > LOOPBACK_INDEX) {
        mtus.extend(netlink.link_at(index).await?.filter(|link| link.is_running).map(|link| link.mtu));
    }
    Ok(mtus.into_iter().min())
}
