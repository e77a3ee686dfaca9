//! Our routes, and our tunnels' neighbours and forwarding entries.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::pin::pin;

use futures_util::TryStreamExt;
use ipnetwork::IpNetwork;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
};
use rtnetlink::packet_route::route::{
    RouteAddress, RouteAttribute, RouteFlags, RouteHeader, RouteMessage, RouteScope, RouteType,
};
use tortie_topology::{Slot, Target};
use tortie_wiring::{ROUTE_METRIC, ROUTE_PROTOCOL};

use super::{Kernel, refused, unless_gone};
use crate::cluster::Mac;
use crate::error::Error;

impl Kernel {
    /// All that is ours, given the indices of our VXLAN links.
    pub async fn entries(&self, links: &[u32]) -> Result<BTreeMap<Slot, Target>, Error> {
        let mut entries = BTreeMap::new();
        let mut keep = |found: Option<(Slot, Option<Target>)>| {
            entries.extend(found.and_then(|(slot, target)| Some((slot, target?))))
        };
        for family in [AddressFamily::Inet, AddressFamily::Inet6] {
            let mut query = RouteMessage::default();
            query.header.address_family = family;
            let mut routes = pin!(self.0.route().get(query).execute());
            while let Some(route) = routes.try_next().await.map_err(refused("list routes"))? {
                keep(parse_route(&route));
            }
        }
        for family in [AddressFamily::Unspec, AddressFamily::Bridge].into_iter().filter(|_| !links.is_empty()) {
            let mut request = self.0.neighbours().get();
            request.message_mut().header.family = family;
            let mut neighbours = pin!(request.execute());
            while let Some(neighbour) = neighbours.try_next().await.map_err(refused("list neighbours"))? {
                keep(parse_neighbour(&neighbour).filter(|_| links.contains(&neighbour.header.ifindex)));
            }
        }
        Ok(entries)
    }

    /// Replaces what is in a slot in one step, or empties it.
    pub async fn write(&self, slot: Slot, target: Option<Target>) -> Result<(), Error> {
        let outcome = match (slot, target) {
            (Slot::Route(to), Some(_)) => self.0.route().add(route(to, target)).replace().execute().await,
            (Slot::Route(to), None) => self.0.route().del(route(to, None)).execute().await,
            (Slot::Neighbour { link, .. } | Slot::Forwarding { link, .. }, Some(_)) => {
                let mut request = self.0.neighbours().add_bridge(link, &[]).replace();
                *request.message_mut() = neighbour(link, slot, target);
                request.execute().await
            }
            (Slot::Neighbour { link, .. } | Slot::Forwarding { link, .. }, None) => {
                self.0.neighbours().del(neighbour(link, slot, None)).execute().await
            }
        };
        let outcome = outcome.map_err(|error| refused(describe(slot, target))(error));
        if target.is_some() { outcome } else { unless_gone(outcome) }
    }
}

fn describe(slot: Slot, target: Option<Target>) -> String {
    match (slot, target) {
        (Slot::Route(to), Some(Target::Via { gateway, .. })) => format!("route {to} through {gateway}"),
        (Slot::Route(to), _) => format!("change the route to {to}"),
        (Slot::Neighbour { address, .. }, _) => format!("change the tunnel's neighbour {address}"),
        (Slot::Forwarding { .. }, Some(Target::Remote(node))) => format!("point the tunnel at {node}"),
        (Slot::Forwarding { .. }, _) => "remove a node from the tunnel".to_owned(),
    }
}

fn family_of(address: IpAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}

fn route(to: IpNetwork, target: Option<Target>) -> RouteMessage {
    let mut message = RouteMessage::default();
    let header = &mut message.header;
    (header.address_family, header.destination_prefix_length) = (family_of(to.ip()), to.prefix());
    (header.table, header.protocol) = (RouteHeader::RT_TABLE_MAIN, ROUTE_PROTOCOL);
    message.attributes = vec![RouteAttribute::Destination(to.network().into()), RouteAttribute::Priority(ROUTE_METRIC)];
    match target {
        Some(Target::Via { gateway, link }) => {
            header.kind = RouteType::Unicast;
            header.flags.set(RouteFlags::Onlink, gateway.is_ipv4());
            message.attributes.extend([RouteAttribute::Gateway(gateway.into()), RouteAttribute::Oif(link)]);
        }
        Some(_) => header.kind = RouteType::BlackHole,
        None => header.scope = RouteScope::NoWhere,
    }
    message
}

fn neighbour(link: u32, slot: Slot, target: Option<Target>) -> NeighbourMessage {
    let mut message = NeighbourMessage::default();
    (message.header.ifindex, message.header.state) = (link, NeighbourState::Permanent);
    let (mut address, mut mac) = match target {
        Some(Target::Remote(address)) => (Some(address), None),
        Some(Target::Mac(mac)) => (None, Some(mac)),
        _ => (None, None),
    };
    match slot {
        Slot::Neighbour { address: own, .. } => (address, message.header.family) = (Some(own), family_of(own)),
        Slot::Forwarding { mac: own, .. } => {
            (mac, message.header.family, message.header.flags) =
                (Some(own), AddressFamily::Bridge, NeighbourFlags::Own);
        }
        Slot::Route(_) => {}
    }
    message.attributes.extend(address.map(|address| NeighbourAttribute::Destination(address.into())));
    message.attributes.extend(mac.map(|mac| NeighbourAttribute::LinkLayerAddress(mac.0.to_vec())));
    message
}

/// A route in one of our slots, with no target if it is someone else's.
pub(super) fn parse_route(message: &RouteMessage) -> Option<(Slot, Option<Target>)> {
    let header = &message.header;
    if header.table != RouteHeader::RT_TABLE_MAIN
        || !message.attributes.contains(&RouteAttribute::Priority(ROUTE_METRIC))
    {
        return None;
    }
    let ip = |address: &RouteAddress| match address {
        RouteAddress::Inet(address) => Some(IpAddr::V4(*address)),
        RouteAddress::Inet6(address) => Some(IpAddr::V6(*address)),
        _ => None,
    };
    let (mut to, mut gateway, mut link) = (None, None, 0);
    for attribute in &message.attributes {
        match attribute {
            RouteAttribute::Destination(address) => to = ip(address),
            RouteAttribute::Gateway(address) => gateway = ip(address),
            RouteAttribute::Oif(index) => link = *index,
            _ => {}
        }
    }
    let to = IpNetwork::new(to?, header.destination_prefix_length).ok()?;
    let target = match header.kind {
        RouteType::BlackHole => Target::Blackhole,
        _ => Target::Via { gateway: gateway.unwrap_or(to.ip()), link },
    };
    Some((Slot::Route(to), (header.protocol == ROUTE_PROTOCOL).then_some(target)))
}

/// With no target if it is a neighbour that the kernel looks after itself.
pub(super) fn parse_neighbour(message: &NeighbourMessage) -> Option<(Slot, Option<Target>)> {
    let (link, mut address, mut mac) = (message.header.ifindex, None, None);
    for attribute in &message.attributes {
        match attribute {
            NeighbourAttribute::Destination(NeighbourAddress::Inet(found)) => address = Some(IpAddr::V4(*found)),
            NeighbourAttribute::Destination(NeighbourAddress::Inet6(found)) => address = Some(IpAddr::V6(*found)),
            NeighbourAttribute::Destination(NeighbourAddress::Other(bytes)) => {
                let v4 = <[u8; 4]>::try_from(bytes.as_slice()).map(IpAddr::from);
                address = v4.or_else(|_| <[u8; 16]>::try_from(bytes.as_slice()).map(IpAddr::from)).ok();
            }
            NeighbourAttribute::LinkLayerAddress(bytes) => mac = bytes.as_slice().try_into().ok().map(Mac),
            _ => {}
        }
    }
    Some(if message.header.family == AddressFamily::Bridge {
        (Slot::Forwarding { link, mac: mac? }, address.map(Target::Remote))
    } else {
        let is_permanent = message.header.state == NeighbourState::Permanent;
        (Slot::Neighbour { link, address: address? }, mac.filter(|_| is_permanent).map(Target::Mac))
    })
}
