//! The pods' address ranges: as set, or as the cluster was built.

use ipnetwork::IpNetwork;
use tortie_connect::{configured_pod_ranges, parse_range};
use tortie_datastore::model::Pool;
use tortie_datastore::{Detail, Scope, Store};
use tortie_ipam::{PoolUse, ensure_pool, parse_cidr};

use crate::cluster::Api;
use crate::error::Error;
use crate::settings::variable;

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
        let cidrs = configured_pod_ranges(&api.ok_or(Error::NoPool)?.client()?).await?;
        if cidrs.is_empty() { Err(Error::NoPool) } else { Ok(Self { cidrs, explicit: false }) }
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
    let parse =
        |value: String| parse_range(&value).filter(is_of_family).ok_or(Error::BadValue { name, value, expected });
    variable(name).map(parse).transpose()
}
