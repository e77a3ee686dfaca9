//! `migrate from-flannel`. Each node keeps its subnet and its very tunnel, so flannel's nodes see no change in it.

mod blocks;
mod config;
mod lease;
mod plan;
mod registry;

use serde_json::Value;
use tortie_bookkeeping::objects::Node;
use tortie_datastore::Store;
use tortie_datastore::model::PoolSpec;
use tortie_ipam::{Family, create_pool};

use self::config::Config;
use self::lease::subnets;
use self::registry::{Member, Members, Registry};
use super::adoption::{Adoption, Flannel, Task, shared_state};
use super::engine::{self, Engine, Migration, Plan, Side};
use crate::cluster;
use crate::error::{Answer, Error, Result};
use crate::output::{Format, Progress};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    engine: engine::Options,
    #[command(flatten)]
    etcd: registry::Options,
}

struct FromFlannel<'a> {
    adoption: Adoption<'a>,
    registry: Registry,
    config: Config,
}

pub async fn run(options: &Options, cluster: &cluster::Options, format: Format) -> Result<Answer> {
    let registry = Registry::new(&options.etcd, cluster.request_timeout)?;
    let engine = Engine::open(&options.engine, cluster, "flannel", is_flannel).await?;
    let config = registry.config(&engine.cluster, engine.previous.as_ref()).await?;
    engine.run(&FromFlannel { adoption: Adoption::new(&engine).await?, registry, config }, format).await
}

/// Canal's DaemonSet runs flanneld too, but its pods are Calico's.
fn is_flannel(set: &Value) -> bool {
    let containers = || set["spec"]["template"]["spec"]["containers"].as_array().into_iter().flatten();
    let mentions = |text: &Value| text.as_str().is_some_and(|text| text.contains("flannel"));
    containers().any(|it| [&it["name"], &it["image"], &it["command"][0]].into_iter().any(mentions))
        && containers().all(|container| container["name"] != "calico-node")
}

impl FromFlannel<'_> {
    fn store(&self) -> &Store {
        &self.adoption.engine.datastore.store
    }

    async fn members(&self) -> Result<Members> {
        self.registry.members(&self.adoption.engine.cluster, None).await
    }

    /// Read afresh, since a reboot may have given the node another MAC.
    async fn member(&self, node: &Node) -> Result<Member> {
        let name = &node.metadata.name;
        let mut members = self.registry.members(&self.adoption.engine.cluster, Some(name)).await?;
        let member = members.by_node.remove(name).filter(|member| !member.lease.is_empty());
        member.ok_or_else(|| Error::Refused(format!("node {name} has no lease from flannel; start flanneld there")))
    }

    async fn task(&self, node: &Node, member: &Member) -> Result<Task> {
        let flannel =
            Flannel { networks: self.config.networks.clone(), vni: self.config.vxlan.as_ref().map(|it| it.vni) };
        self.adoption.task(&node.metadata.name, subnets(&member.lease), Some(flannel)).await
    }

    async fn create_pools(&self, members: &Members) -> Result<()> {
        for network in &self.config.networks {
            let family = Family::of(network.ip());
            let all = members.by_node.values().flat_map(|member| subnets(&member.lease));
            let smallest = all.filter(|subnet| network.contains(subnet.ip())).map(|subnet| subnet.prefix()).max();
            let spec = PoolSpec {
                cidr: network.to_string(),
                block_size: Some(self.adoption.block_size(family).max(smallest.unwrap_or(0))),
                ipip_mode: Some("Never".to_owned()),
                vxlan_mode: Some(format!("{:?}", self.config.encapsulation())),
                // Where flanneld does not masquerade, its plugin does.
                nat_outgoing: true,
                node_selector: Some("all()".to_owned()),
                ..PoolSpec::default()
            };
            create_pool(self.store(), shared_state::pool_name(family), spec).await?;
        }
        Ok(())
    }

    async fn give_blocks(&self, name: &str, member: &Member) -> Result<()> {
        for subnet in subnets(&member.lease).into_iter().filter(|_| !self.adoption.uses_pod_cidr()) {
            blocks::give_subnet(self.store(), name, subnet, self.config.vxlan.is_some()).await?;
        }
        Ok(())
    }

    /// Tortie's nodes then reach the node as they would one of their own.
    async fn introduce(&self, name: &str, member: &Member) -> Result<()> {
        self.give_blocks(name, member).await?;
        let publish = |node: &mut _| lease::publish(&member.lease, self.config.vxlan.is_some(), node);
        shared_state::edit_node(self.store(), name, publish).await
    }
}

impl Migration for FromFlannel<'_> {
    async fn plan(&self, nodes: &[Node]) -> Result<Plan> {
        self.make_plan(nodes).await
    }

    async fn plan_back(&self, nodes: &[Node]) -> Result<Plan> {
        let mut members = self.members().await?.by_node;
        members.retain(|name, _| nodes.iter().any(|node| node.metadata.name == *name));
        let mut plan = self.adoption.plan_back(|name| members.get(name).map(|it| subnets(&it.lease))).await?;
        for (name, _) in members.iter().filter(|(_, member)| member.lease.is_empty()) {
            plan.blockers
                .push(format!("node {name} never ran flannel; drain and delete it until the rollback is done"));
        }
        Ok(plan)
    }

    async fn prepare(&self, nodes: &[Node]) -> Result<()> {
        let members = self.members().await?;
        shared_state::create_crds(&self.adoption.engine.datastore).await?;
        if !self.adoption.uses_pod_cidr() {
            blocks::confine_nodes(self.store()).await?;
            blocks::reserve_edges(self.store(), members.by_node.values().flat_map(|it| subnets(&it.lease))).await?;
        }
        self.create_pools(&members).await?;
        let progress = Progress::start("publishing nodes", Some(nodes.len()));
        for name in nodes.iter().filter(|node| Side::of(node) != Some(Side::Tortie)).map(|node| &node.metadata.name) {
            if let Some(member) = members.by_node.get(name) {
                self.introduce(name, member).await?;
                self.registry.make_lasting(member).await?;
            }
            progress.advance(1);
        }
        Ok(())
    }

    async fn hand_over(&self, node: &Node) -> Result<()> {
        let member = self.member(node).await?;
        self.introduce(&node.metadata.name, &member).await?;
        self.registry.make_lasting(&member).await?;
        self.adoption.hand_over(&self.task(node, &member).await?).await
    }

    async fn finish(&self) -> Result<()> {
        blocks::free_nodes(self.store()).await
    }

    async fn hand_back(&self, node: &Node) -> Result<()> {
        let member = self.member(node).await?;
        // Since the migration ended, the node may have given empty blocks back.
        if !self.adoption.uses_pod_cidr() {
            blocks::confine_nodes(self.store()).await?;
            self.give_blocks(&node.metadata.name, &member).await?;
        }
        self.adoption.hand_back(&self.task(node, &member).await?).await
    }

    async fn confirm_back(&self, node: &Node) -> Result<()> {
        self.adoption.confirm_back(&self.task(node, &self.member(node).await?).await?).await
    }

    async fn undo(&self) -> Result<()> {
        shared_state::clear(&self.adoption.engine.datastore, &self.adoption.engine.nodes().await?).await?;
        blocks::unreserve_edges(self.store()).await?;
        blocks::free_nodes(self.store()).await
    }

    async fn verify(&self, _: Side) -> Result<Vec<String>> {
        self.adoption.verify().await
    }
}
