//! Another plugin's bridge, whose pods take every address of their subnet for a neighbour.

use std::collections::BTreeSet;
use std::net::IpAddr;

use futures_util::TryStreamExt;
use rtnetlink::LinkBridge;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::link::{LinkAttribute, LinkMessage};
use rtnetlink::packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage};

use super::netlink::{refused, tolerate};
use super::{Link, Netlink};
use crate::error::Result;

impl Netlink {
    pub async fn ensure_bridge(&self, name: &str) -> Result<Option<Link>> {
        let created = self.0.link().add(LinkBridge::new(name).up().build()).execute().await;
        tolerate(libc::EEXIST, created.map_err(refused(format!("create the bridge {name}"))))?;
        self.link_named(name).await
    }

    pub async fn has_ports(&self, bridge: &Link) -> Result<bool> {
        let links: Vec<LinkMessage> =
            self.0.link().get().execute().try_collect().await.map_err(refused("list links"))?;
        Ok(links.iter().any(|link| link.attributes.contains(&LinkAttribute::Controller(bridge.index))))
    }

    /// Makes the node answer on the link for exactly these IPv6 addresses. IPv4 needs no list, only `proxy_arp`.
    pub async fn set_neighbour_proxies(&self, link: &Link, addresses: impl Iterator<Item = IpAddr>) -> Result<()> {
        let mut missing: BTreeSet<IpAddr> = addresses.filter(IpAddr::is_ipv6).collect();
        let mut request = self.0.neighbours().get();
        let header = &mut request.message_mut().header;
        (header.family, header.flags) = (AddressFamily::Inet6, NeighbourFlags::Proxy);
        let found: Vec<NeighbourMessage> = request.execute().try_collect().await.map_err(refused("list proxies"))?;
        let step = || refused(format!("change the addresses that {} answers for", link.name));
        for proxy in found.into_iter().filter(|proxy| proxy.header.ifindex == link.index) {
            if !address_of(&proxy).is_some_and(|address| missing.remove(&address)) {
                tolerate(libc::ENOENT, self.0.neighbours().del(proxy).execute().await.map_err(step()))?;
            }
        }
        for address in missing {
            let request = self.0.neighbours().add(link.index, address).flags(NeighbourFlags::Proxy);
            request.replace().execute().await.map_err(step())?;
        }
        Ok(())
    }
}

fn address_of(neighbour: &NeighbourMessage) -> Option<IpAddr> {
    neighbour.attributes.iter().find_map(|attribute| match attribute {
        NeighbourAttribute::Destination(NeighbourAddress::Inet6(address)) => Some(IpAddr::V6(*address)),
        _ => None,
    })
}
