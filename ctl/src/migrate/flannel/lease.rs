//! What flannel has given one node, as its annotations or its key in etcd tell. Pure.

use std::net::IpAddr;

use ipnetwork::IpNetwork;
use serde_json::{Value, json};
use tortie_datastore::model::{Node, OrchestratorRef};
use tortie_ipam::parse_cidr;
use tortie_wiring::Mac;

use super::config::field;

const PREFIX: &str = "flannel.alpha.coreos.com/";

/// One for each family.
pub type Lease = Vec<Share>;

#[derive(Clone, Debug, PartialEq)]
pub struct Share {
    pub subnet: IpNetwork,
    pub public_ip: IpAddr,
    /// Of its tunnel.
    pub mac: Option<Mac>,
}

pub fn subnets(lease: &[Share]) -> Vec<IpNetwork> {
    lease.iter().map(|share| share.subnet).collect()
}

fn share(subnet: IpNetwork, public_ip: &Value, backend_data: &Value) -> Option<Share> {
    let mac = field(backend_data, "VtepMAC").as_str().and_then(|text| text.parse().ok());
    Some(Share { subnet, public_ip: public_ip.as_str()?.parse().ok()?, mac })
}

/// Empty for a node that flanneld has not run on.
pub fn in_annotations(node: &Value) -> Lease {
    let annotation = |name: &str| &node["metadata"]["annotations"][format!("{PREFIX}{name}")];
    let of_cidr = |cidr: &Value| {
        let subnet = parse_cidr(cidr.as_str()?)?;
        let (ip, data) =
            if subnet.is_ipv4() { ("public-ip", "backend-data") } else { ("public-ipv6", "backend-v6-data") };
        let data = annotation(data).as_str().and_then(|text| serde_json::from_str(text).ok());
        share(subnet, annotation(ip), &data.unwrap_or_default())
    };
    node["spec"]["podCIDRs"].as_array().into_iter().flatten().filter_map(of_cidr).collect()
}

/// `name` is the key's last part, such as `10.244.1.0-24` or `10.244.1.0-24&fd00:1::-64`.
pub fn in_key(name: &str, value: &[u8]) -> Option<Lease> {
    let value: Value = serde_json::from_slice(value).ok()?;
    let of_part = |part: &str| {
        let subnet = parse_cidr(&part.replace('-', "/"))?;
        let (ip, data) = if subnet.is_ipv4() { ("PublicIP", "BackendData") } else { ("PublicIPv6", "BackendV6Data") };
        share(subnet, field(&value, ip), field(&value, data))
    };
    name.split('&').map(of_part).collect()
}

/// Publishes a flannel node as if our agent ran there, so that our agents route to it.
pub fn publish(lease: &[Share], has_tunnel: bool, node: &mut Node) {
    let spec = &mut node.spec;
    for Share { subnet, public_ip, mac } in lease {
        let bgp = spec.bgp.get_or_insert_default();
        let (address, tunnel, tunnel_mac) = if subnet.is_ipv4() {
            (&mut bgp.ipv4_address, &mut spec.ipv4_vxlan_tunnel_addr, &mut spec.vxlan_tunnel_mac_addr)
        } else {
            (&mut bgp.ipv6_address, &mut spec.ipv6_vxlan_tunnel_addr, &mut spec.vxlan_tunnel_mac_addr_v6)
        };
        *address = Some(IpNetwork::from(*public_ip).to_string());
        *tunnel = has_tunnel.then(|| subnet.network().to_string());
        *tunnel_mac = mac.map(|mac| mac.to_string());
    }
    // On etcd, nothing else says so before the node's agent runs.
    if spec.orch_refs.is_empty() {
        let (node_name, orchestrator) = (node.metadata.name.clone(), "k8s".to_owned());
        spec.orch_refs.push(OrchestratorRef { node_name, orchestrator, ..OrchestratorRef::default() });
        node.other.insert("status".to_owned(), json!({"podCIDRs": subnets(lease)}));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_and_annotations_give_the_same_lease() {
        let data = |last: u8| json!({"VNI": 1, "VtepMAC": format!("8a:11:22:33:44:0{last}")});
        let value =
            json!({"PublicIP": "192.0.2.2", "PublicIPv6": "fd01::2", "BackendData": data(4), "BackendV6Data": data(6)});
        let of_key = in_key("10.244.1.0-24&fd00:1::-64", value.to_string().as_bytes()).unwrap();
        let annotations = [
            ("public-ip", "192.0.2.2".to_owned()),
            ("public-ipv6", "fd01::2".to_owned()),
            ("backend-data", data(4).to_string()),
            ("backend-v6-data", data(6).to_string()),
        ];
        let annotations: Value = annotations.into_iter().map(|(key, text)| (format!("{PREFIX}{key}"), text)).collect();
        let node =
            json!({"metadata": {"annotations": annotations}, "spec": {"podCIDRs": ["10.244.1.0/24", "fd00:1::/64"]}});
        assert_eq!(in_annotations(&node), of_key);
        assert_eq!(of_key[1].mac, Some(Mac([0x8a, 0x11, 0x22, 0x33, 0x44, 6])));
    }

    #[test]
    fn a_damaged_key_gives_no_lease() {
        for (name, value) in [("10.244.1.0-24", "{"), ("x", r#"{"PublicIP": "192.0.2.2"}"#), ("10.244.1.0-24", "{}")] {
            assert_eq!(in_key(name, value.as_bytes()), None);
        }
    }
}
