//! Reads how Calico is set up and used.

use std::collections::BTreeMap;

use serde_json::Value;
use tortie_bookkeeping::objects::{Node, Pod};
use tortie_connect::DatastoreType;
use tortie_datastore::kubernetes::ApiPath;
use tortie_datastore::model::{self, Labels};
use tortie_datastore::{CalicoKind, Detail, Entry, Key, Scope};
use tortie_ipam::Pool;
use tortie_topology::is_copied_policy;

use super::features::Facts;
use crate::cluster::Cluster;
use crate::error::Result;
use crate::json::items;
use crate::migrate::engine::{DaemonSet, Engine};

/// Felix enforces these too.
const CLUSTER_POLICIES: [(&str, &str, &str); 3] = [
    ("v1alpha1", "adminnetworkpolicies", "AdminNetworkPolicy"),
    ("v1alpha1", "baselineadminnetworkpolicies", "BaselineAdminNetworkPolicy"),
    ("v1alpha2", "clusternetworkpolicies", "ClusterNetworkPolicy"),
];

pub async fn gather(engine: &Engine<'_>, calico: &DaemonSet, nodes: &[Node]) -> Result<Facts> {
    let (cluster, store) = (&engine.cluster, &engine.datastore.store);
    let list = async |scope| store.list(scope, Detail::Values).await;
    let has_qos = |pod: &Pod| pod.metadata.annotations.keys().any(|name| name.starts_with("qos.projectcalico.org/"));
    let shaped = cluster.list(ApiPath::new(["api", "v1", "pods"]), has_qos).await?;
    let proxy = config_map(cluster, "kube-system", "kube-proxy").await?;
    let policies = ApiPath::new(["apis", "networking.k8s.io", "v1", "networkpolicies"]);
    Ok(Facts {
        calico: environment(cluster, calico, "calico-node").await?,
        installer: environment(cluster, calico, "install-cni").await?,
        tortie: environment(cluster, &engine.tortie, "agent").await?,
        is_on_etcd: engine.datastore.kind == DatastoreType::Etcd,
        felix: specs(list(Scope::FelixConfigurations).await?)?,
        bgp: specs(list(Scope::CalicoResources(CalicoKind::BgpConfiguration)).await?)?,
        peers: names(list(Scope::CalicoResources(CalicoKind::BgpPeer)).await?),
        pools: list(Scope::Pools).await?.iter().map(Pool::parse).collect::<Result<_, _>>()?,
        policies: foreign_policies(engine).await?,
        has_network_policies: has_any(cluster, policies).await?,
        shaped_pods: shaped.iter().map(|pod| format!("{}/{}", pod.metadata.namespace, pod.metadata.name)).collect(),
        nodes: list(Scope::Nodes).await?.iter().flat_map(Entry::parse::<model::Node>).map(|it| it.value).collect(),
        node_names: nodes.iter().map(|node| node.metadata.name.clone()).collect(),
        runs_cri_o: !cluster.list(ApiPath::new(["api", "v1", "nodes"]), runs_cri_o).await?.is_empty(),
        proxy_config: proxy.get("config.conf").cloned().unwrap_or_default(),
        operator: running_operator(cluster, calico).await?,
    })
}

fn runs_cri_o(node: &Value) -> bool {
    node["status"]["nodeInfo"]["containerRuntimeVersion"].as_str().is_some_and(|name| name.starts_with("cri-o"))
}

fn names(entries: Vec<Entry>) -> Vec<String> {
    entries.iter().map(|entry| entry.key.to_string()).collect()
}

/// One that cannot be read might hide a feature.
fn specs(entries: Vec<Entry>) -> Result<BTreeMap<Key, Value>> {
    let spec = |Entry { key, value, .. }| match serde_json::from_slice::<Value>(&value) {
        Ok(object) => Ok((key, object["spec"].clone())),
        Err(error) => Err(tortie_datastore::Error::Corrupt { key, cause: error.to_string() }.into()),
    };
    entries.into_iter().map(spec).collect()
}

async fn foreign_policies(engine: &Engine<'_>) -> Result<Vec<String>> {
    let host_endpoints = Scope::CalicoResources(CalicoKind::HostEndpoint);
    let mut found = Vec::new();
    for scope in [Scope::CalicoNetworkPolicies, Scope::CalicoGlobalNetworkPolicies, host_endpoints] {
        let mut entries = engine.datastore.store.list(scope, Detail::Keys).await?;
        entries.retain(|entry| !is_copied_policy(&entry.key));
        found.extend(names(entries));
    }
    for (version, plural, kind) in CLUSTER_POLICIES {
        let path = ApiPath::new(["apis", "policy.networking.k8s.io", version, plural]);
        if has_any(&engine.cluster, path.clone()).await? {
            let policies = engine.cluster.list::<Value>(path, |_| true).await?;
            found.extend(policies.iter().map(|policy| format!("{kind} {}", policy["metadata"]["name"])));
        }
    }
    Ok(found)
}

/// False too if the server has no such kind.
async fn has_any(cluster: &Cluster, collection: ApiPath) -> Result<bool> {
    let page = cluster.api.get::<Value>(&collection.with_query("limit", "1")).await?;
    Ok(page.is_some_and(|page| page["items"][0].is_object()))
}

async fn running_operator(cluster: &Cluster, calico: &DaemonSet) -> Result<Option<String>> {
    if !items(&calico.0["metadata"]["ownerReferences"]).any(|owner| owner["kind"] == "Installation") {
        return Ok(None);
    }
    let all = ApiPath::new(["apis", "apps", "v1", "deployments"]);
    let named = all.with_query("fieldSelector", "metadata.name=tigera-operator");
    let running = cluster.list(named, |deployment: &Value| deployment["spec"]["replicas"] != 0).await?;
    Ok(running.first().map(|deployment| text(&deployment["metadata"]["namespace"]).to_owned()))
}

pub fn container<'a>(pod_spec: &'a Value, name: &str) -> Option<&'a Value> {
    items(&pod_spec["containers"]).chain(items(&pod_spec["initContainers"])).find(|it| it["name"] == name)
}

/// A container's variables, as far as its spec and ConfigMaps give them. Empty if there is no such container.
async fn environment(cluster: &Cluster, set: &DaemonSet, name: &str) -> Result<Labels> {
    let container = container(set.pod_spec(), name).unwrap_or(&Value::Null);
    let read = async |reference: &Value| config_map(cluster, set.namespace(), text(&reference["name"])).await;
    let mut variables = Labels::new();
    for source in items(&container["envFrom"]).filter(|source| source["configMapRef"].is_object()) {
        let data = read(&source["configMapRef"]).await?.into_iter();
        variables.extend(data.map(|(name, value)| (format!("{}{name}", text(&source["prefix"])), value)));
    }
    for variable in items(&container["env"]) {
        let value = match variable["valueFrom"].get("configMapKeyRef") {
            Some(reference) => read(reference).await?.remove(text(&reference["key"])),
            None => variable["value"].as_str().map(str::to_owned),
        };
        variables.extend(value.map(|value| (text(&variable["name"]).to_owned(), value)));
    }
    Ok(variables)
}

async fn config_map(cluster: &Cluster, namespace: &str, name: &str) -> Result<Labels> {
    let path = ApiPath::new(["api", "v1", "namespaces", namespace, "configmaps", name]);
    let map: Value = cluster.api.get(&path).await?.unwrap_or_default();
    Ok(serde_json::from_value(map["data"].clone()).unwrap_or_default())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
