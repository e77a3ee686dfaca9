//! The address ranges that a cluster was built with.

use ipnetwork::IpNetwork;
use serde_json::Value;
use tortie_datastore::Error;
use tortie_datastore::kubernetes::{Api, ApiPath};
use tortie_ipam::parse_cidr;

/// Reads a CIDR. A bare address is refused, since it would make a pool of one.
pub fn parse_range(text: &str) -> Option<IpNetwork> {
    parse_cidr(text).filter(|_| text.contains('/'))
}

/// The pods' ranges in kubeadm's config, or else kube-proxy's. Empty if neither says.
pub async fn configured_pod_ranges(api: &Api) -> Result<Vec<IpNetwork>, Error> {
    match in_config_map(api, "kubeadm-config", "/networking/podSubnet").await? {
        Some(ranges) => Ok(ranges),
        None => Ok(in_config_map(api, "kube-proxy", "/clusterCIDR").await?.unwrap_or_default()),
    }
}

/// The Services' ranges, from the ServiceCIDR objects or, before Kubernetes 1.33, from kubeadm's config.
pub async fn service_ranges(api: &Api) -> Result<Vec<IpNetwork>, Error> {
    let list = if_allowed(api, &["apis", "networking.k8s.io", "v1", "servicecidrs"]).await?.unwrap_or_default();
    let items = list["items"].as_array().into_iter().flatten();
    let texts = items.filter_map(|item| item["spec"]["cidrs"].as_array()).flatten();
    let ranges: Vec<IpNetwork> = texts.filter_map(|text| parse_range(text.as_str()?)).collect();
    if !ranges.is_empty() {
        return Ok(ranges);
    }
    Ok(in_config_map(api, "kubeadm-config", "/networking/serviceSubnet").await?.unwrap_or_default())
}

async fn in_config_map(api: &Api, name: &str, place: &str) -> Result<Option<Vec<IpNetwork>>, Error> {
    let config_map = if_allowed(api, &["api", "v1", "namespaces", "kube-system", "configmaps", name]).await?;
    Ok(config_map.and_then(|config_map| ranges_in(&config_map, place)))
}

async fn if_allowed(api: &Api, path: &[&str]) -> Result<Option<Value>, Error> {
    match api.get(&ApiPath::new(path.iter().copied())).await {
        Err(Error::Denied(_) | Error::Rejected(_)) => Ok(None),
        answer => answer,
    }
}

fn ranges_in(config_map: &Value, place: &str) -> Option<Vec<IpNetwork>> {
    config_map["data"].as_object()?.values().find_map(|text| {
        let document: Value = serde_saphyr::from_str(text.as_str()?).ok()?;
        document.pointer(place)?.as_str()?.split(',').map(parse_range).collect()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn ranges(yaml: &str) -> Option<Vec<String>> {
        let config_map = json!({"data": {"a": "not: [yaml", "config.conf": yaml}});
        ranges_in(&config_map, "/clusterCIDR").map(|cidrs| cidrs.iter().map(IpNetwork::to_string).collect())
    }

    #[test]
    fn both_ranges_of_a_dual_stack_cluster_are_found() {
        assert_eq!(ranges("mode: x\nclusterCIDR: 10.244.0.1/16, fd00::/56\n").unwrap(), ["10.244.0.0/16", "fd00::/56"]);
    }

    #[test]
    fn an_empty_or_garbled_range_is_no_range() {
        for yaml in ["clusterCIDR: \"\"", "clusterCIDR: null", "other: 1", "clusterCIDR: 10.0.0.0", "clusterCIDR: x/8"]
        {
            assert_eq!(ranges(yaml), None, "{yaml}");
        }
    }
}
