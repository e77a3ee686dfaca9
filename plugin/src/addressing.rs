//! From config, annotations and the runtime's requests to demands on the IPAM, and from its answer to a result. Pure.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnetwork::IpNetwork;
use tortie_ipam::{Demand, Family, Lease, Origin, Range};

use crate::annotations::Wishes;
use crate::cni::{Address, Route};
use crate::config::{FamilyConfig, IpamConfig, RangeConfig};
use crate::error::{Error, Result};

/// The config's range sets, with the node's pod CIDRs filled in.
pub fn range_sets(config: &IpamConfig, pod_cidr: impl Fn(Family) -> Result<IpNetwork>) -> Result<Vec<Vec<Range>>> {
    let resolve = |range: &RangeConfig| match range {
        RangeConfig::Written(range) => Ok(range.clone()),
        RangeConfig::PodCidr(family) => {
            let cidr = pod_cidr(*family)?;
            let too_small =
                || Error::Config(format!("the node's pod CIDR {cidr} has no room for a pod; give it a larger one"));
            Range::whole(cidr, None).ok_or_else(too_small)
        }
    };
    // One config serves single-stack and dual-stack nodes: a family that is off needs no pod CIDR.
    let is_unused = |range: &RangeConfig| {
        let written = if range.family() == Family::V4 { &config.v4 } else { &config.v6 };
        written.assign == Some(false) && matches!(range, RangeConfig::PodCidr(family) if pod_cidr(*family).is_err())
    };
    let used = config.range_sets.iter().filter(|set| !set.iter().all(is_unused));
    used.map(|set| set.iter().map(resolve).collect()).collect()
}

pub fn demands(config: &IpamConfig, sets: &[Vec<Range>], wishes: &Wishes, requested: &[IpAddr]) -> Result<Vec<Demand>> {
    let mut demands: Vec<Demand> = Vec::new();
    for (family, written, pools) in
        [(Family::V4, &config.v4, &wishes.v4_pools), (Family::V6, &config.v6, &wishes.v6_pools)]
    {
        let choice = FamilyConfig {
            assign: if wishes.families.is_empty() { written.assign } else { Some(wishes.families.contains(&family)) },
            pools: if pools.is_empty() { &written.pools } else { pools }.clone(),
        };
        demands.extend(origins(family, choice, sets).into_iter().map(|origin| Demand { origin, fixed: None }));
    }
    let fixed = if wishes.addresses.is_empty() { requested } else { &wishes.addresses };
    let mut pinned: Vec<Demand> = fixed.iter().map(|address| pin(*address, &mut demands)).collect();
    // As with host-local, a request fills its own range set and the others are still served. As with Calico, a pod
    // that takes from pools, or lists its addresses in an annotation, gets those and no more.
    if fixed.is_empty() || (!sets.is_empty() && wishes.addresses.is_empty()) {
        pinned.extend(demands);
        pinned.sort_by_key(family_of);
    }
    if pinned.is_empty() {
        return Err(Error::Config(
            "both address families are off; turn ipam.assign_ipv4 or ipam.assign_ipv6 on".to_owned(),
        ));
    }
    Ok(pinned)
}

fn origins(family: Family, choice: FamilyConfig, sets: &[Vec<Range>]) -> Vec<Origin> {
    let own_sets = sets.iter().filter(|set| set.iter().all(|range| Family::of(range.first) == family));
    let ranges: Vec<Origin> = own_sets.cloned().map(Origin::Ranges).collect();
    let on_by_default = if sets.is_empty() { family == Family::V4 } else { !ranges.is_empty() };
    if !choice.assign.unwrap_or(on_by_default) {
        Vec::new()
    } else if ranges.is_empty() || !choice.pools.is_empty() {
        vec![Origin::Pools { family, named: choice.pools }]
    } else {
        ranges
    }
}

/// Takes out of `open` the demand that a fixed address answers.
fn pin(address: IpAddr, open: &mut Vec<Demand>) -> Demand {
    let family = Family::of(address);
    let in_range = |demand: &Demand| matches!(&demand.origin, Origin::Ranges(set) if set.iter().any(|range| range.contains(address)));
    let index = open.iter().position(in_range).or_else(|| open.iter().position(|demand| family_of(demand) == family));
    let origin = index.map_or(Origin::Pools { family, named: Vec::new() }, |index| open.remove(index).origin);
    Demand { origin, fixed: Some(address) }
}

pub fn family_of(demand: &Demand) -> Family {
    match &demand.origin {
        Origin::Pools { family, .. } => *family,
        Origin::Ranges(set) => set.first().map_or(Family::V4, |range| Family::of(range.first)),
    }
}

/// A lease as an IPAM plugin reports it: host-local's way if it is from a range, else with the prefix of `around`.
pub fn reported(lease: &Lease, sets: &[Vec<Range>], around: IpNetwork) -> Address {
    let address = lease.release.address;
    let range = sets.iter().flatten().find(|range| range.contains(address));
    let prefix = range.map_or(around, |range| range.subnet).prefix();
    let gateway = range.map(|range| range.gateway);
    Address { interface: None, address: IpNetwork::new(address, prefix).unwrap_or(address.into()), gateway }
}

/// Where a pod with these addresses routes through the node.
pub fn pod_routes(addresses: &[IpAddr], listed: &[Route], with_defaults: bool) -> Vec<IpNetwork> {
    let everywhere =
        [IpAddr::from(Ipv4Addr::UNSPECIFIED), Ipv6Addr::UNSPECIFIED.into()].map(|any| IpNetwork::new(any, 0));
    let defaults = everywhere.into_iter().flatten().filter(|_| with_defaults || listed.is_empty());
    let listed = listed.iter().filter_map(|route| IpNetwork::new(route.dst.network(), route.dst.prefix()).ok());
    let mut routes: Vec<IpNetwork> = defaults.chain(listed).collect();
    routes.retain(|route| addresses.iter().any(|address| address.is_ipv4() == route.is_ipv4()));
    routes.sort();
    routes.dedup();
    routes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sets(subnets: &[&str]) -> Vec<Vec<Range>> {
        subnets.iter().map(|subnet| vec![Range::whole(subnet.parse().unwrap(), None).unwrap()]).collect()
    }

    fn shown(sets: &[Vec<Range>], wishes: &Wishes, requested: &[&str]) -> Vec<String> {
        let requested: Vec<_> = requested.iter().map(|text| text.parse().unwrap()).collect();
        let show = |demand: Demand| match (demand.fixed, demand.origin) {
            (Some(address), _) => address.to_string(),
            (None, Origin::Ranges(set)) => set[0].subnet.to_string(),
            (None, Origin::Pools { family, named }) => format!("{family} {named:?}"),
        };
        demands(&IpamConfig::default(), sets, wishes, &requested).unwrap().into_iter().map(show).collect()
    }

    #[test]
    fn pools_give_ipv4_unless_told_otherwise_and_a_request_gives_only_itself() {
        assert_eq!(shown(&[], &Wishes::default(), &[]), ["IPv4 []"]);
        assert_eq!(shown(&[], &Wishes { v6_pools: vec!["a".into()], ..Wishes::default() }, &[]), ["IPv4 []"]);
        assert_eq!(shown(&[], &Wishes { families: vec![Family::V6], ..Wishes::default() }, &[]), ["IPv6 []"]);
        assert_eq!(shown(&[], &Wishes::default(), &["fd00::9"]), ["fd00::9"]);
    }

    #[test]
    fn each_range_set_gives_an_address_and_a_request_fills_its_own() {
        let sets = sets(&["fd00::/64", "10.0.0.0/24", "10.0.1.0/24"]);
        assert_eq!(shown(&sets, &Wishes::default(), &["10.0.1.9"]), ["10.0.1.9", "10.0.0.0/24", "fd00::/64"]);
        assert_eq!(
            shown(&sets, &Wishes { v4_pools: vec!["a".into()], ..Wishes::default() }, &[]),
            ["IPv4 [\"a\"]", "fd00::/64"]
        );
        let annotated = Wishes { addresses: vec!["fd00::9".parse().unwrap()], ..Wishes::default() };
        assert_eq!(shown(&sets, &annotated, &["10.0.1.9"]), ["fd00::9"]);
    }

    #[test]
    fn only_a_family_that_is_off_may_lack_its_pod_cidr() {
        let only_v4 = |family| match family {
            Family::V4 => Ok("10.0.0.0/24".parse().unwrap()),
            Family::V6 => Err(Error::Config("none".to_owned())),
        };
        let both = [Family::V4, Family::V6].map(|family| vec![RangeConfig::PodCidr(family)]).into();
        let mut config = IpamConfig { range_sets: both, ..IpamConfig::default() };
        assert!(range_sets(&config, only_v4).is_err());
        config.v6.assign = Some(false);
        assert_eq!(range_sets(&config, only_v4).unwrap(), sets(&["10.0.0.0/24"]));
    }

    #[test]
    fn listed_routes_replace_the_default_and_a_missing_family_has_none() {
        let listed = ["10.96.0.7/12", "fd00::/8", "10.96.0.0/12"].map(|dst| Route::new(dst.parse().unwrap(), None));
        let routes = |listed: &[Route], with_defaults| -> Vec<String> {
            pod_routes(&["10.0.0.2".parse().unwrap()], listed, with_defaults).iter().map(ToString::to_string).collect()
        };
        assert_eq!(routes(&[], false), ["0.0.0.0/0"]);
        assert_eq!(routes(&listed, false), ["10.96.0.0/12"]);
        assert_eq!(routes(&listed, true), ["0.0.0.0/0", "10.96.0.0/12"]);
    }
}
