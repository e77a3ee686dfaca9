//! Getting addresses back from the agents' reserves, when no other is to be had.
//!
//! Only an agent knows which of its reserve it has handed out, so nobody else may free one. The needy mark the block,
//! which every agent watches, and wait.

use std::time::Duration;

use futures_util::future::try_join_all;
use tortie_datastore::model::Block;
use tortie_datastore::{Error as StoreError, Store, Stored};

use crate::holder::{WANTED, is_reserve};
use crate::{Allocation, block};

const LOOKS: u32 = 40;
const PAUSE: Duration = Duration::from_millis(50);

pub(crate) fn reserved_in(found: &Block) -> impl Iterator<Item = Allocation> {
    let reserved = block::owners(found).filter(|(_, owner)| is_reserve(owner));
    reserved.filter_map(|(address, _)| block::allocation(found, address))
}

/// Returns whether an address has left a reserve within two seconds.
pub(crate) async fn plead(store: &Store, blocks: &[Stored<Block>]) -> Result<bool, StoreError> {
    for _ in 0..LOOKS {
        if try_join_all(blocks.iter().map(|before| has_yielded(store, before))).await?.contains(&true) {
            return Ok(true);
        }
        tokio::time::sleep(PAUSE).await;
    }
    Ok(false)
}

async fn has_yielded(store: &Store, before: &Stored<Block>) -> Result<bool, StoreError> {
    let Some(mut stored) = store.get::<Block>(&before.key).await? else { return Ok(true) };
    if reserved_in(&before.value).any(|held| !block::holds(&stored.value, &held.release())) {
        return Ok(true);
    }
    let mut is_marked_now = false;
    for owner in stored.value.attributes.iter_mut().filter(|owner| is_reserve(owner)) {
        is_marked_now |= owner.secondary.insert(WANTED.to_owned(), "true".to_owned()).is_none();
    }
    if !is_marked_now {
        return Ok(false);
    }
    block::advance(&mut stored.value);
    match store.commit(&[stored.update()]).await {
        Ok(_) | Err(StoreError::Conflict(_)) => Ok(false),
        Err(error) => Err(error),
    }
}
