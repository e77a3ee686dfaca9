//! Passing a tunnel and its routes between another agent and ours, while they carry traffic.

use futures_util::TryStreamExt;
use ipnetwork::IpNetwork;
use rtnetlink::LinkUnspec;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::neighbour::{NeighbourAttribute, NeighbourMessage, NeighbourState};
use rtnetlink::packet_route::route::{RouteAttribute, RouteFlags, RouteHeader, RouteMessage, RouteProtocol, RouteType};
use tortie_ipam::{Family, covers};

use super::netlink::{address_family, refused, tolerate};
use super::route::KernelRoute;
use super::{Link, Netlink};
use crate::error::Result;

/// Marks a route as the agent's. No registered protocol has this number.
pub const ROUTE_PROTOCOL: RouteProtocol = RouteProtocol::Other(116);
/// Behind the kernel's defaults, so that the agent's route never replaces a pod's or an operator's.
pub const ROUTE_METRIC: u32 = 2048;

/// A route of the main table, in a form that the kernel takes back.
struct Found {
    route: KernelRoute,
    message: RouteMessage,
}

impl Found {
    fn is_ours(&self) -> bool {
        self.message.header.protocol == ROUTE_PROTOCOL
    }

    /// Whether it leads to another node's share of one of the networks.
    fn leads_into(&self, networks: &[IpNetwork]) -> bool {
        let to = self.route.destination;
        self.route.gateway.is_some() && networks.iter().any(|all| covers(*all, to) && all.prefix() < to.prefix())
    }
}

impl Netlink {
    /// The link keeps its index, so connections that are masqueraded to its address live on.
    pub async fn rename(&self, link: &Link, name: &str) -> Result<()> {
        match self.set_name(link, name).await {
            // Before Linux 6.2 only a link that is down can be renamed.
            Err(error) if error.is_errno(libc::EBUSY) => self.rename_while_down(link, name).await,
            outcome => outcome,
        }
    }

    /// Puts back what going down takes from a tunnel: its IPv6 addresses, neighbours, forwarding entries and routes.
    pub async fn rename_while_down(&self, link: &Link, name: &str) -> Result<()> {
        let (addresses, mut routes) = (self.addresses(Family::V6).await?, self.main_routes().await?);
        let neighbours = self.permanent_neighbours(link).await?;
        let lower = LinkUnspec::new_with_index(link.index).down().build();
        self.0.link().set(lower).execute().await.map_err(refused(format!("take {} down", link.name)))?;
        let renamed = self.set_name(link, name).await;
        self.raise(link.index).await?;
        for (_, address) in addresses.into_iter().filter(|(index, _)| *index == link.index) {
            tolerate(libc::EEXIST, self.add_address(link.index, address, 128).await)?;
        }
        for neighbour in neighbours {
            let mut request = self.0.neighbours().add_bridge(link.index, &[]).replace();
            *request.message_mut() = neighbour;
            request.execute().await.map_err(refused(format!("put back a neighbour of {name}")))?;
        }
        routes.retain(|it| it.route.link == link.index && it.message.header.protocol != RouteProtocol::Kernel);
        // Those that lead to a gateway go ahead of those that need it.
        routes.sort_by_key(|found| found.route.gateway.is_some());
        for found in routes {
            self.put_route(found).await?;
        }
        renamed
    }

    /// Marks the routes to other nodes' pods as the agent's, which will then replace them with no gap.
    pub async fn claim_routes(&self, networks: &[IpNetwork]) -> Result<()> {
        for found in self.main_routes().await?.into_iter().filter(|it| it.leads_into(networks) && !it.is_ours()) {
            let mut message = found.message.clone();
            message.header.protocol = ROUTE_PROTOCOL;
            message.attributes.retain(|attribute| !matches!(attribute, RouteAttribute::Priority(_)));
            message.attributes.push(RouteAttribute::Priority(ROUTE_METRIC));
            self.put_route(Found { route: found.route, message }).await?;
            self.remove_route(found).await?;
        }
        Ok(())
    }

    /// The parts of the networks that the node would not reach without the agent's routes.
    pub async fn routed_by_us_alone(&self, networks: &[IpNetwork]) -> Result<Vec<IpNetwork>> {
        let routes = self.main_routes().await?.into_iter().filter(|found| found.leads_into(networks));
        let (ours, theirs): (Vec<_>, Vec<_>) = routes.partition(Found::is_ours);
        let is_covered = |to: &IpNetwork| theirs.iter().any(|found| covers(found.route.destination, *to));
        Ok(ours.iter().map(|found| found.route.destination).filter(|to| !is_covered(to)).collect())
    }

    pub async fn remove_our_blackholes(&self) -> Result<()> {
        let is_it = |found: &Found| found.is_ours() && found.message.header.kind == RouteType::BlackHole;
        for mut found in self.main_routes().await?.into_iter().filter(is_it) {
            found.message.attributes.retain(|attribute| !matches!(attribute, RouteAttribute::Oif(_)));
            self.remove_route(found).await?;
        }
        Ok(())
    }

    async fn set_name(&self, link: &Link, name: &str) -> Result<()> {
        let message = LinkUnspec::new_with_index(link.index).name(name).build();
        self.0.link().set(message).execute().await.map_err(refused(format!("rename {} to {name}", link.name)))
    }

    async fn put_route(&self, Found { route, message }: Found) -> Result<()> {
        let added = self.0.route().add(message).replace().execute().await;
        added.map_err(refused(format!("add a route to {}", route.destination)))
    }

    async fn remove_route(&self, Found { route, message }: Found) -> Result<()> {
        let removed = self.0.route().del(message).execute().await;
        tolerate(libc::ESRCH, removed.map_err(refused(format!("remove the route to {}", route.destination))))
    }

    async fn main_routes(&self) -> Result<Vec<Found>> {
        use RouteAttribute::{Destination, Gateway, Oif, Priority};
        let mut routes = Vec::new();
        for family in [Family::V4, Family::V6] {
            let mut query = RouteMessage::default();
            query.header.address_family = address_family(family);
            let all: Vec<RouteMessage> =
                self.0.route().get(query).execute().try_collect().await.map_err(refused("list routes"))?;
            for mut message in all.into_iter().filter(|it| it.header.table == RouteHeader::RT_TABLE_MAIN) {
                message.header.flags &= RouteFlags::Onlink;
                message.attributes.retain(|it| matches!(it, Destination(_) | Gateway(_) | Oif(_) | Priority(_)));
                routes.extend(KernelRoute::parse(&message, family).map(|route| Found { route, message }));
            }
        }
        Ok(routes)
    }

    async fn permanent_neighbours(&self, link: &Link) -> Result<Vec<NeighbourMessage>> {
        use NeighbourAttribute::{Destination, LinkLayerAddress};
        let mut found: Vec<NeighbourMessage> = Vec::new();
        for family in [AddressFamily::Unspec, AddressFamily::Bridge] {
            let mut request = self.0.neighbours().get();
            request.message_mut().header.family = family;
            found.extend(request.execute().try_collect::<Vec<_>>().await.map_err(refused("list neighbours"))?);
        }
        found.retain(|it| it.header.ifindex == link.index && it.header.state == NeighbourState::Permanent);
        found.iter_mut().for_each(|it| it.attributes.retain(|it| matches!(it, Destination(_) | LinkLayerAddress(_))));
        Ok(found)
    }
}
