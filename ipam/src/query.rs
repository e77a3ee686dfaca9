//! Reading what is allocated.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::stream::{self, StreamExt, TryStreamExt};
use ipnetwork::IpNetwork;
use tortie_datastore::model::Block;
use tortie_datastore::moving::Standing;
use tortie_datastore::{Error as StoreError, Key, Store, Stored};

use crate::handle::HandleEdit;
use crate::{Allocation, Release, block, survey};

const READS_AT_ONCE: usize = 16;

/// Some blocks, as they were read. One that is in neither map does not exist.
#[derive(Default)]
pub(crate) struct Blocks {
    pub found: BTreeMap<IpNetwork, Stored<Block>>,
    pub corrupt: BTreeMap<IpNetwork, StoreError>,
}

impl Blocks {
    pub async fn read(store: &Store, cidrs: BTreeSet<IpNetwork>) -> Result<Self, StoreError> {
        let read = |cidr: IpNetwork| async move { Ok((cidr, store.entry(&Key::Block(cidr)).await?)) };
        let mut answers = stream::iter(cidrs).map(read).buffered(READS_AT_ONCE);
        let mut blocks = Self::default();
        while let Some((cidr, entry)) = answers.try_next().await? {
            match entry.map(|entry| entry.parse()) {
                None => {}
                Some(Ok(stored)) => drop(blocks.found.insert(cidr, stored)),
                Some(Err(error)) => {
                    log::warn!("{error}");
                    blocks.corrupt.insert(cidr, error);
                }
            }
        }
        Ok(blocks)
    }

    pub fn get(&self, cidr: IpNetwork) -> Option<&Block> {
        self.found.get(&cidr).map(|stored| &stored.value)
    }

    pub fn allocations(&self) -> impl Iterator<Item = Allocation> {
        self.found.values().flat_map(|stored| block::allocations(&stored.value))
    }
}

/// Whether ClusterInformation says `datastoreReady: false`, as it does during a migration.
pub async fn is_locked(store: &Store) -> Result<bool, StoreError> {
    Ok(Standing::read(store).await?.is_locked)
}

/// Whether the datastore still holds exactly this allocation.
pub async fn is_booked(store: &Store, release: &Release) -> Result<bool, StoreError> {
    let stored = store.get::<Block>(&Key::Block(release.block)).await?;
    Ok(stored.is_some_and(|stored| block::holds(&stored.value, release)))
}

/// The allocations under one handle, on any node.
pub async fn held_by_handle(store: &Store, handle: &str) -> Result<Vec<Allocation>, StoreError> {
    let cidrs = HandleEdit::read(store, handle).await?.blocks().collect();
    let mut blocks = Blocks::read(store, cidrs).await?;
    if let Some((_, error)) = blocks.corrupt.pop_first() {
        return Err(error);
    }
    Ok(blocks.allocations().filter(|allocation| allocation.owner.handle() == Some(handle)).collect())
}

/// The allocations that a node has made in its own blocks. Those it borrowed elsewhere are not among them.
pub async fn held_in_blocks_of(store: &Store, node: &str) -> Result<Vec<Allocation>, StoreError> {
    let cidrs = survey::affinities(store, node).await?.into_keys().collect();
    Ok(Blocks::read(store, cidrs).await?.allocations().filter(|allocation| allocation.node() == Some(node)).collect())
}
