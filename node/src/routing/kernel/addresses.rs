//! The host's addresses.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::pin::pin;
use std::time::Duration;

use futures_util::TryStreamExt;
use ipnetwork::IpNetwork;
use rtnetlink::RouteMessageBuilder;
use rtnetlink::packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope};
use rtnetlink::packet_route::link::{LinkAttribute, LinkMessage};
use rtnetlink::packet_route::route::RouteAttribute;
use tokio::net::{UdpSocket, lookup_host};
use tokio::time::timeout;
use tortie_ipam::Family;
use tortie_topology::Uplink;
use tortie_wiring::FAR_AWAY;

use super::{Kernel, refused, unless_gone};
use crate::error::Error;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

impl Kernel {
    async fn global_addresses(&self) -> Result<Vec<AddressMessage>, Error> {
        let all = self.0.address().get().execute();
        let global = all.try_filter(|message| std::future::ready(is_global(message)));
        global.try_collect().await.map_err(refused("list addresses"))
    }

    /// The addresses that could be the node's, in the kernel's order. Pods' links have none, so none is looked at.
    pub async fn candidates(&self) -> Result<Vec<Uplink>, Error> {
        let (mut links, mut candidates) = (BTreeMap::new(), Vec::new());
        for message in self.global_addresses().await?.iter().filter(|message| is_lasting(message)) {
            let link = message.header.index;
            let described = match links.entry(link) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => place.insert(self.link_at(link).await?.as_ref().map(name_and_mtu)),
            };
            let Some((address, (name, mtu))) = address_of(message).zip(described.clone()) else { continue };
            if !name.ends_with(".tortie") {
                candidates.push(Uplink { address, link, name, mtu });
            }
        }
        Ok(candidates)
    }

    /// The MTU of the link with the default route. On a routed fabric, the node's own address is on loopback.
    pub async fn default_route_mtu(&self, family: Family) -> Option<u32> {
        let far_away = FAR_AWAY.into_iter().find(|address| Family::of(*address) == family)?;
        let query = RouteMessageBuilder::<IpAddr>::new().destination_prefix(far_away, family.bits()).ok()?.build();
        let route = pin!(self.0.route().get(query).execute()).try_next().await.ok()??;
        let link = route
            .attributes
            .iter()
            .find_map(|it| if let RouteAttribute::Oif(link) = it { Some(*link) } else { None })?;
        Some(name_and_mtu(&self.link_at(link).await.ok()??).1)
    }

    /// Makes `wanted` the link's only global address. The new one comes first: losing the last takes the routes too.
    pub async fn set_address(&self, link: u32, wanted: Option<IpAddr>) -> Result<(), Error> {
        let mut present = self.global_addresses().await?;
        present.retain(|message| message.header.index == link);
        let (right, wrong): (Vec<_>, Vec<_>) =
            present.into_iter().partition(|it| address_of(it) == wanted.map(IpNetwork::from));
        if let Some(wanted) = wanted.filter(|_| right.is_empty()) {
            let mut request = self.0.address().add(link, wanted, Family::of(wanted).bits()).replace();
            let message = request.message_mut();
            message.attributes.retain(|attribute| !matches!(attribute, AddressAttribute::Broadcast(_)));
            if wanted.is_ipv6() {
                message.header.flags |= AddressHeaderFlags::Nodad;
            }
            request.execute().await.map_err(refused(format!("give the tunnel its address {wanted}")))?;
        }
        for message in wrong {
            unless_gone(
                self.0.address().del(message).execute().await.map_err(refused("remove a tunnel's old address")),
            )?;
        }
        Ok(())
    }
}

pub(super) fn is_global(message: &AddressMessage) -> bool {
    matches!(message.header.scope, AddressScope::Universe | AddressScope::Site)
}

/// In IPv6 the "secondary" flag marks a privacy address, which is replaced daily.
fn is_lasting(message: &AddressMessage) -> bool {
    let passing = AddressHeaderFlags::Tentative | AddressHeaderFlags::Dadfailed | AddressHeaderFlags::Secondary;
    address_of(message).is_some_and(|address| address.is_ipv4() || !message.header.flags.intersects(passing))
}

/// On a point-to-point link, `Address` is the far end's.
pub(super) fn address_of(message: &AddressMessage) -> Option<IpNetwork> {
    let local =
        message.attributes.iter().find_map(|it| if let AddressAttribute::Local(ip) = it { Some(*ip) } else { None });
    let plain =
        message.attributes.iter().find_map(|it| if let AddressAttribute::Address(ip) = it { Some(*ip) } else { None });
    IpNetwork::new(local.or(plain)?, message.header.prefix_len).ok()
}

pub(super) fn name_and_mtu(link: &LinkMessage) -> (String, u32) {
    link.attributes.iter().fold((String::new(), 0), |(name, mtu), attribute| match attribute {
        LinkAttribute::IfName(name) => (name.clone(), mtu),
        LinkAttribute::Mtu(mtu) => (name, *mtu),
        _ => (name, mtu),
    })
}

/// The source address that the kernel would use for a host, or else for the default route. Nothing is sent to it.
pub async fn source_towards(host: Option<&str>, family: Family) -> Option<IpAddr> {
    let is_of_family = |address: &IpAddr| Family::of(*address) == family;
    let destination = match host {
        Some(host) => {
            timeout(LOOKUP_TIMEOUT, lookup_host((host, 80))).await.ok()?.ok()?.map(|it| it.ip()).find(is_of_family)
        }
        None => FAR_AWAY.into_iter().find(is_of_family),
    };
    let any: IpAddr = if family == Family::V4 { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await.ok()?;
    socket.connect((destination?, 80)).await.ok()?;
    Some(socket.local_addr().ok()?.ip())
}
