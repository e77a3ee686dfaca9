//! Taking addresses: read the node's blocks, choose, note the intent on the node, and swap.

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;
use std::time::SystemTime;

use futures_util::{TryFutureExt, try_join};
use ipnetwork::IpNetwork;
use jiff::Timestamp;
use tortie_datastore::model::Block;
use tortie_datastore::{Error as StoreError, Key, Store, Write};

use crate::fence::{self, Admission};
use crate::handle::HandleEdit;
use crate::need::Backing;
use crate::own::OwnBlocks;
use crate::plea::plead;
use crate::retry::Retry;
use crate::search::Find;
use crate::survey::{self, Affinities};
use crate::{
    Allocation, Error, Holder, Need, RecentBlock, Release, Survey, block, claim, cooldown, ensure_pool, recent,
};

/// What an assignment needs from the node that it runs on.
pub trait Host {
    /// Whether an interface on the node has this address, whatever the datastore says.
    fn is_live(&self, address: IpAddr) -> impl Future<Output = io::Result<bool>>;

    /// When a free address was freed, if it should still rest.
    fn cooling_since(&self, _address: IpAddr) -> Option<SystemTime> {
        None
    }

    /// The latest first. They only save reads.
    fn recent_blocks(&self) -> &[RecentBlock] {
        &[]
    }

    /// Whether the address will be [routed](Allocation::is_routed).
    fn routes_addresses(&self) -> bool {
        false
    }

    /// Records what is about to be written, before it is. However the assignment ends, releasing every lease ever
    /// passed here leaves nothing behind.
    fn intend(&self, leases: &[Lease]) -> io::Result<()>;

    /// Tells of an allocation from an earlier boot that is about to be freed.
    fn reclaiming(&self, allocation: &Allocation) -> impl Future<Output = ()>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lease {
    pub release: Release,
    pub pool: IpNetwork,
    /// It is in a block that the node does not own, and so will not look at again.
    pub borrowed: bool,
}

/// Takes one address for each need. After an error, the caller releases what [`Host::intend`] was told.
pub async fn assign(
    store: &Store,
    host: &impl Host,
    survey: &Survey,
    holder: &Holder,
    needs: &[Need],
) -> Result<Vec<Lease>, Error> {
    for source in needs.iter().flat_map(|need| &need.sources) {
        if let Backing::ToCreate(usage) = source.backing {
            ensure_pool(store, source.cidr, usage).await?;
        }
    }
    Assignment::new(store, host, survey, holder, needs, Mode::Take).run().await
}

/// Fails as [`assign`] would for want of an address, and takes none.
pub async fn check_room(
    store: &Store,
    host: &impl Host,
    survey: &Survey,
    holder: &Holder,
    needs: &[Need],
) -> Result<(), Error> {
    Assignment::new(store, host, survey, holder, needs, Mode::Look).run().await.map(drop)
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Take,
    Look,
}

enum Choice {
    Address(IpNetwork, IpAddr),
    /// There is room, and only looking was asked for.
    Available,
    ReadAgain,
}

struct Assignment<'a, H> {
    store: &'a Store,
    host: &'a H,
    survey: &'a Survey,
    holder: &'a Holder,
    mode: Mode,
    needs: Vec<Need>,
    /// For each need, the last lease sent to the datastore. It may have landed in spite of an error.
    sent: Vec<Option<Lease>>,
    blocks_sent_to: BTreeSet<IpNetwork>,
    /// The survey's affinities predate the wait for the node's lock, in which another call may have claimed a block.
    affinities_are_fresh: bool,
    /// If not empty, the first round reads only these.
    shortlist: BTreeSet<IpNetwork>,
    retry: Retry,
}

impl<'a, H: Host> Assignment<'a, H> {
    fn new(store: &'a Store, host: &'a H, survey: &'a Survey, holder: &'a Holder, needs: &[Need], mode: Mode) -> Self {
        Self {
            store,
            host,
            survey,
            holder,
            mode,
            needs: needs.to_vec(),
            sent: vec![None; needs.len()],
            blocks_sent_to: BTreeSet::new(),
            affinities_are_fresh: false,
            shortlist: recent::shortlist(survey, needs, host.recent_blocks()).unwrap_or_default(),
            retry: Retry::default(),
        }
    }

    async fn run(mut self) -> Result<Vec<Lease>, Error> {
        let mut affinities = self.survey.affinities.clone();
        affinities.retain(|cidr, _| self.shortlist.is_empty() || self.shortlist.contains(cidr));
        loop {
            match self.round(&affinities).await {
                Ok(Some(leases)) => return Ok(leases),
                Ok(None) => self.retry.again()?,
                Err(Error::Store(StoreError::Conflict(_))) => self.retry.after_conflict().await?,
                Err(error) => return Err(error),
            }
            affinities = survey::affinities(self.store, &self.holder.node).await?;
            self.affinities_are_fresh = true;
            self.shortlist.clear();
        }
    }

    /// Returns nothing when it must read again.
    async fn round(&mut self, affinities: &Affinities) -> Result<Option<Vec<Lease>>, Error> {
        let id = self.holder.handle();
        let read_handle = async {
            if self.blocks_sent_to.is_empty() {
                Ok(HandleEdit::presumed_new(&id))
            } else {
                HandleEdit::read(self.store, &id).await
            }
        };
        let (mut own, mut handle) = try_join!(
            OwnBlocks::read(self.store, self.holder, affinities, &self.needs, &self.blocks_sent_to | &self.shortlist),
            read_handle.err_into(),
        )?;
        if own.repair(self.store, self.host, &self.needs).await? {
            return Ok(None);
        }
        let (mut leases, mut changed) = (Vec::new(), BTreeSet::new());
        for index in 0..self.needs.len() {
            let landed =
                |lease: &Lease| own.blocks.get(lease.release.block).is_some_and(|b| block::holds(b, &lease.release));
            if let Some(lease) = self.sent[index].clone().filter(landed) {
                leases.push(lease);
                continue;
            }
            match self.choose(&mut own, index).await? {
                Choice::Address(cidr, address) => {
                    leases.push(self.take(&mut own, index, cidr, address)?);
                    changed.insert(cidr);
                }
                Choice::Available => {}
                Choice::ReadAgain => return Ok(None),
            }
        }
        if self.mode == Mode::Take {
            self.host.intend(&leases).map_err(Error::Host)?;
            self.sent = leases.iter().cloned().map(Some).collect();
            self.blocks_sent_to.extend(&changed);
            self.blocks_sent_to.iter().for_each(|cidr| handle.recount(*cidr, own.blocks.get(*cidr)));
            // The handle goes first: it may count too many addresses, never too few.
            let writes: Vec<Write> = handle.into_write().into_iter().chain(block_writes(&mut own, &changed)).collect();
            self.store.commit(&writes).await?;
        }
        Ok(Some(leases))
    }

    async fn choose(&mut self, own: &mut OwnBlocks<'_>, index: usize) -> Result<Choice, Error> {
        loop {
            let need = &self.needs[index];
            let choice = match self.coolest(need, own.iter()) {
                Some((choice, false)) => choice,
                _ if !self.shortlist.is_empty() => Choice::ReadAgain,
                Some((choice, true)) => self.claim_instead(own, need).await?.unwrap_or(choice),
                None if !self.affinities_are_fresh => Choice::ReadAgain,
                None => self.look_further(own, need).await?,
            };
            let Choice::Address(cidr, address) = choice else { return Ok(choice) };
            if let Some(stored) = own.blocks.found.get(&cidr).filter(|_| self.mode == Mode::Take) {
                match fence::admit(self.store, &self.holder.node, stored, need, address).await? {
                    Admission::Open => {}
                    Admission::Evicted => return Ok(Choice::ReadAgain),
                    Admission::PoolClosed(name) => return self.leave_pool(index, name),
                }
            }
            if !self.host.is_live(address).await.map_err(Error::Host)? {
                return Ok(choice);
            }
            if need.fixed.is_some() {
                return Err(Error::Taken { address, allocation: None });
            }
            log::warn!("{address} is live on this node but free in the datastore, as after a restore; passing it over");
            self.needs[index].exclude(&[address.into()]);
        }
    }

    fn leave_pool(&mut self, index: usize, name: String) -> Result<Choice, Error> {
        let sources = &mut self.needs[index].sources;
        sources.retain(|source| source.pool != name);
        if sources.is_empty() {
            return Err(fence::just_closed(name));
        }
        Ok(Choice::ReadAgain)
    }

    /// Also tells whether the address is cooling down.
    fn coolest<'b>(&self, need: &Need, blocks: impl IntoIterator<Item = &'b Block>) -> Option<(Choice, bool)> {
        let minds_cooldown = self.mode == Mode::Take && need.fixed.is_none();
        let found =
            cooldown::coolest(need, blocks, |address| minds_cooldown.then(|| self.host.cooling_since(address))?)?;
        Some((Choice::Address(found.block, found.address), found.cooling_since.is_some()))
    }

    /// Returns nothing if there is no block to claim, and an address that is cooling down must do.
    async fn claim_instead(&self, own: &OwnBlocks<'_>, need: &Need) -> Result<Option<Choice>, Error> {
        if !own.may_claim_for_cooldown(&self.survey.config, need) {
            return Ok(None);
        }
        if self.affinities_are_fresh {
            let searcher = own.searcher(&self.survey.config, need, self.retry.has_conflicted());
            let Some(cidr) = searcher.search_unclaimed(self.store, need).await? else { return Ok(None) };
            claim::claim(self.store, &self.holder.node, cidr, own.affinities.get(&cidr)).await?;
        }
        Ok(Some(Choice::ReadAgain))
    }

    async fn look_further(&self, own: &mut OwnBlocks<'_>, need: &Need) -> Result<Choice, Error> {
        let (store, node) = (self.store, &self.holder.node);
        let searcher = own.searcher(&self.survey.config, need, self.retry.has_conflicted());
        match searcher.search(store, need).await? {
            _ if self.mode == Mode::Look => return Ok(Choice::Available),
            Find::Unclaimed(cidr) => claim::claim(store, node, cidr, own.affinities.get(&cidr)).await?,
            Find::Forgotten(stored) => {
                claim::resume(store, node, &stored, own.affinities.get(&stored.value.cidr)).await?;
            }
            Find::Idle(stored) => claim::evict(store, &stored).await?,
            Find::Reserved(blocks, refusal) => plead(store, &blocks).await?.then_some(()).ok_or(*refusal)?,
            Find::Borrowable(stored) => {
                // An earlier need may already have taken from this block, in the copy that will be written.
                let lender = own.blocks.found.entry(stored.value.cidr).or_insert(stored);
                return Ok(self.coolest(need, [&lender.value]).map_or(Choice::ReadAgain, |(choice, _)| choice));
            }
        }
        Ok(Choice::ReadAgain)
    }

    fn take(&self, own: &mut OwnBlocks<'_>, index: usize, cidr: IpNetwork, address: IpAddr) -> Result<Lease, Error> {
        let gone = || StoreError::Conflict(Key::Block(cidr));
        let found = &mut own.blocks.found.get_mut(&cidr).ok_or_else(gone)?.value;
        let owner = self.holder.owner(Timestamp::now(), self.host.routes_addresses());
        let release = block::take(found, address, owner).ok_or_else(gone)?.release();
        let borrowed = block::node(found) != Some(&self.holder.node);
        Ok(Lease { release, pool: self.needs[index].pool_of(address, cidr), borrowed })
    }
}

pub(crate) fn block_writes(own: &mut OwnBlocks<'_>, changed: &BTreeSet<IpNetwork>) -> Vec<Write> {
    let to_write = own.blocks.found.values_mut().filter(|stored| changed.contains(&stored.value.cidr));
    to_write
        .map(|stored| {
            block::advance(&mut stored.value);
            stored.update()
        })
        .collect()
}
