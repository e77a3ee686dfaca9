//! `migrate from-calico`. The datastore and the pods' links are already as Tortie wants them, and its VXLAN is Calico's
//! on the wire, so all that moves is who keeps each node's tunnels, routes and rules.

mod features;
mod node;
mod survey;

use serde_json::Value;
use tortie_bookkeeping::objects::Node;
use tortie_datastore::kubernetes::ApiPath;
use tortie_datastore::{Detail, Scope};
use tortie_ipam::Pool;

use super::engine::{self, Engine, Migration, Plan, Side};
use crate::cluster::{self, Cluster};
use crate::errand::{Errand, NODE_ROOT, NodeFiles};
use crate::error::{Answer, Error, Result};
use crate::output::Format;

const STEPS: [&str; 3] = [
    "Keep the datastore, the pools and every pod as they are.",
    "On each node, take over Felix's tunnels and routes in place.",
    "Once Tortie enforces policy there, remove Felix's rules and set Calico's network config aside.",
];

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    engine: engine::Options,
    #[command(flatten)]
    node: node::Options,
}

pub async fn run(options: &Options, cluster: &cluster::Options, format: Format) -> Result<Answer> {
    if let Some(step) = options.node.on_node {
        return node::run(step, &options.node).await.map(|()| Answer::Yes);
    }
    let engine = Engine::open(&options.engine, cluster, "calico", is_calico_node).await?;
    engine.run(&FromCalico(&engine), format).await
}

/// Calico's manifests and its operator give the container the same name.
fn is_calico_node(daemon_set: &Value) -> bool {
    survey::container(&daemon_set["spec"]["template"]["spec"], "calico-node").is_some()
}

pub async fn runs_in(cluster: &Cluster) -> Result<bool> {
    let is_running = |set: &Value| is_calico_node(set) && set["status"]["desiredNumberScheduled"] != 0;
    Ok(!cluster.list(ApiPath::new(["apis", "apps", "v1", "daemonsets"]), is_running).await?.is_empty())
}

struct FromCalico<'a>(&'a Engine<'a>);

impl Migration for FromCalico<'_> {
    async fn plan(&self, nodes: &[Node]) -> Result<Plan> {
        let Some(calico) = &self.0.previous else {
            return Err(Error::Input("no DaemonSet runs calico-node; name Calico's with --daemon-set".to_owned()));
        };
        let facts = survey::gather(self.0, calico, nodes).await?;
        Ok(Plan { steps: STEPS.map(str::to_owned).into(), warnings: facts.warnings(), blockers: facts.blockers() })
    }

    async fn hand_over(&self, node: &Node) -> Result<()> {
        self.on_node(node, "adopt").await
    }

    async fn confirm(&self, node: &Node) -> Result<()> {
        self.on_node(node, "retire").await
    }

    async fn hand_back(&self, node: &Node) -> Result<()> {
        self.on_node(node, "give-back").await
    }

    /// Only now, with Felix at work, may our policy go.
    async fn confirm_back(&self, node: &Node) -> Result<()> {
        let (bin, conf) = (self.folder("cni-bin", "--bin-dir"), self.folder("cni-conf", "--conf-dir"));
        self.errand(node, vec!["tortie-node".into(), "uninstall".into()]).await?;
        self.errand(node, vec!["install-cni".into(), bin?, conf?, "uninstall".into()]).await
    }

    async fn verify(&self, _side: Side) -> Result<Vec<String>> {
        Ok(crate::ipam::check::faults(&self.0.datastore).await?.iter().map(ToString::to_string).collect())
    }
}

impl FromCalico<'_> {
    async fn on_node(&self, node: &Node, step: &str) -> Result<()> {
        let mut command = ["tortiectl", "migrate", "from-calico", "--on-node", step].map(str::to_owned).to_vec();
        command.push(self.folder("cni-conf", "--conf-dir")?);
        let pools = self.0.datastore.store.list(Scope::Pools, Detail::Values).await?;
        command.extend(pools.iter().flat_map(Pool::parse).map(|pool| format!("--pool={}", pool.cidr)));
        self.errand(node, command).await
    }

    async fn errand(&self, node: &Node, command: Vec<String>) -> Result<()> {
        let errand = Errand { node_files: NodeFiles::Write, ..Errand::new(command) };
        self.0.errands.run(&node.metadata.name, &errand).await?.success().map(drop)
    }

    /// The flag that shows an errand one of the folders that Tortie's DaemonSet mounts.
    fn folder(&self, volume: &str, flag: &str) -> Result<String> {
        let mut volumes = self.0.tortie.pod_spec()["volumes"].as_array().into_iter().flatten();
        match volumes.find(|it| it["name"] == volume).and_then(|it| it["hostPath"]["path"].as_str()) {
            Some(path) => Ok(format!("{flag}={NODE_ROOT}{path}")),
            None => Err(Error::Input(format!("{} has no host folder {volume}; install the chart's", self.0.tortie))),
        }
    }
}
