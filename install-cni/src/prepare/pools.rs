//! The pods' address ranges: as set, or as the cluster was built.

use ipnetwork::IpNetwork;
use serde_json::Value;
use tortie_datastore::model::Pool;
use tortie_datastore::{Detail, Scope, Store};
use tortie_ipam::{PoolUse, ensure_pool, parse_cidr};

use crate::cluster::{Api, is_refusal};
use crate::error::Error;
use crate::settings::variable;

/// ConfigMaps in kube-system, each with the place of the ranges in its YAML documents.
const SOURCES: [(&str, &str); 2] = [("kubeadm-config", "/networking/podSubnet"), ("kube-proxy", "/clusterCIDR")];

pub struct Pools {
    pub cidrs: Vec<IpNetwork>,
    /// The operator named them.
    explicit: bool,
}

impl Pools {
    pub async fn find(api: Option<&Api>) -> Result<Self, Error> {
        let ipv4 = from_variable("CALICO_IPV4POOL_CIDR", IpNetwork::is_ipv4, "an IPv4 CIDR such as 10.244.0.0/16")?;
        let ipv6 = from_variable("CALICO_IPV6POOL_CIDR", IpNetwork::is_ipv6, "an IPv6 CIDR such as fd00:244::/56")?;
        if ipv4.or(ipv6).is_some() {
            return Ok(Self { cidrs: ipv4.into_iter().chain(ipv6).collect(), explicit: true });
        }
        for (name, place) in SOURCES {
            let config_map = match api
                .ok_or(Error::NoPool)?
                .get(&["api", "v1", "namespaces", "kube-system", "configmaps", name])
                .await
            {
                Err(error) if is_refusal(&error) => None,
                answer => answer?,
            };
            if let Some(cidrs) = config_map.and_then(|config_map| ranges_in(&config_map, place)) {
                return Ok(Self { cidrs, explicit: false });
            }
        }
        Err(Error::NoPool)
    }

    /// A range that nobody asked for yields to any pool of its family, so that an operator's own pools are left to rule.
    pub async fn create_missing(&self, store: &Store) -> Result<(), Error> {
        let entries = store.list(Scope::Pools, Detail::Values).await?;
        let existing: Vec<_> =
            entries.iter().filter_map(|it| parse_cidr(&it.parse::<Pool>().ok()?.value.spec.cidr)).collect();
        for cidr in &self.cidrs {
            if self.explicit || !existing.iter().any(|pool| pool.is_ipv4() == cidr.is_ipv4()) {
                ensure_pool(store, *cidr, PoolUse::Pods).await?;
            }
        }
        Ok(())
    }
}

fn from_variable(
    name: &'static str,
    is_of_family: fn(&IpNetwork) -> bool,
    expected: &'static str,
) -> Result<Option<IpNetwork>, Error> {
    let parse = |value: String| range(&value).filter(is_of_family).ok_or(Error::BadValue { name, value, expected });
    variable(name).map(parse).transpose()
}

/// A bare address would make a pool of one.
fn range(text: &str) -> Option<IpNetwork> {
    parse_cidr(text).filter(|_| text.contains('/'))
}

fn ranges_in(config_map: &Value, place: &str) -> Option<Vec<IpNetwork>> {
    config_map["data"].as_object()?.values().find_map(|text| {
        let document: Value = serde_saphyr::from_str(text.as_str()?).ok()?;
        document.pointer(place)?.as_str()?.split(',').map(range).collect()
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
