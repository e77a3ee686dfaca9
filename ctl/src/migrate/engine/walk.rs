//! The steps, in their order. Each is announced on standard error as `step: ...` before it is taken.

use std::fmt::Display;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tortie_bookkeeping::objects::Node;
use tortie_datastore::kubernetes::ApiPath;

use super::daemon_set;
use super::node::{self, Side};
use super::{DaemonSet, Engine, Migration, Record};
use crate::error::{Error, Result};
use crate::json::is_ready;
use crate::output::{Progress, notice};

const POLL: Duration = Duration::from_millis(250);

impl Engine<'_> {
    /// Moves the nodes that are due, those that join meanwhile too. Returns all, as they then are.
    pub(super) async fn walk(&self, migration: &impl Migration) -> Result<Vec<Node>> {
        self.record.save(&self.cluster, &self.errands.namespace).await?;
        loop {
            let nodes = self.label_newcomers().await?;
            let due: Vec<_> = nodes.iter().filter(|node| self.is_due(node)).collect();
            if due.is_empty() {
                return Ok(nodes);
            }
            self.tie_daemon_sets().await?;
            if !self.options.rollback {
                self.step("preparing the datastore").await?;
                migration.prepare(&nodes).await?;
            }
            let progress = Progress::start("nodes", Some(due.len()));
            for node in due {
                self.move_node(migration, &node.metadata.name).await?;
                progress.advance(1);
            }
        }
    }

    /// Once a migration has ended, a node that joins runs Tortie from the start.
    async fn label_newcomers(&self) -> Result<Vec<Node>> {
        let side = if self.tortie.is_tied_to(Side::Tortie) { Side::Previous } else { Side::Tortie };
        // A node that Tortie does not select must keep the other network's pod.
        let all = ApiPath::new(["api", "v1", "nodes"]);
        for node in self.cluster.list(all, |node| Side::of(node).is_none()).await? {
            let side = if self.tortie.covers(&node) { side } else { Side::Previous };
            self.mark(&node.metadata.name, Some(side), false).await?;
        }
        self.nodes().await
    }

    async fn tie_daemon_sets(&self) -> Result<()> {
        self.step("tying the DaemonSets to the nodes' label").await?;
        self.tortie.tie(&self.cluster, Some(Side::Tortie), None).await?;
        let Some(previous) = &self.previous else { return Ok(()) };
        // A changed selector would otherwise restart its pods on every node.
        previous.tie(&self.cluster, Some(Side::Previous), Some(&json!({"type": "OnDelete"}))).await
    }

    async fn move_node(&self, migration: &impl Migration, name: &str) -> Result<()> {
        let Some(node) = self.cluster.api.get::<Node>(&ApiPath::node(name)).await? else { return Ok(()) };
        let (goal, back) = (self.goal(), self.options.rollback);
        let (leaving, coming) = (self.previous.as_ref(), Some(&self.tortie));
        let (leaving, coming) = if back { (coming, leaving) } else { (leaving, coming) };
        if Side::of(&node) != Some(goal) {
            self.step(format_args!("{name}: stopping {}", if back { "Tortie" } else { self.source })).await?;
            self.mark(name, Some(Side::Neither), true).await?;
            for set in [leaving, coming].into_iter().flatten() {
                self.await_pods(set, name, "has not stopped", <[Value]>::is_empty).await?;
            }
            self.await_errands(name).await?;
            self.step(format_args!("{name}: handing {}", if back { "back" } else { "over" })).await?;
            if back { migration.hand_back(&node).await? } else { migration.hand_over(&node).await? }
        }
        self.step(format_args!("{name}: starting {}", if back { self.source } else { "Tortie" })).await?;
        self.mark(name, Some(goal), true).await?;
        if let Some(set) = coming.filter(|set| set.covers(&node)) {
            self.await_pods(set, name, "is not ready", |pods| pods.iter().any(is_ready)).await?;
        }
        self.step(format_args!("{name}: confirming")).await?;
        if back {
            migration.confirm_back(&node).await?
        } else {
            migration.confirm(&node).await?
        }
        self.mark(name, Some(goal), false).await
    }

    /// Returns the faults. While there are any, the DaemonSets stay tied.
    pub(super) async fn conclude(&self, migration: &impl Migration, nodes: &[Node]) -> Result<Vec<String>> {
        self.step("finishing").await?;
        if self.options.rollback {
            migration.undo().await?
        } else {
            migration.finish().await?
        }
        self.step(format_args!("verifying {}", crate::output::counted(nodes.len(), "node"))).await?;
        let faults = migration.verify(self.goal()).await?;
        match (faults.is_empty(), self.options.rollback) {
            (true, true) => self.remove_marks().await?,
            (true, false) => self.tortie.tie(&self.cluster, None, None).await?,
            (false, _) => {}
        }
        Ok(faults)
    }

    async fn remove_marks(&self) -> Result<()> {
        self.step("removing the nodes' label").await?;
        if let Some(previous) = &self.previous {
            previous.tie(&self.cluster, None, self.record.update_strategy.as_ref()).await?;
        }
        let labelled = ApiPath::new(["api", "v1", "nodes"]).with_query("labelSelector", node::LABEL);
        for node in self.cluster.list::<Node>(labelled, |_| true).await? {
            self.mark(&node.metadata.name, None, false).await?;
        }
        Record::delete(&self.cluster, &self.errands.namespace).await
    }

    async fn step(&self, what: impl Display) -> Result<()> {
        self.record.check_still_ours(&self.cluster, &self.errands.namespace).await?;
        notice(format_args!("step: {what}"));
        Ok(())
    }

    async fn mark(&self, name: &str, side: Option<Side>, moving: bool) -> Result<()> {
        self.cluster.api.patch(&ApiPath::node(name), &node::mark(side, moving)).await?;
        Ok(())
    }

    async fn await_pods(&self, set: &DaemonSet, node: &str, fault: &str, holds: fn(&[Value]) -> bool) -> Result<()> {
        let look = async || Ok(holds(&set.pods_on(&self.cluster, node).await?));
        self.await_that(node, format_args!("the pod of {set} {fault}"), look).await
    }

    /// A killed run's errand may still be at work, and in the other direction.
    async fn await_errands(&self, node: &str) -> Result<()> {
        let is_at_work = |pod: &Value| {
            pod["metadata"]["labels"].get(crate::errand::LABEL).is_some()
                && !matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
        };
        let pods = || daemon_set::pods_on(&self.cluster, &self.errands.namespace, node);
        self.await_that(node, "an earlier run's pod has not ended", async || Ok(!pods().await?.iter().any(is_at_work)))
            .await
    }

    async fn await_that(&self, node: &str, fault: impl Display, holds: impl AsyncFn() -> Result<bool>) -> Result<()> {
        let patience = self.errands.patience;
        let deadline = Instant::now() + patience;
        while !holds().await? {
            if Instant::now() >= deadline {
                return Err(Error::Access(format!(
                    "on node {node}, {fault} after {patience:?}; see its events and log, then run this again or \
                     with --rollback"
                )));
            }
            sleep(POLL).await;
        }
        Ok(())
    }
}
