//! What an install leaves in Kubernetes. The CRDs are not among it: deleting one would erase Calico's objects too.

use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};
use tortie_datastore::kubernetes::ApiPath;

use crate::cluster::{Cluster, Install};
use crate::error::Result;
use crate::migrate::engine::{self, LABEL};

const CORE: &[&str] = &["api", "v1"];
const RBAC: &[&str] = &["apis", "rbac.authorization.k8s.io", "v1"];
/// Each with the selector that finds ours, in the order of deletion. The settings, which a resumed run may need, go last.
const KINDS: [(&[&str], &str, Selector); 10] = [
    (&["apis", "apps", "v1"], "daemonsets", LABELLED),
    (&["apis", "coordination.k8s.io", "v1"], "leases", ("fieldSelector", "metadata.name=tortie-chores")),
    (RBAC, "clusterrolebindings", LABELLED),
    (RBAC, "rolebindings", LABELLED),
    (RBAC, "clusterroles", LABELLED),
    (RBAC, "roles", LABELLED),
    (CORE, "serviceaccounts", LABELLED),
    (CORE, "secrets", ("fieldSelector", "metadata.name=tortie-plugin-token")),
    (CORE, "configmaps", ("fieldSelector", "metadata.name=tortie-node-migration")),
    (CORE, "configmaps", LABELLED),
];
const LABELLED: Selector = ("labelSelector", Install::SELECTOR);

type Selector = (&'static str, &'static str);

/// Shown as `configmaps/kube-system/tortie-settings`.
pub struct Object {
    pub path: ApiPath,
    plural: &'static str,
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Listed {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    namespace: Option<String>,
    annotations: Value,
}

impl Object {
    pub fn helm_release(&self) -> Option<String> {
        let note = |name: &str| self.metadata.annotations[format!("meta.helm.sh/release-{name}")].as_str();
        Some(format!("{} --namespace {}", note("name")?, note("namespace")?))
    }

    pub fn is_migration_record(&self) -> bool {
        self.metadata.name == "tortie-node-migration"
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = self.metadata.namespace.as_ref().map(|name| format!("{name}/")).unwrap_or_default();
        write!(f, "{}/{namespace}{}", self.plural, self.metadata.name)
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

pub async fn find(cluster: &Cluster) -> Result<Vec<Object>> {
    let mut found = Vec::new();
    for (group, plural, (selector, wanted)) in KINDS {
        let all = ApiPath::new(group.iter().copied().chain([plural])).with_query(selector, wanted);
        for Listed { metadata } in cluster.list(all, |_| true).await? {
            let place = metadata.namespace.iter().flat_map(|namespace| ["namespaces", namespace]);
            let path = ApiPath::new(group.iter().copied().chain(place).chain([plural, &metadata.name]));
            found.push(Object { path, plural, metadata });
        }
    }
    Ok(found)
}

pub async fn nodes<T: DeserializeOwned + Send + 'static>(cluster: &Cluster, keep: fn(&T) -> bool) -> Result<Vec<T>> {
    cluster.list(ApiPath::new(["api", "v1", "nodes"]), keep).await
}

/// A `NetworkUnavailable` of ours would go on speaking for a network that is gone.
pub async fn unmark_nodes(cluster: &Cluster) -> Result<()> {
    for node in nodes(cluster, |node: &Value| has_our_condition(node) || has_our_label(node)).await? {
        let name = node["metadata"]["name"].as_str().unwrap_or_default();
        if has_our_condition(&node) {
            let patch = json!({"status": {"conditions": [{"type": "NetworkUnavailable", "$patch": "delete"}]}});
            cluster.api.patch_strategic(&ApiPath::node_status(name), &patch).await?;
        }
        if has_our_label(&node) {
            cluster.api.patch(&ApiPath::node(name), &engine::mark(None, false)).await?;
        }
    }
    Ok(())
}

fn has_our_condition(node: &Value) -> bool {
    let is_ours = |condition: &Value| condition["reason"].as_str().is_some_and(|reason| reason.starts_with("Tortie"));
    node["status"]["conditions"].as_array().is_some_and(|conditions| conditions.iter().any(is_ours))
}

/// On a node that stayed with the other network, the label is what keeps that network's pod there.
fn has_our_label(node: &Value) -> bool {
    node["metadata"]["labels"][LABEL] == engine::Side::Tortie.label()
}
