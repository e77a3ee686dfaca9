use serde::{Deserialize, Serialize};

use super::{Resource, Spec, Unknown, is_default, null_as_empty};

pub type Node = Resource<NodeSpec>;

impl Node {
    /// The ranges that Kubernetes gave the node for its pods.
    pub fn pod_cidrs(&self) -> Vec<String> {
        let listed = self.other.get("status").and_then(|status| status.get("podCIDRs")?.as_array());
        listed.into_iter().flatten().filter_map(|cidr| Some(cidr.as_str()?.to_owned())).collect()
    }

    /// The name of the Kubernetes Node that this one stands for.
    pub fn kubernetes_name(&self) -> Option<&str> {
        let reference = self.spec.orch_refs.iter().find(|reference| reference.orchestrator == "k8s")?;
        Some(reference.node_name.as_str()).filter(|name| !name.is_empty())
    }
}

/// What a node publishes to its peers. The values are as they were written, and may not parse.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bgp: Option<NodeBgp>,
    #[serde(rename = "ipv4VXLANTunnelAddr", skip_serializing_if = "Option::is_none")]
    pub ipv4_vxlan_tunnel_addr: Option<String>,
    #[serde(rename = "ipv6VXLANTunnelAddr", skip_serializing_if = "Option::is_none")]
    pub ipv6_vxlan_tunnel_addr: Option<String>,
    #[serde(rename = "vxlanTunnelMACAddr", skip_serializing_if = "Option::is_none")]
    pub vxlan_tunnel_mac_addr: Option<String>,
    #[serde(rename = "vxlanTunnelMACAddrV6", skip_serializing_if = "Option::is_none")]
    pub vxlan_tunnel_mac_addr_v6: Option<String>,
    #[serde(deserialize_with = "null_as_empty", skip_serializing_if = "is_default")]
    pub addresses: Vec<NodeAddress>,
    #[serde(deserialize_with = "null_as_empty", skip_serializing_if = "is_default")]
    pub orch_refs: Vec<OrchestratorRef>,
    #[serde(flatten)]
    pub other: Unknown,
}

impl Spec for NodeSpec {
    const KIND: &'static str = "Node";
}

/// Despite its name, Calico keeps a node's own addresses here whether or not it speaks BGP.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeBgp {
    /// With its prefix length.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ipv4_address: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ipv6_address: Option<String>,
    #[serde(rename = "ipv4IPIPTunnelAddr", skip_serializing_if = "Option::is_none")]
    pub ipv4_ipip_tunnel_addr: Option<String>,
    #[serde(flatten)]
    pub other: Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeAddress {
    pub address: String,
    /// `InternalIP`, `ExternalIP` or `CalicoNodeIP`.
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub kind: String,
}

/// The name that an orchestrator, such as `k8s`, knows a node by.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OrchestratorRef {
    pub node_name: String,
    pub orchestrator: String,
    #[serde(flatten)]
    pub other: Unknown,
}
