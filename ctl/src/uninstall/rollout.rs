//! Starts the cleaning DaemonSet, and follows its pods.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tortie_datastore::kubernetes::ApiPath;

use super::daemon_set::VERIFIER;
use crate::cluster::{Cluster, Install};
use crate::errand::Errands;
use crate::error::{Error, Result};
use crate::output::{Progress, some_of};

/// The pause between looks is this and a millisecond for each node.
const POLL: Duration = Duration::from_millis(250);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    init_container_statuses: Vec<Value>,
}

impl Pod {
    /// `Err` says what holds it up.
    fn outcome(&self) -> Result<(), String> {
        let steps = &self.status.init_container_statuses;
        if !steps.iter().any(|step| step["name"] == VERIFIER) {
            return Err("its kubelet has not started the pod that cleans it".to_owned());
        }
        let Some(step) = steps.iter().find(|step| step["state"]["terminated"]["exitCode"] != 0) else { return Ok(()) };
        let states = [&step["state"]["terminated"], &step["lastState"]["terminated"], &step["state"]["waiting"]];
        let said = states.iter().find_map(|state| state["message"].as_str()).unwrap_or("it has not ended");
        Err(format!("container {}: {}", step["name"].as_str().unwrap_or_default(), said.trim()))
    }
}

pub async fn start(cluster: &Cluster, errands: &Errands, spec: &Value) -> Result<()> {
    let path = |name| {
        ApiPath::new(["apis", "apps", "v1", "namespaces", &errands.namespace, "daemonsets"].into_iter().chain(name))
    };
    if let Some(installed) = &errands.daemon_set {
        cluster.api.patch(&path(installed["metadata"]["name"].as_str()), &json!({"spec": spec})).await?;
        return Ok(());
    }
    let metadata = json!({"name": Install::DAEMON_SET, "labels": spec["selector"]["matchLabels"]});
    match cluster.api.create::<Value>(&path(None), &json!({"metadata": metadata, "spec": spec})).await? {
        Some(_) => Ok(()),
        None => Err(Error::Refused(format!(
            "a DaemonSet {:?} lacks the label {}; add it",
            Install::DAEMON_SET,
            Install::SELECTOR
        ))),
    }
}

/// Gives up once no node has finished for as long as one may take.
pub async fn wait(cluster: &Cluster, errands: &Errands, nodes: &[String]) -> Result<()> {
    let pods = ApiPath::new(["api", "v1", "namespaces", &errands.namespace, "pods"])
        .with_query("labelSelector", Install::SELECTOR);
    let progress = Progress::start("nodes", Some(nodes.len()));
    let (mut waiting, mut deadline) = (BTreeSet::from_iter(nodes), Instant::now() + errands.patience);
    loop {
        let found = cluster.list::<Pod>(pods.clone(), |_| true).await?;
        let outcomes: BTreeMap<_, _> = found.iter().map(|pod| (&pod.spec.node_name, pod.outcome())).collect();
        let finished = waiting.extract_if(.., |node| outcomes.get(node).is_some_and(Result::is_ok)).count();
        progress.advance(finished);
        if waiting.is_empty() {
            return Ok(());
        }
        if finished > 0 {
            deadline = Instant::now() + errands.patience;
        }
        if Instant::now() >= deadline {
            let cause = |node| outcomes.get(node).cloned().and_then(Result::err).unwrap_or("it has no pod".to_owned());
            let stuck = some_of(waiting.iter().map(|node| format!("{node} ({})", cause(node))));
            return Err(Error::Access(format!("not clean yet: {stuck}; mend that and run this again, or --skip-node")));
        }
        sleep(POLL + Duration::from_millis(nodes.len() as u64)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(steps: Value) -> Result<(), String> {
        Pod::deserialize(json!({"status": {"initContainerStatuses": steps}})).unwrap().outcome()
    }

    #[test]
    fn a_node_is_clean_only_once_its_verifier_has_succeeded() {
        let ended = |name| json!({"name": name, "state": {"terminated": {"exitCode": 0}}});
        assert!(outcome(json!([ended("install-cni")])).is_err());
        assert_eq!(outcome(json!([ended("uninstall"), ended(VERIFIER)])), Ok(()));
        let failed = json!({
            "name": VERIFIER,
            "state": {"waiting": {"message": "back-off"}},
            "lastState": {"terminated": {"exitCode": 1, "message": "a link is left\n"}},
        });
        assert_eq!(outcome(json!([ended("uninstall"), failed])), Err("container verify: a link is left".into()));
    }
}
