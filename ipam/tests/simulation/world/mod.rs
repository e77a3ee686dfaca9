//! The scheduler, its faults, and the invariants that it checks.

mod agents;
mod reserves;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use fastrand::Rng;
use tortie_datastore::model::{Block, IpamConfig, Pool, PoolSpec};
use tortie_datastore::{Change, Error as StoreError, Key, Scope, Store, Write};
use tortie_ipam::{Demand, Error, Family, Holder, Lease, Origin, Tunnel};

use self::agents::Chore;
use self::reserves::Reserve;
use crate::chores::Deleted;
use crate::datastore::{Answer, Ask, Client, Objects, Reply, Request};
use crate::node::{self, Outcome, Record};

/// Small, so that nodes fight over blocks, borrow, and run out.
const POOLS: [(&str, &str, u8); 2] = [("four", "10.0.0.0/27", 32), ("six", "fd00::/123", 128)];
const CONTAINERS_PER_NODE: u8 = 7;
const MOST_CALLS_AT_ONCE: usize = 6;

/// How often each kind of event happened.
pub type Tally = BTreeMap<&'static str, u64>;
type Checked<T = ()> = Result<T, String>;

/// A deliberate fault outside the IPAM, which the invariants must notice.
#[derive(Clone, Copy, PartialEq)]
pub enum Sabotage {
    IgnoreRevisions,
    ForgetFailedAdds,
    ReclaimOnOldEvidence,
    IgnoreGrants,
}

struct Call {
    record: Rc<Record>,
    work: Pin<Box<dyn Future<Output = Outcome>>>,
}

pub struct World {
    rng: Rng,
    sabotage: Option<Sabotage>,
    client: Client,
    objects: Objects,
    /// Each node's boot count.
    boots: Vec<u32>,
    records: Vec<Rc<Record>>,
    calls: Vec<Call>,
    chores: Vec<Chore>,
    keeps_reserves: bool,
    reserves: Vec<Reserve>,
    deleted: Deleted,
    ever_deleted: BTreeSet<String>,
    /// The address that each node's agent has put on its tunnel.
    tunnels: BTreeMap<String, IpAddr>,
    /// Served but not yet delivered, and so ever more out of date.
    answers: Vec<(Reply, Result<Answer, StoreError>)>,
    /// Writes whose sender has died or timed out. They are served rarely, so that they land late.
    strays: Vec<Ask>,
    tally: Tally,
}

impl World {
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        fastrand::seed(seed);
        let mut rng = Rng::with_seed(seed);
        let client = Client { requests: Default::default(), atomic: rng.bool() };
        let mut objects = Objects::default();
        objects.skips_unchanged = !client.atomic;
        objects.ignores_revisions = sabotage == Some(Sabotage::IgnoreRevisions);
        let config = IpamConfig { strict_affinity: rng.u8(..4) == 0, ..IpamConfig::default() };
        objects.commit(&[Write::create(Key::IpamConfig, &config)]).unwrap();
        let boots = vec![0; rng.usize(2..=12)];
        let (records, calls, answers, strays, tally) = Default::default();
        let (chores, deleted, ever_deleted, tunnels) = Default::default();
        let mut world = Self {
            keeps_reserves: seed % 2 == 1,
            reserves: boots.iter().map(|_| Reserve::default()).collect(),
            chores,
            deleted,
            ever_deleted,
            tunnels,
            rng,
            sabotage,
            client,
            objects,
            boots,
            records,
            calls,
            answers,
            strays,
            tally,
        };
        world.cut_pools();
        world
    }

    pub async fn run(mut self, steps: u64) -> Checked<Tally> {
        for step in 0..steps {
            self.count("step");
            self.step().await.map_err(|fault| format!("step {step}: {fault}"))?;
        }
        self.recover().await?;
        Ok(self.tally)
    }

    async fn step(&mut self) -> Checked {
        let choice = self.rng.u32(..1000);
        match choice {
            0..6 => self.crash(),
            6 => self.reboot(),
            7 => {
                self.count("pool re-created");
                self.cut_pools();
            }
            8..20 => self.land_stray()?,
            20..40 => tokio::time::advance(Duration::from_millis(50)).await,
            40..130 => self.start_call(),
            130..155 => self.serve_badly()?,
            155 => self.delete_node(),
            156..161 => self.revive_node(),
            161 => self.crash_chore(),
            162..182 => self.start_chore(),
            182..242 if self.keeps_reserves => self.run_agent(),
            _ if choice < 595 => self.serve()?,
            _ => self.deliver(),
        }
        self.poll_calls()
    }

    fn count(&mut self, event: &'static str) {
        *self.tally.entry(event).or_default() += 1;
    }

    fn cut_pools(&mut self) {
        for (name, cidr, bits) in POOLS {
            let spec = PoolSpec {
                cidr: cidr.into(),
                vxlan_mode: Some("Always".into()),
                block_size: Some(bits - self.rng.u8(1..=3)),
                ..PoolSpec::default()
            };
            let key = Key::Pool(name.into());
            let revision = self.objects.get(&key).map(|entry| entry.revision.clone());
            self.objects.commit(&[Write::replace(key, &Pool::new(name, spec), revision)]).unwrap();
        }
    }

    /// A container's calls take turns, as its lock makes them. A node's do not: its lock is optional.
    fn start_call(&mut self) {
        let node = self.rng.usize(..self.boots.len());
        self.start_call_on(node);
    }

    fn start_call_on(&mut self, node: usize) {
        let container = self.rng.u8(..CONTAINERS_PER_NODE);
        let container_id = format!("{node}-{container}");
        let is_its = |record: &Rc<Record>| record.holder.container_id == container_id;
        if self.calls.len() >= MOST_CALLS_AT_ONCE || self.calls.iter().any(|call| is_its(&call.record)) {
            return;
        }
        if self.deleted.borrow().contains(&format!("node-{node}")) {
            return;
        }
        let own: Vec<Rc<Record>> = self.records.iter().filter(|record| is_its(record)).cloned().collect();
        let runs = own.iter().any(|record| !record.live.borrow().is_empty());
        match self.rng.choice(own) {
            // Otherwise the container is added again while its old release is still queued.
            Some(record) if runs || self.rng.bool() => self.start_release(record),
            _ => self.start_add(node, container_id, None),
        }
    }

    fn start_add(&mut self, node: usize, container_id: String, families: Option<&[Family]>) {
        let pools = |family| Demand { origin: Origin::Pools { family, named: Vec::new() }, fixed: None };
        let demands = match (families, self.rng.u8(..8)) {
            (Some(families), _) => families.iter().copied().map(pools).collect(),
            (None, 0) => vec![Demand { fixed: Some([10, 0, 0, self.rng.u8(..32)].into()), ..pools(Family::V4) }],
            (None, 1..4) => vec![pools(Family::V4), pools(Family::V6)],
            (None, _) => vec![pools(Family::V4)],
        };
        self.count("add begun");
        let attempt = format!("{}{}", self.tally["add begun"], if demands[0].fixed.is_some() { "-fixed" } else { "" });
        let (index, node, boot_id) = (node, format!("node-{node}"), self.boots[node].to_string());
        let holder = Holder {
            network: "pods".into(),
            container_id,
            interface: "eth0".into(),
            node,
            pod: None,
            boot_id,
            attempt,
        };
        let record = Record::new(holder);
        if demands == [pools(Family::V4)] && self.add_from_reserve(index, &record) {
            return;
        }
        self.records.push(record.clone());
        let work = Box::pin(node::add(Store::new(self.client.clone()), record.clone(), demands));
        self.calls.push(Call { record, work });
    }

    fn start_release(&mut self, record: Rc<Record>) {
        record.live.take();
        let work = Box::pin(node::release(Store::new(self.client.clone()), record.clone()));
        self.calls.push(Call { record, work });
    }

    fn crash(&mut self) {
        if let Some(call) = take_any(&mut self.rng, &mut self.calls) {
            self.count("crash");
            self.after_failure(&call.record);
        }
    }

    fn reboot(&mut self) {
        self.count("reboot");
        let (node, power_cut) = (self.rng.usize(..self.boots.len()), self.rng.bool());
        self.boots[node] += 1;
        self.reserves[node].kill_agent();
        if power_cut {
            self.reserves[node] = Reserve::default();
        }
        let is_here = |record: &Record| record.holder.node == format!("node-{node}");
        self.calls.retain(|call| !is_here(&call.record));
        self.records.iter().filter(|record| is_here(record)).for_each(|record| drop(record.live.take()));
        self.records.retain(|record| !is_here(record) || !power_cut || record.outlasts_power_cut());
    }

    fn after_failure(&mut self, record: &Rc<Record>) {
        if self.sabotage == Some(Sabotage::ForgetFailedAdds) {
            self.records.retain(|other| !Rc::ptr_eq(other, record));
        }
    }

    /// The next request of a caller that is still there.
    fn next_request(&mut self) -> Option<(Ask, Reply)> {
        loop {
            let Request { ask, reply } = take_any(&mut self.rng, &mut self.client.requests.lock().unwrap())?;
            if !reply.is_closed() {
                return Some((ask, reply));
            }
            self.strays.extend(matches!(ask, Ask::Commit(_)).then_some(ask));
        }
    }

    fn apply(&mut self, ask: &Ask) -> Checked<Result<Answer, StoreError>> {
        let answer = self.objects.serve(ask);
        match (ask, &answer) {
            (Ask::Commit(writes), Ok(_)) if writes.iter().any(|write| matches!(write.key, Key::Block(_))) => {
                if writes.iter().any(|write| matches!((&write.key, &write.change), (Key::Block(_), Change::Delete(_))))
                {
                    self.count("block deleted");
                }
                self.check_ownership()?;
            }
            (_, Err(_)) => self.count("conflict"),
            _ => {}
        }
        Ok(answer)
    }

    fn serve(&mut self) -> Checked {
        let Some((ask, reply)) = self.next_request() else { return Ok(()) };
        let answer = self.apply(&ask)?;
        self.answers.push((reply, answer));
        Ok(())
    }

    fn serve_badly(&mut self) -> Checked {
        let Some((ask, reply)) = self.next_request() else { return Ok(()) };
        match (&ask, self.rng.u8(..4)) {
            (Ask::Get(key @ Key::Block(_)), 0..3) if self.objects.older(key).is_some() => {
                self.count("stale read");
                self.answers.push((reply, Ok(Answer::Entry(self.objects.older(key).cloned()))));
            }
            // The client sends it again, to another server, and runs into its own first attempt.
            (Ask::Commit(_), 0) => {
                self.count("reply lost");
                drop(self.apply(&ask)?);
                let second = self.apply(&ask)?;
                self.answers.push((reply, second));
            }
            (Ask::Commit(_), 1) => {
                self.count("reply lost");
                drop(self.apply(&ask)?);
            }
            (Ask::Commit(_), _) => self.strays.push(ask),
            // Reads far outnumber writes. Failing as many of them would end most calls before they write.
            (_, 0..3) => {
                let answer = self.apply(&ask)?;
                self.answers.push((reply, answer));
            }
            _ => self.count("read failed"),
        }
        Ok(())
    }

    fn land_stray(&mut self) -> Checked {
        let Some(ask) = take_any(&mut self.rng, &mut self.strays) else { return Ok(()) };
        if self.apply(&ask)?.is_ok() {
            self.count("late write landed");
        }
        Ok(())
    }

    fn deliver(&mut self) {
        if let Some((reply, answer)) = take_any(&mut self.rng, &mut self.answers) {
            drop(reply.send(answer));
        }
    }

    fn poll_calls(&mut self) -> Checked {
        self.poll_chores();
        self.poll_reserves();
        for mut call in std::mem::take(&mut self.calls) {
            match call.work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Pending => self.calls.push(call),
                Poll::Ready(outcome) => self.finish(&call.record, outcome)?,
            }
        }
        Ok(())
    }

    fn finish(&mut self, record: &Rc<Record>, outcome: Outcome) -> Checked {
        if record.reclaimed.take() > 0 {
            self.count("earlier boot reclaimed");
        }
        match outcome {
            Outcome::Added(leases) => {
                self.count(if record.holder.attempt.ends_with("fixed") { "fixed address given" } else { "pod added" });
                if leases.iter().any(|lease| lease.borrowed) {
                    self.count("address borrowed");
                }
                record.live.replace(leases);
                return self.check_ownership();
            }
            Outcome::NotAdded(error) => {
                self.count(if matches!(error, Error::Exhausted { .. }) { "pool full" } else { "add failed" });
                self.after_failure(record);
            }
            Outcome::Released => self.records.retain(|other| !Rc::ptr_eq(other, record)),
            Outcome::StillQueued => self.count("release left queued"),
        }
        Ok(())
    }

    /// Each allocated address, and the ADD that it is booked to.
    fn booked(&self) -> Checked<BTreeMap<IpAddr, String>> {
        let mut booked = BTreeMap::new();
        for entry in self.objects.all(&Scope::Blocks) {
            let block = entry.parse::<Block>().map_err(|error| error.to_string())?.value;
            for (address, index) in block.cidr.iter().zip(&block.allocations) {
                let Some(owner) = index.map(|index| &block.attributes[index]) else { continue };
                let holder = owner.attribute("tortie/holder").or(owner.handle()).unwrap();
                if booked.insert(address, holder.rsplit(' ').next().unwrap().to_owned()).is_some() {
                    return Err(format!("{address} has two owners, in blocks that overlap"));
                }
            }
        }
        Ok(booked)
    }

    /// Runs whenever a block or a pod's address changes, which is every step at which the verdict could.
    fn check_ownership(&self) -> Checked {
        let (booked, mut seen) = (self.booked()?, BTreeSet::new());
        // A new machine adopts the tunnel address of its name, which a reclaim under way may yet free. Its agent sees
        // that happen, and asks again.
        for (node, address) in self.tunnels.iter().filter(|(node, _)| !self.ever_deleted.contains(*node)) {
            if booked.get(address) != Some(&Tunnel::Vxlan.handle(node)) {
                return Err(format!("{address} is live but not booked to its tunnel"));
            }
        }
        for record in &self.records {
            for Lease { release, .. } in record.live.borrow().iter() {
                if !seen.insert(release.address) {
                    return Err(format!("{} has two owners", release.address));
                }
                // An address from the reserve is booked to that until the agent has handed it over.
                if booked
                    .get(&release.address)
                    .is_none_or(|it| *it != record.holder.attempt && Some(it) != release.attempt.as_ref())
                {
                    return Err(format!("{} is live but not booked to its pod", release.address));
                }
            }
        }
        for Lease { release, .. } in self.reserves.iter().flat_map(|reserve| &reserve.stock) {
            if !seen.insert(release.address) || booked.get(&release.address) != release.attempt.as_ref() {
                return Err(format!("{} is in stock but not booked to the reserve alone", release.address));
            }
        }
        Ok(())
    }

    /// With no more faults: every pod is deleted, the strays land, and each node sees one more pod come and go.
    async fn recover(&mut self) -> Checked {
        self.calls.clear();
        self.chores.clear();
        self.reserves.iter_mut().for_each(Reserve::kill_agent);
        self.release_all().await?;
        while !self.strays.is_empty() {
            self.land_stray()?;
        }
        self.close_reserves().await?;
        self.settle_nodes().await?;
        for node in 0..self.boots.len() {
            self.start_add(node, "last".into(), Some(&[Family::V4, Family::V6]));
            self.finish_calls().await?;
            self.release_all().await?;
        }
        let count_handles = |world: &Self| world.objects.all(&Scope::Handles).count();
        // Where writes are separate or a reclaim was cut short, a handle can outlive a crash. It holds no address.
        let unswept = if self.client.atomic && self.ever_deleted.is_empty() { count_handles(self) } else { 0 };
        self.sweep().await?;
        let (booked, handles) = (self.booked()?, unswept + count_handles(self));
        if booked.is_empty() && handles == 0 { Ok(()) } else { Err(format!("leaked {booked:?} and {handles} handles")) }
    }

    async fn release_all(&mut self) -> Checked {
        self.records.clone().into_iter().for_each(|record| self.start_release(record));
        self.finish_calls().await?;
        if self.records.is_empty() { Ok(()) } else { Err("a release failed with nothing in its way".into()) }
    }

    async fn finish_calls(&mut self) -> Checked {
        loop {
            self.poll_calls()?;
            self.serve()?;
            if self.calls.is_empty() && self.chores.is_empty() && !self.reserves.iter().any(Reserve::is_busy) {
                return Ok(());
            }
            if self.answers.is_empty() {
                tokio::time::advance(Duration::from_millis(50)).await;
            }
            self.deliver();
        }
    }
}

fn take_any<T>(rng: &mut Rng, items: &mut Vec<T>) -> Option<T> {
    (!items.is_empty()).then(|| items.swap_remove(rng.usize(..items.len())))
}
