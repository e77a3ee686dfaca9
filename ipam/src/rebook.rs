//! Booking a live address again, after the datastore has lost the write that booked it.

use std::collections::BTreeSet;
use std::io;

use ipnetwork::IpNetwork;
use jiff::Timestamp;
use tortie_datastore::model::{AffinityState, Block};
use tortie_datastore::{Error as StoreError, Key, Store, Stored, Write};

use crate::address::overlap;
use crate::handle::HandleEdit;
use crate::query::Blocks;
use crate::retry::Retry;
use crate::vacancy::blocks_around;
use crate::{Allocation, Error, Holder, Release, block, claim, survey};

/// The allocations in a node's own blocks and in some others, read afresh.
pub struct Bookings(Blocks);

impl Bookings {
    pub async fn read(store: &Store, node: &str, mut blocks: BTreeSet<IpNetwork>) -> Result<Self, StoreError> {
        blocks.extend(survey::affinities(store, node).await?.into_keys());
        Blocks::read(store, blocks).await.map(Self)
    }

    pub fn holds(&self, release: &Release) -> bool {
        self.0.get(release.block).is_some_and(|found| block::holds(found, release))
    }

    /// A corrupt block neither holds nor lacks anything.
    pub fn lacks(&self, release: &Release) -> bool {
        !self.holds(release) && !self.0.corrupt.contains_key(&release.block)
    }

    pub fn allocations(&self) -> impl Iterator<Item = Allocation> {
        self.0.allocations()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Rebooked {
    Already,
    Again {
        displaced: Option<Box<Allocation>>,
    },
    /// The address has gone to another.
    Lost(Box<Allocation>),
}

/// Books exactly the allocation that `release` names, so that the same release frees it later. Reservations and
/// affinity do not apply: the address is in use. `is_stale` may clear another allocation out of the way; it is asked
/// after the block is read, and the write fails if the block has changed since.
pub async fn rebook(
    store: &Store,
    holder: &Holder,
    is_routed: bool,
    release: &Release,
    is_stale: impl AsyncFn(&Allocation) -> io::Result<bool>,
) -> Result<Rebooked, Error> {
    let mut retry = Retry::default();
    loop {
        let round = async {
            let Some(stored) = store.get::<Block>(&Key::Block(release.block)).await? else {
                return recreate_block(store, holder, release).await;
            };
            match block::allocation(&stored.value, release.address) {
                _ if block::holds(&stored.value, release) => Ok(Some(Rebooked::Already)),
                Some(other) if !is_stale(&other).await.map_err(Error::Host)? => {
                    Ok(Some(Rebooked::Lost(Box::new(other))))
                }
                stale => {
                    book(store, holder, is_routed, release, stored, stale.as_ref()).await?;
                    Ok(Some(Rebooked::Again { displaced: stale.map(Box::new) }))
                }
            }
        };
        match round.await {
            Ok(Some(outcome)) => return Ok(outcome),
            Ok(None) => retry.again()?,
            Err(Error::Store(StoreError::Conflict(_))) => retry.after_conflict().await?,
            Err(error) => return Err(error),
        }
    }
}

/// Returns nothing once the block is back.
async fn recreate_block(store: &Store, holder: &Holder, release: &Release) -> Result<Option<Rebooked>, Error> {
    let (address, cidr) = (release.address, release.block);
    let mut in_the_way: BTreeSet<IpNetwork> = blocks_around(store, address, None).await?.into_iter().collect();
    in_the_way.retain(|other| *other != cidr && overlap(*other, cidr));
    let Some(other) = in_the_way.first().copied() else {
        let affinities = survey::affinities(store, &holder.node).await?;
        return claim::claim(store, &holder.node, cidr, affinities.get(&cidr)).await.map(|()| None);
    };
    let taken = Blocks::read(store, in_the_way).await?.allocations().find(|found| found.address == address);
    let reason = format!("block {other} has taken the place of its block {cidr}; delete the pod that has it");
    taken.map(|taken| Some(Rebooked::Lost(Box::new(taken)))).ok_or(Error::Unassignable { address, reason })
}

async fn book(
    store: &Store,
    holder: &Holder,
    is_routed: bool,
    release: &Release,
    mut stored: Stored<Block>,
    stale: Option<&Allocation>,
) -> Result<(), Error> {
    if block::node(&stored.value) == Some(&holder.node) {
        let affinity = survey::affinities(store, &holder.node).await?.remove(&release.block);
        if affinity.as_ref().is_none_or(|affinity| affinity.value.state != AffinityState::Confirmed) {
            claim::resume(store, &holder.node, &stored, affinity.as_ref()).await?;
            return Err(StoreError::Conflict(stored.key).into());
        }
    }
    let stale = stale.map(Allocation::release);
    stale.iter().for_each(|stale| _ = block::give_back(&mut stored.value, stale));
    block::put_back(&mut stored.value, release, holder.owner(Timestamp::now(), is_routed));
    block::advance(&mut stored.value);

    // A handle may count too many addresses, never too few: ours goes before the block, the stale one's after it.
    let mut ours = HandleEdit::read(store, &release.handle).await?;
    ours.recount(release.block, Some(&stored.value));
    let mut writes: Vec<Write> = ours.into_write().into_iter().chain([stored.update()]).collect();
    if let Some(stale) = stale.filter(|stale| !stale.handle.is_empty() && stale.handle != release.handle) {
        let mut theirs = HandleEdit::read(store, &stale.handle).await?;
        theirs.lower(release.block, Some(&stored.value));
        writes.extend(theirs.into_write());
    }
    Ok(store.commit(&writes).await.map(drop)?)
}
