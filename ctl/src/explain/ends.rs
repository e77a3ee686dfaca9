//! Finds who is behind a name or an address.

use std::net::IpAddr;
use std::sync::Arc;

use serde_json::Value;
use tortie_datastore::Error as ClusterError;
use tortie_datastore::kubernetes::ApiPath;
use tortie_policy::{End, Evidence, Pod, World};

use crate::cluster::Cluster;
use crate::error::{Error, Result};
use crate::output::notice;
use crate::target::Target;

/// The same party at each of its addresses. There is at least one.
pub async fn find(cluster: &Cluster, target: &Target) -> Result<Vec<End>> {
    match target {
        Target::Pod { namespace, name } => named(cluster, namespace.as_ref().unwrap_or(&cluster.namespace), name).await,
        Target::Address(address) => Ok(vec![at(cluster, *address).await?]),
    }
}

pub fn pod_of(end: &End) -> Option<&Pod> {
    match end {
        End::Pod { pod, .. } => Some(pod),
        End::Node { .. } | End::Outside(_) => None,
    }
}

async fn named(cluster: &Cluster, namespace: &str, name: &str) -> Result<Vec<End>> {
    let pod: Pod = cluster.api.get(&ApiPath::pod(namespace, name)).await?.ok_or_else(|| {
        Error::Input(format!(
            "there is no pod {name:?} in the namespace {namespace:?}; write NAMESPACE/NAME or pass -n, and for a \
             Service or a Deployment name one of its pods"
        ))
    })?;
    if pod.finished {
        return Err(Error::Input(format!("{} has finished and has no network; name a pod that runs", pod.id)));
    }
    let pod = Arc::new(pod);
    let end = |address| End::Pod { pod: pod.clone(), address };
    if addresses(&pod).is_empty() {
        notice(format_args!("note: {} has no address yet, so no ipBlock matches it", pod.id));
        return Ok(vec![end(None)]);
    }
    Ok(addresses(&pod).iter().copied().map(Some).map(end).collect())
}

/// A pod's owner can write the annotation, so it counts only until the kubelet has spoken.
fn addresses(pod: &Pod) -> &[IpAddr] {
    pod.annotated_addresses.as_deref().filter(|_| pod.status_addresses.is_empty()).unwrap_or(&pod.status_addresses)
}

async fn at(cluster: &Cluster, address: IpAddr) -> Result<End> {
    let everywhere = ApiPath::new(["api", "v1", "pods"]);
    // The server can search only by a pod's first address.
    let first = everywhere.clone().with_query("fieldSelector", &format!("status.podIP={address}"));
    let found = match among_pods(cluster, first, address).await {
        Ok(None) => among_pods(cluster, everywhere, address).await?,
        Err(Error::Cluster(ClusterError::Denied(_))) => {
            notice(format_args!("note: you may not list all pods, so {address} is sought in {:?}", cluster.namespace));
            among_pods(cluster, ApiPath::new(["api", "v1", "namespaces", &cluster.namespace, "pods"]), address).await?
        }
        found => found?,
    };
    if let Some(end) = found {
        return Ok(end);
    }
    if let Some(end) = among_nodes(cluster, address).await? {
        return Ok(end);
    }
    if tortie_connect::service_ranges(&cluster.api).await?.iter().any(|range| range.contains(address)) {
        return Err(Error::Input(format!(
            "{address} is a Service's address, and policy sees the pod behind it; name that pod and its target port"
        )));
    }
    Ok(End::Outside(address))
}

async fn among_pods(cluster: &Cluster, collection: ApiPath, address: IpAddr) -> Result<Option<End>> {
    let mut claimants = World::default();
    for pod in cluster.list(collection, |pod: &Pod| addresses(pod).contains(&address)).await? {
        claimants.put_pod(pod);
    }
    let Some(pod) = claimants.owner(address, &|_: &Pod, _| Evidence::InNodeRange) else { return Ok(None) };
    if pod.status_addresses.is_empty() {
        notice(format_args!("note: only its annotation says so far that {address} belongs to {}", pod.id));
    }
    Ok(Some(End::Pod { pod: pod.clone(), address: Some(address) }))
}

async fn among_nodes(cluster: &Cluster, address: IpAddr) -> Result<Option<End>> {
    let nodes = match cluster.list(ApiPath::new(["api", "v1", "nodes"]), |node| node_has(node, address)).await {
        Err(Error::Cluster(ClusterError::Denied(_))) => {
            notice(format_args!("note: you may not list nodes, so {address} is taken for none of theirs"));
            Vec::new()
        }
        nodes => nodes?,
    };
    let name = nodes.first().and_then(|node| node["metadata"]["name"].as_str());
    Ok(name.map(|name| End::Node { name: name.into(), address: Some(address) }))
}

fn node_has(node: &Value, address: IpAddr) -> bool {
    let shown = node["status"]["addresses"].as_array().into_iter().flatten().map(|entry| &entry["address"]);
    let annotations = node["metadata"]["annotations"].as_object().into_iter().flatten();
    let published = annotations.filter(|(key, _)| key.starts_with("projectcalico.org/IPv")).map(|(_, value)| value);
    shown
        .chain(published)
        .any(|text| text.as_str().and_then(|text| text.split('/').next()?.parse().ok()) == Some(address))
}
