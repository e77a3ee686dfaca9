use serde::{Deserialize, Serialize};

use super::{Resource, Spec, Unknown};

/// The settings of Calico's agent: `default` for the cluster, overridden by `node.<name>` for one node.
pub type FelixConfiguration = Resource<FelixConfigurationSpec>;

/// The settings that peers must agree on. An MTU of 0 means that it is detected.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FelixConfigurationSpec {
    #[serde(rename = "vxlanVNI", skip_serializing_if = "Option::is_none")]
    pub vxlan_vni: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vxlan_port: Option<u16>,
    #[serde(rename = "vxlanMTU", skip_serializing_if = "Option::is_none")]
    pub vxlan_mtu: Option<u32>,
    #[serde(rename = "vxlanMTUV6", skip_serializing_if = "Option::is_none")]
    pub vxlan_mtu_v6: Option<u32>,
    #[serde(rename = "ipipMTU", skip_serializing_if = "Option::is_none")]
    pub ipip_mtu: Option<u32>,
    /// CIDRs of hosts outside the cluster that may send tunnelled packets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_nodes_list: Option<Vec<String>>,
    #[serde(flatten)]
    pub other: Unknown,
}

impl Spec for FelixConfigurationSpec {
    const KIND: &'static str = "FelixConfiguration";
}
