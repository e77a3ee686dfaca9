//! The few fields of Pods and Namespaces that policy reads. The rest is skipped unparsed.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use serde::Deserialize;

use crate::{Labels, Protocol};

pub type Name = Arc<str>;

const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// Names a pod or a policy.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    pub namespace: Name,
    pub name: Name,
}

impl Id {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Object")]
pub struct Namespace {
    pub name: Name,
    /// Its resource version, or 0.
    pub version: u64,
    pub labels: Labels,
}

impl Namespace {
    /// Adds the label that the API server gives every namespace.
    pub fn new(name: &str, labels: &Labels) -> Self {
        Self { name: name.into(), version: 0, labels: labels.iter().chain([(NAME_LABEL, name)]).collect() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Object<PodSpec, PodStatus>")]
pub struct Pod {
    pub id: Id,
    pub uid: Box<str>,
    /// The uid by which the kubelet knows a static pod.
    pub static_uid: Option<Box<str>>,
    /// Its resource version, or 0.
    pub version: u64,
    pub labels: Labels,
    /// Empty until it is scheduled.
    pub node: Name,
    pub host_network: bool,
    /// It has succeeded or failed, so any address that it shows is no longer its own.
    pub finished: bool,
    pub deleting: bool,
    pub status_addresses: Box<[IpAddr]>,
    /// What the plugin wrote, unless the pod's owner has written over it. Empty after a DEL.
    pub annotated_addresses: Option<Box<[IpAddr]>>,
    pub ports: Arc<[NamedPort]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NamedPort {
    pub name: Name,
    pub protocol: Protocol,
    pub number: u16,
}

impl Pod {
    /// Whether policies can select it, as their subject or as a peer.
    pub fn is_selectable(&self) -> bool {
        !self.host_network && !self.finished
    }

    pub fn has_uid(&self, uid: &str) -> bool {
        *self.uid == *uid || self.static_uid.as_deref() == Some(uid)
    }

    /// Two containers may give one name to different numbers.
    pub fn ports_named(&self, name: &str, protocol: Protocol) -> impl Iterator<Item = u16> {
        self.ports.iter().filter(move |port| *port.name == *name && port.protocol == protocol).map(|port| port.number)
    }
}

#[derive(Deserialize)]
pub(crate) struct Object<Spec = Skipped, Status = Skipped> {
    pub metadata: Metadata,
    pub spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Deserialize)]
pub(crate) struct Skipped {}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Metadata {
    name: String,
    namespace: Option<String>,
    pub uid: Option<Box<str>>,
    resource_version: Option<String>,
    deletion_timestamp: Option<String>,
    #[serde(default)]
    labels: Labels,
    annotations: Option<Annotations>,
}

impl Metadata {
    pub fn id(&self) -> Id {
        Id::new(self.namespace.as_deref().filter(|name| !name.is_empty()).unwrap_or("default"), &self.name)
    }

    pub fn version(&self) -> u64 {
        self.resource_version.as_deref().and_then(|text| text.parse().ok()).unwrap_or_default()
    }
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "cni.projectcalico.org/podIPs")]
    addresses: Option<String>,
    #[serde(rename = "kubernetes.io/config.mirror")]
    static_uid: Option<Box<str>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodSpec {
    node_name: Option<Name>,
    host_network: Option<bool>,
    containers: Option<Vec<Container>>,
    init_containers: Option<Vec<Container>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Container {
    ports: Option<Vec<ContainerPort>>,
    restart_policy: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContainerPort {
    name: Option<Name>,
    protocol: Option<String>,
    container_port: u16,
}

#[derive(Default, Deserialize)]
struct PodStatus {
    phase: Option<String>,
    #[serde(rename = "podIP")]
    address: Option<String>,
    #[serde(rename = "podIPs")]
    addresses: Option<Vec<PodIp>>,
}

#[derive(Deserialize)]
struct PodIp {
    ip: String,
}

impl From<Object> for Namespace {
    fn from(Object { metadata, .. }: Object) -> Self {
        Self { version: metadata.version(), ..Self::new(&metadata.name, &metadata.labels) }
    }
}

impl From<Object<PodSpec, PodStatus>> for Pod {
    fn from(Object { metadata, spec, status }: Object<PodSpec, PodStatus>) -> Self {
        let (id, version) = (metadata.id(), metadata.version());
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let annotations = metadata.annotations.unwrap_or_default();
        let shown = status.addresses.iter().flatten().map(|entry| &entry.ip).chain(&status.address);
        let is_sidecar = |container: &Container| container.restart_policy.as_deref() == Some("Always");
        let sidecars = spec.init_containers.into_iter().flatten().filter(is_sidecar);
        let ports = spec.containers.into_iter().flatten().chain(sidecars).filter_map(|container| container.ports);
        Self {
            id,
            uid: metadata.uid.unwrap_or_default(),
            static_uid: annotations.static_uid,
            version,
            labels: metadata.labels,
            node: spec.node_name.unwrap_or_default(),
            host_network: spec.host_network.unwrap_or_default(),
            finished: matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")),
            deleting: metadata.deletion_timestamp.is_some(),
            status_addresses: one_of_each_family(shown.map(String::as_str)),
            annotated_addresses: annotations.addresses.map(|list| one_of_each_family(list.split(','))),
            ports: ports.flatten().filter_map(ContainerPort::named).collect(),
        }
    }
}

impl ContainerPort {
    fn named(self) -> Option<NamedPort> {
        let protocol = self.protocol.map_or(Some(Protocol::Tcp), |text| text.parse().ok())?;
        Some(NamedPort { name: self.name.filter(|name| !name.is_empty())?, protocol, number: self.container_port })
    }
}

/// A prefix length is ignored, so that no annotation can claim a range.
fn one_of_each_family<'a>(texts: impl Iterator<Item = &'a str>) -> Box<[IpAddr]> {
    let mut addresses = Vec::<IpAddr>::new();
    for address in texts.filter_map(|text| text.split('/').next()?.trim().parse::<IpAddr>().ok()) {
        if addresses.iter().all(|known| known.is_ipv4() != address.is_ipv4()) {
            addresses.push(address);
        }
    }
    addresses.into()
}
