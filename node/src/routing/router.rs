//! The routing task: it follows the cluster, listens to the kernel, and puts right whatever differs.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use ipnetwork::IpNetwork;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};
use tortie_ipam::Family;
use tortie_topology::{Layout, Planner, Slot, Tunnel, TunnelKind, Uplink};

use super::kernel::{Kernel, Notice, Notices};
use super::table::Table;
use super::{Groundwork, locate, upkeep};
use crate::agent::Agent;
use crate::cluster::{Dirty, Peer};
use crate::error::Error;

const PART: &str = "routing";
/// For what the kernel sends no word of, such as sysctls, and for trying again.
const TICK: Duration = Duration::from_secs(3);
/// Lets a burst of notices end, and keeps a quarrel with another program from taking a whole core.
const SURVEY_PAUSE: Duration = Duration::from_millis(100);
/// An interrupted dump can leave an entry out.
const SURVEY_ANYWAY: Duration = Duration::from_secs(600);

struct Router<'a> {
    agent: &'a Agent,
    kernel: Kernel,
    /// What this node last published. It outlasts the node's object, so that deleting that breaks nothing here.
    own: Peer,
    candidates: Vec<IpNetwork>,
    uplinks: Vec<Uplink>,
    /// Families in which no address is found. Their last uplink stays.
    lost: Vec<Family>,
    layout: Option<Layout>,
    links: BTreeMap<TunnelKind, u32>,
    table: Table,
    tunnel_problem: Option<Error>,
    must_detect: bool,
    /// As it was when the layout was made.
    groundwork: Groundwork,
    /// When to read the kernel's state afresh.
    survey_at: Instant,
    entries: Gauge,
    repairs: Counter,
}

pub async fn run(agent: &Agent) -> Result<Infallible, Error> {
    agent.health.starting(PART);
    let mut changes = agent.cluster.subscribe();
    let mut router = Router::new(agent)?;
    while !can_start(agent) {
        changes.next().await;
    }
    // Opened any earlier, it would queue notices for as long as the datastore is down.
    let mut notices = Notices::open()?;
    let mut settled = agent.routing.groundwork.subscribe();
    let mut tick = interval(TICK);
    tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let dirty = tokio::select! {
            dirty = changes.next() => dirty,
            notice = notices.next() => if router.note(&notice?) { Dirty::default() } else { continue },
            () = sleep_until(router.survey_at) => Dirty::default(),
            _ = settled.changed() => Dirty::default(),
            _ = tick.tick() => {
                router.retry();
                Dirty::default()
            }
        };
        let outcome = router.step(dirty).await.map_err(|error| error.to_string());
        agent.health.report(PART, &outcome);
        router.tell(outcome);
    }
}

/// A node that has published an address before need not wait for Kubernetes to say which is its own.
fn can_start(agent: &Agent) -> bool {
    let view = agent.cluster.view();
    let has_published = view.nodes().get(&agent.name).is_some_and(|own| own.addresses().next().is_some());
    view.is_synced() && (agent.api.is_none() || view.has_looked_for_kubernetes_node() || has_published)
}

impl<'a> Router<'a> {
    fn new(agent: &'a Agent) -> Result<Self, Error> {
        let metrics = &agent.metrics;
        Ok(Self {
            agent,
            kernel: Kernel::open()?,
            own: Peer::default(),
            candidates: Vec::new(),
            uplinks: Vec::new(),
            lost: Vec::new(),
            layout: None,
            links: BTreeMap::new(),
            table: Table::new(BTreeMap::new()),
            tunnel_problem: None,
            must_detect: true,
            groundwork: Groundwork::default(),
            survey_at: Instant::now(),
            entries: metrics.register("routing_entries", "Routes, neighbours and forwarding entries", Gauge::default()),
            repairs: metrics.register(
                "routing_repairs",
                "Entries put right after others changed them",
                Counter::default(),
            ),
        })
    }

    /// Returns whether there is work to do at once. Our own writes come back as notices, and agree with the table.
    fn note(&mut self, notice: &Notice) -> bool {
        let is_tunnel = |link: &u32| self.links.values().any(|index| index == link);
        let is_ours = |link: &u32| is_tunnel(link) || self.uplinks.iter().any(|uplink| uplink.link == *link);
        let is_suspect = match notice {
            // Each router advertisement renews an address.
            Notice::Address { address: Some(address), is_gone: false, .. } if self.candidates.contains(address) => {
                false
            }
            Notice::Address { link, .. } if !is_ours(link) => {
                self.must_detect = true;
                return true;
            }
            Notice::Link(link) | Notice::Address { link, .. } => is_ours(link),
            Notice::Entry(Slot::Neighbour { link, .. } | Slot::Forwarding { link, .. }, _) if !is_tunnel(link) => false,
            Notice::Entry(slot, target) => !self.table.holds(*slot, *target),
            Notice::Overrun => true,
        };
        if is_suspect {
            self.survey_at = self.survey_at.min(Instant::now() + SURVEY_PAUSE);
        }
        false
    }

    fn retry(&mut self) {
        self.must_detect |= self.layout.as_ref().is_some_and(|layout| self.missing_family(layout).is_some());
        if self.tunnel_problem.is_some() {
            self.survey_at = Instant::now();
        }
    }

    fn missing_family(&self, layout: &Layout) -> Option<Family> {
        self.lost
            .iter()
            .copied()
            .find(|family| layout.pools.iter().any(|pool| pool.is_open && pool.family() == *family))
    }

    async fn step(&mut self, dirty: Dirty) -> Result<(), Error> {
        let is_due = self.survey_at <= Instant::now();
        if let Some(own) =
            self.agent.cluster.view().nodes().get(&self.agent.name).filter(|own| own.addresses().next().is_some())
        {
            self.own = own.clone();
        }
        // Until it succeeds, a survey stays due.
        let planned = std::mem::replace(&mut self.survey_at, Instant::now() + TICK);
        if is_due || self.must_detect || dirty.kubernetes_node {
            self.detect().await?;
        }
        let layout = locate::layout(self.agent, self.uplinks.clone(), &self.own).with_bridged(&self.candidates);
        self.groundwork = self.agent.routing.groundwork.borrow().clone();
        let is_new = self.layout.as_ref() != Some(&layout);
        if is_new {
            self.agent.routing.layout.send_replace(Some(layout.clone()));
        }
        let prepared = upkeep::prepare_host(self.agent, &layout, self.groundwork.has_default_pools);
        if is_due || is_new {
            self.survey(&layout).await?;
            self.survey_at = Instant::now() + SURVEY_ANYWAY;
        } else {
            let view = self.agent.cluster.view();
            self.table.plan(
                &planner(self.agent, &layout, &self.links, view.nodes()),
                view.blocks(),
                dirty.blocks.clone(),
                &dirty.nodes,
            );
            self.survey_at = planned;
        }
        let written = self.table.write(&self.kernel).await;
        self.entries.set(self.table.len().try_into().unwrap_or(i64::MAX));
        if let (Ok(count @ 1..), true) = (&written, is_due && !is_new && dirty == Dirty::default()) {
            log::info!("put right {count} routes and neighbours that something else had changed");
            self.repairs.inc_by(*count as u64);
        }
        let verdict = self.verdict(&layout).and(prepared).and(written.map(drop));
        self.layout = Some(layout);
        verdict
    }

    async fn detect(&mut self) -> Result<(), Error> {
        let candidates = self.kernel.candidates().await?;
        self.lost.clear();
        let mut uplinks = Vec::new();
        for family in [Family::V4, Family::V6] {
            let last = self.uplinks.iter().find(|uplink| Family::of(uplink.address.ip()) == family);
            let current = last.map(|uplink| uplink.address).or(self.own.side(family).address).map(|it| it.ip());
            let found = locate::uplink(self.agent, &self.kernel, family, &candidates, current).await;
            match &found {
                Some(uplink) if last.is_some_and(|last| last.address == uplink.address) => {}
                Some(uplink) => log::info!("this node's {family} address is {} on {}", uplink.address, uplink.name),
                None => self.lost.push(family),
            }
            uplinks.extend(found.or(last.cloned()));
        }
        self.candidates = candidates.iter().map(|candidate| candidate.address).collect();
        (self.uplinks, self.must_detect) = (uplinks, false);
        Ok(())
    }

    /// Mends the tunnels, reads the kernel's tables, and plans every entry.
    async fn survey(&mut self, layout: &Layout) -> Result<(), Error> {
        (self.links, self.tunnel_problem) = upkeep::tunnels(self.agent, &self.kernel, layout).await;
        let present = self.kernel.entries(&Vec::from_iter(self.links.values().copied())).await?;
        let view = self.agent.cluster.view();
        self.table = Table::new(present);
        let every_block = view.blocks().keys().copied().collect();
        self.table.plan(
            &planner(self.agent, layout, &self.links, view.nodes()),
            view.blocks(),
            every_block,
            view.nodes().keys(),
        );
        Ok(())
    }

    fn verdict(&self, layout: &Layout) -> Result<(), Error> {
        let problem = self.missing_family(layout).map(|family| locate::why_no_uplink(self.agent, family));
        problem.or(self.tunnel_problem.as_ref().map(Error::to_string)).map_or(Ok(()), |it| Err(Error::Refused(it)))
    }

    /// One pool that cannot work must not stop pods from being scheduled in the others.
    fn tell(&self, outcome: Result<(), String>) {
        let Some(layout) = &self.layout else { return };
        let Groundwork { has_default_pools, unaddressed, problem } = &self.groundwork;
        let is_settled = |tunnel: &Tunnel| tunnel.address.is_some() || unaddressed.contains(&tunnel.kind);
        let is_up = |kind: TunnelKind| {
            self.links.contains_key(&kind) && layout.tunnels.iter().any(|it| it.kind == kind && is_settled(it))
        };
        let works =
            layout.pools.iter().any(|pool| !self.lost.contains(&pool.family()) && pool.tunnel.is_none_or(is_up));
        let outcome = if works { Some(Ok(())) } else { outcome.err().or(problem.clone()).map(Err) };
        if *has_default_pools && layout.tunnels.iter().all(is_settled) {
            self.agent.health.pass("tunnels");
        } else {
            self.agent.health.starting("tunnels");
        }
        self.agent.routing.outcome.send_if_modified(|known| std::mem::replace(known, outcome.clone()) != outcome);
    }
}

fn planner<'a>(
    agent: &'a Agent,
    layout: &'a Layout,
    links: &'a BTreeMap<TunnelKind, u32>,
    nodes: &'a BTreeMap<String, Peer>,
) -> Planner<'a> {
    Planner { name: &agent.name, layout, links, nodes, use_pod_cidr: agent.settings.routing.use_pod_cidr }
}
