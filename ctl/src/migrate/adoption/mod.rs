//! Taking over pods whose addresses came from host-local, as flannel's do, and giving ours to it in a rollback.
//!
//! This file and `checks` and `shared_state` run where the operator is. The rest runs on a node, in an errand.

mod abandon;
mod adopt;
mod checks;
mod old_config;
mod on_node;
mod reservations;
mod restore;
mod results;
pub mod shared_state;

use std::net::IpAddr;
use std::path::PathBuf;

use ipnetwork::IpNetwork;
use serde::{Deserialize, Serialize};
use tortie_bookkeeping::objects::Node;
use tortie_ipam::{Family, parse_cidr};

pub use self::abandon::abandon;
use self::on_node::Step;
pub use self::on_node::{Options as NodeOptions, run as run_on_node};
use super::engine::Engine;
use crate::cluster::Install;
use crate::errand::{Errand, NODE_ROOT, NodeFiles};
use crate::error::{Error, Result};
use crate::output::notice;

/// The network's name in the chart's config, which the runtime will give in each DEL.
const NETWORK: &str = Install::NETWORK;
const TASK_VERSION: u32 = 1;

/// All that an errand is told.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    version: u32,
    node: String,
    /// The node's share of the pods' addresses.
    subnets: Vec<IpNetwork>,
    /// For IPv4 and for IPv6.
    block_sizes: [u8; 2],
    conf_dir: PathBuf,
    /// The file name of Tortie's config.
    conf_name: String,
    /// Whether Tortie's agent will route and translate.
    is_routing: bool,
    flannel: Option<Flannel>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Flannel {
    pub networks: Vec<IpNetwork>,
    /// Absent with the backend host-gw.
    pub vni: Option<u32>,
}

impl Task {
    fn holds(&self, address: IpAddr) -> bool {
        self.subnets.iter().any(|subnet| subnet.contains(address))
    }
}

pub struct Adoption<'a> {
    pub engine: &'a Engine<'a>,
    pub install: Install,
}

impl<'a> Adoption<'a> {
    pub async fn new(engine: &'a Engine<'a>) -> Result<Self> {
        let missing = || Error::Input(format!("Tortie's ConfigMap {} is missing; install it", Install::CONFIG_MAP));
        Ok(Self { engine, install: Install::find(&engine.cluster).await?.ok_or_else(missing)? })
    }

    /// One of the agent's variables.
    pub fn setting(&self, name: &str) -> Option<&str> {
        let variables = self.agent()?["env"].as_array().into_iter().flatten();
        let given = variables.filter(|variable| variable["name"] == name).find_map(|it| it["value"].as_str());
        given.or(self.install.setting(name))
    }

    fn agent(&self) -> Option<&serde_json::Value> {
        self.engine.tortie.pod_spec()["containers"].as_array()?.iter().find(|container| container["name"] == "agent")
    }

    pub fn uses_pod_cidr(&self) -> bool {
        self.setting("USE_POD_CIDR") == Some("true")
    }

    pub fn is_routing(&self) -> bool {
        self.setting("TORTIE_ROUTING") != Some("false")
    }

    /// Of a pool that is yet to be made.
    pub fn block_size(&self, family: Family) -> u8 {
        let name = if family == Family::V4 { "CALICO_IPV4POOL_BLOCK_SIZE" } else { "CALICO_IPV6POOL_BLOCK_SIZE" };
        self.setting(name).and_then(|size| size.parse().ok()).unwrap_or(family.bits() - 6)
    }

    pub async fn task(&self, node: &str, subnets: Vec<IpNetwork>, flannel: Option<Flannel>) -> Result<Task> {
        let pools = shared_state::pools(&self.engine.datastore.store).await?;
        let block_size = |family| {
            let subnet = subnets.iter().find(|subnet| Family::of(subnet.ip()) == family)?;
            let pool = pools.iter().find(|pool| pool.cidr.contains(subnet.ip()));
            Some(pool.map_or(self.block_size(family).max(subnet.prefix()), |pool| pool.block_size))
        };
        Ok(Task {
            version: TASK_VERSION,
            node: node.to_owned(),
            block_sizes: [Family::V4, Family::V6].map(|family| block_size(family).unwrap_or(family.bits())),
            subnets,
            conf_dir: self.setting("CNI_NET_DIR").unwrap_or("/etc/cni/net.d").into(),
            conf_name: self.setting("CNI_CONF_NAME").unwrap_or("10-tortie.conflist").to_owned(),
            is_routing: self.is_routing(),
            flannel,
        })
    }

    /// Stops host-local from giving out addresses, books those that it gave, and makes way for Tortie's config.
    pub async fn hand_over(&self, task: &Task) -> Result<()> {
        self.send(Step::Adopt, task).await
    }

    /// Puts the old config back in force. No pod starts until `confirm_back`, so that no ADD of ours is overtaken.
    pub async fn hand_back(&self, task: &Task) -> Result<()> {
        self.send(Step::Yield, task).await
    }

    /// Gives host-local the addresses of all running pods, lets it give out more, and removes the agent's work.
    pub async fn confirm_back(&self, task: &Task) -> Result<()> {
        self.send(Step::Restore, task).await?;
        let uninstall = Errand::new(["tortie-node", "uninstall"]);
        self.engine.errands.run(&task.node, &uninstall).await?.success().map(drop)
    }

    async fn send(&self, step: Step, task: &Task) -> Result<()> {
        let words = ["tortiectl", "migrate", "on-node", step.word(), NODE_ROOT, &serde_json::json!(task).to_string()];
        let errand = Errand { node_files: NodeFiles::Write, ..Errand::new(words) };
        let outcome = self.engine.errands.run(&task.node, &errand).await?.success()?;
        outcome.output.lines().for_each(|line| notice(format_args!("  {}: {line}", task.node)));
        Ok(())
    }

    pub async fn verify(&self) -> Result<Vec<String>> {
        Ok(crate::ipam::check::faults(&self.engine.datastore).await?.iter().map(ToString::to_string).collect())
    }
}

pub fn pod_cidrs(node: &Node) -> Vec<IpNetwork> {
    node.spec.pod_cidrs.iter().filter_map(|cidr| parse_cidr(cidr)).collect()
}

/// For `map_err` on what goes wrong with the node itself. Those errors name their own fix.
fn on_this_node(error: impl std::fmt::Display) -> Error {
    Error::Access(error.to_string())
}

/// For `map_err` on a file operation.
fn on_file<'a>(verb: &'a str, path: &'a std::path::Path) -> impl FnOnce(std::io::Error) -> Error + 'a {
    move |error| on_this_node(tortie_attachments::Error::io(verb, path)(error))
}
