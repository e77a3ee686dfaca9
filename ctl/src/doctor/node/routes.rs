//! Whether the kernel would send packets for pods where they belong. It is asked, so a route that wins over ours shows.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnetwork::IpNetwork;
use tortie_ipam::covers;
use tortie_topology::{Planner, Slot, Target};

use super::network::{Failure, Network, pod_name};
use crate::doctor::report::Fault;
use crate::output::some_of;

/// The index of a tunnel that is missing, so that its routes are planned all the same.
const NO_LINK: u32 = 0;

pub async fn examine(network: &Network<'_>) -> Result<Vec<Fault>, Failure> {
    let mut faults = Vec::from_iter(to_own_pods(network).await?);
    if network.machine.agent.routes {
        faults.extend(unpublished(network));
        faults.extend(to_other_nodes(network).await?);
    }
    Ok(faults)
}

async fn to_own_pods(network: &Network<'_>) -> Result<Option<Fault>, Failure> {
    let mut lost = Vec::new();
    for (record, link) in &network.pods {
        for address in &record.addresses {
            if network.machine.netlink.route_to(*address).await?.is_none_or(|route| route.link != link.index) {
                lost.push(format!("{} ({address})", pod_name(record)));
            }
        }
    }
    let fix = "restart those pods, and find what removes routes here, such as systemd-networkd or NetworkManager";
    Ok((!lost.is_empty()).then(|| Fault::new(format!("no route leads to this node's own {}", some_of(lost)), fix)))
}

/// Nodes that have blocks, and no address for routes to lead to.
fn unpublished(Network { survey, layout, name, .. }: &Network<'_>) -> Vec<Fault> {
    let mut blocks_of = BTreeMap::<&str, Vec<IpNetwork>>::new();
    for (cidr, block) in &survey.blocks {
        let (Some(node), Some(pool)) = (block.node.as_deref(), layout.pool_of(*cidr)) else { continue };
        let lacks_address = match survey.nodes.get(node) {
            _ if node == *name => layout.uplink(pool.family()).is_none(),
            Some(peer) => peer.side(pool.family()).address.is_none(),
            // A deleted node's blocks wait out their quarantine.
            None => false,
        };
        if lacks_address {
            blocks_of.entry(node).or_default().push(*cidr);
        }
    }
    let fault = |(node, blocks)| {
        let cause =
            format!("no route can lead to {}, as node {node:?} has published no address of its own", some_of(blocks));
        Fault::new(cause, format!("start the agent on {node}, or read its log"))
    };
    blocks_of.into_iter().map(fault).collect()
}

async fn to_other_nodes(network: &Network<'_>) -> Result<Vec<Fault>, Failure> {
    let (mut missing, mut overruled) = (Vec::new(), Vec::new());
    for (range, node, gateway, link) in planned(network) {
        let Some(address) = sample(network, range) else { continue };
        match network.machine.netlink.route_to(address).await? {
            Some(route) if route.link == link && route.gateway == Some(gateway) => {}
            Some(route) if covers(range, route.destination) => {
                let name = network.machine.netlink.link_at(route.link).await?.unwrap_or_default().name;
                overruled.push(format!("{} (node {node}) out of {name}", route.destination));
            }
            _ => missing.push(format!("{range} (node {node})")),
        }
    }
    let fix = "the agent puts its routes back, so see that it runs and is ready; `ip route get` and `ip rule` show \
               whether a blackhole or a rule comes first";
    let missing =
        (!missing.is_empty()).then(|| Fault::new(format!("the route to {} is missing", some_of(missing)), fix));
    let cause = format!("a route that is not the planned one sends {}", some_of(&overruled));
    let overruled = (!overruled.is_empty())
        .then(|| Fault::new(cause, "remove it with `ip route del`, and stop what adds it, such as BIRD or flanneld"));
    Ok(missing.into_iter().chain(overruled).collect())
}

/// Each route to another node: its range, that node, the gateway and the link.
fn planned<'a>(network: &'a Network<'_>) -> Vec<(IpNetwork, &'a str, IpAddr, u32)> {
    let Network { survey, layout, name, tunnels, machine, .. } = network;
    let index = |kind| tunnels.get(&kind).map_or(NO_LINK, |link| link.index);
    let links = &layout.tunnels.iter().map(|tunnel| (tunnel.kind, index(tunnel.kind))).collect();
    let planner = Planner { name, layout, links, nodes: &survey.nodes, use_pod_cidr: machine.agent.routes_pod_cidrs };
    let mut routes = Vec::new();
    let mut keep = |entry, node: &dyn Fn(IpNetwork) -> Option<&'a str>| {
        if let (Slot::Route(range), Target::Via { gateway, link }) = entry {
            routes.push((range, node(range).unwrap_or_default(), gateway, link));
        }
    };
    for (cidr, block) in &survey.blocks {
        let borrower = |range| block.lent.iter().find(|(address, _)| IpNetwork::from(*address) == range);
        let node = |range| borrower(range).map(|(_, node)| node.as_str()).or(block.node.as_deref());
        planner.for_block(*cidr, block).into_iter().for_each(|entry| keep(entry, &node));
    }
    for node in survey.nodes.keys() {
        planner.for_node(node).into_iter().for_each(|entry| keep(entry, &|_| Some(node)));
    }
    routes
}

/// An address of the range that has no route of its own, as one does that another node has borrowed.
fn sample(network: &Network<'_>, range: IpNetwork) -> Option<IpAddr> {
    let lent = network.survey.blocks.get(&range).map_or(&[][..], |block| &block.lent);
    range.iter().find(|address| lent.iter().all(|(lent, _)| lent != address))
}
