//! What a move reads and writes on Kubernetes' Nodes, beyond the addresses that they publish.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde_json::json;
use tortie_bookkeeping::objects::Object;
use tortie_datastore::Store;
use tortie_datastore::kubernetes::{Api, ApiPath};
use tortie_datastore::model::Labels;
use tortie_datastore::moving::{ANSWER_ANNOTATION, Stage};

use super::Move;
use crate::error::{Error, Result};
use crate::output::{counted, notice};
use crate::snapshot::Snapshot;

/// Where Calico keeps the labels that a Node has only for its own selectors.
const STASHED_LABELS: &str = "projectcalico.org/labels";
const POLL: Duration = Duration::from_millis(500);

/// Pools select nodes by labels, and a node that a pool stopped selecting would give up its tunnel's address.
pub async fn keep_labels(api: &Api, source: &Snapshot, kubernetes: &Store) -> Result<()> {
    let present = Snapshot::kubernetes_nodes(kubernetes).await?;
    for (name, node) in source.nodes() {
        let mut labels = node.metadata.labels;
        labels.retain(|label, _| present.get(&name).is_some_and(|it| !it.metadata.labels.contains_key(label)));
        if !labels.is_empty() {
            let found: Object = api.get(&ApiPath::node(&name)).await?.unwrap_or_default();
            let stashed = found.metadata.annotations.get(STASHED_LABELS);
            labels.extend(stashed.and_then(|text| serde_json::from_str::<Labels>(text).ok()).unwrap_or_default());
            let patch = json!({"metadata": {"annotations": {STASHED_LABELS: json!(labels).to_string()}}});
            api.patch(&ApiPath::node(&name), &patch).await?;
        }
    }
    Ok(())
}

impl Move<'_> {
    /// Waits until each ready agent of the install has reached the target, and no other says that it cannot.
    pub async fn wait_for_answers(&self) -> Result<()> {
        let (note, deadline) = (self.source_note(Stage::Leaving), Instant::now() + self.options.patience());
        let (ready, this_run) = (note.answer(None), note.answer(Some("")));
        loop {
            let expected = match &self.install {
                Some(install) => install.ready_agents().await?,
                None => BTreeSet::new(),
            };
            let mut answers = self.answers().await?;
            answers.retain(|_, answer| answer.starts_with(&this_run));
            let silent = expected.iter().filter(|node| !answers.contains_key(*node));
            let silent = silent.map(|node| (node, "its agent has not answered, and may be of an older release"));
            let failing = answers.iter().filter(|(_, answer)| **answer != ready);
            let problems: Vec<_> =
                failing.map(|(node, answer)| (node, &answer[this_run.len()..])).chain(silent).collect();
            let Some((node, problem)) = problems.first() else {
                notice(format_args!("{} reached {}", counted(answers.len(), "agent"), self.target.place));
                return Ok(());
            };
            if Instant::now() >= deadline {
                let count = counted(problems.len(), "node");
                return Err(Error::Refused(format!("{count} could not follow the move, such as {node}: {problem}")));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    pub async fn clear_answers(&self) -> Result<()> {
        for node in self.answers().await?.keys() {
            let patch = json!({"metadata": {"annotations": {ANSWER_ANNOTATION: null}}});
            self.cluster.api.patch(&ApiPath::node(node), &patch).await?;
        }
        Ok(())
    }

    async fn answers(&self) -> Result<BTreeMap<String, String>> {
        let has_answered = |node: &Object| node.metadata.annotations.contains_key(ANSWER_ANNOTATION);
        let nodes = self.cluster.list(ApiPath::new(["api", "v1", "nodes"]), has_answered).await?;
        let answer =
            |mut node: Object| Some((node.metadata.name, node.metadata.annotations.remove(ANSWER_ANNOTATION)?));
        Ok(nodes.into_iter().filter_map(answer).collect())
    }
}
