use serde::{Deserialize, Serialize};

use super::{Resource, Spec, Unknown, is_default, null_as_empty};

/// A WorkloadEndpoint: one pod interface, as Felix learns of it from etcd.
pub type Endpoint = Resource<EndpointSpec>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EndpointSpec {
    pub orchestrator: String,
    pub node: String,
    #[serde(rename = "containerID", skip_serializing_if = "is_default")]
    pub container_id: String,
    #[serde(skip_serializing_if = "is_default")]
    pub pod: String,
    /// The interface's name inside the pod.
    pub endpoint: String,
    #[serde(skip_serializing_if = "is_default")]
    pub service_account_name: String,
    #[serde(deserialize_with = "null_as_empty")]
    pub ip_networks: Vec<String>,
    #[serde(rename = "ipNATs", deserialize_with = "null_as_empty", skip_serializing_if = "is_default")]
    pub ip_nats: Vec<IpNat>,
    #[serde(deserialize_with = "null_as_empty", skip_serializing_if = "is_default")]
    pub profiles: Vec<String>,
    /// The interface's name on the host.
    pub interface_name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub mac: String,
    #[serde(deserialize_with = "null_as_empty", skip_serializing_if = "is_default")]
    pub ports: Vec<EndpointPort>,
    #[serde(deserialize_with = "null_as_empty", skip_serializing_if = "is_default")]
    pub allow_spoofed_source_prefixes: Vec<String>,
    #[serde(flatten)]
    pub other: Unknown,
}

impl Spec for EndpointSpec {
    const KIND: &'static str = "WorkloadEndpoint";
}

/// A floating address, and the pod address that it is translated to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct IpNat {
    #[serde(rename = "internalIP")]
    pub internal_ip: String,
    #[serde(rename = "externalIP")]
    pub external_ip: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EndpointPort {
    pub name: String,
    pub protocol: serde_json::Value,
    pub port: u16,
    pub host_port: u16,
    #[serde(rename = "hostIP")]
    pub host_ip: String,
}
