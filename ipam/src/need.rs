//! From what a pod asks for to the addresses that it may be given. Pure.

use std::net::IpAddr;

use ipnetwork::IpNetwork;
use serde::{Deserialize, Serialize};
use tortie_datastore::model::Labels;

use crate::address::{AddressSet, number, span};
use crate::pool::{Pool, default_block_size};
use crate::provision::{enclosing_pool, name_for};
use crate::{Error, Family, PoolUse, Survey, parse_cidr};

/// A request for one address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    pub origin: Origin,
    /// Exactly this one.
    pub fixed: Option<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    /// The pools named, by name or CIDR; with none named, those that select the node and the namespace.
    Pools {
        family: Family,
        named: Vec<String>,
    },
    Ranges(Vec<Range>),
}

/// One of host-local's ranges.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Range {
    pub subnet: IpNetwork,
    pub first: IpAddr,
    pub last: IpAddr,
    pub gateway: IpAddr,
    /// The pool to create if none contains the subnet. A node's pod CIDR needs none.
    pub pool: Option<PoolUse>,
}

impl Range {
    /// All of a subnet but its own address and its IPv4 broadcast address, with the first host as the gateway.
    /// A subnet of fewer than four addresses has no such range.
    pub fn whole(subnet: IpNetwork, pool: Option<PoolUse>) -> Option<Self> {
        let (low, high) = span(subnet);
        let family = Family::of(subnet.ip());
        (high - low >= 3).then(|| {
            let first = family.address(low + 1);
            Self { subnet, first, last: family.address(high - u128::from(subnet.is_ipv4())), gateway: first, pool }
        })
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.subnet.contains(address) && (number(self.first)..=number(self.last)).contains(&number(address))
    }
}

/// A [`Demand`] with its pools chosen.
#[derive(Clone, Debug, PartialEq)]
pub struct Need {
    /// In order of preference.
    pub(crate) sources: Vec<Source>,
    pub(crate) fixed: Option<IpAddr>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Source {
    pub pool: String,
    pub cidr: IpNetwork,
    pub block_size: u8,
    pub usable: AddressSet,
    pub backing: Backing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Backing {
    Stored,
    ToCreate(PoolUse),
    /// Kubernetes keeps pod CIDRs apart, and a pool for each would make every ADD's list grow with the cluster.
    PodCidr,
}

pub(crate) struct Audience<'a> {
    pub node: &'a Labels,
    pub namespace: Option<&'a Labels>,
}

impl Need {
    /// A need for each pool or range in turn, up to the first whose pool has yet to be created.
    pub fn split(&self) -> impl Iterator<Item = Self> {
        let existing = self.sources.iter().take_while(|source| !matches!(source.backing, Backing::ToCreate(_)));
        existing.map(|source| Self { sources: vec![source.clone()], fixed: self.fixed })
    }

    /// The CIDR of its first pool, or the pod CIDR that stands in for one.
    pub fn first_pool(&self) -> Option<IpNetwork> {
        self.sources.first().map(|source| source.cidr)
    }

    /// How many addresses would meet it, free or not.
    pub fn size(&self) -> u128 {
        self.sources.iter().fold(0, |sum: u128, source| sum.saturating_add(source.usable.size()))
    }

    pub(crate) fn pool_of(&self, address: IpAddr, block: IpNetwork) -> IpNetwork {
        self.sources.iter().find(|source| source.usable.contains(address)).map_or(block, |source| source.cidr)
    }

    /// Whether any of these addresses would meet it.
    pub fn touches(&self, block: IpNetwork) -> bool {
        self.sources.iter().any(|source| source.usable.touches(block))
    }

    pub(crate) fn exclude(&mut self, cidrs: &[IpNetwork]) {
        self.sources.iter_mut().for_each(|source| source.usable.remove(cidrs.iter().copied()));
    }
}

impl Source {
    pub(crate) fn of(pool: &Pool, usable: AddressSet) -> Self {
        Self { pool: pool.name.clone(), cidr: pool.cidr, block_size: pool.block_size, usable, backing: Backing::Stored }
    }
}

pub(crate) fn resolve(survey: &Survey, demand: &Demand, audience: &Audience<'_>) -> Result<Need, Error> {
    let sources: Vec<Source> = match &demand.origin {
        Origin::Ranges(ranges) => ranges.iter().map(|range| range_source(survey, range)).collect::<Result<_, _>>()?,
        Origin::Pools { family, named } => {
            let pools = match demand.fixed {
                Some(_) => survey.pools.iter().filter(|pool| pool.closed.is_none()).collect(),
                None if named.is_empty() => selected_pools(survey, *family, audience)?,
                None => named.iter().map(|name| named_pool(survey, *family, name)).collect::<Result<_, _>>()?,
            };
            pools.into_iter().map(|pool| Source::of(pool, AddressSet::of(pool.cidr))).collect()
        }
    };
    let Some(address) = demand.fixed else {
        let mut need = Need { sources, fixed: None };
        need.exclude(&survey.reserved);
        return Ok(need);
    };
    // Reservations exist to keep addresses for those who ask for them, so they do not apply here.
    let source = sources.into_iter().find(|source| source.usable.contains(address)).ok_or_else(|| {
        let reason = match demand.origin {
            Origin::Ranges(_) => "it is a gateway, or outside the ranges in ipam; ask for one inside them",
            Origin::Pools { .. } => "no enabled pool contains it; ask for another, or add a pool",
        };
        Error::Unassignable { address, reason: reason.to_owned() }
    })?;
    Ok(Need { sources: vec![Source { usable: AddressSet::between(address, address), ..source }], fixed: Some(address) })
}

fn range_source(survey: &Survey, range: &Range) -> Result<Source, Error> {
    let mut usable = AddressSet::between(range.first, range.last);
    usable.remove([range.gateway.into()]);
    if let Some(pool) = enclosing_pool(&survey.pools, range.subnet)? {
        return open(pool).map(|pool| Source::of(pool, usable));
    }
    let (pool, backing) = match range.pool {
        Some(usage) => (name_for(range.subnet), Backing::ToCreate(usage)),
        None => ("pod CIDR".to_owned(), Backing::PodCidr),
    };
    Ok(Source { pool, cidr: range.subnet, block_size: default_block_size(range.subnet), usable, backing })
}

fn open(pool: &Pool) -> Result<&Pool, Error> {
    match pool.refusal() {
        Some(reason) => {
            Err(Error::UnusablePool { name: pool.name.clone(), reason: format!("{reason}; change it or use another") })
        }
        None => Ok(pool),
    }
}

fn named_pool<'a>(survey: &'a Survey, family: Family, name: &str) -> Result<&'a Pool, Error> {
    let unusable = |reason: String| Error::UnusablePool { name: name.to_owned(), reason };
    let cidr = parse_cidr(name);
    let Some(pool) = survey.pools.iter().find(|pool| pool.name == name || Some(pool.cidr) == cidr) else {
        let known = survey.pools.iter().map(|pool| format!("{:?} is {}", pool.name, pool.cidr));
        let known = list_or(known.chain(survey.corrupt_pools.iter().cloned()), "there are none");
        return Err(unusable(format!("no pool has that name or CIDR ({known}); create it or name another")));
    };
    if pool.family() != family {
        return Err(unusable(format!("it is an {} pool; take it off the {family} list", pool.family())));
    }
    open(pool)
}

fn selected_pools<'a>(survey: &'a Survey, family: Family, audience: &Audience<'_>) -> Result<Vec<&'a Pool>, Error> {
    let objection = |pool: &Pool| {
        let other_namespace = audience.namespace.is_some_and(|labels| !pool.namespaces.matches(labels));
        pool.refusal()
            .or(pool.manual.then_some("its assignmentMode is Manual"))
            .or((!pool.nodes.matches(audience.node)).then_some("its nodeSelector leaves this node out"))
            .or(other_namespace.then_some("its namespaceSelector leaves this namespace out"))
    };
    let candidates = || survey.pools.iter().filter(|pool| pool.family() == family);
    let selected: Vec<&Pool> = candidates().filter(|pool| objection(pool).is_none()).collect();
    if selected.is_empty() {
        let reasons = candidates().filter_map(|pool| Some(format!("{:?}: {}", pool.name, objection(pool)?)));
        let reasons = list_or(reasons.chain(survey.corrupt_pools.iter().cloned()), "the datastore has none");
        return Err(Error::NoPool { family, reasons });
    }
    Ok(selected)
}

/// Joins the first few items, so that a message stays readable in a cluster of many pools.
fn list_or(items: impl Iterator<Item = String>, if_empty: &str) -> String {
    let items: Vec<String> = items.take(8).collect();
    if items.is_empty() { if_empty.to_owned() } else { items.join("; ") }
}
