//! The loop that feeds the enforcer: from the API, the node's records, IPAM and the kernel.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::time::{Instant, sleep_until};
use tortie_datastore::Event;
use tortie_datastore::kubernetes::{Api, ApiPath, ObjectName};
use tortie_nftables::Monitor;
use tortie_policy::{Namespace, Pod, Policy};

use super::enforcer::Enforcer;
use super::reports::Reports;
use super::table::Style;
use super::{Mode, local};
use crate::agent::Agent;
use crate::cluster::Dirty;
use crate::error::Error;
use crate::pods::Live;

const PART: &str = "policy";
/// While anything is amiss, it is looked at again this often.
const RETRY: Duration = Duration::from_secs(1);
/// IPAM vouches only for pods too new to have a status, so policy does not wait long for a datastore that is down.
const PATIENCE_FOR_IPAM: Duration = Duration::from_secs(10);
/// Keeps a quarrel with another program from taking a whole core.
const REPAIR_PAUSE: Duration = Duration::from_millis(200);
/// The series of drops follow the links, but reading the counters is no work for an ADD to wait for.
const COUNT_DELAY: Duration = Duration::from_millis(500);
/// The most events in one batch.
const BURST: usize = 512;

enum News {
    Pod(Event<ObjectName, Pod>),
    Namespace(Event<ObjectName, Namespace>),
    Policy(Event<ObjectName, Policy>),
    /// IPAM's records or a node's pod CIDRs.
    Records(Dirty),
    Tampering,
    Nothing,
}

struct Damage {
    monitor: Monitor,
    quiet_until: Instant,
}

impl Damage {
    async fn next(&mut self) {
        sleep_until(self.quiet_until).await;
        self.monitor.tampered().await;
        self.quiet_until = Instant::now() + REPAIR_PAUSE;
    }
}

/// The kernel would not take the table.
struct Refused;

/// Each attempt after a refusal builds the whole table, which is too dear to do for every event.
#[derive(Default)]
struct Backoff {
    until: Option<Instant>,
}

impl Backoff {
    fn attempt(&mut self, now: impl Fn() -> Instant, work: impl FnOnce() -> Result<(), Refused>) {
        if self.until.is_none_or(|until| now() >= until) {
            self.until = work().err().map(|Refused| now() + RETRY);
        }
    }
}

pub async fn run(agent: &Agent, api: &Api) -> Result<Infallible, Error> {
    agent.health.starting(PART);
    let (policy, started) = (&agent.policy, Instant::now());
    let enforcer = Enforcer::new(&agent.name, style(agent))?;
    let mut damage = Damage { monitor: enforcer.keeper.monitor()?, quiet_until: started };
    policy.enforcer.replace(Some(enforcer));
    let (mut watches, mut cluster, mut pods) = (watches(api), agent.cluster.subscribe(), agent.pods.subscribe());
    let (mut reports, mut known_records, mut retry_at) = (Reports::default(), None::<Live>, Some(started));
    let (mut backoff, mut arrivals, mut known_arrivals) =
        (Backoff::default(), policy.arrivals.changed.subscribe(), Vec::new());
    loop {
        let news = tokio::select! {
            Some(news) = watches.next() => news,
            dirty = cluster.next() => News::Records(dirty),
            Ok(()) = pods.changed() => News::Nothing,
            Ok(()) = arrivals.changed() => News::Nothing,
            () = damage.next() => News::Tampering,
            () = sleep_until(retry_at.unwrap_or(started)), if retry_at.is_some() => News::Nothing,
            () = sleep_until(reports.count_drops_at.unwrap_or(started)), if reports.count_drops_at.is_some() => {
                reports.count_drops_at = None;
                policy.with_enforcer(|enforcer| policy.metrics.show_drops(enforcer));
                continue;
            }
        };
        let waiting = std::iter::from_fn(|| watches.next().now_or_never().flatten());
        arrivals.mark_unchanged();
        let (records, arriving) = (pods.borrow_and_update().clone(), policy.arrivals.all());
        let is_known = |live: &Live| known_records.as_ref().is_some_and(|known| Arc::ptr_eq(known, live));
        let is_well = policy.with_enforcer(|enforcer| {
            [news].into_iter().chain(waiting).take(BURST).for_each(|news| take(agent, enforcer, news));
            if let Some(live) = &records {
                let added = arriving.strip_prefix(known_arrivals.as_slice()).filter(|_| is_known(live));
                if !added.is_some_and(|added| added.iter().all(|it| enforcer.planner.try_add_attachment(it))) {
                    let finished = local::attachments(live.values().map(|record| &**record));
                    enforcer.planner.set_attachments([finished, arriving.clone()].concat());
                }
            }
            let has_ipam = agent.cluster.view().is_synced() || started.elapsed() >= PATIENCE_FOR_IPAM;
            backoff.attempt(Instant::now, || settle(agent, enforcer, &mut reports, records.is_some() && has_ipam));
            reports.staleness(agent, enforcer) && enforcer.is_in_force
        });
        (known_records, known_arrivals, retry_at) =
            (records, arriving, (is_well != Some(true)).then(|| Instant::now() + RETRY));
        retry_at = backoff.until.or(retry_at);
        policy.progress.send_replace(());
        // Lets the watches fill their queues, so that a burst makes few batches.
        tokio::task::yield_now().await;
    }
}

fn style(agent: &Agent) -> Style {
    let audits = agent.policy.mode == Mode::Audit;
    let ends_flows = !audits && agent.settings.policy.ends_flows;
    Style { audits, ends_flows, guards_tunnels: !agent.settings.routing.is_enabled() }
}

fn watches(api: &Api) -> stream::SelectAll<BoxStream<'static, News>> {
    // The server reports a pod that finishes as deleted, and sends none of a cluster's old jobs.
    let unfinished = "status.phase!=Succeeded,status.phase!=Failed";
    stream::select_all([
        api.watch(ApiPath::new(["api", "v1", "pods"]).with_query("fieldSelector", unfinished)).map(News::Pod).boxed(),
        api.watch(ApiPath::new(["api", "v1", "namespaces"])).map(News::Namespace).boxed(),
        api.watch(ApiPath::new(["apis", "networking.k8s.io", "v1", "networkpolicies"])).map(News::Policy).boxed(),
    ])
}

fn take(agent: &Agent, enforcer: &mut Enforcer, news: News) {
    match news {
        News::Pod(event) => enforcer.pods.apply(&mut enforcer.planner, event),
        News::Namespace(event) => enforcer.namespaces.apply(&mut enforcer.planner, event),
        News::Policy(event) => enforcer.policies.apply(&mut enforcer.planner, event),
        News::Records(dirty) => take_records(agent, enforcer, &dirty),
        News::Tampering => enforcer.note_tampering(),
        News::Nothing => {}
    }
}

fn take_records(agent: &Agent, enforcer: &mut Enforcer, dirty: &Dirty) {
    let view = agent.cluster.view();
    enforcer.planner.records_changed();
    let blocks = if dirty.resynced { view.blocks().keys().collect() } else { Vec::new() };
    blocks.into_iter().chain(&dirty.blocks).for_each(|block| enforcer.planner.bookings_changed(*block));
    for name in &dirty.nodes {
        enforcer.writer.set_node(name, view.nodes().get(name).into_iter().flat_map(local::node_addresses));
    }
    if view.has_listed_nodes() {
        enforcer.writer.note_nodes_listed();
    }
}

/// Until every input is known, the kernel keeps the rules that it has.
fn settle(agent: &Agent, enforcer: &mut Enforcer, reports: &mut Reports, knows_node: bool) -> Result<(), Refused> {
    let is_ready = knows_node && enforcer.has_whole_view();
    let outcome =
        enforcer.repair().and_then(|()| is_ready.then(|| enforcer.enforce(&*agent.cluster.view())).transpose());
    enforcer.is_in_force = matches!(outcome, Ok(Some(_)));
    match outcome {
        Ok(Some(update)) => {
            agent.health.pass(PART);
            agent.policy.metrics.show_view(enforcer);
            agent.policy.suspects.note(agent, &update);
            if update.layout_changed {
                reports.faulty_policies(agent, enforcer.planner.layout());
                reports.count_drops_at.get_or_insert_with(|| Instant::now() + COUNT_DELAY);
            }
        }
        Ok(None) => {
            let unsynced = enforcer.feeds().into_iter().filter(|feed| !feed.is_synced);
            unsynced.filter_map(|feed| feed.failure.as_ref()).take(1).for_each(|cause| agent.health.fail(PART, cause));
        }
        Err(error) => {
            agent.health.fail(PART, error);
            return Err(Refused);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_refusal_news_neither_brings_on_the_next_attempt_nor_puts_it_off() {
        let (mut backoff, mut attempts, start) = (Backoff::default(), Vec::new(), Instant::now());
        for tenth in 0..13 {
            let now = start + RETRY * tenth / 10;
            backoff.attempt(
                || now,
                || {
                    attempts.push(tenth);
                    if tenth == 0 { Err(Refused) } else { Ok(()) }
                },
            );
            assert_eq!(backoff.until, (tenth < 10).then_some(start + RETRY));
        }
        assert_eq!(attempts, [0, 10, 11, 12]);
    }
}
