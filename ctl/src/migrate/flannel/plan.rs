//! What the migration will do, and what must be put right first.

use tortie_bookkeeping::objects::Node;
use tortie_datastore::{Error as StoreError, Key};
use tortie_ipam::{Family, covers};

use super::FromFlannel;
use super::lease::subnets;
use super::registry::{Member, Members};
use crate::error::{Error, Result};
use crate::migrate::adoption::{pod_cidrs, shared_state};
use crate::migrate::engine::{Plan, Side};

impl FromFlannel<'_> {
    pub(super) async fn make_plan(&self, nodes: &[Node]) -> Result<Plan> {
        let (engine, members) = (self.adoption.engine, self.members().await?);
        let mut plan = Plan { steps: self.steps(), ..Plan::default() };
        self.adoption.check_install(&mut plan, &self.config.networks);
        plan.blockers.extend(self.wrong_settings());
        plan.blockers.extend(self.wrong_objects().await?);
        plan.blockers.extend(strangers(&members, nodes));
        // A node that has joined since the end never had flannel.
        for node in nodes.iter().filter(|node| Side::of(node) != Some(Side::Tortie) && !engine.has_ended()) {
            let problem = members.by_node.get(&node.metadata.name).and_then(|member| self.wrong_with(node, member));
            plan.blockers.extend(problem.map(|problem| format!("node {} {problem}", node.metadata.name)));
        }
        if !engine.has_ended() && self.adoption.would_enforce_policies().await? {
            let problem = "Tortie would enforce the NetworkPolicies that flannel ignores, and cut connections";
            plan.blockers.push(format!("{problem}; set agent.policy=audit until every node has moved"));
        }
        if engine.previous.is_none() {
            plan.warnings.push("flanneld has no DaemonSet, so stop and disable it on each node first".to_owned());
        }
        Ok(plan)
    }

    fn steps(&self) -> Vec<String> {
        let networks: Vec<_> = self.config.networks.iter().map(ToString::to_string).collect();
        let mut steps = vec![format!("Make a pool of {}, and publish flannel's nodes.", networks.join(" and "))];
        if !self.adoption.uses_pod_cidr() {
            steps.push("Give each node the blocks of its subnet, and keep it to those until the end.".to_owned());
        }
        steps.push("On each node: stop host-local, book its pods' addresses, and take over flannel's routes.".into());
        steps
    }

    fn wrong_settings(&self) -> Vec<String> {
        let (adoption, mut problems) = (&self.adoption, Vec::new());
        if !adoption.is_routing() {
            problems.push("Tortie must route once flannel has gone; set provider=tortie".to_owned());
        }
        for (name, value) in self.config.vxlan.iter().flat_map(|vxlan| vxlan.variables()) {
            if adoption.setting(name) != Some(&value) {
                problems.push(format!("Tortie's tunnel must be the same as flannel's; set agent.env.{name}={value}"));
            }
        }
        if !adoption.uses_pod_cidr() && self.config.networks.iter().any(|network| network.is_ipv6()) {
            problems.push("a node's IPv6 subnet is too large to claim in blocks; set pool.usePodCidr=true".to_owned());
        }
        problems
    }

    async fn wrong_objects(&self) -> Result<Vec<String>> {
        let (engine, mut problems) = (self.adoption.engine, Vec::new());
        if engine.is_begun {
            return Ok(problems);
        }
        // They would be taken for the migration's own, which it removes again.
        let pools = match shared_state::pools(self.store()).await {
            // The CRDs are yet to be made.
            Err(Error::Cluster(StoreError::Misconfigured(_))) => return Ok(problems),
            pools => pools?,
        };
        for pool in pools {
            problems.push(format!("there is a pool {} already; delete it until the migration is done", pool.name));
        }
        if !self.adoption.uses_pod_cidr() && self.store().entry(&Key::IpamConfig).await?.is_some() {
            problems.push("there is an IPAM config already; delete it until the migration is done".to_owned());
        }
        Ok(problems)
    }

    fn wrong_with(&self, node: &Node, member: &Member) -> Option<String> {
        let networks = &self.config.networks;
        let is_served = |network| member.lease.iter().any(|share| covers(network, share.subnet));
        let lacks_mac = self.config.vxlan.is_some() && member.lease.iter().any(|share| share.mac.is_none());
        if !networks.iter().copied().all(is_served) || lacks_mac {
            return Some("has no whole lease from flannel; start flanneld there, or delete the node".to_owned());
        }
        if self.adoption.uses_pod_cidr() && !subnets(&member.lease).iter().all(|it| pod_cidrs(node).contains(it)) {
            return Some("has a subnet from flannel that is not its pod CIDR; set pool.usePodCidr=false".to_owned());
        }
        member.lease.iter().find_map(|share| {
            let (variable, value) = match Family::of(share.public_ip) {
                Family::V4 => ("IP_AUTODETECTION_METHOD", "ipv4"),
                Family::V6 => ("IP6_AUTODETECTION_METHOD", "ipv6"),
            };
            (!member.internal_ips.contains(&share.public_ip) && self.adoption.setting(variable).is_none()).then(|| {
                let fix = format!("set agent.addressDetection.{value} to find it");
                format!("has the address {} in flannel, which is not its InternalIP; {fix}", share.public_ip)
            })
        })
    }
}

/// Members of flannel's network that Tortie would not run on, and so would not route to.
fn strangers(members: &Members, nodes: &[Node]) -> Vec<String> {
    let known: std::collections::BTreeSet<_> = nodes.iter().map(|node| &node.metadata.name).collect();
    let left_out = members.by_node.iter().filter(|(name, member)| !member.lease.is_empty() && !known.contains(name));
    let left_out = left_out.map(|(name, _)| format!("node {name} runs flannel; make Tortie's nodeSelector take it"));
    let strays = members.strays.iter().map(|key| format!("flannel's key {key} is no Node's; delete it if it is stale"));
    left_out.chain(strays).collect()
}
