//! Calico's Node, which on Kubernetes is the Node itself and some annotations on it.

use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::exchange::Request;
use super::list::List;
use super::object::{self, Identity};
use super::{Api, ApiPath, Patched};
use crate::model::{Labels, NodeAddress};
use crate::{Change, Detail, Entry, Error, Key, Page, Revision, limits};

const LABELS: &str = "projectcalico.org/labels";

/// Each annotation, and the place of its value in the spec.
const ANNOTATIONS: [(&str, &[&str]); 7] = [
    ("projectcalico.org/IPv4Address", &["bgp", "ipv4Address"]),
    ("projectcalico.org/IPv6Address", &["bgp", "ipv6Address"]),
    ("projectcalico.org/IPv4IPIPTunnelAddr", &["bgp", "ipv4IPIPTunnelAddr"]),
    ("projectcalico.org/IPv4VXLANTunnelAddr", &["ipv4VXLANTunnelAddr"]),
    ("projectcalico.org/IPv6VXLANTunnelAddr", &["ipv6VXLANTunnelAddr"]),
    ("projectcalico.org/VXLANTunnelMACAddr", &["vxlanTunnelMACAddr"]),
    ("projectcalico.org/VXLANTunnelMACAddrV6", &["vxlanTunnelMACAddrV6"]),
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
    labels: Labels,
    annotations: Labels,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    addresses: Vec<NodeAddress>,
}

impl Node {
    fn key(&self) -> Key {
        Key::Node(self.metadata.name.clone())
    }

    fn revision(&self) -> Revision {
        Identity::revision_of(&self.metadata.uid, &self.metadata.resource_version)
    }

    /// The labels that Calico keeps in an annotation.
    fn stashed_labels(&self) -> Result<Labels, Error> {
        let stashed = self.metadata.annotations.get(LABELS).filter(|json| !json.is_empty());
        match stashed.map(|json| serde_json::from_str::<Option<Labels>>(json)).transpose() {
            Ok(labels) => Ok(labels.flatten().unwrap_or_default()),
            Err(error) => Err(Error::Corrupt { key: self.key(), cause: format!("annotation {LABELS}: {error}") }),
        }
    }

    fn into_entry(self, mut labels: Labels) -> Entry {
        let (key, revision) = (self.key(), self.revision());
        let Metadata { name, uid, labels: own, annotations, .. } = self.metadata;
        labels.extend(own);
        let mut spec = json!({"orchRefs": [{"nodeName": name, "orchestrator": "k8s"}]});
        for (annotation, place) in ANNOTATIONS {
            if let Some(text) = annotations.get(annotation).filter(|text| !text.is_empty()) {
                *place.iter().fold(&mut spec, |parent, name| &mut parent[*name]) = text.as_str().into();
            }
        }
        let mut addresses = self.status.addresses;
        addresses.retain(|address| matches!(address.kind.as_str(), "InternalIP" | "ExternalIP"));
        if !addresses.is_empty() {
            spec["addresses"] = json!(addresses);
        }
        let mut value = json!({
            "kind": "Node",
            "apiVersion": "projectcalico.org/v3",
            "metadata": {"name": name, "uid": uid, "labels": labels},
            "spec": spec,
        });
        if !self.spec.pod_cidrs.is_empty() {
            value["status"] = json!({"podCIDRs": self.spec.pod_cidrs});
        }
        Entry { key, value: value.to_string().into_bytes(), revision }
    }
}

pub fn collection() -> ApiPath {
    ApiPath::new(["api", "v1", "nodes"])
}

/// An item of a list or a watch. A damaged annotation must not make its node look deleted.
pub fn listed(item: &RawValue) -> Option<Entry> {
    let node: Node =
        serde_json::from_str(item.get()).inspect_err(|error| log::warn!("ignoring a Node: {error}")).ok()?;
    let labels = node.stashed_labels().inspect_err(|error| log::warn!("{error}")).unwrap_or_default();
    Some(node.into_entry(labels))
}

/// Reads the metadata alone, so the addresses and pod CIDRs that Kubernetes keeps are left out.
pub async fn get(api: &Api, name: &str, deadline: Instant) -> Result<Option<Entry>, Error> {
    let reply = api.send(&Request::get_metadata(ApiPath::node(name)), deadline).await?;
    if reply.code == StatusCode::NOT_FOUND {
        return Ok(None);
    }
    let node: Node = reply.parse()?;
    node.stashed_labels().map(|labels| Some(node.into_entry(labels)))
}

pub async fn list(api: &Api, detail: Detail, from: Option<&str>, deadline: Instant) -> Result<Page, Error> {
    let path = collection().with_query("limit", &limits::OBJECTS_A_PAGE.to_string());
    let path = from.iter().fold(path, |path, token| path.with_query("continue", token));
    let request = if detail == Detail::Keys { Request::list_metadata(path) } else { Request::get(path) };
    let reply = api.send(&request, deadline).await?;
    let List { metadata, items } = reply.parse()?;
    let entries = items.into_iter().flatten().filter_map(listed).map(|entry| match detail {
        Detail::Keys => Entry { value: Vec::new(), ..entry },
        Detail::Values => entry,
    });
    Ok(Page { entries: entries.collect(), next: metadata.next_page() })
}

/// Writes the annotations and nothing else. Through `status`, it takes no right to change the node's spec.
pub async fn write(api: &Api, name: &str, change: &Change, deadline: Instant) -> Result<Revision, Error> {
    let key = Key::Node(name.to_owned());
    let Change::Update(value, revision) = change else {
        return Err(Error::Rejected(format!("only Kubernetes creates and deletes {key}; check the node's name")));
    };
    let value: Value = serde_json::from_slice(value)
        .map_err(|error| Error::Rejected(format!("cannot store {key} in Kubernetes: {error}; write a JSON object")))?;
    let annotation = |(annotation, place): (&str, &[&str])| {
        let text = place.iter().fold(&value["spec"], |parent, name| &parent[*name]).as_str();
        (annotation.to_owned(), text.filter(|text| !text.is_empty()).into())
    };
    let mut metadata = object::preconditions(revision)?;
    metadata.insert("annotations".to_owned(), ANNOTATIONS.into_iter().map(annotation).collect::<Map<_, _>>().into());
    let patch = json!({"metadata": metadata}).to_string();
    let reply = api.send(&Request::with_body(Method::PATCH, ApiPath::node_status(name), patch), deadline).await?;
    match reply.patched()? {
        Patched::Applied => Ok(reply.parse::<Node>()?.revision()),
        Patched::Gone | Patched::Conflict => Err(Error::Conflict(key)),
    }
}
