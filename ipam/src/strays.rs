//! Handles and affinities that lead to nothing. A crash between two writes leaves them, and they hold no address.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use tortie_datastore::model::{Block, Handle};
use tortie_datastore::{Change, Detail, Entry, Error as StoreError, Key, Scope, Store, Write};

use crate::query::Blocks;
use crate::{Reclaimed, block, is_locked, parse_cidr};

/// Any more wait for a later sweep.
const MOST_SUSPECTS: usize = 5_000;

/// Those that the last sweep found, with their versions.
#[derive(Default)]
pub struct Strays(BTreeMap<Key, String>);

impl Strays {
    /// Deletes each stray that has not changed since the last sweep, and notes the others. An ADD writes its handle and
    /// affinity before the block, so leave more time between sweeps than an ADD can take.
    pub async fn sweep(&mut self, store: &Store, done: &mut Reclaimed) -> Result<(), StoreError> {
        let suspects = suspects(store).await?;
        let earlier = std::mem::take(&mut self.0);
        for entry in suspects {
            if earlier.get(&entry.key) != Some(&entry.revision.version) {
                self.0.insert(entry.key, entry.revision.version);
            } else if leads_nowhere(store, &entry.key).await? && !is_locked(store).await? {
                let write = [Write { key: entry.key, change: Change::Delete(entry.revision) }];
                match store.commit(&write).await {
                    Ok(_) => done.count_deletion(&write[0]),
                    Err(StoreError::Conflict(_)) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }
}

/// The objects that no block refers to. Only a hash of each reference is kept, since there is one for every pod.
async fn suspects(store: &Store) -> Result<Vec<Entry>, StoreError> {
    let (hasher, mut referred) = (RandomState::new(), HashSet::new());
    let mut scan = store.scan(Scope::Blocks, Detail::Values);
    while let Some(page) = scan.next_page().await? {
        for stored in page.iter().filter_map(|entry| entry.parse::<Block>().ok()) {
            referred.extend(references(&stored.value).map(|key| hasher.hash_one(key)));
        }
    }
    let mut suspects = Vec::new();
    for scope in [Scope::AllAffinities, Scope::Handles] {
        let mut scan = store.scan(scope, Detail::Keys);
        while let Some(page) = scan.next_page().await? {
            suspects.extend(page.into_iter().filter(|entry| !referred.contains(&hasher.hash_one(&entry.key))));
            suspects.truncate(MOST_SUSPECTS);
        }
    }
    Ok(suspects)
}

fn references(found: &Block) -> impl Iterator<Item = Key> {
    let affinity = block::node(found).map(|node| Key::Affinity { node: node.to_owned(), block: found.cidr });
    block::owners(found).filter_map(|(_, owner)| Some(Key::Handle(owner.handle()?.to_owned()))).chain(affinity)
}

/// By a fresh read of the blocks that the object names. A corrupt block may still refer to it.
async fn leads_nowhere(store: &Store, key: &Key) -> Result<bool, StoreError> {
    let cidrs = match key {
        Key::Affinity { block, .. } => [*block].into(),
        _ => {
            let handle = store.entry(key).await?.and_then(|entry| entry.parse::<Handle>().ok());
            handle.iter().flat_map(|stored| stored.value.block.keys()).filter_map(|cidr| parse_cidr(cidr)).collect()
        }
    };
    let blocks = Blocks::read(store, cidrs).await?;
    let is_referred = blocks.found.values().any(|stored| references(&stored.value).any(|found| found == *key));
    Ok(!is_referred && blocks.corrupt.is_empty())
}
