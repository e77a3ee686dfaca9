//! Speaking to `tortie-node`, which may be absent or frozen.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tortie_attachments::socket::{Connection, Offer, Order, Request, ReserveRequest, SocketError};
use tortie_attachments::{Attachment, Record};

use crate::error::{Error, Result};

/// An install puts the config on a node a moment before the agent starts, and a failed ADD costs a pod far longer.
pub const START_PATIENCE: Duration = Duration::from_secs(5);
pub const START_PAUSE: Duration = Duration::from_millis(50);
/// Longer than the agent gives itself, so that its reason for failing arrives.
const NEEDED_PATIENCE: Duration = Duration::from_secs(20);
const UNNEEDED_PATIENCE: Duration = Duration::from_secs(2);
const FORGET_PATIENCE: Duration = Duration::from_millis(250);
/// Longer than the agent waits for its stock.
const ORDER_PATIENCE: Duration = Duration::from_secs(2);
const HAND_OVER_PATIENCE: Duration = Duration::from_millis(500);
const STATUS_PATIENCE: Duration = Duration::from_secs(5);

/// Why a call cannot succeed without the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Required,
    HostPorts,
}

impl Need {
    pub fn of(is_required: bool, has_host_ports: bool) -> Option<Self> {
        is_required.then_some(Self::Required).or(has_host_ports.then_some(Self::HostPorts))
    }

    fn unmet(self, failure: Failure) -> Error {
        let (why, or_else) = match self {
            Self::Required => ("require_agent is on", ""),
            Self::HostPorts => ("the pod has hostPorts", ", or leave the portMappings capability to portmap"),
        };
        Error::TryLater(format!("{why}, and {failure}; check the agent on this node{or_else}"))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Socket(#[from] SocketError),
    #[error("tortie-node did not answer within {0:?}")]
    Silent(Duration),
}

/// Fails before the ADD has changed anything, if no agent turns up.
pub async fn wait_for(state_dir: &Path, need: Need) -> Result<()> {
    connect(state_dir).await.map(drop).map_err(|error| need.unmet(error.into()))
}

/// Holds an ADD until its policy and hostPorts are in force, and its addresses' old connections are forgotten.
pub async fn admit(state_dir: &Path, attachment: &Attachment, need: Option<Need>) -> Result<()> {
    let request = Request::Admit(attachment.clone());
    let Some(need) = need else {
        match ask(state_dir, &request, UNNEEDED_PATIENCE).await {
            Ok(()) | Err(Failure::Socket(SocketError::Absent { .. })) => {}
            Err(failure) => log::warn!("going on without the agent: {failure}"),
        }
        return Ok(());
    };
    let asked = timeout(NEEDED_PATIENCE, async { connect(state_dir).await?.ask(&request).await }).await;
    answer(asked.ok(), NEEDED_PATIENCE).map_err(|failure| need.unmet(failure))
}

/// An ADD's connection to the agent's reserve.
pub struct Reserve(Connection);

impl Reserve {
    pub async fn open(state_dir: &Path) -> Option<Self> {
        Connection::open(state_dir).await.ok().map(Self)
    }

    pub async fn order(&mut self, order: &Order) -> Result<Offer, Failure> {
        let ask = async {
            self.0.send(&ReserveRequest::Take(order.clone())).await?;
            self.0.receive_offer().await
        };
        answer(timeout(ORDER_PATIENCE, ask).await.ok(), ORDER_PATIENCE)
    }

    /// As [`admit`], for a pod whose policy the agent has been putting in force since it gave the addresses.
    pub async fn admit(&mut self, state_dir: &Path, record: &Record, need: Option<Need>) -> Result<()> {
        let (attachment, patience) = (record.attachment(), need.map_or(UNNEEDED_PATIENCE, |_| NEEDED_PATIENCE));
        let ask = async {
            self.0.verdict().await?;
            if record.port_mappings.is_empty() { Ok(()) } else { self.0.ask(&Request::Admit(attachment.clone())).await }
        };
        match (answer(timeout(patience, ask).await.ok(), patience), need) {
            (Ok(()), _) => {}
            (Err(Failure::Socket(SocketError::Closed | SocketError::Broken(_))), _) => {
                admit(state_dir, &attachment, need).await?;
            }
            (Err(failure), Some(need)) => return Err(need.unmet(failure)),
            (Err(failure), None) => log::warn!("going on without the agent: {failure}"),
        }
        Ok(())
    }

    /// The agent begins its own work when the connection closes, and should not take a core from this call.
    pub fn keep_until_exit(self) {
        std::mem::forget(self);
    }
}

/// Returns whether the agent will see to a queued release.
pub async fn hand_release(state_dir: &Path, record: &Record) -> bool {
    let ask = async {
        let mut connection = Connection::open(state_dir).await?;
        connection.send(&ReserveRequest::Settle { record: record.clone() }).await?;
        connection.verdict().await
    };
    let outcome = answer(timeout(HAND_OVER_PATIENCE, ask).await.ok(), HAND_OVER_PATIENCE);
    outcome.inspect_err(|failure| log::debug!("{failure}")).is_ok()
}

/// Whether an agent has run on this node, and does so no longer.
pub async fn has_stopped(state_dir: &Path) -> bool {
    let failure = Connection::open(state_dir).await.err();
    matches!(failure, Some(SocketError::Absent { source, .. }) if source.kind() == ErrorKind::ConnectionRefused)
}

/// An agent that misses this sees the record go in any case.
pub async fn forget(state_dir: &Path, attachment: &Attachment) {
    if let Err(failure) = ask(state_dir, &Request::Forget(attachment.clone()), FORGET_PATIENCE).await {
        log::debug!("{failure}");
    }
}

pub async fn confirm(state_dir: &Path, request: &Request, need: Option<Need>) -> Result<()> {
    let Some(need) = need else { return Ok(()) };
    ask(state_dir, request, STATUS_PATIENCE).await.map_err(|failure| need.unmet(failure))
}

async fn connect(state_dir: &Path) -> Result<Connection, SocketError> {
    let deadline = Instant::now() + START_PATIENCE;
    loop {
        match Connection::open(state_dir).await {
            Err(_) if Instant::now() < deadline => sleep(START_PAUSE).await,
            outcome => return outcome,
        }
    }
}

async fn ask(state_dir: &Path, request: &Request, patience: Duration) -> Result<(), Failure> {
    let mut connection = Connection::open(state_dir).await?;
    answer(timeout(patience, connection.ask(request)).await.ok(), patience)
}

fn answer<T>(in_time: Option<Result<T, SocketError>>, patience: Duration) -> Result<T, Failure> {
    Ok(in_time.ok_or(Failure::Silent(patience))??)
}
