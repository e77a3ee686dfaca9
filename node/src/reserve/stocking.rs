//! Keeps the stock in step with demand and with the pools, and frees what earlier agents left in the reserve.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use ipnetwork::IpNetwork;
use tokio::time::{Instant, sleep, sleep_until};
use tortie_bookkeeping::Error as BookkeepingError;
use tortie_datastore::model::Labels;
use tortie_ipam::{Allocation, Demand, Family, Holder, Host, Lease, Need, Release, Stocking, Survey};
use tortie_topology::Usage;

use super::habits::{forecast, guess};
use super::outlook::Closed;
use super::plan::{Refill, Room, Shelf};
use crate::agent::Agent;
use crate::cluster::{Changes, View};
use crate::error::Error;
use crate::retry::RETRY_PAUSE;

/// Keeps a pass off the cores while the ADD that called for it runs, and folds a burst into few.
const DELAY: Duration = Duration::from_millis(100);
const IDLE_AFTER: Duration = Duration::from_secs(10);
/// Longer than the kubelet waits between a pod's first tries.
const WITHHOLD_FOR: Duration = Duration::from_secs(60);
/// The watch shows a reserve for a moment after the agent has booked it to a pod, or released it.
const STRAY_AFTER: Duration = Duration::from_secs(1);
const BARREN_FOR: Duration = Duration::from_secs(30);
/// For habits that lapse, and pools that others fill or empty.
const LOOK_ANYWAY: Duration = Duration::from_secs(5);

struct Stocker<'a> {
    agent: &'a Agent,
    /// The pools that had no address to give, with and without a claim, and when to try again.
    barren: BTreeMap<(Option<IpNetwork>, bool), Instant>,
    strays: Option<(Vec<Release>, Instant)>,
    problem: Option<String>,
}

pub async fn run(agent: &Agent) -> Infallible {
    let (stock, mut changes) = (&agent.reserve.stock, agent.cluster.subscribe());
    let mut stocker = Stocker { agent, barren: BTreeMap::new(), strays: None, problem: None };
    let mut own_blocks = BTreeSet::new();
    loop {
        let (began, outcome) = (Instant::now(), stocker.pass().await);
        // A pass that began after that time and left them is held up by a lock or an outage.
        let strays_due = stocker.strays.as_ref().map(|(_, due)| *due).filter(|due| *due > began);
        stock.is_stalled.set(!matches!(outcome, Ok(true)));
        agent.reserve.progress.send_replace(());
        let next = match outcome {
            Ok(true) => Instant::now(),
            Ok(false) => strays_due.unwrap_or(Instant::now() + LOOK_ANYWAY),
            Err(_) => Instant::now() + RETRY_PAUSE,
        };
        let problem = outcome.err().map(|error| error.to_string());
        if let Some(problem) = problem.as_ref().filter(|_| problem != stocker.problem) {
            log::warn!("the reserve must wait: {problem}");
        }
        stocker.problem = problem;
        let is_urgent = tokio::select! {
            () = stock.wanted.notified() => true,
            () = stock.changed.notified() => false,
            () = own_block_changed(agent, &mut changes, &mut own_blocks) => {
                stocker.barren.clear();
                agent.reserve.progress.send_replace(());
                false
            }
            () = sleep_until(next) => true,
        };
        if !is_urgent {
            tokio::select! {
                () = stock.wanted.notified() => {}
                () = sleep(DELAY) => {}
            }
        }
    }
}

/// Safe to cancel.
async fn own_block_changed(agent: &Agent, changes: &mut Changes, known: &mut BTreeSet<IpNetwork>) {
    loop {
        let (dirty, view) = (changes.next().await, agent.cluster.view());
        let is_ours = |cidr: &IpNetwork| known.contains(cidr) || view.own_blocks().contains_key(cidr);
        if dirty.resynced
            || dirty.nodes.contains(&agent.name)
            || dirty.kubernetes_node
            || dirty.blocks.iter().any(is_ours)
        {
            *known = view.own_blocks().keys().copied().collect();
            return;
        }
    }
}

/// With pod CIDRs, or another program's routes, the config may not take from the pools at all.
fn may_guess(agent: &Agent) -> bool {
    agent.settings.routing.is_enabled() && !agent.settings.routing.use_pod_cidr
}

pub fn expects_orders(agent: &Agent) -> bool {
    agent.reserve.size > 0 && (may_guess(agent) || agent.reserve.habits.borrow().usual().is_some())
}

/// The pool that a direct ADD would take from, short of borrowing: the node's own blocks come before a claim.
pub fn source_for(agent: &Agent, view: &View, need: &Need) -> Option<Need> {
    let is_at_hand = |source: &Need| agent.reserve.stock.has_any_for(source) || own_free(agent, view, source) > 0;
    need.split().find(is_at_hand).or_else(|| need.split().find(|source| room(view, source).has_unclaimed_blocks()))
}

fn own_free(agent: &Agent, view: &View, need: &Need) -> usize {
    let own = view
        .own_blocks()
        .keys()
        .filter(|cidr| need.touches(**cidr))
        .filter_map(|cidr| Some((cidr, view.blocks().get(cidr)?)));
    let affine = own.filter(|(_, block)| block.node.as_ref() == Some(&agent.name));
    affine.map(|(cidr, block)| (Usage::size_of(*cidr) as usize).saturating_sub(block.in_use)).sum()
}

fn room(view: &View, need: &Need) -> Room {
    let pool = view.pools().find(|pool| Some(pool.cidr) == need.first_pool());
    let usage = pool.map(|pool| (view.usage(pool), 2_f64.powi(i32::from(pool.family().bits() - pool.block_size))));
    Room::of(usage.as_ref().map(|(usage, block_size)| (usage, *block_size)), need.size() as f64)
}

/// Each demand to be ready for, with its namespace's labels, how many pods will soon make it, and whether it is a guess.
fn expected(agent: &Agent) -> Vec<(Demand, Labels, usize, bool)> {
    let (habits, workloads, now) = (agent.reserve.habits.borrow(), &agent.reserve.workloads, Instant::now());
    let mut expected = Vec::new();
    for habit in habits.current(now) {
        expected.extend(
            habit.demands.iter().map(|it| (it.clone(), habit.namespace_labels.clone(), habit.rush(now), false)),
        );
    }
    let guesses = if may_guess(agent) { [Family::V4, Family::V6].map(guess).into() } else { Vec::new() };
    let (usual, is_guess) = (habits.usual().unwrap_or(&guesses), habits.usual().is_none());
    expected.extend(usual.iter().filter(|_| is_guess).map(|it| (it.clone(), Labels::new(), 0, true)));
    for pod in workloads.pending(agent) {
        let namespace = workloads.namespace(&pod.metadata.namespace).unwrap_or_default();
        let annotations = [&pod.metadata.annotations, &namespace.metadata.annotations];
        expected.extend(usual.iter().map(|it| (forecast(it, annotations), namespace.metadata.labels.clone(), 1, true)));
    }
    expected
}

fn shelves(agent: &Agent, survey: &Survey) -> Vec<(Need, Shelf)> {
    let (view, stock, mut shelves) = (agent.cluster.view(), agent.reserve.stock.all(), Vec::<(Need, Shelf)>::new());
    for (demand, labels, count, is_guess) in expected(agent) {
        let needs = survey.needs_of(view.own_labels(), &[demand], Some(&labels)).unwrap_or_default();
        let Some(need) = needs.first().and_then(|need| source_for(agent, &view, need)) else { continue };
        if let Some((_, shelf)) = shelves.iter_mut().find(|(known, _)| *known == need) {
            (shelf.demand, shelf.is_guess) = (shelf.demand + count, shelf.is_guess && is_guess);
            continue;
        }
        let shelf = Shelf {
            stock: stock.iter().map(|it| it.address).filter(|address| need.touches((*address).into())).collect(),
            demand: count,
            is_guess,
            is_withheld: agent.reserve.stock.is_withheld(&need),
            own_free: own_free(agent, &view, &need),
            room: room(&view, &need),
        };
        shelves.push((need, shelf));
    }
    shelves
}

impl Stocker<'_> {
    /// Returns whether the stock has grown.
    async fn pass(&mut self) -> Result<bool, Error> {
        let (agent, reserve) = (self.agent, &self.agent.reserve);
        if !agent.cluster.view().is_synced() {
            return Ok(false);
        }
        reserve.stock.drop_lost(&agent.cluster.view());
        for wanted in agent.cluster.view().own_reserve().filter(|held| held.is_wanted()) {
            reserve.stock.withhold(wanted.block, Instant::now() + WITHHOLD_FOR);
        }
        let shelves = match reserve.outlook.open(agent) {
            Ok(survey) => shelves(agent, &survey),
            Err(Closed::Off | Closed::NoNode) => Vec::new(),
            Err(Closed::Reading | Closed::Unread | Closed::Locked | Closed::CutOff) => return Ok(false),
        };
        let is_idle = reserve.stock.last_taken.get().elapsed() >= IDLE_AFTER;
        let kept: BTreeSet<&IpAddr> = shelves.iter().flat_map(|(_, shelf)| shelf.kept(reserve.size, is_idle)).collect();
        let surplus: Vec<Release> = reserve.stock.all().into_iter().filter(|it| !kept.contains(&it.address)).collect();
        // In an outage it may yet serve, and could not be released anyway.
        if agent.cluster.view().has_current_blocks() {
            give_back(agent, &surplus).await?;
            self.free_strays().await?;
        }
        let mut has_grown = false;
        for (need, shelf) in &shelves {
            if let Some(refill) = shelf.refill(reserve.size) {
                has_grown |= self.refill(need, refill).await?;
            }
        }
        Ok(has_grown)
    }

    async fn refill(&mut self, need: &Need, Refill { count, may_claim }: Refill) -> Result<bool, Error> {
        let (agent, kind) = (self.agent, (need.first_pool(), may_claim));
        if self.barren.get(&kind).is_some_and(|until| *until > Instant::now()) {
            return Ok(false);
        }
        let survey = Survey::read(&agent.store, &agent.name).await?;
        BookkeepingError::unless_open(survey.standing())?;
        let holder = Holder::reserve(&agent.name, &agent.pods.machine.boot_id, format!("{:016x}", fastrand::u64(..)));
        agent.reserve.stock.last_attempt.replace(Some(holder.attempt.clone()));
        let turn = agent.reserve.turn.lock().await;
        let leases =
            Stocking { holder: &holder, need, count, may_claim }.run(&agent.store, &ThisNode(agent), &survey).await?;
        drop(turn);
        if leases.is_empty() {
            self.barren.insert(kind, Instant::now() + BARREN_FOR);
            return Ok(false);
        }
        agent.ledger.confirm_writes(survey.standing()).await?;
        // One walk of conntrack for all of them, and none in their ADDs.
        agent.firewall.forget_flows(agent, leases.iter().map(|lease| lease.release.address).collect()).await?;
        agent.reserve.stock.add(leases.into_iter().map(|lease| lease.release));
        Ok(true)
    }

    /// What the blocks have in this node's reserve, and neither the stock nor a grant accounts for.
    async fn free_strays(&mut self) -> Result<(), Error> {
        let (agent, mut strays) = (self.agent, Vec::new());
        let known = [agent.reserve.stock.all(), agent.reserve.grants.reserved()].concat();
        let shown: Vec<Release> = agent.cluster.view().own_reserve().map(Allocation::release).collect();
        for release in shown.into_iter().filter(|it| !is_among(it, &known)) {
            // Its grant may be lost. The audit books it to its pod.
            if !agent.pods.machine.is_live(release.address).await? {
                strays.push(release);
            }
        }
        let (suspects, due) = self.strays.take().unwrap_or((Vec::new(), Instant::now()));
        if due > Instant::now() {
            self.strays = Some((suspects, due));
            return Ok(());
        }
        let (lasting, new): (Vec<Release>, Vec<Release>) = strays.into_iter().partition(|it| suspects.contains(it));
        self.strays = (!new.is_empty()).then(|| (new, Instant::now() + STRAY_AFTER));
        // A power cut may have lost the grants of some, which then had pods.
        let view = agent.cluster.view().own_reserve().cloned().collect::<Vec<Allocation>>();
        let outlived = view
            .iter()
            .filter(|it| it.boot_id() != Some(&agent.pods.machine.boot_id) && lasting.contains(&it.release()));
        agent.pods.machine.state.mark_freed(outlived.map(|it| it.address));
        give_back(agent, &lasting).await
    }
}

/// They leave the stock first. If the release fails they are strays, and are released later.
async fn give_back(agent: &Agent, releases: &[Release]) -> Result<(), Error> {
    if releases.is_empty() {
        return Ok(());
    }
    agent.reserve.stock.remove(&agent.cluster.view(), releases);
    agent.ledger.check_unlocked().await?;
    let _turn = agent.reserve.turn.lock().await;
    tortie_ipam::release(&agent.store, releases).await?;
    log::debug!("gave back {} addresses of the reserve", releases.len());
    Ok(())
}

/// Stamps do not count, since an older Calico drops them from a block that it writes.
fn is_among(release: &Release, others: &[Release]) -> bool {
    others.iter().any(|it| it.address == release.address && it.attempt == release.attempt)
}

/// The stock, the strays and a refill that was cut short, but nothing that the next agent may have booked by now.
pub async fn give_all_back(agent: &Agent, granted: &[Release]) -> Result<(), Error> {
    let (stock, mut idle) = (&agent.reserve.stock, Vec::new());
    let shown: Vec<Release> = agent.cluster.view().own_reserve().map(Allocation::release).collect();
    let attempts = [shown, stock.all()].concat().into_iter().map(|it| it.attempt).chain([stock.last_attempt.take()]);
    let attempts: BTreeSet<String> = attempts.flatten().collect();
    if attempts.is_empty() {
        return Ok(());
    }
    let held = tortie_ipam::held_in_blocks_of(&agent.store, &agent.name).await?;
    let ours = held.iter().filter(|it| it.is_reserve() && it.attempt().is_some_and(|it| attempts.contains(it)));
    for release in ours.map(Allocation::release).filter(|it| !is_among(it, granted)) {
        if !agent.pods.machine.is_live(release.address).await? {
            idle.push(release);
        }
    }
    give_back(agent, &idle).await
}

struct ThisNode<'a>(&'a Agent);

impl Host for ThisNode<'_> {
    async fn is_live(&self, address: IpAddr) -> io::Result<bool> {
        self.0.pods.machine.is_live(address).await.map_err(io::Error::other)
    }

    fn cooling_since(&self, address: IpAddr) -> Option<SystemTime> {
        self.0.pods.machine.state.cooling_since(address, self.0.settings.policy.cooldown())
    }

    /// The blocks themselves lead to a reserve, so it needs no record.
    fn intend(&self, _: &[Lease]) -> io::Result<()> {
        Ok(())
    }

    async fn reclaiming(&self, _: &Allocation) {}
}
