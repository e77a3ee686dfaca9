//! Puts back what the datastore has lost of live pods, as after a restore from a backup.
//!
//! No container is locked while the datastore is written, so that no DEL waits for it. What a DEL overtakes is undone.

use std::collections::BTreeSet;
use std::slice;

use tortie_attachments::{Datastore, Record, RecordName};
use tortie_bookkeeping::detach::{self, Presence};
use tortie_bookkeeping::{Error, Ledger, Machine, Sweep};
use tortie_ipam::{Allocation, Bookings, Holder, Rebooked, Release};

use super::reclaims::{tell_conflict, tell_rebooked};
use crate::agent::Agent;

pub struct Restorer<'a> {
    agent: &'a Agent,
    machine: &'a Machine,
    ledger: &'a Ledger,
    /// Endpoints are lost along with bookings, so they are read only after those, and in case the last agent died
    /// between the two.
    doubts_endpoints: bool,
    /// The ADDs whose address is another's, and whose interface we cannot remove.
    in_conflict: BTreeSet<String>,
}

impl<'a> Restorer<'a> {
    pub fn new(agent: &'a Agent, ledger: &'a Ledger) -> Self {
        let doubts_endpoints = !ledger.is_kubernetes();
        Self { agent, machine: &agent.pods.machine, ledger, doubts_endpoints, in_conflict: BTreeSet::new() }
    }

    /// Returns the first failure, after trying the rest unless the datastore is down.
    pub async fn restore(&mut self, records: &[&Record], bookings: &Bookings) -> Result<(), Error> {
        self.in_conflict.retain(|attempt| records.iter().any(|record| record.holder.attempt == *attempt));
        let mut outcome = Ok(());
        for record in records {
            for release in record.bookings().filter(|release| bookings.lacks(release)) {
                outcome = outcome.and(unless_outage(self.rebook(record, release).await)?);
            }
        }
        if self.doubts_endpoints {
            let mut published = Ok(());
            for record in records {
                published = published.and(unless_outage(republish(self.agent, record).await)?);
            }
            self.doubts_endpoints = published.is_err();
            outcome = outcome.and(published);
        }
        outcome
    }

    async fn rebook(&mut self, record: &Record, release: &Release) -> Result<(), Error> {
        if !self.machine.is_running(record).await? {
            return Ok(());
        }
        let (store, is_routed) = (&self.agent.store, record.host_link.is_some());
        let is_stale = async |other: &Allocation| self.is_stale(other, record).await.map_err(std::io::Error::other);
        match tortie_ipam::rebook(store, &self.holder_of(record), is_routed, release, is_stale).await? {
            Rebooked::Already => Ok(()),
            Rebooked::Lost(other) => self.cut_off(record, &other).await,
            Rebooked::Again { displaced } => {
                self.doubts_endpoints = true;
                if self.machine.is_running(record).await? {
                    tell_rebooked(self.agent, record, release.address);
                } else {
                    tortie_ipam::release(store, slice::from_ref(release)).await?;
                }
                match displaced.and_then(|displaced| self.machine.stand_in_for(&displaced)) {
                    Some(dead) if self.machine.successor(&dead)?.is_none() => self.ledger.withdraw(&dead).await,
                    _ => Ok(()),
                }
            }
        }
    }

    /// A record from before a migration may have the name that the node had in the other datastore.
    fn holder_of(&self, record: &Record) -> Holder {
        let was_on_kubernetes = record.datastore.as_ref().map(|it| matches!(it, Datastore::Kubernetes(_)));
        let has_moved = was_on_kubernetes.is_some_and(|was| was != self.ledger.is_kubernetes());
        Holder { node: if has_moved { &self.agent.name } else { &record.holder.node }.clone(), ..record.holder.clone() }
    }

    /// A backup may give the address to this node's reserve, or a container that had it before. Only one can have it here now.
    async fn is_stale(&self, other: &Allocation, record: &Record) -> Result<bool, Error> {
        let is_cooling_down = other.owner.handle().is_none() && other.owner.other.contains_key("releasedAt");
        let was_here =
            other.node() == Some(&self.holder_of(record).node) && (other.container().is_some() || other.is_reserve());
        let holder = self.machine.state.holder_of(other.address)?;
        let link = self.machine.netlink.link_holding(other.address).await?;
        let is_ours_here = holder.is_some_and(|holder| holder.holder.attempt == record.holder.attempt)
            && (link.is_none() || link == record.host_link.as_ref().and_then(|link| link.index));
        Ok((is_cooling_down || was_here) && is_ours_here)
    }

    async fn cut_off(&mut self, record: &Record, other: &Allocation) -> Result<(), Error> {
        let sweep = Sweep::new(self.machine, None)?;
        if !sweep.try_lock(&RecordName::of(&record.attachment()))? {
            return Err(Error::Busy);
        }
        if !self.machine.is_running(record).await? {
            return Ok(());
        }
        if matches!(detach::host_link(self.machine, record).await?, Presence::Ours(_)) {
            sweep.retire(record.clone()).await?;
            tell_conflict(self.agent, record, other, true);
        } else if self.in_conflict.insert(record.holder.attempt.clone()) {
            tell_conflict(self.agent, record, other, false);
        }
        Ok(())
    }
}

pub async fn republish(agent: &Agent, record: &Record) -> Result<(), Error> {
    let (machine, ledger) = (&agent.pods.machine, &agent.ledger);
    if !machine.is_running(record).await? || !ledger.republish(record).await? {
        return Ok(());
    }
    log::warn!("the datastore had lost the endpoint of {}; it is published again", record.attachment());
    if machine.is_running(record).await? || machine.successor(record)?.is_some() {
        return Ok(());
    }
    ledger.withdraw(record).await
}

/// Lets `?` stop at an outage, which would otherwise be waited out once for each pod.
pub fn unless_outage(outcome: Result<(), Error>) -> Result<Result<(), Error>, Error> {
    match outcome {
        Err(error) if error.is_outage() => Err(error),
        other => Ok(other),
    }
}
