//! Which node a block belongs to: claiming one, taking one over, and finishing what a crash interrupted.
//!
//! The writes follow Calico's order, so that either program can race the other or pick up after it.

use ipnetwork::IpNetwork;
use jiff::Timestamp;
use tortie_datastore::model::{Affinity, AffinityState, Block};
use tortie_datastore::{Error as StoreError, Key, Revision, Store, Stored, Write};

use crate::survey::parse_affinity;
use crate::{Error, block};

/// Creates a block for `node`. Creating it is what decides a race.
pub(crate) async fn claim(
    store: &Store,
    node: &str,
    cidr: IpNetwork,
    leftover: Option<&Stored<Affinity>>,
) -> Result<(), Error> {
    let fresh = block::new(cidr, node, Timestamp::now());
    settle(store, node, fresh, None, leftover).await
}

/// Confirms a block that names `node`, but whose affinity is missing or unconfirmed.
pub(crate) async fn resume(
    store: &Store,
    node: &str,
    stored: &Stored<Block>,
    affinity: Option<&Stored<Affinity>>,
) -> Result<(), Error> {
    // Writing the block defeats a takeover that is under way.
    let mut touched = stored.value.clone();
    block::advance(&mut touched);
    settle(store, node, touched, Some(stored.revision.clone()), affinity).await
}

async fn settle(
    store: &Store,
    node: &str,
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
        Write::replace(block_key, &value, revision),
    ];
    let [revision, _] = commit(store, writes).await?;
    let value = Affinity { state: AffinityState::Confirmed, ..pending };
    commit(store, [Stored { key: affinity_key, value, revision }.update()]).await.map(drop)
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
