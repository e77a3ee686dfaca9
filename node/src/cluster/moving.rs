//! Follows the datastore when `tortiectl migrate datastore` moves it, whatever the settings still say.

use std::time::Duration;

use futures_util::StreamExt;
use serde_json::json;
use tokio::time::sleep;
use tortie_datastore::etcd::EtcdBackend;
use tortie_datastore::kubernetes::{ApiPath, KubernetesBackend};
use tortie_datastore::moving::{ANSWER_ANNOTATION, Note, Standing};
use tortie_datastore::{Detail, Error as StoreError, EtcdSettings, Event, Scope, Store};

use crate::agent::{Agent, REQUEST_TIMEOUT};

const PART: &str = "move";
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// Where the agent is to start afresh.
pub struct Destination {
    /// Absent for Kubernetes.
    pub etcd: Option<EtcdSettings>,
    /// The node's name there.
    pub name: String,
}

/// Returns once the datastore forwards to one that answers.
pub async fn wait_for_move(agent: &Agent) -> Destination {
    let (mut events, mut answered) = (agent.store.watch(Scope::ClusterInformation), String::new());
    loop {
        match look(agent, &mut answered).await {
            Ok(Some(destination)) => return destination,
            // A role that may not watch is refused every few seconds, which serves as a poll.
            Ok(None) => {
                while matches!(
                    events.next().await,
                    Some(Event::Listing | Event::Interrupted(StoreError::Unavailable(_)))
                ) {}
                agent.cluster.note_ipam_change();
            }
            Err(error) => {
                log::debug!("{error}");
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}

async fn look(agent: &Agent, answered: &mut String) -> Result<Option<Destination>, StoreError> {
    let standing = match Standing::read(&agent.store).await {
        Err(StoreError::Denied(_) | StoreError::Misconfigured(_)) => {
            // The other tasks report it, and routing needs no ClusterInformation.
            agent.cluster.is_in_place.send_replace(true);
            return Ok(None);
        }
        standing => standing?,
    };
    if let Some(note) = standing.forwarding() {
        let reached = reach(agent, note).await;
        reached.as_ref().inspect_err(|error| agent.health.fail(PART, error)).map_err(StoreError::clone)?;
        log::warn!("the datastore has moved to {}; following it", note.peer);
        return reached.map(Some);
    }
    agent.health.pass(PART);
    agent.cluster.is_in_place.send_replace(true);
    if let Some(note) = standing.announcement().filter(|note| !note.is_stopped() && *answered != note.answer(None)) {
        answer(agent, note, answered).await?;
    }
    Ok(None)
}

/// Tells the migration, before it locks anything, whether this node could follow.
async fn answer(agent: &Agent, note: &Note, answered: &mut String) -> Result<(), StoreError> {
    let Some(api) = &agent.api else { return Ok(()) };
    let reached = reach(agent, note).await;
    let answer = note.answer(reached.as_ref().err().map(StoreError::to_string).as_deref());
    if answer != *answered {
        let patch = json!({"metadata": {"annotations": {ANSWER_ANNOTATION: answer}}});
        api.patch(&ApiPath::node_status(note.name_there(&agent.name)), &patch).await?;
        *answered = answer;
    }
    reached.map(drop)
}

async fn reach(agent: &Agent, note: &Note) -> Result<Destination, StoreError> {
    let name = note.name_there(&agent.name).to_owned();
    let etcd = match &agent.configured_etcd {
        // Its own credentials may be ones that the note cannot name.
        Some(own) if note.peer.is_served_by(own) => Some(own.clone()),
        _ => note.peer.etcd_settings(agent.api.as_ref()).await?,
    };
    let store = match (&etcd, &agent.api) {
        (Some(settings), _) => Some(Store::new(EtcdBackend::new(settings, REQUEST_TIMEOUT)?)),
        (None, api) => api.clone().map(|api| Store::new(KubernetesBackend::new(api, None))),
    };
    if let Some(store) = store {
        store.list(Scope::Pools, Detail::Keys).await?;
    }
    Ok(Destination { etcd, name })
}
