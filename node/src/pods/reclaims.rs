//! Telling of what is reclaimed, booked again or cut off: by log, metric and Event.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::net::IpAddr;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use tortie_attachments::{Record, RecordName};
use tortie_ipam::Allocation;

use crate::agent::Agent;
use crate::observe::{Labels, Metrics, Subject};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    DeadSandbox,
    EarlierBoot,
    Orphan,
    QueuedRelease,
}

impl Reason {
    const ALL: [Self; 4] = [Self::DeadSandbox, Self::EarlierBoot, Self::Orphan, Self::QueuedRelease];

    fn label_and_explanation(self) -> (&'static str, &'static str) {
        match self {
            Self::DeadSandbox => ("dead_sandbox", "its sandbox is gone, and no DEL came"),
            Self::EarlierBoot => ("earlier_boot", "it is from before the node's last boot"),
            Self::Orphan => ("orphan", "the node has no record, link or route for it"),
            Self::QueuedRelease => ("queued_release", "an earlier call could not release it"),
        }
    }

    fn labels(self) -> Labels {
        vec![("reason", self.label_and_explanation().0.to_owned())]
    }
}

pub struct Reclaims {
    reclaimed: Family<Labels, Counter>,
    rebooked: Counter,
    conflicts: Counter,
    pub queued: Gauge,
    /// Releases that we queued ourselves, and have told of already.
    told: RefCell<BTreeSet<RecordName>>,
}

impl Reclaims {
    pub fn new(metrics: &Metrics) -> Self {
        let reclaimed: Family<Labels, Counter> = Family::default();
        // A series that starts at its first event shows no increase.
        Reason::ALL.into_iter().for_each(|reason| drop(reclaimed.get_or_create(&reason.labels())));
        let counter = |name, help| metrics.register(name, help, Counter::default());
        Self {
            reclaimed: metrics.register("reclaimed_attachments", "Attachments that the agent reclaimed", reclaimed),
            rebooked: counter("rebooked_addresses", "Live addresses that the datastore had lost"),
            conflicts: counter("address_conflicts", "Live pods whose address had gone to another"),
            queued: metrics.register("queued_releases", "Releases that wait on this node", Gauge::default()),
            told: RefCell::default(),
        }
    }

    pub fn keep_only(&self, queue: &[RecordName]) {
        self.queued.set(queue.len() as i64);
        self.told.borrow_mut().retain(|name| queue.contains(name));
    }
}

/// Once for each release, however many steps it takes.
pub fn tell_reclaimed(agent: &Agent, record: &Record, reason: Reason) {
    let reclaims = &agent.pods.reclaims;
    if !reclaims.told.borrow_mut().insert(RecordName::queued(record)) {
        return;
    }
    reclaims.reclaimed.get_or_create(&reason.labels()).inc();
    let booked = record.bookings().map(|release| release.address);
    let addresses: BTreeSet<IpAddr> = record.addresses.iter().copied().chain(booked).collect();
    let message = format!(
        "reclaiming {} {:?}: {}",
        describe(record),
        Vec::from_iter(addresses),
        reason.label_and_explanation().1
    );
    agent.events.normal(Subject::ThisNode, "AddressReclaimed", message);
}

pub fn tell_rebooked(agent: &Agent, record: &Record, address: IpAddr) {
    agent.pods.reclaims.rebooked.inc();
    let message = format!("the datastore had lost {address} of {}; it is booked again", describe(record));
    agent.events.warning(subject(record), "AddressRebooked", message);
}

pub fn tell_conflict(agent: &Agent, record: &Record, other: &Allocation, is_cut_off: bool) {
    let reclaims = &agent.pods.reclaims;
    reclaims.conflicts.inc();
    reclaims.told.borrow_mut().insert(RecordName::queued(record));
    let outcome = if is_cut_off { "its interface is removed" } else { "its interface is not ours to remove" };
    let (address, holder) = (other.address, other.describe_holder());
    let message = format!("{address} of {} has gone to {holder}; {outcome}; delete the pod", describe(record));
    agent.events.warning(subject(record), "AddressConflict", message);
}

fn describe(record: &Record) -> String {
    let attachment = record.attachment();
    record.holder.pod.as_ref().map_or_else(|| attachment.to_string(), |pod| format!("pod {pod} ({attachment})"))
}

fn subject(record: &Record) -> Subject {
    record.holder.pod.clone().map_or(Subject::ThisNode, |pod| Subject::Namespaced {
        api_version: "v1",
        kind: "Pod",
        namespace: pod.namespace,
        name: pod.name,
        uid: record.pod_uid.clone(),
    })
}
