//! Giving addresses back.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use futures_util::try_join;
use ipnetwork::IpNetwork;
use tortie_datastore::model::Block;
use tortie_datastore::{Error as StoreError, Store, Stored, Write};

use crate::handle::HandleEdit;
use crate::query::Blocks;
use crate::retry::Retry;
use crate::{Error, Release, block};

/// Frees each allocation that is still exactly as named, and makes sure that none named can appear later.
/// Safe to repeat. Returns the corrupt blocks, whose releases are still owed.
pub async fn release(store: &Store, releases: &[Release]) -> Result<Vec<IpNetwork>, Error> {
    let mut corrupt = Vec::new();
    // Each release may write a block and a handle.
    for batch in releases.chunks(Store::MAX_WRITES / 2) {
        let mut retry = Retry::default();
        loop {
            match release_once(store, batch).await {
                Ok(skipped) => break corrupt.extend(skipped),
                Err(StoreError::Conflict(_)) => retry.after_conflict().await?,
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(corrupt)
}

/// Brings a handle that a crash left counting too many back into line with its blocks, and removes it if they hold
/// nothing of its. No assignment under it may be in flight.
pub async fn recount_handle(store: &Store, id: &str) -> Result<(), StoreError> {
    let mut handle = HandleEdit::read(store, id).await?;
    let cidrs: BTreeSet<IpNetwork> = handle.blocks().collect();
    let blocks = Blocks::read(store, cidrs.clone()).await?;
    for cidr in cidrs.into_iter().filter(|cidr| !blocks.corrupt.contains_key(cidr)) {
        handle.lower(cidr, blocks.get(cidr));
    }
    store.commit(handle.into_write().as_slice()).await.map(drop)
}

async fn release_once(store: &Store, releases: &[Release]) -> Result<Vec<IpNetwork>, StoreError> {
    let ids: BTreeSet<&str> = releases.iter().map(|release| release.handle.as_str()).collect();
    let (mut blocks, handles) = try_join!(
        Blocks::read(store, releases.iter().map(|release| release.block).collect()),
        try_join_all(ids.iter().map(|id| HandleEdit::read(store, id))),
    )?;
    // Blocks go first: a handle may count too many addresses, never too few.
    let mut writes: Vec<Write> = blocks.found.values_mut().filter_map(|stored| apply(stored, releases)).collect();
    for (id, mut handle) in ids.into_iter().zip(handles) {
        for release in releases.iter().filter(|release| release.handle == id) {
            if !blocks.corrupt.contains_key(&release.block) {
                handle.lower(release.block, blocks.get(release.block));
            }
        }
        writes.extend(handle.into_write());
    }
    store.commit(&writes).await?;
    Ok(blocks.corrupt.into_keys().collect())
}

fn apply(stored: &mut Stored<Block>, releases: &[Release]) -> Option<Write> {
    let cidr = stored.value.cidr;
    let mut changed = false;
    for release in releases.iter().filter(|release| release.block == cidr) {
        // Until the block has moved past the stamp, a write that timed out may yet land. Any write shuts it out.
        let may_land = stored.value.sequence_number <= release.stamp;
        changed |= block::give_back(&mut stored.value, release) || may_land;
    }
    changed.then(|| {
        block::advance(&mut stored.value);
        if block::is_unowned(&stored.value) && block::is_empty(&stored.value) {
            stored.delete()
        } else {
            stored.update()
        }
    })
}
