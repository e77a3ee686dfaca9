//! Routes and routing rules.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::pin::pin;

use futures_util::{StreamExt, TryStreamExt};
use ipnetwork::IpNetwork;
use rtnetlink::packet_core::{NLM_F_ACK, NLM_F_APPEND, NLM_F_CREATE, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use rtnetlink::packet_route::RouteNetlinkMessage;
use rtnetlink::packet_route::route::{
    RouteAddress, RouteAttribute, RouteFlags, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType,
};
use rtnetlink::packet_route::rule::{RuleAction, RuleAttribute, RuleMessage};
use tortie_ipam::Family;

use super::Netlink;
use super::netlink::{address_family, refused, tolerate};
use crate::error::Result;

const LOCAL_TABLE: u8 = 255;
/// Just ahead of the rule for the main table.
const SOURCE_RULE_PRIORITY: u32 = 32000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelRoute {
    pub destination: IpNetwork,
    pub link: u32,
    pub gateway: Option<IpAddr>,
    pub metric: Option<u32>,
    /// The main table, unless set.
    pub table: Option<u32>,
    /// The destination is the node itself.
    pub is_local: bool,
}

impl KernelRoute {
    pub(super) fn new(destination: IpNetwork, link: u32) -> Self {
        Self { destination, link, gateway: None, metric: None, table: None, is_local: false }
    }

    fn message(&self) -> RouteMessage {
        let mut message = query(self.destination);
        let header = &mut message.header;
        header.protocol = RouteProtocol::Boot;
        (header.kind, header.scope, header.table) = match (self.is_local, self.gateway) {
            (true, _) => (RouteType::Local, RouteScope::Host, LOCAL_TABLE),
            (false, None) => (RouteType::Unicast, RouteScope::Link, RouteHeader::RT_TABLE_MAIN),
            (false, Some(_)) => (RouteType::Unicast, RouteScope::Universe, RouteHeader::RT_TABLE_MAIN),
        };
        message.attributes.push(RouteAttribute::Oif(self.link));
        message.attributes.extend(self.gateway.map(|gateway| RouteAttribute::Gateway(gateway.into())));
        message.attributes.extend(self.metric.map(RouteAttribute::Priority));
        message.attributes.extend(self.table.map(RouteAttribute::Table));
        message
    }

    pub(super) fn parse(message: &RouteMessage, family: Family) -> Option<Self> {
        let address = |address: &RouteAddress| match address {
            RouteAddress::Inet(address) => Some(IpAddr::V4(*address)),
            RouteAddress::Inet6(address) => Some(IpAddr::V6(*address)),
            _ => None,
        };
        let mut destination: IpAddr =
            if family == Family::V4 { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let (mut link, mut gateway) = (0, None);
        for attribute in &message.attributes {
            match attribute {
                RouteAttribute::Destination(found) => destination = address(found)?,
                RouteAttribute::Gateway(found) => gateway = address(found),
                RouteAttribute::Oif(index) => link = *index,
                RouteAttribute::MultiPath(hops) => link = hops.first()?.interface_index,
                _ => {}
            }
        }
        let destination = IpNetwork::new(destination, message.header.destination_prefix_length).ok()?;
        Some(Self { gateway, is_local: message.header.kind == RouteType::Local, ..Self::new(destination, link) })
    }
}

fn query(destination: IpNetwork) -> RouteMessage {
    let mut message = RouteMessage::default();
    message.header.address_family = address_family(Family::of(destination.ip()));
    message.header.destination_prefix_length = destination.prefix();
    message.attributes.push(RouteAttribute::Destination(destination.network().into()));
    message
}

fn source_rule(source: IpAddr) -> RuleMessage {
    let family = Family::of(source);
    let mut message = RuleMessage::default();
    message.header.family = address_family(family);
    message.header.src_len = family.bits();
    message.header.action = RuleAction::ToTable;
    message.attributes = vec![RuleAttribute::Source(source), RuleAttribute::Priority(SOURCE_RULE_PRIORITY)];
    message
}

impl Netlink {
    pub(super) async fn add_route(&self, route: KernelRoute) -> Result<()> {
        let step = format!("add a route to {}", route.destination);
        self.0.route().add(route.message()).execute().await.map_err(refused(step))
    }

    /// Adds a route beside any that have the same destination.
    pub(super) async fn append_route(&self, route: KernelRoute) -> Result<()> {
        let mut request = NetlinkMessage::from(RouteNetlinkMessage::NewRoute(route.message()));
        request.header.flags = NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE | NLM_F_APPEND;
        let outcome = match self.0.clone().request(request) {
            Ok(mut replies) => match replies.next().await.map(|reply| reply.payload) {
                Some(NetlinkPayload::Error(error)) if error.code.is_some() => {
                    Err(rtnetlink::Error::NetlinkError(error))
                }
                _ => Ok(()),
            },
            Err(error) => Err(error),
        };
        outcome.map_err(refused(format!("add a route to {}", route.destination)))
    }

    /// The route that the kernel would use for an address. One look-up, however many routes there are.
    pub async fn route_to(&self, address: IpAddr) -> Result<Option<KernelRoute>> {
        let mut message = query(address.into());
        message.header.flags = RouteFlags::FibMatch;
        let found = pin!(self.0.route().get(message).execute()).try_next().await;
        // What no route, and an unreachable, blackhole or prohibit route, each give.
        let unroutable = [libc::ENETUNREACH, libc::EHOSTUNREACH, libc::EINVAL, libc::EACCES, libc::EOPNOTSUPP];
        match found.map_err(refused(format_args!("look up the route to {address}"))) {
            Err(error) if unroutable.iter().any(|errno| error.is_errno(*errno)) => Ok(None),
            found => Ok(found?.and_then(|message| KernelRoute::parse(&message, Family::of(address)))),
        }
    }

    /// The link that has this address, or that a route for it alone leads straight to.
    pub async fn link_holding(&self, address: IpAddr) -> Result<Option<u32>> {
        let route = self.route_to(address).await?;
        Ok(route.filter(|route| route.destination == address.into() && route.gateway.is_none()).map(|route| route.link))
    }

    /// The routes of every table.
    pub async fn routes(&self, family: Family) -> Result<Vec<KernelRoute>> {
        let mut message = RouteMessage::default();
        message.header.address_family = address_family(family);
        let all: Vec<RouteMessage> =
            self.0.route().get(message).execute().try_collect().await.map_err(refused("list routes"))?;
        let of_family = all.iter().filter(|message| message.header.address_family == address_family(family));
        Ok(of_family.filter_map(|message| KernelRoute::parse(message, family)).collect())
    }

    pub(super) async fn add_source_rule(&self, source: IpAddr, table: u32) -> Result<()> {
        let mut request = self.0.rule().add();
        *request.message_mut() = source_rule(source);
        request.message_mut().attributes.push(RuleAttribute::Table(table));
        tolerate(libc::EEXIST, request.execute().await.map_err(refused(format!("add a routing rule for {source}"))))
    }

    pub async fn delete_source_rule(&self, source: IpAddr) -> Result<()> {
        let deleted = self.0.rule().del(source_rule(source)).execute().await;
        tolerate(libc::ENOENT, deleted.map_err(refused(format!("delete the routing rule for {source}"))))
    }
}
