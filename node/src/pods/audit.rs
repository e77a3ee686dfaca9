//! Compares the node's records with fresh reads of the datastore, and mends the datastore: live addresses are booked
//! again, orphans are queued for release, and the queue is replayed.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tortie_attachments::{Entry, Folder, Loaded, Record, RecordName};
use tortie_bookkeeping::{Error as BookkeepingError, Ledger, NodeName, Settlement, Sweep, Urgency};
use tortie_ipam::Bookings;

use super::Live;
use super::orphans::Orphans;
use super::ownership::may_be_ours;
use super::reclaims::{Reason, tell_reclaimed};
use super::restore::Restorer;
use super::suspicion::Suspicion;
use crate::agent::Agent;
use crate::error::Error;

/// For what no mirror and no event shows.
const PERIOD_SECONDS: std::ops::Range<u64> = 240..360;
/// Lets the calls in flight finish, and the mirrors catch up with them.
const DELAY: Duration = Duration::from_millis(500);
/// However fast pods come and go.
const LEAST_GAP: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(15);

type Result<T, E = BookkeepingError> = std::result::Result<T, E>;

struct Auditor<'a> {
    agent: &'a Agent,
    ledger: &'a Ledger,
    suspicion: Suspicion,
    restorer: Restorer<'a>,
    orphans: Orphans<'a>,
    due: Instant,
    not_before: Instant,
    retry: Duration,
    /// Why the last audit failed, if it did.
    problem: Option<String>,
}

pub async fn run(agent: &Agent) -> Result<Infallible, Error> {
    let ledger = &agent.ledger;
    let mut auditor = Auditor {
        agent,
        ledger,
        suspicion: Suspicion::default(),
        restorer: Restorer::new(agent, ledger),
        orphans: Orphans::new(agent, ledger),
        due: Instant::now(),
        not_before: Instant::now(),
        retry: FIRST_RETRY,
        problem: None,
    };
    let (mut changes, mut records) = (agent.cluster.subscribe(), agent.pods.subscribe());
    loop {
        tokio::select! {
            dirty = changes.next() => if !auditor.suspicion.note(&agent.name, &agent.cluster.view(), &dirty) {
                continue;
            },
            _ = records.changed() => {}
            () = agent.pods.queue_changed.notified() => {}
            () = agent.pods.link_gone.notified(), if auditor.orphans.awaits_links => auditor.due = Instant::now(),
            () = agent.pods.audit_called_for.notified() => auditor.due = Instant::now(),
            () = sleep_until(auditor.due) => {}
        }
        sleep_until(auditor.not_before.max(Instant::now() + DELAY)).await;
        auditor.suspicion.note(&agent.name, &agent.cluster.view(), &changes.take());
        let live = records.borrow_and_update().clone();
        if let Some(live) = live {
            auditor.audit_if_called_for(&live).await;
        }
    }
}

/// The records that the datastore should have caught up with.
fn booked<'a>(agent: &Agent, live: &'a Live) -> impl Iterator<Item = &'a Record> {
    live.values().map(AsRef::as_ref).filter(|record| !agent.reserve.grants.is_pending(record))
}

impl Auditor<'_> {
    async fn audit_if_called_for(&mut self, live: &Live) {
        let agent = self.agent;
        let is_suspect = self.suspicion.look(&agent.name, &agent.cluster.view(), booked(agent, live));
        let queue = self.read_queue();
        if !is_suspect && self.due > Instant::now() && (queue.is_empty() || self.problem.is_some()) {
            return;
        }
        self.not_before = Instant::now() + LEAST_GAP;
        match self.audit(live, &queue).await {
            Ok(()) => {
                let routine = Instant::now() + Duration::from_secs(fastrand::u64(PERIOD_SECONDS));
                self.due = self.orphans.next_due().map_or(routine, |due| due.min(routine));
                (self.retry, self.problem) = (FIRST_RETRY, None);
            }
            Err(error) => {
                let before = self.problem.replace(error.to_string());
                if before != self.problem && !matches!(error, BookkeepingError::Busy) {
                    log::warn!("reclaiming must wait: {error}");
                }
                (self.due, self.retry) = (Instant::now() + self.retry, (self.retry * 2).min(LONGEST_RETRY));
            }
        }
        // For the gauge.
        self.read_queue();
    }

    /// Only the plugin can call a delegated IPAM, or open the `local` store.
    fn read_queue(&self) -> Vec<(RecordName, Record)> {
        let (pods, state) = (&self.agent.pods, &self.agent.pods.machine.state);
        let names = state.list_all(Folder::Releases).inspect_err(|error| log::warn!("{error}")).unwrap_or_default();
        pods.reclaims.keep_only(&names);
        let read = |name: RecordName| match state.load(Folder::Releases, &name) {
            Ok(Loaded::Whole(record)) if record.delegate.is_none() && may_be_ours(&record) => Some((name, *record)),
            _ => None,
        };
        names.into_iter().filter(|name| !self.agent.reserve.grants.has(name)).filter_map(read).collect()
    }

    /// Each step runs whatever became of those before it.
    async fn audit(&mut self, live: &Live, queue: &[(RecordName, Record)]) -> Result<()> {
        self.ledger.check_unlocked().await?;
        let records = || live.values().map(AsRef::as_ref).chain(queue.iter().map(|(_, record)| record));
        let mut blocks = self.suspicion.blocks();
        blocks.extend(
            records().filter(|record| may_be_ours(record)).flat_map(Record::bookings).map(|release| release.block),
        );
        // Chosen before the read, which may miss a booking that is written meanwhile.
        let booked: Vec<&Record> = booked(self.agent, live).collect();
        let bookings = Bookings::read(&self.agent.store, &self.agent.name, blocks).await?;
        let proofs: Vec<(&Record, bool)> =
            records().map(|record| (record, self.is_booked(record, &bookings))).collect();
        self.agent.pods.ownership.borrow_mut().learn(&proofs);

        let ours: Vec<&Record> = booked.into_iter().filter(|record| self.agent.pods.covers(record)).collect();
        let restored = self.restorer.restore(&ours, &bookings).await;
        let queued = self.orphans.queue_those_due(live, &bookings).await;
        restored.and(queued).and(self.replay().await)
    }

    fn is_booked(&self, record: &Record, bookings: &Bookings) -> bool {
        if !record.is_stand_in() {
            return record.releases.iter().any(|release| bookings.holds(release));
        }
        let handle = record.holder.handle();
        bookings
            .allocations()
            .any(|found| found.owner.handle() == Some(&handle) && found.node() == Some(&self.agent.name))
    }

    async fn replay(&self) -> Result<()> {
        let (agent, node) = (self.agent, &self.agent.pods.machine);
        let node_name = Some(NodeName { text: agent.name.clone(), is_guess: false });
        let settlement =
            Settlement { node, ledger: self.ledger, node_name, has_own_ipam: true, urgency: Urgency::InPassing };
        let mut queue = self.read_queue();
        queue.retain(|(_, record)| self.agent.pods.covers(record));
        let (sweep, mut outcome) = (Sweep::new(node, None)?, Ok(()));
        for batch in queue.chunks(Settlement::BATCH) {
            let mut entries: Vec<Entry> = Vec::new();
            for (name, _) in batch {
                match sweep.take_up(name)? {
                    Loaded::Whole(record) => entries.push(node.state.queued(name, *record)),
                    _ if node.state.load(Folder::Releases, name)? == Loaded::Missing => {}
                    _ => outcome = outcome.and(Err(BookkeepingError::Busy)),
                }
            }
            if !entries.is_empty() {
                outcome = settlement.settle(&mut entries).await.and(outcome);
            }
            let freed = entries.iter().filter(|entry| entry.is_finished() && !entry.record.releases.is_empty());
            freed.for_each(|entry| tell_reclaimed(agent, &entry.record, Reason::QueuedRelease));
            sweep.unlock()?;
        }
        outcome
    }
}
