//! The routes between nodes. Each agent keeps those that bear its mark, so a route changes hands by being written again
//! with the other's. The copy comes first, so that no packet finds neither. Routes to pods go with their links.

use std::net::IpAddr;

use ipnetwork::IpNetwork;
use nix::errno::Errno;
use rtnetlink::packet_route::route::{RouteAddress, RouteAttribute, RouteFlags, RouteMessage, RouteProtocol};
use tortie_ipam::covers;
use tortie_wiring::{ROUTE_METRIC, ROUTE_PROTOCOL};

use super::tunnels::CALICOS;
use crate::error::Result;
use crate::kernel::{Kernel, errno, failed};

const FELIX: RouteProtocol = RouteProtocol::Other(80);
const FELIX_METRIC: u32 = 1024;

/// Felix's routes would win over the agent's, and nobody would keep them current.
pub async fn adopt(kernel: &Kernel, pools: &[IpNetwork]) -> Result<()> {
    let mut tunnels = Vec::new();
    for (_, kind) in CALICOS {
        tunnels.extend(kernel.link_index(kind.link_name()).await?);
    }
    remark(kernel, |route| is_calicos(route, &tunnels, pools), ROUTE_PROTOCOL, ROUTE_METRIC).await
}

pub async fn give_back(kernel: &Kernel) -> Result<()> {
    remark(kernel, |route| route.header.protocol == ROUTE_PROTOCOL, FELIX, FELIX_METRIC).await
}

fn is_calicos(route: &RouteMessage, tunnels: &[u32], pools: &[IpNetwork]) -> bool {
    let is_in_pool = destination(route).is_some_and(|to| pools.iter().any(|pool| covers(*pool, to)));
    match route.header.protocol {
        FELIX => true,
        // Another BIRD may run on the node.
        RouteProtocol::Bird => is_in_pool,
        RouteProtocol::Boot => link_of(route).is_some_and(|link| tunnels.contains(&link)),
        _ => false,
    }
}

async fn remark(kernel: &Kernel, pick: impl Fn(&RouteMessage) -> bool, mark: RouteProtocol, metric: u32) -> Result<()> {
    for old in in_order(kernel.routes().await?.iter().filter(|route| pick(route))) {
        let mut new = old.clone();
        new.header.protocol = mark;
        new.attributes.retain(|attribute| !matches!(attribute, RouteAttribute::Priority(_)));
        new.attributes.push(RouteAttribute::Priority(metric));
        write(kernel, new).await?;
        match kernel.0.route().del(old).execute().await {
            // At the same metric, the copy has taken its place.
            Err(error) if errno(&error) == Some(Errno::ESRCH) => {}
            outcome => outcome.map_err(failed("remove a route"))?,
        }
    }
    Ok(())
}

async fn write(kernel: &Kernel, route: RouteMessage) -> Result<()> {
    let to = destination(&route).map_or("default".to_owned(), |to| to.to_string());
    kernel.0.route().add(route).replace().execute().await.map_err(failed(format!("write the route to {to}")))
}

/// As the kernel takes them back, with those that lead to a gateway ahead of those that need it.
fn in_order<'a>(listed: impl Iterator<Item = &'a RouteMessage>) -> Vec<RouteMessage> {
    use RouteAttribute::{Destination, Gateway, Oif, Priority};
    let mut routes: Vec<RouteMessage> = listed.cloned().collect();
    for route in &mut routes {
        route.header.flags &= RouteFlags::Onlink;
        route.attributes.retain(|it| matches!(it, Destination(_) | Gateway(_) | Oif(_) | Priority(_)));
    }
    routes.sort_by_key(|route| route.attributes.iter().any(|it| matches!(it, Gateway(_))));
    routes
}

fn link_of(route: &RouteMessage) -> Option<u32> {
    route.attributes.iter().find_map(|it| if let RouteAttribute::Oif(link) = it { Some(*link) } else { None })
}

fn destination(route: &RouteMessage) -> Option<IpNetwork> {
    let address = route.attributes.iter().find_map(|attribute| match attribute {
        RouteAttribute::Destination(RouteAddress::Inet(address)) => Some(IpAddr::V4(*address)),
        RouteAttribute::Destination(RouteAddress::Inet6(address)) => Some(IpAddr::V6(*address)),
        _ => None,
    })?;
    IpNetwork::new(address, route.header.destination_prefix_length).ok()
}
