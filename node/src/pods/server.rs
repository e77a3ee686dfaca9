//! Answers the plugin and `tortiectl` on the socket in `state_dir`.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{sleep, timeout};
use tortie_attachments::socket::{Connection, Description, Listener, Request, ReserveRequest, SocketError};
use tortie_attachments::{Attachment, Record, RecordName};

use crate::agent::Agent;
use crate::error::Error;
use crate::reserve;

/// A call for each of a large node's pods. Further ones wait in the socket's backlog.
const MOST_CONNECTIONS: usize = 512;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const ADMIT_TIMEOUT: Duration = Duration::from_secs(15);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

pub fn listen(state_dir: &Path) -> Result<Listener, Error> {
    Listener::bind(state_dir)?.ok_or_else(|| {
        Error::Refused(format!(
            "another tortie-node is running on {state_dir:?}; stop it first, as a node has only one"
        ))
    })
}

pub async fn serve(agent: &Agent) -> Result<Infallible, Error> {
    let (pods, state_dir) = (&agent.pods, &agent.settings.state_dir);
    let mut listener = pods.listener.take().map_or_else(|| listen(state_dir), Ok)?;
    let mut conversations = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if conversations.len() < MOST_CONNECTIONS => match accepted {
                Ok(connection) => conversations.push(converse(agent, connection)),
                Err(error) => {
                    log::warn!("cannot accept a call from the plugin: {error}");
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
            },
            Some(outcome) = conversations.next() => outcome.unwrap_or_else(|error| log::debug!("on the socket: {error}")),
            report = listener.next_report() => match report {
                Ok(report) => pods.calls.count(&report),
                Err(error) => log::debug!("a call's report is left out: {error}"),
            },
            () = pods.state_disturbed.notified() => if !listener.is_in_place() {
                log::warn!("the agent's sockets were deleted from {state_dir:?}; making them again");
                drop(listener);
                listener = listen(state_dir)?;
            },
        }
    }
}

async fn converse(agent: &Agent, mut connection: Connection) -> Result<(), SocketError> {
    let message: Value = match timeout(REQUEST_TIMEOUT, connection.receive()).await {
        Ok(Ok(Some(message))) => message,
        Ok(Ok(None)) | Err(_) => return Ok(()),
        Ok(Err(error)) => return connection.reply(Err(error.to_string())).await,
    };
    if let Ok(request) = ReserveRequest::deserialize(&message) {
        return Box::pin(reserve::answer(agent, connection, request)).await;
    }
    let request = match Request::deserialize(&message) {
        Ok(request) => request,
        Err(error) => return connection.reply(Err(SocketError::from(error).to_string())).await,
    };
    let verdict = match request {
        Request::Admit(attachment) => tokio::select! {
            // A pod whose ADD gave up on us may be running, and its connections are not stale.
            biased;
            () = connection.closed() => return Ok(()),
            verdict = admit(agent, &attachment) => verdict,
        },
        Request::Forget(attachment) => reload(agent, &attachment).map(drop),
        Request::Check(attachment) => live_record(agent, &attachment).map(drop),
        Request::Status => check_serving(agent),
        Request::Drops => return stream_drops(agent, connection).await,
        Request::Describe => return describe(agent, connection).await,
    };
    connection.reply(verdict).await
}

fn check_serving(agent: &Agent) -> Result<(), String> {
    agent.pods.live().map(drop).ok_or_else(|| "it has not been able to read state_dir".to_owned())
}

pub fn reload(agent: &Agent, attachment: &Attachment) -> Result<Option<Arc<Record>>, String> {
    check_serving(agent)?;
    if !attachment.is_well_formed() {
        return Err(format!("{:?} cannot name an attachment", attachment.to_string()));
    }
    agent.pods.mirror.reload(&agent.pods.machine, &RecordName::of(attachment)).map_err(|error| error.to_string())
}

fn live_record(agent: &Agent, attachment: &Attachment) -> Result<Arc<Record>, String> {
    reload(agent, attachment)?.ok_or_else(|| format!("it finds no finished record of {attachment}"))
}

async fn admit(agent: &Agent, attachment: &Attachment) -> Result<(), String> {
    let record = live_record(agent, attachment)?;
    let mut awaited = "policy";
    let in_force = async {
        agent.policy.admit(agent, &record).await.map_err(|error| error.to_string())?;
        awaited = "hostPorts and connection tracking";
        agent.firewall.admit(agent, &record).await.map_err(|error| error.to_string())
    };
    let outcome = timeout(ADMIT_TIMEOUT, in_force).await;
    let verdict =
        outcome.unwrap_or_else(|_| Err(format!("the pod's {awaited} could not be set up in {ADMIT_TIMEOUT:?}")));
    verdict.inspect_err(|problem| log::warn!("{attachment} is not admitted: {problem}"))
}

/// For a pod from the reserve, whose policy is in force already.
pub async fn admit_ports(agent: &Agent, attachment: &Attachment) -> Result<(), String> {
    let record = live_record(agent, attachment)?;
    agent.firewall.admit(agent, &record).await.map_err(|error| error.to_string())
}

async fn describe(agent: &Agent, mut connection: Connection) -> Result<(), SocketError> {
    let description = Description {
        node: agent.name.clone(),
        routes: agent.settings.routing.is_enabled(),
        routes_pod_cidrs: agent.settings.routing.use_pod_cidr,
        calico_policies: agent.policy.calico_policies.get(),
        problems: agent.health.problems(),
    };
    connection.reply(Ok(())).await?;
    connection.send(&description).await
}

async fn stream_drops(agent: &Agent, mut connection: Connection) -> Result<(), SocketError> {
    if agent.policy.is_off() {
        return connection.reply(Err("policy is off here; set TORTIE_POLICY to enforce or audit".to_owned())).await;
    }
    let mut drops = agent.policy.drops();
    connection.reply(Ok(())).await?;
    loop {
        tokio::select! {
            () = connection.closed() => return Ok(()),
            report = drops.recv() => match report {
                Ok(report) => connection.send(&report).await?,
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return Ok(()),
            },
        }
    }
}
