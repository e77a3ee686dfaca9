//! What any migration needs of the cluster, checked before the first change.

use serde_json::Value;
use tortie_bookkeeping::objects::Node;
use tortie_datastore::kubernetes::ApiPath;

use super::node::{self, LABEL, Side};
use super::{Engine, Migration, Plan};
use crate::error::{Error, Result};
use crate::json::is_ready;

pub fn install_first() -> String {
    format!("install Tortie first, held back from every node: add --set nodeSelector.{LABEL}=tortie to helm's command")
}

impl Engine<'_> {
    /// Those that Tortie is to run on, in the order in which they move.
    pub async fn nodes(&self) -> Result<Vec<Node>> {
        let mut nodes = self.cluster.list(all_nodes(), |node| self.tortie.covers(node)).await?;
        nodes.sort_by_cached_key(node::rank);
        Ok(nodes)
    }

    pub(super) async fn plan(&self, migration: &impl Migration, nodes: &[Node]) -> Result<Plan> {
        let is_known = |name: &&String| nodes.iter().any(|node| node.metadata.name == **name);
        if let Some(name) = self.options.nodes.iter().find(|name| !is_known(name)) {
            return Err(Error::Input(format!("Tortie's DaemonSet selects no node {name:?}; check --node")));
        }
        let plan = if self.options.rollback {
            let due: Vec<Node> = nodes.iter().filter(|node| self.is_due(node)).cloned().collect();
            self.complete_rollback(migration.plan_back(&due).await?)
        } else {
            self.complete(migration.plan(nodes).await?, nodes)
        };
        self.with_unready_nodes(plan, nodes).await
    }

    async fn with_unready_nodes(&self, mut plan: Plan, nodes: &[Node]) -> Result<Plan> {
        let is_in_the_way = |found: &Value| {
            !is_ready(found) && nodes.iter().any(|it| found["metadata"]["name"] == it.metadata.name && self.awaits(it))
        };
        for found in self.cluster.list(all_nodes(), is_in_the_way).await? {
            let name = found["metadata"]["name"].as_str().unwrap_or_default();
            plan.blockers.push(format!("node {name} is not Ready; mend or delete it, or pick others with --node"));
        }
        Ok(plan)
    }

    /// A node that was left halfway may be unready for that very reason, and a rollback may be the cure.
    fn awaits(&self, node: &Node) -> bool {
        self.is_due(node) && !node::is_moving(node) && !self.options.rollback
    }

    fn complete(&self, mut plan: Plan, nodes: &[Node]) -> Plan {
        let has_moved = |node: &Node| Side::of(node).is_none_or(|side| side == Side::Tortie);
        if !(self.tortie.is_tied_to(Side::Tortie) || (self.is_begun && nodes.iter().all(has_moved))) {
            plan.blockers.push(format!("{} may run on every node already; {}", self.tortie, install_first()));
        }
        let old = self.previous.as_ref().map(|set| format!("stop {set}, ")).unwrap_or_default();
        plan.steps.push(format!("Through the label {LABEL}, one node at a time: {old}start {}.", self.tortie));
        plan.steps.push("Verify, and let Tortie run on every node that joins.".to_owned());
        plan
    }

    fn complete_rollback(&self, mut plan: Plan) -> Plan {
        let old = self.previous.as_ref().map(|set| format!(", start {set}")).unwrap_or_default();
        plan.steps.extend([
            format!("One node at a time: stop {}, give the node back to {}{old}.", self.tortie, self.source),
            format!("Verify, and remove the label {LABEL}."),
        ]);
        let lost = self.record.daemon_set.as_ref().filter(|_| self.previous.is_none());
        plan.blockers.extend(lost.map(|name| {
            format!("the DaemonSet {name} is gone; create it again, with {LABEL}: previous in its nodeSelector")
        }));
        plan
    }
}

fn all_nodes() -> ApiPath {
    ApiPath::new(["api", "v1", "nodes"])
}
