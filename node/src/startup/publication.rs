//! What the agent writes in its node's object. All else in the object stays. Pure.

use std::net::IpAddr;

use ipnetwork::IpNetwork;
use serde_json::{Value, json};
use tortie_datastore::model::{Labels, Node, NodeAddress, NodeBgp, OrchestratorRef};
use tortie_ipam::parse_cidr;

use crate::cluster::KubernetesNode;
use crate::routing::TunnelKind;

/// Where Calico notes which labels came from Kubernetes, so that they can be taken off again.
const COPIED_LABELS: &str = "projectcalico.org/kube-labels";
const INTERNAL_IP: &str = "InternalIP";

#[derive(Default)]
pub struct Publication {
    pub addresses: Vec<IpNetwork>,
    pub tunnels: Vec<(TunnelKind, Option<IpAddr>)>,
    /// To copy into etcd, where pools select on its labels and peers read its pod CIDRs and InternalIPs.
    pub kubernetes: Option<KubernetesNode>,
}

impl Publication {
    pub fn apply(&self, node: &mut Node) {
        let spec = &mut node.spec;
        let mut bgp = spec.bgp.clone().unwrap_or_default();
        for address in &self.addresses {
            *(if address.is_ipv4() { &mut bgp.ipv4_address } else { &mut bgp.ipv6_address }) =
                Some(address.to_string());
        }
        for (kind, address) in &self.tunnels {
            let field = match kind {
                TunnelKind::Vxlan => &mut spec.ipv4_vxlan_tunnel_addr,
                TunnelKind::VxlanV6 => &mut spec.ipv6_vxlan_tunnel_addr,
                TunnelKind::Ipip => &mut bgp.ipv4_ipip_tunnel_addr,
            };
            *field = address.map(|address| address.to_string());
        }
        if spec.bgp.is_some() || bgp != NodeBgp::default() {
            spec.bgp = Some(bgp);
        }
        if let Some(kubernetes) = &self.kubernetes {
            copy(kubernetes, node);
        }
    }
}

fn copy(kubernetes: &KubernetesNode, node: &mut Node) {
    if !node.spec.orch_refs.iter().any(|reference| reference.orchestrator == "k8s") {
        let (node_name, orchestrator) = (node.metadata.name.clone(), "k8s".to_owned());
        node.spec.orch_refs.push(OrchestratorRef { node_name, orchestrator, ..OrchestratorRef::default() });
    }
    if node.pod_cidrs() != kubernetes.pod_cidrs() {
        object_in(node.other.entry("status").or_insert(Value::Null))["podCIDRs"] = json!(kubernetes.pod_cidrs());
    }
    copy_internal_ips(&kubernetes.internal_ips(), &mut node.spec.addresses);
    let annotations = object_in(node.metadata.other.entry("annotations").or_insert(Value::Null));
    let copied: Labels =
        annotations[COPIED_LABELS].as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    annotations[COPIED_LABELS] = json!(kubernetes.labels()).to_string().into();
    node.metadata.labels.retain(|name, _| !copied.contains_key(name));
    node.metadata.labels.extend(kubernetes.labels().clone());
}

/// With routing off these are all that peers know of where the node takes tunnel packets.
fn copy_internal_ips(wanted: &[IpAddr], addresses: &mut Vec<NodeAddress>) {
    let is_internal = |entry: &NodeAddress| entry.kind == INTERNAL_IP;
    let stored = addresses.iter().filter(|entry| is_internal(entry));
    if stored.map(|entry| Some(parse_cidr(&entry.address)?.ip())).ne(wanted.iter().copied().map(Some)) {
        addresses.retain(|entry| !is_internal(entry));
        addresses.extend(wanted.iter().map(|it| NodeAddress { address: it.to_string(), kind: INTERNAL_IP.to_owned() }));
    }
}

fn object_in(value: &mut Value) -> &mut Value {
    if !value.is_object() {
        *value = json!({});
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn internal_ips_follow_kubernetes_and_other_addresses_stay() {
        let entry = |kind: &str, address: &str| json!({"type": kind, "address": address});
        let (external, internal) = (entry("ExternalIP", "203.0.113.1"), entry("InternalIP", "192.0.2.2"));
        let stored =
            json!({"metadata": {"name": "a"}, "spec": {"addresses": [entry("InternalIP", "192.0.2.1"), external]}});
        let mut node: Node = serde_json::from_value(stored).unwrap();
        let kubernetes = json!({"status": {"addresses": [entry("Hostname", "a"), internal]}});
        copy(&serde_json::from_value(kubernetes).unwrap(), &mut node);
        assert_eq!(json!(node.spec.addresses), json!([external, internal]));
    }

    #[test]
    fn labels_follow_kubernetes_and_all_else_survives() {
        let stored = json!({"metadata": {"name": "a", "labels": {"own": "1"}}, "spec": {"bgp": {"asNumber": 64512}, "wireguard": {}}});
        let mut node: Node = serde_json::from_value(stored).unwrap();
        for labels in [json!({"zone": "x", "old": "1"}), json!({"zone": "y"})] {
            let kubernetes =
                serde_json::from_value(json!({"metadata": {"labels": labels}, "spec": {"podCIDRs": ["10.0.1.0/24"]}}))
                    .ok();
            Publication { addresses: vec!["192.0.2.1/24".parse().unwrap()], tunnels: Vec::new(), kubernetes }
                .apply(&mut node);
        }
        let written = serde_json::to_value(&node).unwrap();
        assert_eq!(written["metadata"]["labels"], json!({"own": "1", "zone": "y"}));
        assert_eq!(written["status"], json!({"podCIDRs": ["10.0.1.0/24"]}));
        let references = json!([{"nodeName": "a", "orchestrator": "k8s"}]);
        let spec =
            json!({"bgp": {"asNumber": 64512, "ipv4Address": "192.0.2.1/24"}, "wireguard": {}, "orchRefs": references});
        assert_eq!(written["spec"], spec);
    }
}
