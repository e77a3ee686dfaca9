//! What a deleted node leaves behind, and giving it back to the pools.

use std::collections::BTreeSet;
use std::ops::AddAssign;

use futures_util::future::try_join_all;
use ipnetwork::IpNetwork;
use tortie_datastore::model::{Affinity, AffinityState, Block};
use tortie_datastore::{Change, Error as StoreError, Key, Store, Stored, Write};

use crate::handle::HandleEdit;
use crate::query::Blocks;
use crate::survey::{self, Affinities};
use crate::{Allocation, block};

/// Calico keeps some addresses of each Windows node's block under it.
const WINDOWS_HANDLE: &str = "windows-reserved-ipam-handle";

/// A node's blocks and addresses, at the revisions that they were read at.
///
/// Read it, then make sure that the node is gone, then [`reclaim`](Self::reclaim) it. A node that has come back and
/// taken an address in between makes that fail.
pub struct Estate {
    node: String,
    affinities: Affinities,
    blocks: Blocks,
}

/// How many objects of each kind were freed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reclaimed {
    pub addresses: u64,
    pub blocks: u64,
    pub affinities: u64,
    pub handles: u64,
}

impl AddAssign for Reclaimed {
    fn add_assign(&mut self, more: Self) {
        self.addresses += more.addresses;
        self.blocks += more.blocks;
        self.affinities += more.affinities;
        self.handles += more.handles;
    }
}

impl Estate {
    /// `named_in` are the blocks that name the node. Nothing else leads to those that it has borrowed from.
    pub async fn read(store: &Store, node: &str, mut named_in: BTreeSet<IpNetwork>) -> Result<Self, StoreError> {
        let affinities = survey::affinities(store, node).await?;
        named_in.extend(affinities.keys());
        Ok(Self { node: node.to_owned(), affinities, blocks: Blocks::read(store, named_in).await? })
    }

    /// The addresses that would be freed.
    pub fn allocations(&self) -> impl Iterator<Item = Allocation> {
        self.blocks.found.values().flat_map(|stored| held_by(&self.node, &stored.value))
    }

    /// Frees the addresses and gives up the blocks, one block at a time, adding to `done` as it goes. A block that
    /// other nodes have borrowed from stays, with no owner, until its last address is released.
    pub async fn reclaim(mut self, store: &Store, done: &mut Reclaimed) -> Result<(), StoreError> {
        for (cidr, stored) in self.blocks.found {
            reclaim_block(store, &self.node, stored, self.affinities.remove(&cidr), done).await?;
        }
        for (_, affinity) in self.affinities.iter().filter(|(cidr, _)| !self.blocks.corrupt.contains_key(cidr)) {
            store.commit(&[affinity.delete()]).await?;
            done.affinities += 1;
        }
        self.blocks.corrupt.into_values().next().map_or(Ok(()), Err)
    }
}

fn held_by<'a>(node: &'a str, found: &'a Block) -> impl Iterator<Item = Allocation> + 'a {
    block::allocations(found).filter(move |allocation| match allocation.node() {
        // A virtual machine keeps its address from one node to the next.
        Some(holder) => holder == node && allocation.owner.attribute("vmi-name").is_none(),
        None => allocation.owner.handle() == Some(WINDOWS_HANDLE) && block::node(found) == Some(node),
    })
}

/// In Calico's order: the affinity is marked, then the block is written, and only then do its indexes go.
async fn reclaim_block(
    store: &Store,
    node: &str,
    mut stored: Stored<Block>,
    mut affinity: Option<Stored<Affinity>>,
    done: &mut Reclaimed,
) -> Result<(), StoreError> {
    let held: Vec<Allocation> = held_by(node, &stored.value).collect();
    let ids: BTreeSet<&str> = held.iter().filter_map(|allocation| allocation.owner.handle()).collect();
    let mut handles = Vec::new();
    for some in Vec::from_iter(ids).chunks(Store::MAX_WRITES) {
        handles.extend(try_join_all(some.iter().map(|id| HandleEdit::read(store, id))).await?);
    }
    let owned = block::node(&stored.value) == Some(node);
    if owned || !held.is_empty() {
        let mark = affinity.as_mut().map(|affinity| {
            affinity.value.state = AffinityState::PendingDeletion;
            affinity.update()
        });
        let writes: Vec<Write> = mark.into_iter().chain([vacate(&mut stored, &held, owned)]).collect();
        let revisions = store.commit(&writes).await?;
        if let Some((affinity, revision)) = affinity.as_mut().zip(revisions.into_iter().next()) {
            affinity.revision = revision;
        }
        done.addresses += held.len() as u64;
        done.blocks += u64::from(owned);
    }
    let lowered = handles.into_iter().filter_map(|mut handle| {
        handle.lower(stored.value.cidr, Some(&stored.value));
        handle.into_write()
    });
    for writes in lowered.chain(affinity.as_ref().map(Stored::delete)).collect::<Vec<_>>().chunks(Store::MAX_WRITES) {
        store.commit(writes).await?;
        writes.iter().for_each(|write| done.count_deletion(write));
    }
    Ok(())
}

fn vacate(stored: &mut Stored<Block>, held: &[Allocation], owned: bool) -> Write {
    let found = &mut stored.value;
    for allocation in held {
        block::give_back(found, &allocation.release());
    }
    if owned {
        block::disown(found);
    }
    block::advance(found);
    if block::is_unowned(found) && block::is_empty(found) { stored.delete() } else { stored.update() }
}

impl Reclaimed {
    pub(crate) fn count_deletion(&mut self, write: &Write) {
        match (&write.key, &write.change) {
            (Key::Handle(_), Change::Delete(_)) => self.handles += 1,
            (Key::Affinity { .. }, Change::Delete(_)) => self.affinities += 1,
            _ => {}
        }
    }
}
