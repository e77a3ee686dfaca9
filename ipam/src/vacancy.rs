//! Finding a block that nobody has claimed.
//!
//! A list of all blocks grows with the cluster. Where the datastore can tell which lie in a small window, a large pool
//! is probed a window at a time instead.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;

use futures_util::future::try_join_all;
use ipnetwork::IpNetwork;
use tortie_datastore::model::Block;
use tortie_datastore::{Error as StoreError, Key, Revision, Store, Stored};

use crate::address::{AddressSet, enclosing, overlap, span};
use crate::need::Source;
use crate::search::Searcher;
use crate::{Family, Need};

/// No block is larger, so one that overlaps another lies in the same window.
const WINDOW_BITS: u8 = 12;
/// A pool of up to this many host bits is searched by the list.
const SMALL_POOL_BITS: u8 = 16;
/// How many windows are read in each round trip. If all are full, the list decides.
const PROBES: [usize; 6] = [1, 1, 2, 4, 4, 4];

impl Searcher<'_> {
    pub async fn search_unclaimed(&self, store: &Store, need: &Need) -> Result<Option<IpNetwork>, StoreError> {
        let mut listed = None;
        for source in need.sources.iter().filter(|_| self.claims_barred.is_none()) {
            if listed.is_none() {
                match self.probe(store, source).await? {
                    Some(cidr) => return Ok(Some(cidr)),
                    None => listed = Some(store.block_cidrs(None).await?),
                }
            }
            if let Some(cidr) = self.unclaimed_block(source, listed.as_deref().unwrap_or_default()) {
                return Ok(Some(cidr));
            }
        }
        Ok(None)
    }

    pub fn unclaimed_among(&self, need: &Need, existing: &[IpNetwork]) -> Option<IpNetwork> {
        need.sources.iter().find_map(|source| self.unclaimed_block(source, existing))
    }

    pub fn unclaimed_block(&self, source: &Source, existing: &[IpNetwork]) -> Option<IpNetwork> {
        let is_first = !existing.iter().any(|cidr| overlap(*cidr, source.cidr));
        first_gap(source, source.usable.clone(), existing, self.start(source, existing, is_first))
    }

    /// Finding nothing proves nothing.
    async fn probe(&self, store: &Store, source: &Source) -> Result<Option<IpNetwork>, StoreError> {
        let is_large = Family::of(source.cidr.ip()).bits() - source.cidr.prefix() > SMALL_POOL_BITS;
        let bottom = enclosing(source.cidr.ip(), source.block_size).filter(|_| is_large && store.reads_windows());
        let Some(bottom) = bottom else { return Ok(None) };
        let is_first = store.entry(&Key::Block(bottom)).await?.is_none();
        let (first, last) = span(source.cidr);
        let anywhere = std::iter::repeat_with(|| fastrand::u128(first..=last));
        let mut starts = [self.start(source, &[], is_first)].into_iter().chain(anywhere);
        for count in PROBES {
            let probes: Vec<u128> = starts.by_ref().take(count).collect();
            let found = try_join_all(probes.into_iter().map(|start| gap_near(store, source, start))).await?;
            if let Some(cidr) = found.into_iter().flatten().next() {
                return Ok(Some(cidr));
            }
        }
        Ok(None)
    }

    /// A node's blocks follow one another, the first node starts at the bottom, and the others spread out.
    fn start(&self, source: &Source, existing: &[IpNetwork], is_first: bool) -> u128 {
        let (first, last) = span(source.cidr);
        let in_pool = self.affine.iter().filter(|cidr| overlap(**cidr, source.cidr));
        match in_pool.min_by_key(|cidr| existing.contains(cidr)) {
            _ if self.scatter => fastrand::u128(first..=last),
            Some(own) => span(*own).0,
            None if is_first => first,
            None => {
                let mut hasher = DefaultHasher::new();
                self.node.hash(&mut hasher);
                fastrand::Rng::with_seed(hasher.finish()).u128(first..=last)
            }
        }
    }
}

fn window_of(address: IpAddr) -> Option<IpNetwork> {
    enclosing(address, Family::of(address).bits() - WINDOW_BITS)
}

async fn gap_near(store: &Store, source: &Source, start: u128) -> Result<Option<IpNetwork>, StoreError> {
    let Some(window) = source.usable.first_from(start).and_then(window_of) else { return Ok(None) };
    let existing = store.blocks_in(window).await?;
    Ok(existing.and_then(|existing| first_gap(source, source.usable.within(window), &existing, start)))
}

fn first_gap(source: &Source, mut open: AddressSet, existing: &[IpNetwork], start: u128) -> Option<IpNetwork> {
    // A block left from another block size rules out every new block that it touches.
    open.remove(existing.iter().filter_map(|old| enclosing(old.ip(), old.prefix().min(source.block_size))));
    enclosing(open.first_from(start)?, source.block_size)
}

/// Compare-and-swap cannot see that blocks of two sizes overlap, as they may after a pool is re-created. Asking this
/// between reading an unused block and first writing to it means that the later of any two sees the earlier.
/// A list as new as the block will do: it is what a call would have seen that read the block then, and paused.
pub(crate) async fn overlaps_another(store: &Store, block: &Stored<Block>) -> Result<bool, StoreError> {
    let cidr = block.value.cidr;
    Ok(blocks_around(store, cidr.ip(), Some(&block.revision))
        .await?
        .into_iter()
        .any(|other| other != cidr && overlap(other, cidr)))
}

/// At least those that could overlap a block with this address.
pub(crate) async fn blocks_around(
    store: &Store,
    address: IpAddr,
    seen: Option<&Revision>,
) -> Result<Vec<IpNetwork>, StoreError> {
    if let Some(window) = window_of(address)
        && let Some(nearby) = store.blocks_in(window).await?
    {
        return Ok(nearby);
    }
    store.block_cidrs(seen).await
}
