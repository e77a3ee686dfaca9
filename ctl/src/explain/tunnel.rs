//! A node that reaches another's pod through a tunnel sends from the tunnel's address, and that is what policy sees.

use std::net::IpAddr;

use ipnetwork::IpNetwork;
use serde_json::Value;
use tortie_datastore::kubernetes::ApiPath;
use tortie_policy::{End, Flow};

use super::ends::pod_of;
use crate::cluster::Cluster;
use crate::output::notice;

/// Gives a flow from a node to another's pod the source address that its packets have, or says that it cannot.
pub async fn correct_source(cluster: &Cluster, flow: &mut Flow) {
    let (node, own) = match &mut flow.source {
        End::Node { name, address: Some(address) } => (&*name, address),
        End::Pod { pod, address: Some(address) } if pod.host_network => (&pod.node, address),
        _ => return,
    };
    let target = pod_of(&flow.destination).filter(|pod| pod.is_selectable() && pod.node != *node);
    let Some((pod, destination)) = target.zip(flow.destination.address()) else { return };
    // What may not be read is merely not known.
    let read = async |path: ApiPath| cluster.api.get::<Value>(&path).await.ok().flatten().unwrap_or_default();
    let (from, to, pools) = futures_util::join!(
        read(ApiPath::new(["api", "v1", "nodes", node])),
        read(ApiPath::new(["api", "v1", "nodes", &pod.node])),
        read(ApiPath::new(["apis", "crd.projectcalico.org", "v1", "ippools"])),
    );
    match by_flannel(&from, destination).or_else(|| by_pool(&from, &to, &pools, destination)) {
        Some(Way::Tunnel(address)) if address != *own => {
            notice(format_args!(
                "note: {node} reaches {} through a tunnel, so policy sees {address}, not {own}",
                pod.id
            ));
            *own = address;
        }
        Some(_) => {}
        None => notice(format_args!(
            "note: if {node} reaches {} through a tunnel, policy sees the tunnel's address, not {own}; `ip route get \
             {destination}` on {node} shows it as src, and it can be given as the source",
            pod.id
        )),
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Way {
    Direct,
    Tunnel(IpAddr),
}

fn network(text: &Value) -> Option<IpNetwork> {
    text.as_str()?.parse().ok()
}

/// flannel gives a node's tunnel the first address of its pod CIDR.
fn by_flannel(from: &Value, destination: IpAddr) -> Option<Way> {
    let mut cidrs = from["spec"]["podCIDRs"].as_array()?.iter().filter_map(network);
    let cidr = cidrs.find(|cidr| cidr.is_ipv4() == destination.is_ipv4())?;
    match from["metadata"]["annotations"]["flannel.alpha.coreos.com/backend-type"].as_str()? {
        "host-gw" => Some(Way::Direct),
        "vxlan" => Some(Way::Tunnel(cidr.network())),
        _ => None,
    }
}

fn by_pool(from: &Value, to: &Value, pools: &Value, destination: IpAddr) -> Option<Way> {
    let family = if destination.is_ipv4() { "IPv4" } else { "IPv6" };
    let published = |node: &Value, what: &str| {
        network(&node["metadata"]["annotations"][format!("projectcalico.org/{family}{what}")])
    };
    let subnet = published(from, "Address")?;
    let mut pools = pools["items"].as_array()?.iter().map(|pool| &pool["spec"]);
    let pool = pools.find(|pool| network(&pool["cidr"]).is_some_and(|cidr| cidr.contains(destination)))?;
    for (mode, tunnel) in [("vxlanMode", "VXLANTunnelAddr"), ("ipipMode", "IPIPTunnelAddr")] {
        let is_used = match pool[mode].as_str() {
            Some("Always") => true,
            Some("CrossSubnet") => !subnet.contains(published(to, "Address")?.ip()),
            _ => false,
        };
        if is_used {
            return Some(Way::Tunnel(published(from, tunnel)?.ip()));
        }
    }
    Some(Way::Direct)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_pools_mode_and_the_nodes_subnets_decide_whether_a_tunnel_is_used() {
        let node = |address: &str| {
            json!({"metadata": {"annotations": {
                "projectcalico.org/IPv4Address": address, "projectcalico.org/IPv4VXLANTunnelAddr": "10.244.1.0",
            }}})
        };
        let tunnel = || Some(Way::Tunnel([10, 244, 1, 0].into()));
        for (key, mode, peer, way) in [
            ("vxlanMode", "Always", "192.0.2.2/24", tunnel()),
            ("vxlanMode", "CrossSubnet", "198.51.100.2/24", tunnel()),
            ("vxlanMode", "CrossSubnet", "192.0.2.2/24", Some(Way::Direct)),
            ("vxlanMode", "Never", "198.51.100.2/24", Some(Way::Direct)),
            ("ipipMode", "Always", "192.0.2.2/24", None),
        ] {
            let pools = json!({"items": [{"spec": {"cidr": "10.244.0.0/16", key: mode}}]});
            assert_eq!(
                by_pool(&node("192.0.2.1/24"), &node(peer), &pools, [10, 244, 2, 5].into()),
                way,
                "{key} {mode}"
            );
        }
    }
}
