//! A node giving back a block that it has no use for.

use futures_util::try_join;
use ipnetwork::IpNetwork;
use tortie_datastore::model::Block;
use tortie_datastore::{Key, Store};

use crate::{Error, block, claim, is_locked, survey};

/// Deletes one of the node's blocks if it is empty and still at this sequence number. Returns whether it did.
///
/// Where nodes may not claim blocks, an operator has handed them out, and they stay.
pub async fn give_up_block(store: &Store, node: &str, cidr: IpNetwork, sequence_number: u64) -> Result<bool, Error> {
    let key = Key::Block(cidr);
    let (stored, config, locked) =
        try_join!(store.get::<Block>(&key), store.entry(&Key::IpamConfig), is_locked(store))?;
    let may_claim_again = config.is_none_or(|entry| survey::parse_config(&entry).auto_allocate_blocks);
    let is_idle = |found: &Block| {
        block::node(found) == Some(node) && block::is_empty(found) && found.sequence_number == sequence_number
    };
    match stored.filter(|stored| is_idle(&stored.value) && may_claim_again && !locked) {
        Some(stored) => claim::evict(store, &stored).await.map(|()| true),
        None => Ok(false),
    }
}
