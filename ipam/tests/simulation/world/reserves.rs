//! The part of the scheduler that runs the agents' reserves, and kills the agents between any two requests.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use tortie_datastore::Store;
use tortie_ipam::{Allocation, Demand, Error, Family, Handover, Holder, Lease, Origin, Release, Stocking, Survey};

use super::{Checked, Sabotage, World, take_any};
use crate::node::{self, Outcome, Record};

/// The other nodes go straight to the datastore. With an agent on each, none would get far.
const MOST_AGENTS: usize = 2;

type Work<T> = Option<Pin<Box<dyn Future<Output = T>>>>;

/// One node's. An agent stocks and books at the same time.
#[derive(Default)]
pub struct Reserve {
    /// In the agent's memory.
    pub stock: Vec<Lease>,
    /// On the node's disk.
    grants: Vec<Rc<Record>>,
    /// Gives what is to be added to the stock.
    stocking: Work<Vec<Lease>>,
    /// Gives the grants that are done with, and what became of them.
    booking: Work<(Vec<Rc<Record>>, &'static str)>,
}

impl Reserve {
    pub fn kill_agent(&mut self) {
        *self = Self { grants: std::mem::take(&mut self.grants), ..Self::default() };
    }

    pub fn is_busy(&self) -> bool {
        self.stocking.is_some() || self.booking.is_some()
    }
}

fn runs(record: &Record) -> bool {
    !record.live.borrow().is_empty()
}

impl World {
    pub(super) fn run_agent(&mut self) {
        let node = self.rng.usize(..self.reserves.len().min(MOST_AGENTS));
        if self.deleted.borrow().contains(&format!("node-{node}")) {
            return;
        }
        let is_wanted = self.reserve_of(node).iter().any(Allocation::is_wanted);
        if !self.reserves[node].stock.is_empty() && !is_wanted && self.rng.bool() {
            return self.start_call_on(node);
        }
        match self.rng.u8(..16) {
            0 => {
                if self.reserves[node].is_busy() {
                    self.count("agent killed at work");
                }
                self.reserves[node].kill_agent();
            }
            1..7 if self.reserves[node].booking.is_none() => self.start_booking(node),
            _ if self.reserves[node].stocking.is_some() => {}
            choice if is_wanted || choice < 8 => {
                self.count(if is_wanted { "reserve asked back" } else { "reserve given back" });
                self.start_giving_back(node);
            }
            _ if self.reserves[node].stock.len() < 2 => self.start_stocking(node),
            _ => {}
        }
    }

    fn reserve_of(&self, node: usize) -> Vec<Allocation> {
        let is_its = |held: &Allocation| held.is_reserve() && held.node() == Some(&format!("node-{node}"));
        self.blocks().iter().flat_map(tortie_ipam::block_allocations).filter(is_its).collect()
    }

    fn start_stocking(&mut self, node: usize) {
        self.count("stocking begun");
        let attempt = format!("reserve-{}", self.tally["stocking begun"]);
        let holder = Holder::reserve(&format!("node-{node}"), &self.boots[node].to_string(), attempt);
        let family = if self.rng.u8(..4) == 0 { Family::V6 } else { Family::V4 };
        let work = stock(self.store(), Record::new(holder), family, self.rng.usize(1..=3));
        self.reserves[node].stocking = Some(Box::pin(async { work.await.unwrap_or_default() }));
    }

    /// The stock, and whatever else the blocks have in this node's reserve that no grant accounts for.
    fn start_giving_back(&mut self, node: usize) {
        let (store, mut releases) =
            (self.store(), Vec::from_iter(self.reserve_of(node).iter().map(Allocation::release)));
        let reserve = &mut self.reserves[node];
        let is_granted = |it: &Release| {
            reserve.grants.iter().any(|grant| grant.intended.borrow().iter().any(|own| own.release == *it))
        };
        releases.retain(|it| self.sabotage == Some(Sabotage::IgnoreGrants) || !is_granted(it));
        reserve.stock.clear();
        reserve.stocking = Some(Box::pin(async move {
            drop(tortie_ipam::release(&store, &releases).await);
            Vec::new()
        }));
    }

    fn start_booking(&mut self, node: usize) {
        let (running, gone): (Vec<_>, Vec<_>) = self.reserves[node].grants.iter().cloned().partition(|it| runs(it));
        let store = self.store();
        self.reserves[node].booking = match self.rng.choice(gone) {
            Some(grant) if running.is_empty() || self.rng.bool() => Some(Box::pin(async move {
                let is_released = matches!(node::release(store, grant.clone()).await, Outcome::Released);
                (Vec::from_iter(is_released.then_some(grant)), "grant undone")
            })),
            _ => Some(Box::pin(async move { (book(store, running).await, "grant booked") })),
        };
    }

    /// Returns false if the ADD must go to the datastore.
    pub(super) fn add_from_reserve(&mut self, node: usize, record: &Rc<Record>) -> bool {
        let Some(reserved) = take_any(&mut self.rng, &mut self.reserves[node].stock) else { return false };
        let mut booked = reserved.clone();
        booked.release = reserved.release.handed_to(&record.holder);
        record.intended.replace(vec![reserved.clone(), booked]);
        self.reserves[node].grants.push(record.clone());
        if self.rng.u8(..8) == 0 {
            self.count("add killed before its record");
        } else {
            self.count("pod added from the reserve");
            record.live.replace(vec![reserved]);
            self.records.push(record.clone());
        }
        true
    }

    pub(super) fn poll_reserves(&mut self) {
        for node in 0..self.reserves.len() {
            let reserve = &mut self.reserves[node];
            reserve.stock.extend(poll(&mut reserve.stocking).unwrap_or_default());
            if let Some((done, event)) = poll(&mut reserve.booking).filter(|(done, _)| !done.is_empty()) {
                reserve.grants.retain(|grant| !done.iter().any(|it| Rc::ptr_eq(it, grant)));
                self.count(event);
            }
        }
    }

    /// With no more faults and no pod left, each agent clears its grants and stops.
    pub(super) async fn close_reserves(&mut self) -> Checked {
        for node in 0..self.reserves.len() {
            while !self.reserves[node].grants.is_empty() {
                self.start_booking(node);
                self.finish_calls().await?;
            }
            if !self.deleted.borrow().contains(&format!("node-{node}")) {
                self.start_giving_back(node);
                self.finish_calls().await?;
            }
        }
        Ok(())
    }
}

fn poll<T>(work: &mut Work<T>) -> Option<T> {
    let Poll::Ready(outcome) = work.as_mut()?.as_mut().poll(&mut Context::from_waker(Waker::noop())) else {
        return None;
    };
    *work = None;
    Some(outcome)
}

async fn stock(store: Store, agent: Rc<Record>, family: Family, count: usize) -> Result<Vec<Lease>, Error> {
    let (survey, holder) = (Survey::read(&store, &agent.holder.node).await?, &agent.holder);
    let needs = survey
        .needs(&store, &[Demand { origin: Origin::Pools { family, named: Vec::new() }, fixed: None }], None)
        .await?;
    Stocking { holder, need: &needs[0], count, may_claim: true }.run(&store, &*agent, &survey).await
}

/// Returns those whose pods still run afterwards. The others' DELs may have come too early to undo the booking.
async fn book(store: Store, mut grants: Vec<Rc<Record>>) -> Vec<Rc<Record>> {
    let reserved: Vec<Release> = grants.iter().map(|grant| grant.intended.borrow()[0].release.clone()).collect();
    let each =
        reserved.iter().zip(&grants).map(|(reserved, it)| Handover { reserved, holder: &it.holder, is_routed: false });
    let mut booked = tortie_ipam::hand_over(&store, &each.collect::<Vec<_>>()).await.unwrap_or_default().into_iter();
    // After a stale read one seems lost. Keeping its grant stands for the agent's audit, which books it again.
    grants.retain(|grant| booked.next() == Some(true) && runs(grant));
    for grant in &grants {
        grant.live.replace(grant.intended.borrow()[1..].to_vec());
    }
    grants
}
