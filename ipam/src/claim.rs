//! Which node a block belongs to: claiming one, taking one over, and finishing what a crash interrupted.
//!
//! The writes follow Calico's order, so that either program can race the other or pick up after it.

use ipnetwork::IpNetwork;
use jiff::Timestamp;
use tortie_datastore::model::{Affinity, AffinityState, Block};
use tortie_datastore::{Error as StoreError, Key, Revision, Store, Stored, Write};

use crate::need::{Backing, Source};
use crate::pool::Pool;
use crate::survey::parse_affinity;
use crate::{Error, block};

/// Creates a block for `node`. Creating it is what decides a race.
pub(crate) async fn claim(
    store: &Store,
    node: &str,
    source: &Source,
    cidr: IpNetwork,
    leftover: Option<&Stored<Affinity>>,
) -> Result<(), Error> {
    let fresh = block::new(cidr, node, Timestamp::now());
    settle(store, node, source, fresh, None, leftover).await
}

/// Confirms a block that names `node`, but whose affinity is missing or unconfirmed.
pub(crate) async fn resume(
    store: &Store,
    node: &str,
    source: &Source,
    stored: &Stored<Block>,
    affinity: Option<&Stored<Affinity>>,
) -> Result<(), Error> {
    // Writing the block defeats a takeover that is under way.
    let mut touched = stored.value.clone();
    block::advance(&mut touched);
    settle(store, node, source, touched, Some(stored.revision.clone()), affinity).await
}

async fn settle(
    store: &Store,
    node: &str,
    source: &Source,
    value: Block,
    revision: Option<Revision>,
    affinity: Option<&Stored<Affinity>>,
) -> Result<(), Error> {
    let (affinity_key, block_key) =
        (Key::Affinity { node: node.to_owned(), block: value.cidr }, Key::Block(value.cidr));
    let pending =
        Affinity { state: AffinityState::Pending, ..affinity.map(|old| old.value.clone()).unwrap_or_default() };
    let writes = [
        Write::replace(affinity_key.clone(), &pending, affinity.map(|old| old.revision.clone())),
        Write::replace(block_key.clone(), &value, revision),
    ];
    let [affinity_revision, block_revision] = commit(store, writes).await?;
    let mut affinity = Stored { key: affinity_key, value: pending, revision: affinity_revision };
    let stored = Stored { key: block_key, value, revision: block_revision };

    // Compare-and-swap cannot see that two blocks of different sizes overlap. They can only come from a pool that was
    // re-created meanwhile, so a block is kept only if its pool still cuts blocks that way after it was written.
    if block::is_empty(&stored.value) && !is_current_cut(store, source, stored.value.cidr).await? {
        store.commit(&[stored.delete(), affinity.delete()]).await?;
        return if stored.value.cidr.prefix() == source.block_size { Err(Error::Contention) } else { Ok(()) };
    }
    affinity.value.state = AffinityState::Confirmed;
    store.commit(&[affinity.update()]).await?;
    Ok(())
}

async fn is_current_cut(store: &Store, source: &Source, cidr: IpNetwork) -> Result<bool, StoreError> {
    if source.backing == Backing::PodCidr {
        return Ok(true);
    }
    let pool = store.entry(&Key::Pool(source.pool.clone())).await?.and_then(|entry| Pool::parse(&entry).ok());
    Ok(pool.is_some_and(|pool| pool.block_size == cidr.prefix() && pool.cidr.contains(cidr.ip())))
}

/// Deletes an empty block so that it can be claimed. It fails if anyone has written to the block since it was read.
pub(crate) async fn evict(store: &Store, stored: &Stored<Block>) -> Result<(), Error> {
    let key = block::node(&stored.value).map(|node| Key::Affinity { node: node.to_owned(), block: stored.value.cidr });
    let entry = match key {
        Some(key) => store.entry(&key).await?,
        None => None,
    };
    let Some(mut affinity) = entry.as_ref().map(parse_affinity) else {
        return commit(store, [stored.delete()]).await.map(drop);
    };
    affinity.value.state = AffinityState::PendingDeletion;
    [affinity.revision, _] = commit(store, [affinity.update(), stored.delete()]).await?;
    commit(store, [affinity.delete()]).await.map(drop)
}

async fn commit<const N: usize>(store: &Store, writes: [Write; N]) -> Result<[Revision; N], Error> {
    let revisions = store.commit(&writes).await?;
    let short = |_| StoreError::Unavailable("the datastore did not confirm every write; try again".to_owned()).into();
    revisions.try_into().map_err(short)
}
