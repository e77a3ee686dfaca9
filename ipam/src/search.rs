//! Looking beyond a node's own blocks. Once none is unclaimed, this reads them all.

use std::net::IpAddr;

use ipnetwork::IpNetwork;
use jiff::Timestamp;
use tortie_datastore::model::Block;
use tortie_datastore::{Detail, Error as StoreError, Key, Scope, Store, Stored};

use crate::address::enclosing;
use crate::need::Source;
use crate::plea::reserved_in;
use crate::vacancy::blocks_around;
use crate::{Error, Need, block};

/// Each is read again and again while its agent is waited for.
const MOST_PLEAS: usize = 8;

/// Where an address is to be had.
pub(crate) enum Find {
    Unclaimed(IpNetwork),
    /// The node's own, but its affinity object is gone.
    Forgotten(Stored<Block>),
    /// Empty, so it can be taken over.
    Idle(Stored<Block>),
    Borrowable(Stored<Block>),
    /// There is none, unless agents give back what they keep in these blocks. If they do not, this is the error.
    Reserved(Vec<Stored<Block>>, Box<Error>),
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

    async fn search_fixed(&self, store: &Store, source: &Source, address: IpAddr) -> Result<Find, Error> {
        let refuse = |reason: String| Error::Unassignable { address, reason };
        let aligned = enclosing(address, source.block_size).unwrap_or(address.into());
        let mut found = store.get::<Block>(&Key::Block(aligned)).await?;
        if found.is_none() {
            let existing = blocks_around(store, address, None).await?;
            let Some(cidr) = existing.iter().find(|cidr| cidr.contains(address)) else {
                let unclaimed = self.unclaimed_block(source, &existing).map(Find::Unclaimed);
                return unclaimed.ok_or_else(|| refuse(format!("{aligned} overlaps an older block; ask for another")));
            };
            found = store.get(&Key::Block(*cidr)).await?;
        }
        let stored = found.ok_or(StoreError::Conflict(Key::Block(aligned)))?;
        if block::free(&stored.value, &source.usable).next().is_none() {
            let refusal = match block::allocation(&stored.value, address) {
                Some(allocation) => Error::Taken { address, allocation: Some(Box::new(allocation)) },
                None => refuse("its block does not list it as free; ask for another".to_owned()),
            };
            return self.plea_or(refusal, stored, source);
        }
        match self.verdict(&stored.value, Timestamp::now()) {
            Verdict::Own => Ok(Find::Forgotten(stored)),
            Verdict::TakeOver => Ok(Find::Idle(stored)),
            Verdict::Borrow => Ok(Find::Borrowable(stored)),
            Verdict::Withheld => {
                let reason = format!(
                    "its block belongs to {:?} and may not be borrowed from; run the pod there, or turn strictAffinity off",
                    stored.value.affinity.as_deref().unwrap_or_default()
                );
                self.plea_or(refuse(reason), stored, source)
            }
        }
    }

    fn plea_or(&self, refusal: Error, stored: Stored<Block>, source: &Source) -> Result<Find, Error> {
        if self.is_worth_a_plea(&stored.value, source) {
            Ok(Find::Reserved(vec![stored], Box::new(refusal)))
        } else {
            Err(refusal)
        }
    }

    /// Whether the block would have an address for us, were no agent keeping any.
    fn is_worth_a_plea(&self, found: &Block, source: &Source) -> bool {
        if reserved_in(found).next().is_none() {
            return false;
        }
        let mut without = found.clone();
        reserved_in(found).for_each(|held| _ = block::give_back(&mut without, &held.release()));
        block::free(&without, &source.usable).next().is_some()
            && !matches!(self.verdict(&without, Timestamp::now()), Verdict::Withheld)
    }

    async fn search_existing(&self, store: &Store, need: &Need) -> Result<Find, Error> {
        let mut tally =
            Tally { in_use: vec![0; need.sources.len()], corrupt: Vec::new(), withheld: false, reserves: Vec::new() };
        let mut roomiest: Option<(usize, Stored<Block>)> = None;
        let mut scan = store.scan(Scope::Blocks, Detail::Values);
        while let Some(page) = scan.next_page().await? {
            for entry in page.iter().filter(|entry| matches!(entry.key, Key::Block(cidr) if need.touches(cidr))) {
                let Ok(stored) = entry.parse::<Block>().map_err(|error| tally.corrupt.push(error)) else { continue };
                tally.count(need, &stored.value);
                if tally.reserves.len() < MOST_PLEAS
                    && need.sources.iter().any(|it| self.is_worth_a_plea(&stored.value, it))
                {
                    tally.reserves.push(stored.clone());
                }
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
        match (roomiest, self.exhausted(need, &tally)) {
            (Some((_, stored)), _) => Ok(Find::Borrowable(stored)),
            (None, refusal) if tally.reserves.is_empty() => Err(refusal),
            (None, refusal) => Ok(Find::Reserved(tally.reserves, Box::new(refusal))),
        }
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
        let keepers = tally.reserves.iter().take(3).filter_map(|stored| reserved_in(&stored.value).next());
        let keepers = keepers.map(|held| format!("some are in {}", held.describe_holder()));
        let usage: Vec<String> =
            pools.chain(keepers).chain(tally.corrupt.iter().take(3).map(StoreError::to_string)).collect();
        let fix = match self.claims_barred {
            _ if !tally.reserves.is_empty() => "start that node's agent, which gives them back, or add a pool",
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
    reserves: Vec<Stored<Block>>,
}

impl Tally {
    fn count(&mut self, need: &Need, found: &Block) {
        for (source, in_use) in need.sources.iter().zip(&mut self.in_use) {
            *in_use += block::owners(found).filter(|(address, _)| source.usable.contains(*address)).count();
        }
    }
}
