//! Between Kubernetes objects and entries.
//!
//! A revision's version is `<uid>/<resourceVersion>`, and its envelope is all of the object but the spec.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::names::{self, Kind, Target};
use super::spec::{self, Fields};
use crate::{ApiGroup, Entry, Error, Key, Revision};

const CALICO_METADATA: &str = "/annotations/projectcalico.org~1metadata";

/// The little that we need of an object's metadata.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Identity {
    name: String,
    namespace: String,
    uid: String,
    resource_version: String,
}

impl Identity {
    pub fn revision(&self) -> Revision {
        Self::revision_of(&self.uid, &self.resource_version)
    }

    pub fn revision_of(uid: &str, resource_version: &str) -> Revision {
        Revision::new(format_args!("{uid}/{resource_version}"))
    }
}

pub fn uid_and_version(revision: &Revision) -> Result<(&str, &str), Error> {
    revision.version.split_once('/').filter(|(_, version)| !version.is_empty()).ok_or_else(|| {
        Error::Rejected("the revision did not come from Kubernetes; read from the same store again".to_owned())
    })
}

/// The `uid` and `resourceVersion` that a write at this revision depends on.
pub fn preconditions(revision: &Revision) -> Result<Map<String, Value>, Error> {
    let (uid, version) = uid_and_version(revision)?;
    Ok([("uid".to_owned(), uid.into()), ("resourceVersion".to_owned(), version.into())].into_iter().collect())
}

/// A custom resource as the server sent it.
pub struct Object {
    kind: Kind,
    identity: Identity,
    spec: Fields,
    envelope: Value,
}

impl Object {
    pub fn new(kind: Kind, mut fields: Fields) -> Self {
        let spec = fields.remove("spec").and_then(|spec| serde_json::from_str(spec.get()).ok()).unwrap_or_default();
        let mut metadata: Fields = fields
            .remove("metadata")
            .and_then(|metadata| serde_json::from_str(metadata.get()).ok())
            .unwrap_or_default();
        // A write without them leaves the server's copy as it is.
        metadata.remove("managedFields");
        let mut envelope = parsed(fields);
        envelope["metadata"] = parsed(metadata);
        let identity = Identity::deserialize(&envelope["metadata"]).unwrap_or_default();
        Self { kind, identity, spec, envelope }
    }

    /// Gives `None` for what is not ours to read, such as the affinity of a load balancer.
    pub fn key(&self) -> Option<Key> {
        let field = |name| spec::text(&self.spec, name).filter(|text| !text.is_empty());
        match self.kind {
            Kind::Handle => Some(Key::Handle(spec::text(&self.spec, "handleID").unwrap_or(self.identity.name.clone()))),
            Kind::Affinity if field("type").is_none_or(|owner| owner == "host") => {
                Some(Key::Affinity { node: spec::text(&self.spec, "node")?, block: field("cidr")?.parse().ok()? })
            }
            kind => key_of_name(kind, &self.identity),
        }
    }

    pub fn is_flagged(&self) -> bool {
        self.kind.is_ipam_state() && spec::is_flagged_deleted(&self.spec)
    }

    /// Whether it is deleted but for a finalizer. Anything written to it could vanish at any moment.
    pub fn is_terminating(&self) -> bool {
        self.kind.is_ipam_state() && self.envelope["metadata"]["deletionTimestamp"].is_string()
    }

    pub fn is_gone(&self) -> bool {
        self.is_flagged() || self.is_terminating()
    }

    pub fn uid(&self) -> &str {
        &self.identity.uid
    }

    pub fn into_revision(self) -> Revision {
        Revision { envelope: Some(Arc::new(self.envelope)), ..self.identity.revision() }
    }

    pub fn into_entry(mut self, key: Key) -> Result<Entry, Error> {
        let spec = std::mem::take(&mut self.spec);
        let value = if self.kind.is_resource() { self.resource_value(spec) } else { spec::to_value(self.kind, spec) };
        match value {
            Ok(value) => Ok(Entry { key, value, revision: self.into_revision() }),
            Err(error) => Err(Error::Corrupt { key, cause: error.to_string() }),
        }
    }

    fn resource_value(&self, spec: Fields) -> serde_json::Result<Vec<u8>> {
        let mut value = self.envelope.clone();
        value["apiVersion"] = "projectcalico.org/v3".into();
        value["spec"] = parsed(spec);
        let metadata = &mut value["metadata"];
        let stashed = calico_metadata(metadata).and_then(|mut stash| stash.remove("labels"));
        if let Some(Value::Object(labels)) = stashed {
            object_at(metadata, "labels").extend(labels);
        }
        object_at(&mut value, "metadata").remove("resourceVersion");
        serde_json::to_vec(&value)
    }
}

/// The key of an object whose name says it all.
pub fn key_of_name(kind: Kind, identity: &Identity) -> Option<Key> {
    let name = identity.name.as_str();
    match kind {
        Kind::Pool => Some(Key::Pool(name.to_owned())),
        Kind::Reservation => Some(Key::Reservation(name.to_owned())),
        Kind::Felix => Some(Key::FelixConfiguration(name.to_owned())),
        Kind::Policy => Some(Key::CalicoNetworkPolicy { namespace: identity.namespace.clone(), name: name.to_owned() }),
        Kind::GlobalPolicy => Some(Key::CalicoGlobalNetworkPolicy(name.to_owned())),
        Kind::Calicos(kind) => Some(Key::CalicoResource(kind, name.to_owned())),
        Kind::ClusterInformation => Some(Key::ClusterInformation),
        Kind::Config => Some(Key::IpamConfig),
        Kind::Block => names::cidr_of_name(name).map(Key::Block),
        Kind::Affinity | Kind::Handle => None,
    }
}

/// The body that creates an object, or with `previous` replaces one.
pub fn body(target: &Target<'_>, group: ApiGroup, value: &[u8], previous: Option<&Revision>) -> Result<Vec<u8>, Error> {
    let invalid =
        |error| Error::Rejected(format!("cannot store {} in Kubernetes: {error}; write a JSON object", target.key));
    let mut outer = previous.and_then(|revision| revision.envelope.as_deref()).cloned().unwrap_or_else(|| json!({}));
    let mut fields = Fields::new();
    if target.kind.is_resource() {
        overlay_resource(&mut outer, serde_json::from_slice(value).map_err(invalid)?);
    } else {
        spec::set(&mut fields, "spec", spec::from_value(target, group, value).map_err(invalid)?).map_err(invalid)?;
    }
    let (group_name, version) = names::group_and_version(group);
    outer["apiVersion"] = format!("{group_name}/{version}").into();
    outer["kind"] = target.kind.names(group).0.into();

    let metadata = object_at(&mut outer, "metadata");
    metadata.insert("name".to_owned(), target.name.clone().into());
    if let Some(revision) = previous {
        metadata.extend(preconditions(revision)?);
        if target.kind.is_ipam_state() {
            // This clears the server's record of who set each field, and with none it stops working one out per write.
            metadata.insert("managedFields".to_owned(), json!([{}]));
        }
    }
    if let Key::Affinity { node, block } = target.key {
        let labels = names::affinity_labels(node, block).map(|(name, value)| (name.to_owned(), value.into()));
        object_at(&mut outer["metadata"], "labels").extend(labels);
    }
    for (name, value) in outer.as_object().into_iter().flatten() {
        spec::set(&mut fields, name, value).map_err(invalid)?;
    }
    serde_json::to_vec(&fields).map_err(invalid)
}

/// Lays a resource over its envelope. The labels are the resource's; what it does not mention, such as a finalizer, stays.
fn overlay_resource(outer: &mut Value, mut resource: Map<String, Value>) {
    let metadata = object_at(outer, "metadata");
    metadata.remove("labels");
    if let Some(Value::Object(given)) = resource.remove("metadata") {
        let set_by_the_server = ["uid", "resourceVersion", "creationTimestamp", "generation", "managedFields"];
        metadata.extend(given.into_iter().filter(|(name, _)| !set_by_the_server.contains(&name.as_str())));
    }
    let metadata = &mut outer["metadata"];
    // Labels in Calico's annotation win on a read, so they must not fall behind.
    if let Some(mut stash) = calico_metadata(metadata).filter(|stash| stash.contains_key("labels")) {
        stash.insert("labels".to_owned(), metadata["labels"].clone());
        if let Some(annotation) = metadata.pointer_mut(CALICO_METADATA) {
            *annotation = Value::Object(stash).to_string().into();
        }
    }
    for (name, value) in resource {
        outer[name] = value;
    }
}

fn calico_metadata(metadata: &Value) -> Option<Map<String, Value>> {
    serde_json::from_str(metadata.pointer(CALICO_METADATA)?.as_str()?).ok()
}

fn parsed(fields: Fields) -> Value {
    fields.into_iter().map(|(name, raw)| (name, serde_json::from_str::<Value>(raw.get()).unwrap_or_default())).collect()
}

/// The object under `name` in `parent`, which must be an object itself. Anything else there is replaced.
fn object_at<'a>(parent: &'a mut Value, name: &str) -> &'a mut Map<String, Value> {
    let child = &mut parent[name];
    if !child.is_object() {
        *child = json!({});
    }
    match child {
        Value::Object(object) => object,
        _ => unreachable!("it was made an object above"),
    }
}
