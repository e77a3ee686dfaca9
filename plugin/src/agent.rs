//! Speaking to `tortie-node`, which may be absent or frozen.

use std::path::Path;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tortie_attachments::Attachment;
use tortie_attachments::socket::{Connection, Request, SocketError};

use crate::error::{Error, Result};

/// An install puts the config on a node a moment before the agent starts, and a failed ADD costs a pod far longer.
pub const START_PATIENCE: Duration = Duration::from_secs(5);
pub const START_PAUSE: Duration = Duration::from_millis(50);
/// Longer than the agent gives itself, so that its reason for failing arrives.
const NEEDED_PATIENCE: Duration = Duration::from_secs(20);
const UNNEEDED_PATIENCE: Duration = Duration::from_secs(2);
const FORGET_PATIENCE: Duration = Duration::from_millis(250);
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
enum Failure {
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

fn answer(in_time: Option<Result<(), SocketError>>, patience: Duration) -> Result<(), Failure> {
    Ok(in_time.ok_or(Failure::Silent(patience))??)
}
