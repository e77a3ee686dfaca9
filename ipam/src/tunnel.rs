//! A node's own address on each of its tunnels: an ordinary allocation, under the handle that Calico gives it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use futures_util::try_join;
use ipnetwork::IpNetwork;
use tortie_datastore::model::{AffinityState, Block, Labels, Node, NodeSpec, Owner};
use tortie_datastore::{Error as StoreError, Key, Store, Stored, Write};

use crate::address::AddressSet;
use crate::fence::{self, Admission};
use crate::handle::HandleEdit;
use crate::need::Source;
use crate::plea::plead;
use crate::query::Blocks;
use crate::retry::Retry;
use crate::search::{Find, Searcher};
use crate::{Allocation, Encapsulation, Error, Family, Need, Pool, Release, Survey, block, claim, release};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tunnel {
    Vxlan,
    VxlanV6,
    Ipip,
}

impl Tunnel {
    pub const ALL: [Self; 3] = [Self::Vxlan, Self::VxlanV6, Self::Ipip];

    pub fn handle(self, node: &str) -> String {
        format!("{}-tunnel-addr-{node}", self.names().0)
    }

    /// As in its handle, and in its `type` attribute.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Vxlan => ("vxlan", "vxlanTunnelAddress"),
            Self::VxlanV6 => ("vxlan-v6", "vxlanV6TunnelAddress"),
            Self::Ipip => ("ipip", "ipipTunnelAddress"),
        }
    }

    pub(crate) fn owner(self, node: &str) -> Owner {
        let secondary = [("node", node), ("type", self.names().1)].map(|(k, v)| (k.to_owned(), v.to_owned())).into();
        Owner { handle_id: Some(self.handle(node)), secondary, ..Owner::default() }
    }

    fn may_use(self, pool: &Pool) -> bool {
        let (family, mode) = match self {
            Self::Vxlan => (Family::V4, pool.vxlan),
            Self::VxlanV6 => (Family::V6, pool.vxlan),
            Self::Ipip => (Family::V4, pool.ipip),
        };
        pool.family() == family && mode != Encapsulation::Never && pool.for_tunnels
    }

    fn published_in(self, spec: &NodeSpec) -> Option<IpAddr> {
        let text = match self {
            Self::Vxlan => &spec.ipv4_vxlan_tunnel_addr,
            Self::VxlanV6 => &spec.ipv6_vxlan_tunnel_addr,
            Self::Ipip => &spec.bgp.as_ref()?.ipv4_ipip_tunnel_addr,
        };
        text.as_ref()?.parse().ok()
    }
}

/// The node's address on a tunnel: the one it has while its pool still fits, else a new one. Gives `None`, and frees
/// any that it had, if no pool with that encapsulation selects the node. Publishing it is the caller's job.
///
/// A new one is never among `live`, the addresses of the node's pods, which a restored datastore may call free.
///
/// `last` is what the caller's previous call about this tunnel gave, if that succeeded. Keeping any other address costs
/// a write, which shuts out a release of it that may still be on its way.
pub async fn tunnel_address(
    store: &Store,
    node: &str,
    tunnel: Tunnel,
    live: &[IpAddr],
    mut last: Option<IpAddr>,
) -> Result<Option<IpAddr>, Error> {
    let mut retry = Retry::default();
    loop {
        let round = Round::read(store, node, tunnel, last.take());
        match async { round.await?.settle(live, retry.has_conflicted()).await }.await {
            Ok(Step::Done(address)) => return Ok(address),
            Ok(Step::Took(address)) => {
                last = Some(address);
                retry.again()?;
            }
            Ok(Step::ReadAgain) => retry.again()?,
            Err(Error::Store(StoreError::Conflict(_))) => retry.after_conflict().await?,
            Err(error) => return Err(error),
        }
    }
}

/// Frees the node's address on a tunnel, if it has one.
pub async fn release_tunnel_address(store: &Store, node: &str, tunnel: Tunnel) -> Result<(), Error> {
    let mut retry = Retry::default();
    loop {
        match async { Round::read(store, node, tunnel, None).await?.keep_only(None).await }.await {
            Ok(Step::Done(_)) => return Ok(()),
            Ok(Step::Took(_) | Step::ReadAgain) => retry.again()?,
            Err(Error::Store(StoreError::Conflict(_))) => retry.after_conflict().await?,
            Err(error) => return Err(error),
        }
    }
}

enum Step {
    Done(Option<IpAddr>),
    Took(IpAddr),
    ReadAgain,
}

struct Round<'a> {
    store: &'a Store,
    node: &'a str,
    tunnel: Tunnel,
    survey: Survey,
    handle: HandleEdit,
    /// The node's own, and those that the handle names.
    blocks: Blocks,
    /// An address that no release in flight can name.
    secure: Option<IpAddr>,
}

impl<'a> Round<'a> {
    async fn read(store: &'a Store, node: &'a str, tunnel: Tunnel, secure: Option<IpAddr>) -> Result<Self, Error> {
        let id = tunnel.handle(node);
        let (survey, handle) = try_join!(Survey::read(store, node), async { Ok(HandleEdit::read(store, &id).await?) })?;
        let cidrs: BTreeSet<IpNetwork> = survey.affinities.keys().copied().chain(handle.blocks()).collect();
        let mut blocks = Blocks::read(store, cidrs).await?;
        if let Some(error) = handle.blocks().find_map(|cidr| blocks.corrupt.remove(&cidr)) {
            return Err(error.into());
        }
        Ok(Self { store, node, tunnel, survey, handle, blocks, secure })
    }

    fn held(&self) -> Vec<Allocation> {
        let id = self.tunnel.handle(self.node);
        let ours =
            |found: &Allocation| found.owner.handle() == Some(&id) && found.node().is_none_or(|n| n == self.node);
        self.blocks.allocations().filter(ours).collect()
    }

    async fn settle(self, live: &[IpAddr], scatter: bool) -> Result<Step, Error> {
        let node = self.store.get::<Node>(&Key::Node(self.node.to_owned())).await?.map(|stored| stored.value);
        let published = node.as_ref().and_then(|node| self.tunnel.published_in(&node.spec));
        let labels = node.map(|node| node.metadata.labels);
        let best = |closed_too: bool| {
            let held = self.held().into_iter().map(|held| held.address);
            held.filter(|held| self.fits(*held, labels.as_ref(), closed_too))
                .min_by_key(|held| Some(*held) != published)
        };
        let (fitting, tolerable) = (best(false), best(true));
        let mut need = self.need(&labels.unwrap_or_default());
        // A disabled pool's pods still run, and need the tunnel.
        if fitting.is_some() || need.sources.is_empty() {
            return self.keep_only(fitting.or(tolerable)).await;
        }
        need.exclude(&live.iter().copied().map(IpNetwork::from).collect::<Vec<_>>());
        self.take(&need, scatter).await
    }

    /// A Node that is missing or a pool that cannot be read is no reason to change a working tunnel.
    fn fits(&self, address: IpAddr, labels: Option<&Labels>, closed_too: bool) -> bool {
        let mut pools = self.survey.pools.iter().filter(|pool| pool.cidr.contains(address)).peekable();
        let unknown = pools.peek().is_none() && !self.survey.corrupt_pools.is_empty();
        let selects = |pool: &Pool| labels.is_none_or(|labels| pool.nodes.matches(labels));
        unknown || pools.any(|pool| self.tunnel.may_use(pool) && selects(pool) && (closed_too || pool.closed.is_none()))
    }

    fn need(&self, labels: &Labels) -> Need {
        let mut pools: Vec<&Pool> = self
            .survey
            .pools
            .iter()
            .filter(|pool| self.tunnel.may_use(pool) && pool.closed.is_none() && pool.nodes.matches(labels))
            .collect();
        // Pools that are set aside for certain pods come last.
        pools.sort_by_key(|pool| pool.for_workloads && (pool.manual || !pool.namespaces.is_all()));
        let sources = pools.into_iter().map(|pool| Source::of(pool, AddressSet::of(pool.cidr))).collect();
        let mut need = Need { sources, fixed: None };
        need.exclude(&self.survey.reserved);
        need
    }

    /// Frees the node's other addresses on the tunnel, and brings the handle into line.
    async fn keep_only(mut self, address: Option<IpAddr>) -> Result<Step, Error> {
        if self.survey.is_locked() {
            return if address.is_some() || self.held().is_empty() { Ok(Step::Done(address)) } else { Err(locked()) };
        }
        let (kept, surplus): (Vec<_>, Vec<_>) = self.held().into_iter().partition(|held| Some(held.address) == address);
        if !surplus.is_empty() {
            let releases: Vec<Release> = surplus.iter().map(Allocation::release).collect();
            return release(self.store, &releases).await.map(|_| Step::ReadAgain);
        }
        for cidr in self.handle.blocks().chain(kept.iter().map(|held| held.block)).collect::<Vec<_>>() {
            self.handle.recount(cidr, self.blocks.get(cidr));
        }
        let insecure = kept.first().filter(|_| address != self.secure);
        let fence = insecure.and_then(|held| self.blocks.found.get_mut(&held.block)).map(|stored| {
            block::advance(&mut stored.value);
            stored.update()
        });
        let writes: Vec<Write> = self.handle.into_write().into_iter().chain(fence).collect();
        self.store.commit(&writes).await?;
        Ok(Step::Done(address))
    }

    async fn take(self, need: &Need, scatter: bool) -> Result<Step, Error> {
        if self.survey.is_locked() {
            return Err(locked());
        }
        let own = || self.blocks.found.values().filter(|stored| block::node(&stored.value) == Some(self.node));
        let roomy = need.sources.iter().find_map(|source| {
            own().find(|stored| block::free(&stored.value, &source.usable).next().is_some()).cloned()
        });
        let affinity = |cidr| self.survey.affinities.get(&cidr);
        let confirmed = |cidr| affinity(cidr).is_some_and(|found| found.value.state == AffinityState::Confirmed);
        let found = match roomy {
            Some(stored) if confirmed(stored.value.cidr) => return self.take_from(stored, need).await,
            Some(stored) => Find::Forgotten(stored),
            None => {
                let count = own().filter(|stored| need.touches(stored.value.cidr)).count();
                self.searcher(count, scatter).search(self.store, need).await?
            }
        };
        match found {
            Find::Unclaimed(cidr) => claim::claim(self.store, self.node, cidr, affinity(cidr)).await?,
            Find::Forgotten(own) => claim::resume(self.store, self.node, &own, affinity(own.value.cidr)).await?,
            Find::Idle(stored) => claim::evict(self.store, &stored).await?,
            Find::Reserved(blocks, refusal) => plead(self.store, &blocks).await?.then_some(()).ok_or(*refusal)?,
            Find::Borrowable(stored) => return self.take_from(stored, need).await,
        }
        Ok(Step::ReadAgain)
    }

    fn searcher(&self, own_blocks: usize, scatter: bool) -> Searcher<'a> {
        let config = &self.survey.config;
        let barred = !config.auto_allocate_blocks || (1..=own_blocks).contains(&config.max_blocks_per_host);
        Searcher {
            node: self.node,
            affine: self.survey.affinities.keys().copied().collect(),
            claims_barred: barred.then_some(
                "the node may claim no block: see autoAllocateBlocks and maxBlocksPerHost in the IPAM config",
            ),
            may_borrow: !config.strict_affinity,
            scatter,
        }
    }

    async fn take_from(mut self, mut stored: Stored<Block>, need: &Need) -> Result<Step, Error> {
        let cidr = stored.value.cidr;
        let address = need.sources.iter().find_map(|source| block::free(&stored.value, &source.usable).next());
        let lost = || StoreError::Conflict(Key::Block(cidr));
        let address = address.ok_or_else(lost)?;
        if fence::admit(self.store, self.node, &stored, need, address).await? != Admission::Open {
            return Ok(Step::ReadAgain);
        }
        block::take(&mut stored.value, address, self.tunnel.owner(self.node)).ok_or_else(lost)?;
        block::advance(&mut stored.value);
        self.handle.recount(cidr, Some(&stored.value));
        // The handle goes first: it may count too many addresses, never too few.
        let writes: Vec<Write> = self.handle.into_write().into_iter().chain([stored.update()]).collect();
        self.store.commit(&writes).await?;
        Ok(Step::Took(address))
    }
}

fn locked() -> Error {
    let message = "datastoreReady is false in ClusterInformation; finish the migration, or set it to true";
    StoreError::Unavailable(message.to_owned()).into()
}
