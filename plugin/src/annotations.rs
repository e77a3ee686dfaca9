//! What a Pod and its Namespace ask for. Pure.

use std::net::IpAddr;

use ipnetwork::IpNetwork;
use tortie_bookkeeping::ANNOTATION_PREFIX as PREFIX;
use tortie_datastore::model::Labels;
use tortie_ipam::{Family, parse_cidr};

use crate::cni::Mac;
use crate::config::{self, Config, Features, Policy};
use crate::error::{Error, Result};

const NAMES: [&str; 8] = [
    "ipv4pools",
    "ipv6pools",
    "ipFamilies",
    "ipAddrs",
    "ipAddrsNoIpam",
    "floatingIPs",
    "allowedSourcePrefixes",
    "hwAddr",
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wishes {
    pub v4_pools: Vec<String>,
    pub v6_pools: Vec<String>,
    /// Empty leaves the choice to the config.
    pub families: Vec<Family>,
    pub addresses: Vec<IpAddr>,
    pub unbooked_addresses: Vec<IpAddr>,
    pub floating_ips: Vec<IpAddr>,
    pub source_prefixes: Vec<IpNetwork>,
    pub mac: Option<Mac>,
}

/// The first annotation among these that would mean something.
fn first_known(annotations: &Labels) -> Option<String> {
    NAMES.iter().map(|name| format!("{PREFIX}{name}")).find(|key| annotations.contains_key(key))
}

pub fn invalid(name: &str, problem: impl AsRef<str>) -> Error {
    Error::Config(format!("annotation {PREFIX}{name}: {}", problem.as_ref()))
}

impl Wishes {
    /// As far as the config lets annotations apply.
    pub fn under(config: &Config, pod: &Labels, namespace: &Labels, is_primary: bool) -> Result<Self> {
        if config.policy == Policy::Kubernetes {
            return Self::parse(pod, namespace, config.features, is_primary);
        }
        if let Some(key) = first_known(pod).or_else(|| first_known(namespace)) {
            log::warn!("annotation {key} is ignored; set policy.type to k8s for it to apply");
        }
        Ok(Self::default())
    }

    pub fn parse(pod: &Labels, namespace: &Labels, features: Features, is_primary: bool) -> Result<Self> {
        let inherited =
            |name: &str| list(pod, name).and_then(|own| if own.is_empty() { list(namespace, name) } else { Ok(own) });
        let family = |text: &String| match text.to_ascii_lowercase().as_str() {
            "ipv4" => Ok(Family::V4),
            "ipv6" => Ok(Family::V6),
            _ => Err(invalid("ipFamilies", format!("{text:?} is not a family; use IPv4 or IPv6"))),
        };
        let shared = Self {
            v4_pools: inherited("ipv4pools")?,
            v6_pools: inherited("ipv6pools")?,
            families: inherited("ipFamilies")?.iter().map(family).collect::<Result<_>>()?,
            ..Self::default()
        };
        // The rest name things that only one interface can have.
        if is_primary { shared.with_own(pod, features) } else { Ok(shared) }
    }

    /// Pairs each floating address with the pod's own of its family.
    pub fn floating_pairs(&self, own: &[IpAddr]) -> Result<Vec<(IpAddr, IpAddr)>> {
        let pair = |floating: &IpAddr| match own.iter().find(|own| own.is_ipv4() == floating.is_ipv4()) {
            Some(own) => Ok((*own, *floating)),
            None => Err(invalid("floatingIPs", format!("the pod has no address of {floating}'s family; remove it"))),
        };
        self.floating_ips.iter().map(pair).collect()
    }

    fn with_own(mut self, pod: &Labels, features: Features) -> Result<Self> {
        self.addresses = one_of_each_family(pod, "ipAddrs")?;
        self.unbooked_addresses = one_of_each_family(pod, "ipAddrsNoIpam")?;
        self.floating_ips = addresses(pod, "floatingIPs")?;
        let prefix = |text: &String| {
            parse_cidr(text)
                .ok_or_else(|| invalid("allowedSourcePrefixes", format!("{text:?} is not a CIDR; correct it")))
        };
        self.source_prefixes = list(pod, "allowedSourcePrefixes")?.iter().map(prefix).collect::<Result<_>>()?;
        let mac = pod.get(&format!("{PREFIX}hwAddr")).map(|text| text.parse::<Mac>());
        self.mac = mac.transpose().map_err(|problem| invalid("hwAddr", problem))?;

        if !self.unbooked_addresses.is_empty() && !self.addresses.is_empty() {
            return Err(invalid("ipAddrsNoIpam", "it cannot go with ipAddrs; keep one"));
        }
        if !self.unbooked_addresses.is_empty() && !features.addresses_without_ipam {
            return Err(invalid("ipAddrsNoIpam", "it is not allowed here; turn feature_control.ip_addrs_no_ipam on"));
        }
        if !self.floating_ips.is_empty() && !features.floating_ips {
            return Err(invalid("floatingIPs", "it is not allowed here; turn feature_control.floating_ips on"));
        }
        Ok(self)
    }
}

fn list(annotations: &Labels, name: &str) -> Result<Vec<String>> {
    let Some(text) = annotations.get(&format!("{PREFIX}{name}")).filter(|text| !text.trim().is_empty()) else {
        return Ok(Vec::new());
    };
    let items: Vec<String> = serde_json::from_str(text).map_err(|error| {
        invalid(name, format!("it is not a JSON array of strings ({error}); write it like [\"a\", \"b\"]"))
    })?;
    Ok(items.iter().map(|item| item.trim().to_owned()).collect())
}

fn addresses(annotations: &Labels, name: &str) -> Result<Vec<IpAddr>> {
    config::addresses(&list(annotations, name)?).map_err(|problem| invalid(name, problem))
}

fn one_of_each_family(annotations: &Labels, name: &str) -> Result<Vec<IpAddr>> {
    let found = addresses(annotations, name)?;
    let v4 = found.iter().filter(|address| address.is_ipv4()).count();
    if v4 > 1 || found.len() - v4 > 1 {
        return Err(invalid(name, "it has two addresses of one family; keep one of each at most"));
    }
    Ok(found)
}
