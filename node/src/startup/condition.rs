//! The Node's NetworkUnavailable condition. It is left alone when the agent stops, since the network stays.

use std::convert::Infallible;

use jiff::Timestamp;
use serde_json::{Value, json};
use tortie_datastore::kubernetes::ApiPath;

use crate::agent::Agent;
use crate::retry::time_to_retry;

const PART: &str = "condition";
const KIND: &str = "NetworkUnavailable";

pub async fn run(agent: &Agent) -> Infallible {
    let Some(api) = &agent.api else { return std::future::pending().await };
    let (mut changes, mut outcomes) = (agent.cluster.subscribe(), agent.routing.outcome());
    loop {
        let patch = outcomes.borrow_and_update().as_ref().and_then(|outcome| patch(agent, outcome));
        let patched = match patch {
            Some(patch) => api.patch_strategic(&ApiPath::node_status(&agent.name), &patch).await.map(drop),
            None => Ok(()),
        };
        agent.health.report(PART, &patched);
        tokio::select! {
            () = async { while !changes.next().await.kubernetes_node {} } => {}
            _ = outcomes.changed() => {}
            () = time_to_retry(patched.is_err()) => {}
        }
    }
}

/// Only the status is compared when all is well, so that two programs which agree on it never take turns writing.
fn patch(agent: &Agent, outcome: &Result<(), String>) -> Option<Value> {
    let (status, reason, message) = match outcome {
        Ok(()) => ("False", "TortieIsUp", "Tortie routes this node's pods"),
        Err(problem) => ("True", "TortieCannotRoute", problem.as_str()),
    };
    let view = agent.cluster.view();
    if view
        .kubernetes_node()?
        .condition(KIND)
        .is_some_and(|found| found.0 == status && (outcome.is_ok() || found.1 == message))
    {
        return None;
    }
    let now = format!("{:.0}", Timestamp::now());
    let condition = json!({
        "type": KIND, "status": status, "reason": reason, "message": message,
        "lastHeartbeatTime": now, "lastTransitionTime": now,
    });
    Some(json!({"status": {"conditions": [condition]}}))
}
