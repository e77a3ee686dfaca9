//! Creating the pool that a config or an installer names.

use ipnetwork::IpNetwork;
use serde::{Deserialize, Serialize};
use tortie_datastore::model::{self, PoolSpec};
use tortie_datastore::{Detail, Error as StoreError, Key, Scope, Store, Stored, Write};

use crate::address::{covers, enclosing, overlap, parse_cidr};
use crate::pool::{Pool, default_block_size};
use crate::{Error, Family};

pub(crate) const NAME_PREFIX: &str = "tortie-";

/// What a new pool is for, which decides its settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum PoolUse {
    /// Routed pods: open to every network, with VXLAN between nodes and outgoing NAT.
    Pods,
    /// Another plugin's link, such as a macvlan. No other network takes from it unasked, and nothing tunnels it.
    OtherPlugin,
}

/// Makes sure that a pool contains `cidr`. Any number of nodes may do so at once.
pub async fn ensure_pool(store: &Store, cidr: IpNetwork, usage: PoolUse) -> Result<(), Error> {
    let cidr = enclosing(cidr.ip(), cidr.prefix()).unwrap_or(cidr);
    if enclosing_pool(&list(store).await?, cidr)?.is_some() {
        return Ok(());
    }
    let name = name_for(cidr);
    let key = Key::Pool(name.clone());
    let pool = model::Pool::new(&name, spec(cidr, usage));
    let revision = match store.commit(&[Write::create(key.clone(), &pool)]).await {
        Ok(revisions) => revisions.into_iter().next(),
        Err(StoreError::Conflict(_)) => None,
        Err(error) => return Err(error.into()),
    };
    // The name settles a race for one CIDR. A race between overlapping ones shows only now.
    let (ours, others): (Vec<Pool>, Vec<Pool>) = list(store).await?.into_iter().partition(|pool| pool.name == name);
    if let Some(rival) = others.iter().find(|other| overlap(other.cidr, cidr)) {
        if let Some(revision) = revision {
            store.commit(&[Stored { key, value: pool, revision }.delete()]).await?;
        }
        return if covers(rival.cidr, cidr) { Ok(()) } else { Err(overlap_error(cidr, rival)) };
    }
    if ours.iter().any(|pool| covers(pool.cidr, cidr)) {
        return Ok(());
    }
    Err(Error::UnusablePool { name, reason: format!("it is corrupt or does not contain {cidr}; repair or delete it") })
}

/// Creates a pool unless there is one of its family, and returns whether it did. Any number of nodes may do so at once.
pub async fn create_pool(store: &Store, name: &str, mut spec: PoolSpec) -> Result<bool, Error> {
    let unusable = |reason| Error::UnusablePool { name: name.to_owned(), reason };
    let wanted = Pool::from_model(name, &model::Pool::new(name, spec.clone())).map_err(unusable)?;
    if !pools_of_family(store, wanted.family()).await?.is_empty() {
        return Ok(false);
    }
    (spec.cidr, spec.block_size) = (wanted.cidr.to_string(), Some(wanted.block_size));
    let (key, value) = (Key::Pool(name.to_owned()), model::Pool::new(name, spec));
    let revision = match store.commit(&[Write::create(key.clone(), &value)]).await {
        Ok(revisions) => revisions.into_iter().next(),
        Err(StoreError::Conflict(_)) => None,
        Err(error) => return Err(error.into()),
    };
    // The name settles a race between agents. One with a writer that uses another name shows only now.
    let pools = pools_of_family(store, wanted.family()).await?;
    let overlapped = pools.iter().any(|(other, cidr)| *other != key && overlap(*cidr, wanted.cidr));
    match revision {
        Some(revision) if overlapped => {
            store.commit(&[Stored { key, value, revision }.delete()]).await?;
            // The rival may be yielding to ours at the same moment.
            if pools_of_family(store, wanted.family()).await?.is_empty() { Err(Error::Contention) } else { Ok(false) }
        }
        None if pools.is_empty() => {
            Err(unusable(format!("it exists, but not as an {} pool; repair or delete it", wanted.family())))
        }
        revision => Ok(revision.is_some()),
    }
}

/// A pool with a faulty selector or block size counts: an operator meant it to be the family's.
async fn pools_of_family(store: &Store, family: Family) -> Result<Vec<(Key, IpNetwork)>, StoreError> {
    let entries = store.list(Scope::Pools, Detail::Values).await?;
    let stored = entries.iter().filter_map(|entry| entry.parse::<model::Pool>().ok());
    let cidrs = stored.filter_map(|pool| Some((pool.key, parse_cidr(&pool.value.spec.cidr)?)));
    Ok(cidrs.filter(|(_, cidr)| Family::of(cidr.ip()) == family).collect())
}

/// The pool that holds all of `subnet`, or none if a pool for it could be created.
pub(crate) fn enclosing_pool(pools: &[Pool], subnet: IpNetwork) -> Result<Option<&Pool>, Error> {
    let holders = pools.iter().filter(|pool| covers(pool.cidr, subnet));
    match (holders.min_by_key(|pool| pool.refusal().is_some()), pools.iter().find(|pool| overlap(pool.cidr, subnet))) {
        (None, Some(rival)) => Err(overlap_error(subnet, rival)),
        (holder, _) => Ok(holder),
    }
}

pub(crate) fn name_for(cidr: IpNetwork) -> String {
    format!("{NAME_PREFIX}{}", cidr.to_string().replace(['.', ':', '/'], "-"))
}

fn overlap_error(subnet: IpNetwork, rival: &Pool) -> Error {
    Error::PoolOverlap { subnet, pool: rival.name.clone(), cidr: rival.cidr }
}

async fn list(store: &Store) -> Result<Vec<Pool>, StoreError> {
    Ok(store.list(Scope::Pools, Detail::Values).await?.iter().filter_map(|entry| Pool::parse(entry).ok()).collect())
}

fn spec(cidr: IpNetwork, usage: PoolUse) -> PoolSpec {
    let routed = usage == PoolUse::Pods;
    let needs_nat = match cidr {
        IpNetwork::V4(_) => true,
        IpNetwork::V6(cidr) => cidr.ip().is_unique_local(),
    };
    PoolSpec {
        cidr: cidr.to_string(),
        block_size: Some(default_block_size(cidr)),
        ipip_mode: Some("Never".to_owned()),
        vxlan_mode: Some(if routed { "Always" } else { "Never" }.to_owned()),
        nat_outgoing: routed && needs_nat,
        node_selector: Some("all()".to_owned()),
        allowed_uses: if routed { vec!["Workload".into(), "Tunnel".into()] } else { vec!["Workload".into()] },
        assignment_mode: Some(if routed { "Automatic" } else { "Manual" }.to_owned()),
        ..PoolSpec::default()
    }
}
