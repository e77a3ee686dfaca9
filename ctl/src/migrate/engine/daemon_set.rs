//! The two DaemonSets, and their pods on a node.

use std::fmt;

use serde_json::{Value, json};
use tortie_bookkeeping::objects::Node;
use tortie_datastore::kubernetes::ApiPath;

use super::node::{LABEL, Side};
use crate::cluster::Cluster;
use crate::error::{Error, Result};

/// As it was when the run began. Its `Display` is `namespace/name`.
#[derive(Clone, Debug)]
pub struct DaemonSet(pub Value);

impl fmt::Display for DaemonSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace(), self.name())
    }
}

impl DaemonSet {
    pub(super) async fn named(cluster: &Cluster, name: &str) -> Result<Option<Self>> {
        let (namespace, name) = name.split_once('/').unwrap_or((&cluster.namespace, name));
        Ok(cluster.api.get(&path(namespace, name)).await?.map(Self))
    }

    pub(super) async fn recognised(cluster: &Cluster, recognise: impl Fn(&Value) -> bool) -> Result<Option<Self>> {
        let all = ApiPath::new(["apis", "apps", "v1", "daemonsets"]);
        let mut found: Vec<_> = cluster.list(all, recognise).await?.into_iter().map(Self).collect();
        if found.len() > 1 {
            let names: Vec<_> = found.iter().map(ToString::to_string).collect();
            return Err(Error::Input(format!("each of {names:?} may be the network's; choose with --daemon-set")));
        }
        Ok(found.pop())
    }

    pub fn namespace(&self) -> &str {
        self.0["metadata"]["namespace"].as_str().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn pod_spec(&self) -> &Value {
        &self.0["spec"]["template"]["spec"]
    }

    /// Whether it runs only on the nodes of that side.
    pub(super) fn is_tied_to(&self, side: Side) -> bool {
        self.pod_spec()["nodeSelector"][LABEL] == side.label()
    }

    /// Whether its selector takes the node, our label aside.
    pub(super) fn covers(&self, node: &Node) -> bool {
        let mut wanted = self.pod_spec()["nodeSelector"].as_object().into_iter().flatten();
        wanted.all(|(key, value)| key == LABEL || node.metadata.labels.get(key).is_some_and(|label| value == label))
    }

    /// Ties it to a side, or with `None` frees it, and with a `strategy` also replaces its update strategy.
    pub(super) async fn tie(&self, cluster: &Cluster, side: Option<Side>, strategy: Option<&Value>) -> Result<()> {
        let mut spec = json!({"template": {"spec": {"nodeSelector": {LABEL: side.map(Side::label)}}}});
        if let Some(strategy) = strategy {
            spec["updateStrategy"] = json!({"type": strategy["type"], "rollingUpdate": strategy["rollingUpdate"]});
        }
        cluster.api.patch(&path(self.namespace(), self.name()), &json!({"spec": spec})).await?;
        Ok(())
    }

    /// Those that are being deleted too: their containers may still run.
    pub(super) async fn pods_on(&self, cluster: &Cluster, node: &str) -> Result<Vec<Value>> {
        let owns = |owner: &Value| owner["kind"] == "DaemonSet" && owner["name"] == self.name();
        let is_its =
            |pod: &Value| pod["metadata"]["ownerReferences"].as_array().is_some_and(|all| all.iter().any(owns));
        Ok(pods_on(cluster, self.namespace(), node).await?.into_iter().filter(is_its).collect())
    }
}

pub(super) async fn pods_on(cluster: &Cluster, namespace: &str, node: &str) -> Result<Vec<Value>> {
    let pods = ApiPath::new(["api", "v1", "namespaces", namespace, "pods"]);
    cluster.list(pods.with_query("fieldSelector", &format!("spec.nodeName={node}")), |_| true).await
}

fn path(namespace: &str, name: &str) -> ApiPath {
    ApiPath::new(["apis", "apps", "v1", "namespaces", namespace, "daemonsets", name])
}
