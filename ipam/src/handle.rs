//! Handles: the index from a holder to the blocks that hold its addresses.

use ipnetwork::IpNetwork;
use tortie_datastore::model::{Block, Handle};
use tortie_datastore::{Change, Error as StoreError, Key, Revision, Store, Write};

use crate::{block, parse_cidr};

/// A handle being brought into line with its blocks.
pub(crate) struct HandleEdit {
    id: String,
    value: Handle,
    revision: Option<Revision>,
    changed: bool,
}

impl HandleEdit {
    /// A corrupt handle reads as an empty one, and is replaced: the blocks hold the truth.
    pub async fn read(store: &Store, id: &str) -> Result<Self, StoreError> {
        let entry = store.entry(&Key::Handle(id.to_owned())).await?;
        let parsed = entry.as_ref().map(|entry| entry.parse::<Handle>().inspect_err(|error| log::warn!("{error}")));
        let changed = matches!(parsed, Some(Err(_)));
        let value = parsed.and_then(Result::ok).map(|stored| stored.value).unwrap_or_default();
        Ok(Self { id: id.to_owned(), value, revision: entry.map(|entry| entry.revision), changed })
    }

    /// Saves a read, as nearly every ADD's handle is new. If this one is not, the write conflicts.
    pub fn presumed_new(id: &str) -> Self {
        Self { id: id.to_owned(), value: Handle::default(), revision: None, changed: false }
    }

    pub fn blocks(&self) -> impl Iterator<Item = IpNetwork> {
        self.value.block.keys().filter_map(|cidr| parse_cidr(cidr))
    }

    /// Counts afresh rather than adding or subtracting, so that repeating an interrupted change is harmless.
    pub fn recount(&mut self, cidr: IpNetwork, block: Option<&Block>) {
        let count = self.count(block);
        let name = cidr.to_string();
        let before = if count == 0 { self.value.block.remove(&name) } else { self.value.block.insert(name, count) };
        self.changed |= before != Some(count).filter(|count| *count > 0);
    }

    /// A release only lowers a count. Its view of a block that it does not write may predate another release.
    pub fn lower(&mut self, cidr: IpNetwork, block: Option<&Block>) {
        if self.value.block.get(&cidr.to_string()).is_some_and(|listed| *listed == 0 || *listed > self.count(block)) {
            self.recount(cidr, block);
        }
    }

    /// For the reserve's handle, which would otherwise be written with every pod.
    pub fn raise(&mut self, cidr: IpNetwork, block: Option<&Block>) {
        if self.value.block.get(&cidr.to_string()).is_none_or(|listed| *listed < self.count(block)) {
            self.recount(cidr, block);
        }
    }

    /// The same.
    pub fn drop_if_unused(&mut self, cidr: IpNetwork, block: &Block) {
        if self.count(Some(block)) == 0 {
            self.recount(cidr, Some(block));
        }
    }

    fn count(&self, block: Option<&Block>) -> u64 {
        block.into_iter().flat_map(block::owners).filter(|(_, owner)| owner.handle() == Some(&self.id)).count() as u64
    }

    pub fn into_write(self) -> Option<Write> {
        let key = Key::Handle(self.id);
        if !self.changed {
            None
        } else if self.value.block.is_empty() {
            self.revision.map(|revision| Write { key, change: Change::Delete(revision) })
        } else {
            Some(Write::replace(key, &self.value, self.revision))
        }
    }
}
