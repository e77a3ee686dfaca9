//! A node's reserve: addresses that are booked to its agent, so that a pod can have one without a write.
//!
//! Booking one to its pod gives it a new handle and stamp in one swap, which is the rewrite that Calico's collector
//! takes for a release and an allocation. Both states are known beforehand, so a record that names both can be released
//! by anyone, whether or not that swap has happened.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;
use futures_util::{TryFutureExt, try_join};
use ipnetwork::IpNetwork;
use jiff::Timestamp;
use tortie_datastore::{Error as StoreError, Store, Write};

use crate::assign::block_writes;
use crate::fence::{self, Admission};
use crate::handle::HandleEdit;
use crate::own::OwnBlocks;
use crate::query::Blocks;
use crate::retry::Retry;
use crate::survey::{self, Affinities};
use crate::{Error, Holder, Host, Lease, Need, Release, Survey, block, claim, cooldown};

/// One addition to a reserve.
pub struct Stocking<'a> {
    /// From [`Holder::reserve`].
    pub holder: &'a Holder,
    pub need: &'a Need,
    pub count: usize,
    /// Whether the node may claim a block if its own have no rested address.
    pub may_claim: bool,
}

impl Stocking<'_> {
    /// Books up to `count` rested addresses of the node's own blocks. It takes nothing from another node.
    ///
    /// More may have been booked than it returns, as after a lost reply. They are in the node's blocks, and the
    /// caller releases each that it finds there and does not know.
    pub async fn run(&self, store: &Store, host: &impl Host, survey: &Survey) -> Result<Vec<Lease>, Error> {
        let (mut retry, mut affinities) = (Retry::default(), survey.affinities.clone());
        loop {
            match self.round(store, host, survey, &affinities, &retry).await {
                Ok(Some(leases)) => return Ok(leases),
                Ok(None) => retry.again()?,
                Err(Error::Store(StoreError::Conflict(_))) => retry.after_conflict().await?,
                Err(error) => return Err(error),
            }
            affinities = survey::affinities(store, &self.holder.node).await?;
        }
    }

    /// Returns nothing when it must read again.
    async fn round(
        &self,
        store: &Store,
        host: &impl Host,
        survey: &Survey,
        affinities: &Affinities,
        retry: &Retry,
    ) -> Result<Option<Vec<Lease>>, Error> {
        let (needs, id) = ([self.need.clone()], self.holder.handle());
        let (mut own, mut handle) = try_join!(
            OwnBlocks::read(store, self.holder, affinities, &needs, BTreeSet::new()),
            HandleEdit::read(store, &id).err_into(),
        )?;
        if own.repair_affinities(store, &needs).await? {
            return Ok(None);
        }
        let Some(leases) = self.take(store, host, &mut own).await? else { return Ok(None) };
        if leases.is_empty() && self.may_claim && own.may_claim_for_cooldown(&survey.config, self.need) {
            let searcher = own.searcher(&survey.config, self.need, retry.has_conflicted());
            if let Some(cidr) = searcher.search_unclaimed(store, self.need).await? {
                return claim::claim(store, &self.holder.node, cidr, affinities.get(&cidr)).await.map(|()| None);
            }
        }
        let changed: BTreeSet<IpNetwork> = leases.iter().map(|lease| lease.release.block).collect();
        changed.iter().for_each(|cidr| handle.raise(*cidr, own.blocks.get(*cidr)));
        // The handle goes first: it may count too many addresses, never too few.
        let writes: Vec<Write> = handle.into_write().into_iter().chain(block_writes(&mut own, &changed)).collect();
        store.commit(&writes).await?;
        Ok(Some(leases))
    }

    async fn take(
        &self,
        store: &Store,
        host: &impl Host,
        own: &mut OwnBlocks<'_>,
    ) -> Result<Option<Vec<Lease>>, Error> {
        let (mut need, mut leases, owner) = (self.need.clone(), Vec::new(), self.holder.owner(Timestamp::now(), false));
        // Each may be in a block of its own, and the handle takes a write too.
        let mut blocks = BTreeSet::new();
        while leases.len() < self.count && blocks.len() < Store::MAX_WRITES - 1 {
            let found = cooldown::coolest(&need, own.iter(), |address| host.cooling_since(address));
            let Some(found) = found.filter(|found| found.cooling_since.is_none()) else { break };
            let Some(stored) = own.blocks.found.get_mut(&found.block) else { break };
            match fence::admit(store, &self.holder.node, stored, &need, found.address).await? {
                Admission::Open => {}
                Admission::Evicted => return Ok(None),
                Admission::PoolClosed(name) => return Err(fence::just_closed(name)),
            }
            if host.is_live(found.address).await.map_err(Error::Host)? {
                need.exclude(&[found.address.into()]);
            } else if let Some(taken) = block::take(&mut stored.value, found.address, owner.clone()) {
                blocks.insert(found.block);
                leases.push(Lease {
                    release: taken.release(),
                    pool: need.pool_of(found.address, found.block),
                    borrowed: false,
                });
            }
        }
        Ok(Some(leases))
    }
}

/// An address of the reserve that has gone to a pod.
pub struct Handover<'a> {
    pub reserved: &'a Release,
    pub holder: &'a Holder,
    pub is_routed: bool,
}

impl Handover<'_> {
    /// Each may write a block and two handles.
    pub const BATCH: usize = Store::MAX_WRITES / 3;

    fn booking(&self) -> Release {
        self.reserved.handed_to(self.holder)
    }
}

/// Books each address to its pod, unless it has been released. Safe to repeat. Returns whether each is now its pod's.
///
/// A release that overtakes this may leave the pod's handle behind, so a caller that finds the pod gone afterwards
/// releases it again.
pub async fn hand_over(store: &Store, handovers: &[Handover<'_>]) -> Result<Vec<bool>, Error> {
    let mut booked = Vec::new();
    for batch in handovers.chunks(Handover::BATCH) {
        let mut retry = Retry::default();
        loop {
            match hand_over_once(store, batch).await {
                Ok(outcomes) => break booked.extend(outcomes),
                Err(StoreError::Conflict(_)) => retry.after_conflict().await?,
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(booked)
}

async fn hand_over_once(store: &Store, handovers: &[Handover<'_>]) -> Result<Vec<bool>, StoreError> {
    let ids: BTreeSet<String> =
        handovers.iter().flat_map(|it| [it.holder.handle(), it.reserved.handle.clone()]).collect();
    let (mut blocks, handles) = try_join!(
        Blocks::read(store, handovers.iter().map(|it| it.reserved.block).collect()),
        try_join_all(ids.iter().map(|id| HandleEdit::read(store, id))),
    )?;
    let mut handles: BTreeMap<String, HandleEdit> = ids.into_iter().zip(handles).collect();
    let (mut changed, mut booked) = (BTreeSet::new(), Vec::new());
    for handover in handovers {
        let (booking, cidr) = (handover.booking(), handover.reserved.block);
        let mut found = blocks.found.get_mut(&cidr).map(|stored| &mut stored.value);
        if let Some(found) = found.as_deref_mut().filter(|found| block::holds(found, handover.reserved)) {
            block::give_back(found, handover.reserved);
            block::put_back(found, &booking, handover.holder.owner(Timestamp::now(), handover.is_routed));
            handles.entry(booking.handle.clone()).and_modify(|handle| handle.recount(cidr, Some(found)));
            changed.insert(cidr);
        }
        booked.push(found.is_some_and(|found| block::holds(found, &booking)));
    }
    // A handle may count too many addresses, never too few: the pods' go before the blocks, the reserve's after them.
    let mut emptied = Vec::new();
    for handover in handovers {
        let Some(mut handle) = handles.remove(&handover.reserved.handle) else { continue };
        blocks.found.iter().for_each(|(cidr, stored)| handle.drop_if_unused(*cidr, &stored.value));
        emptied.extend(handle.into_write());
    }
    let mut writes: Vec<Write> = handles.into_values().filter_map(HandleEdit::into_write).collect();
    for stored in blocks.found.values_mut().filter(|stored| changed.contains(&stored.value.cidr)) {
        block::advance(&mut stored.value);
        writes.push(stored.update());
    }
    writes.extend(emptied);
    store.commit(&writes).await?;
    Ok(booked)
}
