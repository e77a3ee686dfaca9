//! Tells the datastore, in batches, what ADDs and DELs have done without it.
//!
//! No container is locked while a pod is booked, so that no DEL waits for it. A grant stays until its pod is found
//! running after the last write. If it is not, what the DEL may have missed is undone.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use futures_util::stream::{self, TryStreamExt};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tortie_attachments::{Entry, Folder, Loaded, Record, RecordName, StateDir};
use tortie_bookkeeping::detach::{self, Presence};
use tortie_bookkeeping::objects::Pod;
use tortie_bookkeeping::{Error, Publication, Settlement, Sweep, Urgency};
use tortie_datastore::Error as StoreError;
use tortie_ipam::{Handover, Release, hand_over};

use super::grants::{Grant, Grants};
use crate::agent::Agent;
use crate::pods::{republish, unless_outage};

/// A batch is written when calls have paused for this long,
const LULL: Duration = Duration::from_millis(10);
/// or after this long. Until then, other nodes' policies do not know a new pod.
const LONGEST_DELAY: Duration = Duration::from_millis(500);
/// Nobody waits for a release, and DELs come in waves, with the kernel's wait between them.
const RELEASE_LULL: Duration = Duration::from_millis(100);
const LONGEST_RELEASE_DELAY: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(3);
const PATCHES_AT_ONCE: usize = 4;
/// The next bookings wait meanwhile.
const PATCH_PATIENCE: Duration = Duration::from_secs(3);

type Result<T> = std::result::Result<T, Error>;

/// A grant whose pod runs, with its record as the ADD finished it.
type Running = (Rc<Grant>, Record);

enum Fate {
    Running(Box<Record>),
    /// Its ADD is in flight, or its sandbox is dead and the sweep has yet to retire it.
    Undecided,
    Gone,
}

pub async fn run(agent: &Agent) -> Infallible {
    let (grants, mut retry, mut problem) = (&agent.reserve.grants, FIRST_RETRY, None);
    loop {
        let outcome = catch_up(agent).await;
        let now = outcome.as_ref().err().map(Error::to_string);
        if let Some(now) = now.as_ref().filter(|_| now != problem) {
            log::warn!("pods that came or went are yet to be written to the datastore: {now}");
        }
        problem = now;
        let is_done = matches!(outcome, Ok(true));
        retry = if is_done { FIRST_RETRY } else { (retry * 2).min(LONGEST_RETRY) };
        tokio::select! {
            () = grants.changed.notified() => retry = if problem.is_none() { FIRST_RETRY } else { retry },
            () = sleep(retry), if !is_done => {}
        }
        wait_for_lull(grants).await;
    }
}

async fn wait_for_lull(grants: &Grants) {
    let began = Instant::now();
    loop {
        let (lull, longest) =
            if grants.has_open() { (LULL, LONGEST_DELAY) } else { (RELEASE_LULL, LONGEST_RELEASE_DELAY) };
        let due = (began + longest).min(grants.last_call.get() + lull);
        if due <= Instant::now() {
            return;
        }
        sleep_until(due.min(Instant::now() + LULL)).await;
    }
}

/// Returns whether nothing is left but for ADDs that are still connected.
pub async fn catch_up(agent: &Agent) -> Result<bool> {
    let (grants, mut running, mut gone) = (&agent.reserve.grants, Vec::new(), Vec::new());
    for grant in grants.all().into_iter().filter(|grant| !grant.is_in_call.get()) {
        match fate(agent, &grant.record).await? {
            Fate::Running(record) => running.push((grant, *record)),
            Fate::Undecided => {}
            // Its DEL has cancelled the write, and the release covers it all.
            Fate::Gone if !grant.was_sent.get() && grants.releases().contains(&RecordName::queued(&grant.record)) => {
                grants.finish(agent, &grant);
            }
            Fate::Gone => gone.push(grant),
        }
    }
    // A migration may have renamed the node since.
    running.iter_mut().for_each(|(_, record)| record.holder.node.clone_from(&agent.name));
    let booked = unless_outage(book(agent, &running).await)?;
    let settled = unless_outage(settle(agent, &gone).await)?;
    booked.and(settled).and(annotate_all(agent, running).await)?;
    Ok(grants.releases().is_empty() && grants.all().iter().all(|grant| grant.is_in_call.get()))
}

async fn fate(agent: &Agent, granted: &Record) -> Result<Fate> {
    let machine = &agent.pods.machine;
    Ok(match machine.state.load(Folder::Attachments, &RecordName::of(&granted.attachment()))? {
        Loaded::Whole(record) if record.holder.attempt != granted.holder.attempt => Fate::Gone,
        Loaded::Whole(record) if record.finished && !detach::is_dead(machine, &record).await? => Fate::Running(record),
        Loaded::Whole(_) | Loaded::Newer => Fate::Undecided,
        Loaded::Missing | Loaded::Damaged => match detach::host_link(machine, granted).await? {
            // Its record is lost. Once it is booked, its DEL finds it by its handle.
            Presence::Ours(_) if granted.holder.boot_id == machine.boot_id => Fate::Running(granted.clone().into()),
            _ => Fate::Gone,
        },
    })
}

async fn book(agent: &Agent, running: &[Running]) -> Result<()> {
    let unstored: Vec<&Running> = running.iter().filter(|(grant, _)| !grant.is_stored.get()).collect();
    for batch in unstored.chunks(Handover::BATCH) {
        store(agent, batch.to_vec()).await?;
    }
    Ok(())
}

/// Books the addresses to their pods, and then writes the endpoints.
async fn store(agent: &Agent, batch: Vec<&Running>) -> Result<()> {
    let standing = agent.ledger.open_standing().await?;
    batch.iter().for_each(|(grant, _)| grant.was_sent.set(true));
    let each =
        batch.iter().flat_map(|(grant, record)| grant.record.reserved().map(|reserved| (reserved, &record.holder)));
    let handovers: Vec<Handover<'_>> =
        each.map(|(reserved, holder)| Handover { reserved, holder, is_routed: true }).collect();
    let turn = agent.reserve.turn.lock().await;
    let booked = hand_over(&agent.store, &handovers).await?;
    drop(turn);
    let lost: Vec<&Release> =
        handovers.iter().zip(booked).filter(|(_, is_booked)| !is_booked).map(|(it, _)| it.reserved).collect();
    let (lost, booked): (Vec<&Running>, Vec<&Running>) =
        batch.into_iter().partition(|(grant, _)| grant.record.reserved().any(|it| lost.contains(&it)));

    // Without its Pod, an endpoint would lack the labels that policies select it by.
    let knows_pods = agent.api.is_none() || agent.reserve.workloads.pods().is_synced();
    let pods: Vec<Option<Rc<Pod>>> = booked.iter().map(|(_, record)| pod_of(agent, record)).collect();
    let publications = booked.iter().zip(&pods).filter_map(|((_, record), pod)| publication(record, pod.as_deref()));
    agent.ledger.store_endpoints(&publications.collect::<Vec<_>>()).await?;
    if let Some(standing) = &standing {
        agent.ledger.confirm_writes(standing).await?;
    }
    booked.iter().for_each(|(grant, record)| grant.is_stored.set(knows_pods || record.holder.pod.is_none()));
    // Someone has released an address under its pod. The audit books it again, or cuts the pod off.
    for (grant, _) in lost {
        finish_if_running(agent, grant).await?;
        agent.pods.call_for_audit();
    }
    Ok(())
}

fn pod_of(agent: &Agent, record: &Record) -> Option<Rc<Pod>> {
    agent.reserve.workloads.pod(record.holder.pod.as_ref()?, record.pod_uid.as_deref())
}

fn publication<'a>(record: &'a Record, pod: Option<&'a Pod>) -> Option<Publication<'a>> {
    let facts = record.endpoint.as_ref().filter(|facts| pod.is_some() || !facts.describes_pod)?;
    Some(Publication { record, facts, pod })
}

/// Stops at the first failure. The order changes, so that one Pod cannot hold up the same others for ever.
async fn annotate_all(agent: &Agent, mut running: Vec<Running>) -> Result<()> {
    fastrand::shuffle(&mut running);
    let stored = stream::iter(running.iter().filter(|(grant, _)| grant.is_stored.get()).map(Ok));
    stored.try_for_each_concurrent(PATCHES_AT_ONCE, |it| annotate(agent, it)).await
}

async fn annotate(agent: &Agent, (grant, record): &Running) -> Result<()> {
    let pod = pod_of(agent, record);
    if let Some(publication) = publication(record, pod.as_deref()).filter(|_| pod.is_some()) {
        // Waiting out a time-out would hold up the next bookings, which may be in another datastore.
        if agent.reserve.workloads.is_cut_off() {
            return Ok(());
        }
        let slow = |_| Error::TryLater("the API server is slow to annotate a Pod; check its webhooks".to_owned());
        match timeout(PATCH_PATIENCE, agent.ledger.annotate(&publication)).await.map_err(slow)? {
            Ok(()) | Err(Error::TryLater(_)) => {}
            Err(Error::Store(error @ StoreError::Denied(_))) => log::warn!("the pod is not annotated: {error}"),
            Err(error) => return Err(error),
        }
    }
    finish_if_running(agent, grant).await
}

async fn finish_if_running(agent: &Agent, grant: &Grant) -> Result<()> {
    if matches!(fate(agent, &grant.record).await?, Fate::Running(_)) {
        agent.reserve.grants.finish(agent, grant);
    }
    Ok(())
}

/// Releases what DELs have handed over, and what was granted to pods that are gone.
async fn settle(agent: &Agent, gone: &[Rc<Grant>]) -> Result<()> {
    let (grants, state) = (&agent.reserve.grants, &agent.pods.machine.state);
    let (releases, mut outcome) = (grants.releases(), Ok(()));
    if releases.is_empty() && gone.is_empty() {
        return Ok(());
    }
    let sweep = Sweep::new(&agent.pods.machine, None)?;
    for batch in releases.chunks(Settlement::BATCH) {
        let mut entries = Vec::new();
        for name in batch {
            entries.extend(if let Loaded::Whole(record) = sweep.take_up(name)? {
                Some(state.queued(name, *record))
            } else {
                None
            });
        }
        outcome = outcome.and(unless_outage(settle_entries(agent, &mut entries).await)?);
        sweep.unlock()?;
        for name in batch {
            if !matches!(state.load(Folder::Releases, name)?, Loaded::Whole(_)) {
                grants.finish_release(name);
            }
        }
    }
    for batch in gone.chunks(Settlement::BATCH) {
        let (mut locked, mut entries) = (Vec::new(), Vec::new());
        for grant in batch {
            // An ADD that has outlived the last agent may have yet to begin its record.
            if sweep.try_lock(&RecordName::of(&grant.record.attachment()))?
                && matches!(fate(agent, &grant.record).await?, Fate::Gone)
            {
                entries.push(queue(state, &grant.record)?);
                locked.push(grant);
            }
        }
        outcome = outcome.and(unless_outage(settle_entries(agent, &mut entries).await)?);
        sweep.unlock()?;
        for (grant, _) in locked.into_iter().zip(&entries).filter(|(_, entry)| entry.is_finished()) {
            grants.finish(agent, grant);
            outcome = outcome.and(republish_newer_sandbox(agent, grant).await);
        }
    }
    outcome
}

/// A DEL that finds its release queued does not wait for whoever is settling it.
fn queue(state: &StateDir, granted: &Record) -> Result<Entry> {
    let name = RecordName::queued(granted);
    if let Loaded::Whole(record) = state.load(Folder::Releases, &name)? {
        return Ok(state.queued(&name, *record));
    }
    let entry = state.queued(&name, granted.clone());
    Ok(if entry.save().is_ok() { entry } else { state.granted(granted.clone()) })
}

async fn settle_entries(agent: &Agent, entries: &mut [Entry]) -> Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    let _turn = agent.reserve.turn.lock().await;
    let (node, ledger) = (&agent.pods.machine, &agent.ledger);
    Settlement { node, ledger, node_name: None, has_own_ipam: true, urgency: Urgency::InPassing }.settle(entries).await
}

/// A write for a pod's old sandbox may have landed on top of its new one's.
async fn republish_newer_sandbox(agent: &Agent, old: &Grant) -> Result<()> {
    let (live, holder) = (agent.pods.live().unwrap_or_default(), &old.record.holder);
    let is_newer = |it: &&std::sync::Arc<Record>| holder.pod.is_some() && it.holder.pod == holder.pod;
    for record in live.values().filter(is_newer).filter(|it| old.was_sent.get() && !agent.reserve.grants.is_pending(it))
    {
        republish(agent, record).await?;
    }
    Ok(())
}
