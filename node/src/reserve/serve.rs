//! Answers ADD and DEL. Whatever the reserve cannot do exactly as the plugin would, it declines.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};
use tortie_attachments::socket::{Connection, Offer, Order, PodFacts, Request, ReserveRequest, SocketError};
use tortie_attachments::{Record, RecordName};
use tortie_bookkeeping::objects::{Namespace, Pod};
use tortie_datastore::model::Labels;
use tortie_ipam::{Need, Release, Survey, parse_cidr};

use super::outlook::Closed;
use super::stocking::source_for;
use super::workloads::{is_unaddressed, version_of};
use crate::agent::Agent;
use crate::pods;
use crate::policy::Surroundings;

/// Within the plugin's patience.
const PATIENCE: Duration = Duration::from_millis(1500);
/// Longer than any call of the plugin's.
const LONGEST_CALL: Duration = Duration::from_secs(120);
/// What the plugin itself writes on a Pod, which asks for nothing.
const OUR_ANNOTATIONS: [&str; 4] = ["/containerID", "/podIP", "/podIPs", "/config.mirror"];

#[derive(Debug, thiserror::Error)]
enum Declined {
    #[error("the reserve is closed: {0}")]
    Closed(#[from] Closed),
    #[error("the config's node name, datastore, kubeconfig or cooldown is not the agent's")]
    Foreign,
    #[error("the agent does not know the pod yet")]
    UnknownPod,
    #[error("the reserve has no address for this pod")]
    Empty,
    #[error("{0}")]
    Unservable(String),
}

impl Declined {
    fn label(&self) -> &'static str {
        match self {
            Self::Closed(_) => "closed",
            Self::Foreign => "foreign",
            Self::UnknownPod => "unknown_pod",
            Self::Empty => "empty",
            Self::Unservable(_) => "unservable",
        }
    }
}

/// A pod, as the agent knew it when its ADD came.
#[derive(Default)]
struct Known {
    pod: Option<Rc<Pod>>,
    namespace: Rc<Namespace>,
    /// Absent while the API server is out of reach.
    surroundings: Option<Rc<Surroundings>>,
}

pub async fn answer(agent: &Agent, mut connection: Connection, request: ReserveRequest) -> Result<(), SocketError> {
    match request {
        ReserveRequest::Take(order) => take(agent, connection, order).await,
        ReserveRequest::Settle { record } => connection.reply(settle(agent, &record)).await,
        _ => connection.reply(Err("this agent knows no such request".to_owned())).await,
    }
}

fn settle(agent: &Agent, record: &Record) -> Result<(), String> {
    if !is_ours(agent, record) {
        return Err(Declined::Foreign.to_string());
    }
    agent.reserve.grants.take_release(RecordName::queued(record));
    Ok(())
}

fn is_ours(agent: &Agent, record: &Record) -> bool {
    let is_plain =
        record.attachment().is_well_formed() && record.holder.attempt.bytes().all(|it| it.is_ascii_alphanumeric());
    is_plain
        && !record.is_stand_in()
        && record.holder.node == agent.name
        && record.datastore.is_some()
        && agent.pods.covers(record)
}

async fn take(agent: &Agent, mut connection: Connection, order: Order) -> Result<(), SocketError> {
    let outcome = match negotiate(agent, &mut connection, order).await {
        Ok(Some(granted)) => Ok(granted),
        Ok(None) => return Ok(()),
        Err(declined) => Err(declined),
    };
    let label = outcome.as_ref().map_or_else(Declined::label, |_| "served");
    agent.reserve.orders.get_or_create(&vec![("outcome", label.to_owned())]).inc();
    let (record, known) = match outcome {
        Ok(granted) => granted,
        Err(declined) => return connection.reply(Err(declined.to_string())).await,
    };
    let arrival = agent.policy.expect(&record);
    let outcome = timeout(LONGEST_CALL, accompany(agent, &mut connection, &record, &known)).await;
    sleep(pods::AFTER_CALL).await;
    // The record takes the arrival's place, if the ADD has finished it.
    pods::reload(agent, &record.attachment()).map(drop).unwrap_or_else(|problem| log::warn!("{problem}"));
    drop(arrival);
    agent.reserve.grants.end_call(&record);
    agent.reserve.stock.changed.notify_one();
    outcome.unwrap_or(Ok(()))
}

/// Returns nothing if the plugin hangs up.
async fn negotiate(
    agent: &Agent,
    connection: &mut Connection,
    mut order: Order,
) -> Result<Option<(Record, Known)>, Declined> {
    let deadline = Instant::now() + PATIENCE;
    let is_foreign = !is_ours(agent, &order.record)
        || order.record.holder.boot_id != agent.pods.machine.boot_id
        || (order.reads_pod && agent.api.is_none())
        || Duration::from_secs(order.cooldown_seconds) > agent.settings.policy.cooldown();
    if is_foreign {
        return Err(Declined::Foreign);
    }
    wait_until(agent, deadline, || open(agent)).await?;
    let known = wait_until(agent, deadline, || know(agent, &order.record)).await?;
    let facts = facts_of(agent, &known, order.reads_pod);
    let is_plain = facts.pod_annotations.is_empty() && facts.namespace_annotations.is_empty();
    if !order.is_informed && (!is_plain || order.demands.is_empty()) {
        let ask_again = async {
            connection.offer(Offer::Facts(facts)).await.ok()?;
            connection.receive().await.ok()?
        };
        let Ok(Some(ReserveRequest::Take(informed))) = timeout(LONGEST_CALL, ask_again).await else { return Ok(None) };
        order.demands = informed.demands;
    }
    let no_labels = Labels::new();
    let labels = if order.reads_pod { &known.namespace.metadata.labels } else { &no_labels };
    let reserved = tokio::select! {
        biased;
        reserved = wait_for_stock(agent, &order, labels, is_plain, known.pod.as_deref(), deadline) => reserved?,
        () = connection.closed() => return Ok(None),
    };
    order.record.take_reserved(&reserved);
    agent.reserve.grants.grant(agent, &order.record).map_err(|error| Declined::Unservable(error.to_string()))?;
    // A datastore that was restored a moment ago may have given one of them to another.
    for release in &reserved {
        if agent.pods.machine.is_live(release.address).await.unwrap_or(true) {
            agent.reserve.grants.end_call(&order.record);
            return Err(Declined::Unservable(format!("{} is live on this node", release.address)));
        }
    }
    Ok(Some((order.record, known)))
}

/// `look` gives an answer, or the reason to decline with if none comes in time.
type Look<T> = Result<Result<T, Declined>, Declined>;

async fn wait_until<T>(agent: &Agent, deadline: Instant, mut look: impl FnMut() -> Look<T>) -> Result<T, Declined> {
    let mut progress = agent.reserve.progress.subscribe();
    loop {
        match look() {
            Ok(answer) => return answer,
            Err(declined) => timeout_at(deadline, progress.changed()).await.map(drop).map_err(|_| declined)?,
        }
    }
}

fn open(agent: &Agent) -> Look<Rc<Survey>> {
    match agent.reserve.outlook.open(agent) {
        Err(Closed::Reading) if agent.cluster.view().is_synced() => Err(Closed::Reading.into()),
        outcome => Ok(outcome.map_err(Declined::from)),
    }
}

fn know(agent: &Agent, record: &Record) -> Look<Known> {
    let Some(name) = record.holder.pod.as_ref().filter(|_| agent.api.is_some()) else {
        return Ok(Ok(Known::default()));
    };
    let workloads = &agent.reserve.workloads;
    let Some(pod) = workloads.pod(name, record.pod_uid.as_deref()) else { return Ok(Err(Declined::UnknownPod)) };
    let (surroundings, namespace) = (agent.reserve.lookahead.surroundings(&pod), workloads.namespace(&name.namespace));
    let is_current = |namespace: &Rc<Namespace>| match &surroundings {
        Some(read) => version_of(&namespace.metadata) >= read.namespace,
        None => workloads.is_cut_off(),
    };
    let namespace = namespace.filter(is_current).ok_or(Declined::UnknownPod)?;
    Ok(Ok(Known { pod: Some(pod), namespace, surroundings }))
}

fn facts_of(agent: &Agent, known: &Known, reads_pod: bool) -> PodFacts {
    let wishes = |annotations: &Labels| -> Labels {
        let asks = |(key, _): &(&String, &String)| reads_pod && !OUR_ANNOTATIONS.iter().any(|ours| key.ends_with(ours));
        annotations.iter().filter(asks).map(|(key, value)| (key.clone(), value.clone())).collect()
    };
    let view = agent.cluster.view();
    PodFacts {
        pod_annotations: known.pod.as_ref().map(|pod| wishes(&pod.metadata.annotations)).unwrap_or_default(),
        namespace_annotations: wishes(&known.namespace.metadata.annotations),
        pod_cidrs: view
            .kubernetes_node()
            .iter()
            .flat_map(|node| node.pod_cidrs())
            .filter_map(|it| parse_cidr(it))
            .collect(),
    }
}

async fn wait_for_stock(
    agent: &Agent,
    order: &Order,
    labels: &Labels,
    is_plain: bool,
    pod: Option<&Pod>,
    deadline: Instant,
) -> Result<Vec<Release>, Declined> {
    if order.demands.is_empty() || order.demands.iter().any(|demand| demand.fixed.is_some()) {
        return Err(Declined::Unservable("a fixed address is not kept in reserve".to_owned()));
    }
    let (reserve, is_announced) = (&agent.reserve, pod.is_some_and(is_unaddressed));
    reserve.habits.borrow_mut().note(&order.demands, labels, is_plain, is_announced, Instant::now());
    let mut has_asked = false;
    let look = || {
        let (survey, view) = (open(agent)?, agent.cluster.view());
        let needs = survey.and_then(|survey| {
            let needs = survey.needs_of(view.own_labels(), &order.demands, Some(labels));
            let needs = needs.map_err(|error| Declined::Unservable(error.to_string()))?;
            needs
                .iter()
                .map(|need| source_for(agent, &view, need).ok_or(Declined::Empty))
                .collect::<Result<Vec<Need>, _>>()
        });
        let needs = match needs {
            Ok(needs) => needs,
            Err(declined) => return Ok(Err(declined)),
        };
        if let Some(taken) = reserve.stock.take(&view, &needs) {
            return Ok(Ok(taken));
        }
        // What is in stock and cannot be taken has yet to be shown by the watch.
        let is_coming = needs.iter().all(|need| reserve.stock.has_any_for(need));
        if !view.has_current_blocks() || (has_asked && reserve.stock.is_stalled.get() && !is_coming) {
            return Ok(Err(Declined::Empty));
        }
        if !is_coming {
            has_asked = true;
            reserve.stock.is_stalled.set(false);
            reserve.stock.wanted.notify_one();
        }
        Err(Declined::Empty)
    };
    wait_until(agent, deadline, look).await
}

/// Gives the addresses, puts the pod's policy in force while the plugin wires it, and returns when the plugin has gone.
async fn accompany(
    agent: &Agent,
    connection: &mut Connection,
    record: &Record,
    known: &Known,
) -> Result<(), SocketError> {
    connection.offer(Offer::Addresses(record.reserved().cloned().collect())).await?;
    let version =
        known.pod.as_ref().filter(|_| known.surroundings.is_some()).map_or(0, |pod| version_of(&pod.metadata));
    let verdict = tokio::select! {
        biased;
        verdict = agent.policy.admit_expected(record, version, known.surroundings.as_deref()) => verdict,
        () = connection.closed(), if record.port_mappings.is_empty() => return Ok(()),
    };
    if let (Err(refusal), Some(pod)) = (&verdict, &known.pod) {
        log::warn!("{} is not admitted: {refusal}", record.attachment());
        agent.reserve.lookahead.forget(pod);
    }
    connection.reply(verdict.map_err(|refusal| refusal.to_string())).await?;
    if let Some(Request::Admit(attachment)) = connection.receive().await? {
        connection.reply(pods::admit_ports(agent, &attachment).await).await?;
        connection.closed().await;
    }
    Ok(())
}
