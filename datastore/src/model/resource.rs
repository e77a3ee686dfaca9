use jiff::Timestamp;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Labels, Unknown, is_default, null_as_empty};
use crate::Object;

pub type Pool = Resource<PoolSpec>;
pub type Reservation = Resource<ReservationSpec>;
pub type Profile = Resource<ProfileSpec>;
pub type ClusterInformation = Resource<ClusterInformationSpec>;

/// An object with Kubernetes-style metadata.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", bound = "S: Spec")]
pub struct Resource<S> {
    #[serde(default)]
    pub kind: String,
    #[serde(default)]
    pub api_version: String,
    #[serde(default)]
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: S,
    #[serde(flatten)]
    pub other: Unknown,
}

pub trait Spec: Serialize + DeserializeOwned + Default {
    const KIND: &'static str;
}

impl<S: Spec> Object for Resource<S> {}

impl<S: Spec> Resource<S> {
    /// A new object, with the uid and creation time without which Calico refuses to update it.
    pub fn new(name: &str, spec: S) -> Self {
        let metadata = Metadata {
            name: name.to_owned(),
            uid: Some(uuid::Uuid::new_v4().to_string()),
            creation_timestamp: Some(format!("{:.0}", Timestamp::now())),
            ..Metadata::default()
        };
        let api_version = "projectcalico.org/v3".to_owned();
        Self { kind: S::KIND.to_owned(), api_version, metadata, spec, other: Unknown::new() }
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.metadata.other.get("annotations")?.get(name)?.as_str()
    }

    /// `None` removes it.
    pub fn set_annotation(&mut self, name: &str, text: Option<String>) {
        let known = self.metadata.other.get("annotations").and_then(Value::as_object);
        let mut annotations = known.cloned().unwrap_or_default();
        match text {
            Some(text) => annotations.insert(name.to_owned(), text.into()),
            None => annotations.remove(name),
        };
        // Even if it is empty: on Kubernetes, what a write does not mention stays.
        self.metadata.other.insert("annotations".to_owned(), annotations.into());
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generate_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creation_timestamp: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<String>,
    #[serde(deserialize_with = "null_as_empty", skip_serializing_if = "is_default")]
    pub labels: Labels,
    #[serde(flatten)]
    pub other: Unknown,
}

/// A range of addresses for pods, cut into blocks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolSpec {
    /// The pool's addresses.
    pub cidr: String,
    /// The prefix length of its blocks: 26 for IPv4 and 122 for IPv6 unless set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub block_size: Option<u8>,
    /// When traffic between nodes is wrapped in IP-in-IP: Never, Always or CrossSubnet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ipip_mode: Option<String>,
    /// When traffic between nodes is wrapped in VXLAN: Never, Always or CrossSubnet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vxlan_mode: Option<String>,
    /// Masquerades traffic that leaves the pools.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nat_outgoing: bool,
    /// Stops new allocations. Existing ones stay.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disabled: bool,
    /// The nodes that use the pool without being asked to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<String>,
    /// The namespaces that use the pool without being asked to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<String>,
    /// Any of Workload, Tunnel and LoadBalancer. Empty means the first two.
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "is_default")]
    pub allowed_uses: Vec<String>,
    /// Automatic, or Manual for a pool that is used only when named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub assignment_mode: Option<String>,
    #[serde(flatten)]
    pub other: Unknown,
}

impl Spec for PoolSpec {
    const KIND: &'static str = "IPPool";
}

/// Addresses that are never handed out automatically.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReservationSpec {
    /// CIDRs or single addresses, of either family.
    #[serde(default, rename = "reservedCIDRs", deserialize_with = "null_as_empty")]
    pub reserved_cidrs: Vec<String>,
    #[serde(flatten)]
    pub other: Unknown,
}

impl Spec for ReservationSpec {
    const KIND: &'static str = "IPReservation";
}

/// The state of the cluster as a whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterInformationSpec {
    /// False locks the datastore: nothing is allocated or released until it is true again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub datastore_ready: Option<bool>,
    #[serde(flatten)]
    pub other: Unknown,
}

impl Spec for ClusterInformationSpec {
    const KIND: &'static str = "ClusterInformation";
}

/// Default rules and labels for endpoints, which Felix applies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProfileSpec {
    #[serde(deserialize_with = "null_as_empty")]
    pub ingress: Vec<Value>,
    #[serde(deserialize_with = "null_as_empty")]
    pub egress: Vec<Value>,
    #[serde(deserialize_with = "null_as_empty")]
    pub labels_to_apply: Labels,
    #[serde(flatten)]
    pub other: Unknown,
}

impl Spec for ProfileSpec {
    const KIND: &'static str = "Profile";
}
