//! The `ipam` object: Calico's pool keys and host-local's range keys.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use ipnetwork::IpNetwork;
use serde_json::Value;
use tortie_ipam::{Family, PoolUse, Range, parse_cidr};

use super::document::Section;
use super::keys;
use crate::cni::Route;
use crate::error::Result;
use crate::persona::Dialect;

/// Each set is one more block to write, and they must all fit in one transaction.
const MAX_RANGE_SETS: usize = 16;
const MAX_RANGES_IN_SET: usize = 64;
const MAX_COOLDOWN_SECONDS: u64 = 3600;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct IpamConfig {
    pub v4: FamilyConfig,
    pub v6: FamilyConfig,
    /// A pod gets one address from each set.
    pub range_sets: Vec<Vec<RangeConfig>>,
    pub routes: Vec<Route>,
    pub resolv_conf: Option<PathBuf>,
    pub cooldown: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FamilyConfig {
    pub assign: Option<bool>,
    pub pools: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RangeConfig {
    Written(Range),
    PodCidr(Family),
}

impl IpamConfig {
    pub fn parse(ipam: &Section<'_>, dialect: Dialect, usage: PoolUse) -> Result<Self> {
        let (range_sets, routes) = match dialect {
            Dialect::Tortie => (range_sets(ipam, usage)?, routes(ipam)?),
            Dialect::Calico => (harmless_range_sets(ipam, usage), Vec::new()),
        };
        Ok(Self {
            v4: FamilyConfig { assign: ipam.flag("assign_ipv4")?, pools: ipam.list("ipv4_pools")? },
            v6: FamilyConfig { assign: ipam.flag("assign_ipv6")?, pools: ipam.list("ipv6_pools")? },
            range_sets,
            routes,
            resolv_conf: ipam.file("resolvConf")?,
            cooldown: cooldown(ipam)?,
        })
    }

    pub fn uses_pod_cidr(&self) -> bool {
        self.range_sets.iter().flatten().any(|range| matches!(range, RangeConfig::PodCidr(_)))
    }
}

impl RangeConfig {
    pub fn family(&self) -> Family {
        match self {
            Self::Written(range) => Family::of(range.first),
            Self::PodCidr(family) => *family,
        }
    }

    fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Written(a), Self::Written(b)) => a.contains(b.first) || b.contains(a.first),
            _ => self == other,
        }
    }
}

fn cooldown(ipam: &Section<'_>) -> Result<Option<Duration>> {
    let Some(seconds) = ipam.integer("cooldown_seconds")? else { return Ok(None) };
    let valid = u64::try_from(seconds).ok().filter(|seconds| *seconds <= MAX_COOLDOWN_SECONDS);
    let invalid =
        || ipam.invalid("cooldown_seconds", format!("is {seconds}; set it between 0 and {MAX_COOLDOWN_SECONDS}"));
    valid.map(Duration::from_secs).ok_or_else(invalid).map(Some)
}

/// The family whose pod CIDR a `subnet` stands for, if it is one of the two words.
pub fn pod_cidr_family(subnet: &str) -> Option<Family> {
    match subnet.trim().to_ascii_lowercase().as_str() {
        "usepodcidr" => Some(Family::V4),
        "usepodcidripv6" => Some(Family::V6),
        _ => None,
    }
}

/// Calico's IPAM does not read ranges, so what a config for it has left over from host-local must not fail an ADD.
fn harmless_range_sets(ipam: &Section<'_>, usage: PoolUse) -> Vec<Vec<RangeConfig>> {
    let is_written = |range: &RangeConfig| matches!(range, RangeConfig::Written(_));
    range_sets(ipam, usage).ok().filter(|sets| sets.iter().flatten().all(is_written)).unwrap_or_else(|| {
        log::warn!("calico-ipam ignores ipam.subnet and ipam.ranges; use tortie-ipam for them to apply");
        Vec::new()
    })
}

fn range_sets(ipam: &Section<'_>, usage: PoolUse) -> Result<Vec<Vec<RangeConfig>>> {
    let mut sets: Vec<Vec<RangeConfig>> = range(ipam, usage)?.map(|range| vec![range]).into_iter().collect();
    let written = ipam.array("ranges")?;
    if written.len() > MAX_RANGE_SETS {
        return Err(ipam.invalid("ranges", format!("has {} lists; use at most {MAX_RANGE_SETS}", written.len())));
    }
    for (index, set) in written.iter().enumerate() {
        sets.push(range_set(ipam, &format!("ranges[{index}]"), set, usage)?);
    }
    let all: Vec<&RangeConfig> = sets.iter().flatten().collect();
    if all.iter().enumerate().any(|(index, range)| all[..index].iter().any(|earlier| earlier.overlaps(range))) {
        return Err(ipam.invalid("ranges", "overlap one another or ipam.subnet; keep them apart"));
    }
    Ok(sets)
}

fn range_set(ipam: &Section<'_>, name: &str, set: &Value, usage: PoolUse) -> Result<Vec<RangeConfig>> {
    let Some(items) = set.as_array().filter(|items| (1..=MAX_RANGES_IN_SET).contains(&items.len())) else {
        let shape = format!("must be a list of 1 to {MAX_RANGES_IN_SET} ranges; write [[{{\"subnet\": ...}}]]");
        return Err(ipam.invalid(name, shape));
    };
    let parse = |(index, item): (usize, &Value)| {
        let section = ipam.element(&format!("{name}[{index}]"), item)?;
        keys::warn_in(&section, keys::RANGE);
        range(&section, usage)?.ok_or_else(|| section.invalid("subnet", "is missing; set it to a CIDR"))
    };
    let ranges: Vec<RangeConfig> = items.iter().enumerate().map(parse).collect::<Result<_>>()?;
    if ranges.windows(2).any(|pair| pair[0].family() != pair[1].family()) {
        return Err(ipam.invalid(name, "mixes IPv4 and IPv6; give each family a list of its own"));
    }
    Ok(ranges)
}

fn range(section: &Section<'_>, usage: PoolUse) -> Result<Option<RangeConfig>> {
    let text = section.text("subnet")?;
    let pod_cidr = text.as_deref().and_then(pod_cidr_family);
    let Some(text) = text.filter(|_| pod_cidr.is_none()) else {
        for key in ["rangeStart", "rangeEnd", "gateway"] {
            if section.value(key)?.is_some() {
                return Err(section.invalid(key, "needs a CIDR in subnet beside it; add one, or remove the key"));
            }
        }
        return Ok(pod_cidr.map(RangeConfig::PodCidr));
    };
    let subnet = parse_cidr(&text).filter(|_| text.contains('/'));
    let subnet = subnet
        .ok_or_else(|| section.invalid("subnet", format!("{text:?} is not a CIDR; write it like 10.244.0.0/16")))?;
    let too_small = || section.invalid("subnet", format!("{subnet} has no room for a pod; use 4 addresses or more"));
    let mut range = Range::whole(subnet, Some(usage)).ok_or_else(too_small)?;
    let whole = range.clone();
    range.first = bound(section, "rangeStart", subnet)?.map_or(whole.first, |first| first.max(whole.first));
    range.last = bound(section, "rangeEnd", subnet)?.map_or(whole.last, |last| last.min(whole.last));
    if range.first > range.last {
        return Err(section.invalid("rangeStart", "comes after rangeEnd, so the range is empty; correct them"));
    }
    range.gateway = address(section, "gateway")?.unwrap_or(whole.gateway);
    if range.gateway.is_ipv4() != subnet.is_ipv4() {
        return Err(section.invalid("gateway", format!("is not of the family of {subnet}; correct it")));
    }
    Ok(Some(RangeConfig::Written(range)))
}

fn bound(section: &Section<'_>, key: &str, subnet: IpNetwork) -> Result<Option<IpAddr>> {
    match address(section, key)? {
        Some(outside) if !subnet.contains(outside) => {
            Err(section.invalid(key, format!("{outside} is outside {subnet}; move it inside")))
        }
        found => Ok(found),
    }
}

fn address(section: &Section<'_>, key: &str) -> Result<Option<IpAddr>> {
    let parse = |text: String| {
        text.parse().map_err(|_| section.invalid(key, format!("{text:?} is not an address; correct it")))
    };
    section.text(key)?.map(parse).transpose()
}

fn routes(ipam: &Section<'_>) -> Result<Vec<Route>> {
    let mut routes = Vec::new();
    for (index, item) in ipam.array("routes")?.iter().enumerate() {
        let route = ipam.element(&format!("routes[{index}]"), item)?;
        let Some(text) = route.text("dst")? else {
            log::warn!("{}dst is missing, so the route is ignored", route.path());
            continue;
        };
        let dst =
            parse_cidr(&text).ok_or_else(|| route.invalid("dst", format!("{text:?} is not a CIDR; correct it")))?;
        let mut parsed = Route::new(dst, address(&route, "gw")?);
        for key in ["mtu", "advmss", "priority", "table", "scope"] {
            parsed.other.extend(route.integer(key)?.map(|number| (key.to_owned(), number.into())));
        }
        routes.push(parsed);
    }
    Ok(routes)
}
