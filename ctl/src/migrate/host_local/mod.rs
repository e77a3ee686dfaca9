//! `migrate from-host-local`: bridge or ptp pods, whose addresses host-local took from their Node's pod CIDRs.

use std::collections::BTreeMap;

use tortie_bookkeeping::objects::Node;

use super::adoption::{Adoption, Task, pod_cidrs, shared_state};
use super::engine::{self, Engine, Migration, Plan, Side};
use crate::cluster;
use crate::error::{Answer, Result};
use crate::output::Format;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    engine: engine::Options,
}

struct FromHostLocal<'a>(Adoption<'a>);

pub async fn run(options: &Options, cluster: &cluster::Options, format: Format) -> Result<Answer> {
    // Whatever routes between the nodes must stay, so no DaemonSet is stopped unasked.
    let engine = Engine::open(&options.engine, cluster, "host-local", |_| false).await?;
    engine.run(&FromHostLocal(Adoption::new(&engine).await?), format).await
}

impl FromHostLocal<'_> {
    async fn task(&self, node: &Node) -> Result<Task> {
        self.0.task(&node.metadata.name, pod_cidrs(node), None).await
    }
}

impl Migration for FromHostLocal<'_> {
    async fn plan(&self, nodes: &[Node]) -> Result<Plan> {
        let step = "On each node: stop host-local, book its pods' addresses, and set its config aside.";
        let mut plan = Plan { steps: vec![step.to_owned()], ..Plan::default() };
        self.0.check_install(&mut plan, &nodes.iter().flat_map(pod_cidrs).collect::<Vec<_>>());
        if !self.0.uses_pod_cidr() {
            plan.blockers.push("the nodes' routes lead only to their pod CIDRs; set pool.usePodCidr=true".to_owned());
        }
        for name in nodes.iter().filter(|node| pod_cidrs(node).is_empty()).map(|node| &node.metadata.name) {
            plan.blockers.push(format!("node {name} has no pod CIDR; set its spec.podCIDRs to host-local's subnets"));
        }
        if self.0.would_enforce_policies().await? {
            plan.warnings.push("Tortie will enforce the NetworkPolicies; try agent.policy=audit first".to_owned());
        }
        Ok(plan)
    }

    async fn plan_back(&self, nodes: &[Node]) -> Result<Plan> {
        let subnets: BTreeMap<_, _> = nodes.iter().map(|node| (node.metadata.name.as_str(), pod_cidrs(node))).collect();
        self.0.plan_back(|node| subnets.get(node).cloned()).await
    }

    async fn prepare(&self, _: &[Node]) -> Result<()> {
        shared_state::create_crds(&self.0.engine.datastore).await
    }

    async fn hand_over(&self, node: &Node) -> Result<()> {
        self.0.hand_over(&self.task(node).await?).await
    }

    async fn hand_back(&self, node: &Node) -> Result<()> {
        shared_state::unpublish(&self.0.engine.datastore.store, &node.metadata.name).await?;
        self.0.hand_back(&self.task(node).await?).await
    }

    async fn confirm_back(&self, node: &Node) -> Result<()> {
        self.0.confirm_back(&self.task(node).await?).await
    }

    async fn undo(&self) -> Result<()> {
        shared_state::clear(&self.0.engine.datastore, &self.0.engine.nodes().await?).await
    }

    async fn verify(&self, _: Side) -> Result<Vec<String>> {
        self.0.verify().await
    }
}
