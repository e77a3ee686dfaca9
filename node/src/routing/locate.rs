//! Gathers what a [`Layout`] is made from: the host's addresses, the settings and the cluster's view.

use std::net::IpAddr;

use tortie_ipam::Family;
use tortie_topology::{Layout, RoutedPool, Tuning, Uplink};

use super::detect::{Hints, Method, Wanted, detect};
use super::kernel::{Kernel, source_towards};
use crate::agent::Agent;
use crate::cluster::Peer;

const LOOPBACK: u32 = 1;
const ETHERNET_MTU: u32 = 1500;

fn settings(agent: &Agent, family: Family) -> (&'static str, Wanted, Option<&Method>) {
    let options = &agent.settings.routing;
    match family {
        Family::V4 => ("IP", options.ip, options.ip_autodetection_method.as_ref()),
        Family::V6 => ("IP6", options.ip6, options.ip6_autodetection_method.as_ref()),
    }
}

pub async fn uplink(
    agent: &Agent,
    kernel: &Kernel,
    family: Family,
    candidates: &[Uplink],
    current: Option<IpAddr>,
) -> Option<Uplink> {
    let (_, wanted, method) = settings(agent, family);
    let is_of_family = |address: &IpAddr| Family::of(*address) == family;
    let candidates: Vec<Uplink> = candidates.iter().filter(|it| is_of_family(&it.address.ip())).cloned().collect();
    let host = if let Some(Method::CanReach(host)) = method { Some(host.as_str()) } else { None };
    let source = source_towards(host, family).await;
    let mut internal_ips = agent.cluster.view().kubernetes_node().map(|node| node.internal_ips()).unwrap_or_default();
    internal_ips.retain(is_of_family);
    let mut uplink = detect(wanted, method, &candidates, &Hints { current, internal_ips: &internal_ips, source })?;
    if uplink.link == LOOPBACK {
        let of_other_links = candidates.iter().filter(|it| it.link != LOOPBACK).map(|it| it.mtu).min();
        uplink.mtu = kernel.default_route_mtu(family).await.or(of_other_links).unwrap_or(ETHERNET_MTU);
    }
    Some(uplink)
}

pub fn why_no_uplink(agent: &Agent, family: Family) -> String {
    let (name, wanted, method) = settings(agent, family);
    let (cause, fix) = match (wanted, method) {
        (Wanted::Address(address), _) => (format!("no link has {address}"), format!("correct {name}")),
        (Wanted::Cidr(address), _) => (format!("no link has {}", address.ip()), format!("correct {name}")),
        (Wanted::Untouched, _) => (format!("{name} is none"), "unset it".to_owned()),
        (_, Some(_)) => (format!("{name}_AUTODETECTION_METHOD finds none"), "correct it".to_owned()),
        (_, None) => ("none can be found".to_owned(), format!("give the node one, or set {name}")),
    };
    format!("the {family} pools need this node's {family} address, but {cause}; {fix}")
}

/// To Felix, 0 means "work it out".
pub fn layout(agent: &Agent, uplinks: Vec<Uplink>, own: &Peer) -> Layout {
    let (view, options, name) = (agent.cluster.view(), &agent.settings.routing, agent.name.as_str());
    let choose = |given: Option<u32>, stored: Option<u32>| given.into_iter().chain(stored).find(|value| *value != 0);
    let tuning = Tuning {
        vni: choose(options.vxlan_vni, view.felix(name, |felix| felix.vxlan_vni)),
        port: options.vxlan_port.into_iter().chain(view.felix(name, |felix| felix.vxlan_port)).find(|port| *port != 0),
        mtus: [
            choose(options.vxlan_mtu, view.felix(name, |felix| felix.vxlan_mtu)),
            choose(options.vxlan_mtu_v6, view.felix(name, |felix| felix.vxlan_mtu_v6)),
            choose(options.ipip_mtu, view.felix(name, |felix| felix.ipip_mtu)),
        ],
    };
    Layout::new(uplinks, view.pod_pools().map(RoutedPool::of).collect(), tuning, name, own)
}
