//! Taking a range out of use while assignments run.
//!
//! An assignment reads the pools once, and may act on that much later. So whoever closes a pool then deletes or disowns
//! each of its blocks by compare-and-swap, and an assignment reads the pool again before it takes from a block that is
//! new or not its own. Either the closer sees the address, or the assignment sees the closed pool.

use std::net::IpAddr;

use futures_util::try_join;
use tortie_datastore::model::Block;
use tortie_datastore::{Error as StoreError, Key, Store, Stored};

use crate::need::Backing;
use crate::survey::parse_affinity;
use crate::vacancy::overlaps_another;
use crate::{Error, Need, Pool, block, claim};

#[derive(PartialEq)]
pub(crate) enum Admission {
    Open,
    /// The block overlapped another, and has been deleted.
    Evicted,
    PoolClosed(String),
}

/// Whether `node` may take `address` from a block that it has read. One of its own that is in use costs no read.
pub(crate) async fn admit(
    store: &Store,
    node: &str,
    stored: &Stored<Block>,
    need: &Need,
    address: IpAddr,
) -> Result<Admission, Error> {
    let is_new = block::looks_unused(&stored.value);
    if !is_new && block::node(&stored.value) == Some(node) {
        return Ok(Admission::Open);
    }
    let overlaps = async { Ok(is_new && overlaps_another(store, stored).await?) };
    let (overlaps, closed) = try_join!(overlaps, closed_pool(store, need, address))?;
    if overlaps || (is_new && closed.is_some()) {
        claim::evict(store, stored).await?;
    }
    Ok(closed.map_or(if overlaps { Admission::Evicted } else { Admission::Open }, Admission::PoolClosed))
}

pub(crate) fn just_closed(pool: String) -> Error {
    Error::UnusablePool { name: pool, reason: "it has just been disabled, shrunk or deleted; try again".to_owned() }
}

/// The pool that the address was to come from, if it no longer offers it.
async fn closed_pool(store: &Store, need: &Need, address: IpAddr) -> Result<Option<String>, StoreError> {
    let source = need.sources.iter().find(|source| source.usable.contains(address));
    let Some(source) = source.filter(|source| source.backing == Backing::Stored) else { return Ok(None) };
    let pool = store.entry(&Key::Pool(source.pool.clone())).await?.and_then(|entry| Pool::parse(&entry).ok());
    let is_open = pool.is_some_and(|pool| pool.closed.is_none() && pool.cidr.contains(address));
    Ok((!is_open).then(|| source.pool.clone()))
}

/// Shuts out every assignment that has read the block, or fails with a conflict. An empty block is deleted. Any other
/// loses its owner, and goes with its last address. Close the pool first.
pub async fn fence_block(store: &Store, mut stored: Stored<Block>) -> Result<(), Error> {
    if block::is_empty(&stored.value) {
        return claim::evict(store, &stored).await;
    }
    let affinity = match block::node(&stored.value) {
        Some(node) => store.entry(&Key::Affinity { node: node.to_owned(), block: stored.value.cidr }).await?,
        None => None,
    };
    block::disown(&mut stored.value);
    block::advance(&mut stored.value);
    let unlisted = affinity.map(|entry| parse_affinity(&entry).delete());
    Ok(store.commit(&[stored.update()].into_iter().chain(unlisted).collect::<Vec<_>>()).await.map(drop)?)
}
