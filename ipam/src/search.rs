//! Looking beyond a node's own blocks. These are the only reads that grow with the cluster.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;

use ipnetwork::IpNetwork;
use jiff::Timestamp;
use tortie_datastore::model::Block;
use tortie_datastore::{Detail, Error as StoreError, Key, Scope, Store, Stored};

use crate::address::{enclosing, overlap, span};
use crate::need::Source;
use crate::{Error, Need, block};

/// Where an address is to be had.
pub(crate) enum Find {
    Unclaimed(IpNetwork),
    /// The node's own, but its affinity object is gone.
    Forgotten(Stored<Block>),
    /// Empty, so it can be taken over.
    Idle(Stored<Block>),
    Borrowable(Stored<Block>),
}

pub(crate) struct Searcher<'a> {
    pub node: &'a str,
    /// The blocks that the node has, or has begun to claim.
    pub affine: Vec<IpNetwork>,
    /// Why the node may not have another block, as a fix.
    pub claims_barred: Option<&'static str>,
    pub may_borrow: bool,
    /// After a lost race, rivals must not meet again at the next free block.
    pub scatter: bool,
}

impl Searcher<'_> {
    pub async fn search(&self, store: &Store, need: &Need) -> Result<Find, Error> {
        if let Some((address, source)) = need.fixed.zip(need.sources.first()) {
            return self.search_fixed(store, source, address).await;
        }
        match self.search_unclaimed(store, need).await? {
            Some(cidr) => Ok(Find::Unclaimed(cidr)),
            None => self.search_existing(store, need).await,
        }
    }

    pub async fn search_unclaimed(&self, store: &Store, need: &Need) -> Result<Option<IpNetwork>, StoreError> {
        if self.claims_barred.is_some() {
            return Ok(None);
        }
        Ok(self.unclaimed_among(need, &existing_blocks(store).await?))
    }

    pub fn unclaimed_among(&self, need: &Need, existing: &[IpNetwork]) -> Option<IpNetwork> {
        need.sources.iter().find_map(|source| self.unclaimed_block(source, existing))
    }

    async fn search_fixed(&self, store: &Store, source: &Source, address: IpAddr) -> Result<Find, Error> {
        let refuse = |reason: String| Error::Unassignable { address, reason };
        let aligned = enclosing(address, source.block_size).unwrap_or(address.into());
        let mut found = store.get::<Block>(&Key::Block(aligned)).await?;
        if found.is_none() {
            let existing = existing_blocks(store).await?;
            let Some(cidr) = existing.iter().find(|cidr| cidr.contains(address)) else {
                let unclaimed = self.unclaimed_block(source, &existing).map(Find::Unclaimed);
                return unclaimed.ok_or_else(|| refuse(format!("{aligned} overlaps an older block; ask for another")));
            };
            found = store.get(&Key::Block(*cidr)).await?;
        }
        let stored = found.ok_or(StoreError::Conflict(Key::Block(aligned)))?;
        if block::free(&stored.value, &source.usable).next().is_none() {
            return Err(match block::allocation(&stored.value, address) {
                Some(allocation) => Error::Taken { address, allocation: Some(Box::new(allocation)) },
                None => refuse("its block does not list it as free; ask for another".to_owned()),
            });
        }
        match self.verdict(&stored.value, Timestamp::now()) {
            Verdict::Own => Ok(Find::Forgotten(stored)),
            Verdict::TakeOver => Ok(Find::Idle(stored)),
            Verdict::Borrow => Ok(Find::Borrowable(stored)),
            Verdict::Withheld => Err(refuse(format!(
                "its block belongs to {:?} and may not be borrowed from; run the pod there, or turn strictAffinity off",
                stored.value.affinity.unwrap_or_default()
            ))),
        }
    }

    fn unclaimed_block(&self, source: &Source, existing: &[IpNetwork]) -> Option<IpNetwork> {
        // A block left from another block size rules out every new block that it touches.
        let widened = existing.iter().filter_map(|old| enclosing(old.ip(), old.prefix().min(source.block_size)));
        let mut open = source.usable.clone();
        open.remove(widened);
        enclosing(open.first_from(self.start(source, existing))?, source.block_size)
    }

    /// A node's blocks follow one another, the first node starts at the bottom, and the others spread out.
    fn start(&self, source: &Source, existing: &[IpNetwork]) -> u128 {
        let (first, last) = span(source.cidr);
        let in_pool = |cidr: &&IpNetwork| overlap(**cidr, source.cidr);
        let own = self.affine.iter().filter(in_pool).min_by_key(|cidr| existing.contains(cidr));
        match own {
            _ if self.scatter => fastrand::u128(first..=last),
            Some(own) => span(*own).0,
            None if !existing.iter().any(|cidr| in_pool(&cidr)) => first,
            None => {
                let mut hasher = DefaultHasher::new();
                self.node.hash(&mut hasher);
                fastrand::Rng::with_seed(hasher.finish()).u128(first..=last)
            }
        }
    }

    async fn search_existing(&self, store: &Store, need: &Need) -> Result<Find, Error> {
        let mut tally = Tally { in_use: vec![0; need.sources.len()], corrupt: Vec::new(), withheld: false };
        let mut roomiest: Option<(usize, Stored<Block>)> = None;
        let mut scan = store.scan(Scope::Blocks, Detail::Values);
        while let Some(page) = scan.next_page().await? {
            for entry in page.iter().filter(|entry| matches!(entry.key, Key::Block(cidr) if need.touches(cidr))) {
                let Ok(stored) = entry.parse::<Block>().map_err(|error| tally.corrupt.push(error)) else { continue };
                tally.count(need, &stored.value);
                let room = |source: &Source| block::free(&stored.value, &source.usable).count();
                let Some(source) = need.sources.iter().find(|source| room(source) > 0) else { continue };
                match self.verdict(&stored.value, Timestamp::now()) {
                    Verdict::Own => return Ok(Find::Forgotten(stored)),
                    Verdict::TakeOver => return Ok(Find::Idle(stored)),
                    Verdict::Withheld => tally.withheld = true,
                    Verdict::Borrow if roomiest.as_ref().is_some_and(|(most, _)| *most >= room(source)) => {}
                    Verdict::Borrow => roomiest = Some((room(source), stored)),
                }
            }
        }
        tally.corrupt.iter().for_each(|error| log::warn!("{error}"));
        roomiest.map(|(_, stored)| Find::Borrowable(stored)).ok_or_else(|| self.exhausted(need, &tally))
    }

    /// What may be done with a block that has room.
    fn verdict(&self, found: &Block, now: Timestamp) -> Verdict {
        let node = block::node(found);
        let for_pods = node.is_some() || block::is_unowned(found);
        let may_borrow = self.may_borrow && for_pods;
        let spare = may_borrow && block::is_freshly_claimed(found, now);
        if node == Some(self.node) {
            Verdict::Own
        } else if for_pods && block::is_empty(found) && self.claims_barred.is_none() && !spare {
            Verdict::TakeOver
        } else if may_borrow {
            Verdict::Borrow
        } else {
            Verdict::Withheld
        }
    }

    fn exhausted(&self, need: &Need, tally: &Tally) -> Error {
        let describe = |(source, in_use): (&Source, &usize)| {
            let usable = source.usable.size();
            format!("pool {:?} ({}) has {in_use} of {usable} usable addresses in use", source.pool, source.cidr)
        };
        let pools = need.sources.iter().zip(&tally.in_use).map(describe);
        let usage: Vec<String> = pools.chain(tally.corrupt.iter().take(3).map(StoreError::to_string)).collect();
        let fix = match self.claims_barred {
            Some(fix) => fix,
            None if tally.withheld && !self.may_borrow => {
                "the rest are in other nodes' blocks: add a pool, or turn strictAffinity off"
            }
            None => "add a pool, or delete pods",
        };
        Error::Exhausted { usage: usage.join(", "), fix }
    }
}

enum Verdict {
    Own,
    TakeOver,
    Borrow,
    Withheld,
}

/// What a search saw, for the message if it finds nothing.
struct Tally {
    in_use: Vec<usize>,
    corrupt: Vec<StoreError>,
    withheld: bool,
}

impl Tally {
    fn count(&mut self, need: &Need, found: &Block) {
        for (source, in_use) in need.sources.iter().zip(&mut self.in_use) {
            *in_use += block::owners(found).filter(|(address, _)| source.usable.contains(*address)).count();
        }
    }
}

/// Compare-and-swap cannot see that blocks of two sizes overlap, as they may after a pool is re-created. Asking this
/// between reading an unused block and first writing to it means that the later of any two sees the earlier.
pub(crate) async fn overlaps_another(store: &Store, cidr: IpNetwork) -> Result<bool, StoreError> {
    Ok(existing_blocks(store).await?.into_iter().any(|other| other != cidr && overlap(other, cidr)))
}

pub(crate) async fn existing_blocks(store: &Store) -> Result<Vec<IpNetwork>, StoreError> {
    let mut cidrs = Vec::new();
    let mut scan = store.scan(Scope::Blocks, Detail::Keys);
    while let Some(page) = scan.next_page().await? {
        cidrs.extend(page.iter().filter_map(|entry| if let Key::Block(cidr) = entry.key { Some(cidr) } else { None }));
    }
    Ok(cidrs)
}
