//! What the holder of the lease does. It sleeps until the cluster changes or something falls due.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use ipnetwork::IpNetwork;
use serde::Deserialize;
use tokio::time::{Instant, sleep};
use tortie_datastore::kubernetes::{ApiPath, ObjectName};
use tortie_datastore::{Error, Event, Key, Mirror};
use tortie_ipam::{Allocation, Reclaimed, Strays, Verdict, is_locked};
use tortie_topology::Usage;

use super::headroom::Alarms;
use super::quarantine::Quarantine;
use super::reclaim::{Inquiry, find_endpoints};
use super::{Chores, wake_at};
use crate::cluster::{Dirty, Peer};
use crate::observe::Subject;

/// A pass may walk every block, so changes are gathered for this long.
const PACE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(30);
/// Between batches, the news of nodes that came back is taken in.
const NODES_A_PASS: usize = 64;
const QUARANTINES_BETWEEN_SWEEPS: u32 = 4;

#[derive(Deserialize, PartialEq)]
struct Exists {}

struct Leader<'a> {
    chores: &'a Chores<'a>,
    /// Kubernetes' Nodes, where they are not the datastore's.
    kubernetes: Option<Mirror<String, Exists>>,
    /// Those that were deleted from it, perhaps before the datastore had a Node for them.
    left_kubernetes: BTreeSet<String>,
    /// Some node may be deleted. Otherwise a pass need not walk the blocks.
    has_suspects: bool,
    quarantine: Quarantine,
    alarms: Alarms,
}

pub async fn run(chores: &Chores<'_>) -> Infallible {
    let api = chores.agent.api.as_ref().filter(|_| chores.on_etcd);
    let nodes = api.map_or_else(|| stream::pending().boxed(), |api| api.watch(ApiPath::new(["api", "v1", "nodes"])));
    let quarantine = Quarantine::new(chores.options.quarantine);
    let leader = Leader {
        chores,
        kubernetes: api.map(|_| Mirror::new()),
        left_kubernetes: BTreeSet::new(),
        has_suspects: true,
        quarantine,
        alarms: Alarms::default(),
    };
    tokio::select! {
        never = leader.follow(nodes) => never,
        never = sweep_strays(chores) => never,
    }
}

async fn sweep_strays(chores: &Chores<'_>) -> Infallible {
    let mut strays = Strays::default();
    loop {
        sleep(chores.options.quarantine * QUARANTINES_BETWEEN_SWEEPS).await;
        let mut done = Reclaimed::default();
        if let Err(error) = strays.sweep(&chores.agent.store, &mut done).await {
            chores.tally.failures.inc();
            log::warn!("cannot look for stray handles and affinities: {error}");
        }
        chores.tally.count_all(done);
        if done != Reclaimed::default() {
            let Reclaimed { handles, affinities, .. } = done;
            let message = format!("removed what no block refers to (handles: {handles}, affinities: {affinities})");
            chores.agent.events.normal(Subject::ThisNode, "StraysRemoved", message);
        }
    }
}

impl Leader<'_> {
    async fn follow(mut self, mut nodes: BoxStream<'static, Event<ObjectName, Exists>>) -> Infallible {
        let mut changes = self.chores.agent.cluster.subscribe();
        let mut next_pass = Some(Instant::now());
        loop {
            let is_news = tokio::select! {
                biased;
                dirty = changes.next() => {
                    self.has_suspects |= !self.is_ordinary(&dirty);
                    self.quarantine.forget(|node| dirty.nodes.contains(node));
                    true
                }
                Some(event) = nodes.next() => self.note_kubernetes(event),
                () = wake_at(next_pass) => false,
            };
            let now = Instant::now();
            if next_pass.is_some_and(|time| time <= now) {
                next_pass = self.pass().await;
            } else if is_news {
                next_pass = next_pass.into_iter().chain([now + PACE]).min();
            }
        }
    }

    fn note_kubernetes(&mut self, event: Event<ObjectName, Exists>) -> bool {
        if let Event::Interrupted(error) = &event {
            log::warn!("cannot tell which nodes are deleted: {error}");
        }
        let listed = matches!(event, Event::Listed);
        let Some((mirror, event)) = self.kubernetes.as_mut().zip(event.filter_map_key(|node| Some(node.name))) else {
            return false;
        };
        let (changed, view) = (mirror.apply(event), self.chores.agent.cluster.view());
        self.left_kubernetes.extend(changed.iter().filter(|name| !mirror.contains_key(*name)).cloned());
        let alias = |node: &str| view.nodes().get(node).and_then(|peer| peer.kubernetes_name.as_deref());
        self.quarantine.forget(|node| changed.iter().any(|name| name == alias(node).unwrap_or(node)));
        self.has_suspects |= listed || !changed.is_empty();
        listed || !changed.is_empty()
    }

    /// Whether a change concerns only nodes that exist, so that no walk of the whole cluster is called for.
    fn is_ordinary(&self, dirty: &Dirty) -> bool {
        let view = self.chores.agent.cluster.view();
        let exists = |node: &str| view.nodes().get(node).is_some_and(|peer| !self.has_left_kubernetes(peer));
        let holders = dirty.blocks.iter().filter_map(|cidr| view.blocks().get(cidr)).flat_map(|block| block.nodes());
        !dirty.resynced && dirty.nodes.iter().map(String::as_str).chain(holders).all(exists)
    }

    fn has_left_kubernetes(&self, peer: &Peer) -> bool {
        let all = self.kubernetes.as_ref().filter(|mirror| mirror.is_synced());
        all.zip(peer.kubernetes_name.as_deref()).is_some_and(|(all, name)| !all.contains_key(name))
    }

    /// Returns when the next is due, if nothing changes before.
    async fn pass(&mut self) -> Option<Instant> {
        self.report_headroom();
        let due = if self.has_suspects { self.due_suspects() } else { BTreeMap::new() };
        if let Err(error) = self.look_into(&due).await {
            self.chores.tally.failures.inc();
            log::warn!("cannot look for deleted nodes: {error}");
            due.keys().for_each(|node| self.quarantine.postpone(node, Instant::now() + self.retry_pause()));
        }
        self.chores.tally.quarantined.set(self.quarantine.count_open() as i64);
        self.quarantine.next_look().into_iter().chain(self.alarms.next_reminder()).min()
    }

    fn retry_pause(&self) -> Duration {
        RETRY.min(self.chores.options.quarantine)
    }

    fn report_headroom(&mut self) {
        let (agent, view) = (self.chores.agent, self.chores.agent.cluster.view());
        let pools: Vec<Usage> = view.pools().map(|pool| view.usage(pool)).collect();
        self.chores.tally.show_pools(&pools);
        for usage in self.alarms.raise(&pools, Instant::now()) {
            agent.events.warning(Subject::Pool(usage.pool.clone()), "PoolNearlyFull", usage.warning());
        }
    }

    /// The nodes that the mirrors show as missing and whose time has come, each with the blocks that name it.
    fn due_suspects(&mut self) -> BTreeMap<String, BTreeSet<IpNetwork>> {
        let (view, now) = (self.chores.agent.cluster.view(), Instant::now());
        let recorded = view.nodes().iter().filter(|(_, peer)| self.has_left_kubernetes(peer));
        let holders = view.blocks().values().flat_map(|block| block.nodes());
        let unrecorded = holders.filter(|node| !view.nodes().contains_key(*node));
        let mut suspects: BTreeSet<&str> = recorded.map(|(node, _)| node.as_str()).chain(unrecorded).collect();
        suspects.remove(self.chores.agent.name.as_str());
        self.left_kubernetes.retain(|node| suspects.contains(node.as_str()));
        self.quarantine.suspect(&suspects, now);
        self.has_suspects = !suspects.is_empty();

        let mut due: BTreeMap<String, BTreeSet<IpNetwork>> =
            self.quarantine.due(now).take(NODES_A_PASS).map(|node| (node.to_owned(), BTreeSet::new())).collect();
        for (cidr, block) in view.blocks() {
            for node in block.nodes() {
                due.get_mut(node).map(|blocks| blocks.insert(*cidr));
            }
        }
        due
    }

    async fn look_into(&mut self, due: &BTreeMap<String, BTreeSet<IpNetwork>>) -> Result<(), Error> {
        let ending: Vec<&str> = due.keys().map(String::as_str).filter(|node| self.quarantine.is_open(node)).collect();
        let mut endpoints = find_endpoints(&self.chores.agent.store, &ending).await?;
        for (node, blocks) in due {
            let endpoints = endpoints.remove(node.as_str()).unwrap_or_default();
            match self.settle(node, blocks.clone(), &endpoints).await {
                Ok(()) => {}
                Err(error @ Error::Unavailable(_)) => return Err(error),
                Err(Error::Conflict(_)) => self.quarantine.postpone(node, Instant::now() + PACE),
                Err(error) => {
                    self.chores.tally.failures.inc();
                    log::warn!("cannot reclaim what node {node:?} may have left: {error}");
                    self.quarantine.postpone(node, Instant::now() + self.chores.options.quarantine);
                }
            }
        }
        Ok(())
    }

    async fn settle(&mut self, node: &str, blocks: BTreeSet<IpNetwork>, endpoints: &[Key]) -> Result<(), Error> {
        let (chores, was_open) = (self.chores, self.quarantine.is_open(node));
        let was_seen_to_go = chores.departures.contains(node) || self.left_kubernetes.contains(node);
        let inquiry = Inquiry::open(chores, node, blocks, endpoints, was_seen_to_go).await?;
        let holdings: Vec<_> = inquiry.holdings.iter().map(Allocation::release).collect();
        // During a migration Nodes come and go, so the time until it ends does not count.
        if is_locked(&chores.agent.store).await? {
            self.quarantine.spare(node, Instant::now(), self.retry_pause());
            return Ok(());
        }
        match inquiry.verdict {
            Verdict::Deleted if self.quarantine.found_deleted(node, &holdings, Instant::now()) => {
                inquiry.reclaim().await?
            }
            Verdict::Deleted => {
                let how = if was_open { "is deleted, but still takes addresses" } else { "is deleted" };
                log::info!("node {node:?} {how}; what it holds is freed in {:?}", chores.options.quarantine);
                return Ok(());
            }
            Verdict::Unrecorded => inquiry.record().await?,
            Verdict::Spared => {}
        }
        self.quarantine.spare(node, Instant::now(), chores.options.quarantine);
        Ok(())
    }
}
