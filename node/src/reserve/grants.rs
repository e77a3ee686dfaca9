//! The writes that ADDs and DELs have left to the agent.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tortie_attachments::{Error as StateError, Record, RecordName};
use tortie_ipam::{PodName, Release};

use crate::agent::Agent;
use crate::observe::Metrics;
use crate::retry::RETRY_PAUSE;

const PART: &str = "reserve";

pub struct Grants {
    /// By the name that the record would be queued under.
    open: RefCell<BTreeMap<RecordName, Rc<Grant>>>,
    /// Queued releases that a DEL has handed over.
    releases: RefCell<BTreeSet<RecordName>>,
    /// The last agent's have been read.
    pub(super) is_loaded: Cell<bool>,
    pub(super) last_call: Cell<Instant>,
    pub(super) changed: Notify,
    count: Gauge,
}

/// Addresses that have been handed out, until the datastore has their pod and its endpoint.
pub(super) struct Grant {
    pub record: Record,
    /// Its ADD is still connected.
    pub is_in_call: Cell<bool>,
    /// Something of it may be in the datastore.
    pub was_sent: Cell<bool>,
    /// Only the Pod's annotations are left to write.
    pub is_stored: Cell<bool>,
}

impl Grants {
    pub(super) fn new(metrics: &Metrics) -> Self {
        let help = "ADDs and DELs that the agent has yet to write to the datastore";
        Self {
            open: RefCell::default(),
            releases: RefCell::default(),
            is_loaded: Cell::new(false),
            last_call: Cell::new(Instant::now()),
            changed: Notify::new(),
            count: metrics.register("reserve_pending_writes", help, Gauge::default()),
        }
    }

    /// Whether the datastore may lag behind this record, through no fault.
    pub fn is_pending(&self, record: &Record) -> bool {
        record.reserved().next().is_some() && (!self.is_loaded.get() || self.has(&RecordName::queued(record)))
    }

    pub fn has(&self, queued: &RecordName) -> bool {
        self.open.borrow().contains_key(queued) || self.releases.borrow().contains(queued)
    }

    pub(super) fn has_open(&self) -> bool {
        !self.open.borrow().is_empty()
    }

    pub(super) fn pods(&self) -> Vec<PodName> {
        self.open.borrow().values().filter_map(|grant| grant.record.holder.pod.clone()).collect()
    }

    pub(super) fn reserved(&self) -> Vec<Release> {
        self.open.borrow().values().flat_map(|grant| grant.record.reserved().cloned()).collect()
    }

    pub(super) fn all(&self) -> Vec<Rc<Grant>> {
        self.open.borrow().values().cloned().collect()
    }

    pub(super) fn releases(&self) -> Vec<RecordName> {
        self.releases.borrow().iter().cloned().collect()
    }

    pub(super) fn grant(&self, agent: &Agent, record: &Record) -> Result<(), StateError> {
        agent.pods.machine.state.grant(record)?;
        self.insert(record.clone(), true);
        Ok(())
    }

    fn insert(&self, record: Record, is_new: bool) {
        let (is_in_call, was_sent, is_stored) = (Cell::new(is_new), Cell::new(!is_new), Cell::new(false));
        self.open
            .borrow_mut()
            .insert(RecordName::queued(&record), Rc::new(Grant { record, is_in_call, was_sent, is_stored }));
        self.note_call();
    }

    pub(super) fn end_call(&self, record: &Record) {
        self.open.borrow().get(&RecordName::queued(record)).inspect(|grant| grant.is_in_call.set(false));
        self.note_call();
        self.changed.notify_one();
    }

    pub(super) fn take_release(&self, name: RecordName) {
        self.releases.borrow_mut().insert(name);
        self.note_call();
        self.changed.notify_one();
    }

    pub(super) fn finish(&self, agent: &Agent, grant: &Grant) {
        agent.pods.machine.state.granted(grant.record.clone()).finish();
        self.open.borrow_mut().remove(&RecordName::queued(&grant.record));
        self.show();
    }

    pub(super) fn finish_release(&self, name: &RecordName) {
        self.releases.borrow_mut().remove(name);
        self.show();
    }

    fn note_call(&self) {
        self.last_call.set(Instant::now());
        self.show();
    }

    fn show(&self) {
        self.count.set((self.open.borrow().len() + self.releases.borrow().len()) as i64);
    }
}

/// Until it knows what the last agent handed out, this one must neither stock nor return an address.
pub(super) async fn load(agent: &Agent) {
    let (state, grants) = (&agent.pods.machine.state, &agent.reserve.grants);
    loop {
        let loaded = state.discard_damaged_grants().and_then(|()| state.grants());
        agent.health.report(PART, &loaded);
        if let Ok(records) = loaded {
            records.into_iter().for_each(|record| grants.insert(record, false));
            return grants.is_loaded.set(true);
        }
        sleep(RETRY_PAUSE).await;
    }
}
