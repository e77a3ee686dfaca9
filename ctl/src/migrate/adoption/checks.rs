//! What both migrations ask of the cluster before they change it.

use std::net::IpAddr;

use ipnetwork::IpNetwork;
use serde_json::Value;
use tortie_bookkeeping::ANNOTATION_PREFIX;
use tortie_bookkeeping::objects::{Pod, Port};
use tortie_datastore::kubernetes::ApiPath;
use tortie_ipam::Family;

use super::Adoption;
use crate::error::Result;
use crate::migrate::engine::Plan;

impl Adoption<'_> {
    /// `ranges` are those that pods have addresses from.
    pub fn check_install(&self, plan: &mut Plan, ranges: &[IpNetwork]) {
        if self.agent().is_none() {
            plan.blockers.push("Tortie's agent looks after the adopted pods; set agent.enabled=true".to_owned());
        }
        let pools = [(Family::V4, "CALICO_IPV4POOL_CIDR", "ipv4"), (Family::V6, "CALICO_IPV6POOL_CIDR", "ipv6")];
        let names_any = pools.iter().any(|(_, variable, _)| self.install.setting(variable).is_some());
        for (family, variable, value) in pools.into_iter().filter(|_| names_any) {
            let is_used = ranges.iter().any(|range| Family::of(range.ip()) == family);
            if is_used != self.install.setting(variable).is_some() {
                let (state, fix) = if is_used { ("have", "set") } else { ("have no", "unset") };
                plan.blockers.push(format!("pods {state} {family} addresses today; {fix} pool.{value}"));
            }
        }
    }

    /// Whether Tortie would start to drop packets as it reaches each node.
    pub async fn would_enforce_policies(&self) -> Result<bool> {
        let first = ApiPath::new(["apis", "networking.k8s.io", "v1", "networkpolicies"]).with_query("limit", "1");
        let list: Value = self.engine.cluster.api.get(&first).await?.unwrap_or_default();
        Ok(self.setting("TORTIE_POLICY").is_none_or(|mode| mode == "enforce") && !list["items"][0].is_null())
    }

    /// The pods that a rollback would cut off. `subnets_of` gives nothing for a node that is not to move.
    pub async fn plan_back(&self, subnets_of: impl Fn(&str) -> Option<Vec<IpNetwork>>) -> Result<Plan> {
        let obstacle = |pod: &Pod| obstacle(pod, &subnets_of(&pod.spec.node_name)?);
        let pods = self.engine.cluster.list(ApiPath::new(["api", "v1", "pods"]), |pod| obstacle(pod).is_some()).await?;
        Ok(Plan { blockers: pods.iter().filter_map(obstacle).collect(), ..Plan::default() })
    }
}

fn obstacle(pod: &Pod, subnets: &[IpNetwork]) -> Option<String> {
    // Only the pods that Tortie wired have it.
    let published = pod.metadata.annotations.get(&format!("{ANNOTATION_PREFIX}podIPs")).filter(|it| !it.is_empty())?;
    let mut addresses = published.split(',').filter_map(|cidr| cidr.split('/').next()?.parse::<IpAddr>().ok());
    let ports = || pod.spec.containers.iter().flat_map(|container| &container.ports);
    let problem = match addresses.find(|address| !subnets.iter().any(|subnet| subnet.contains(*address))) {
        Some(address) => format!("has {address}, which is outside its node's subnet"),
        None if ports().any(|Port { host_port, .. }| *host_port != 0) => {
            "has a hostPort that only Tortie serves".into()
        }
        None => return None,
    };
    Some(format!("pod {}/{} {problem}; delete it until its node is back", pod.metadata.namespace, pod.metadata.name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_pod_of_ours_that_the_old_network_cannot_serve_stops_a_rollback() {
        let judge = |addresses: &str, host_port: u16| {
            let pod = json!({
                "metadata": {"annotations": {"cni.projectcalico.org/podIPs": addresses}},
                "spec": {"containers": [{"ports": [{"hostPort": host_port}]}]},
            });
            obstacle(&serde_json::from_value(pod).unwrap(), &["10.0.1.0/24".parse().unwrap()])
        };
        assert_eq!([judge("10.0.1.7/32", 0), judge("", 80)], [None, None]);
        assert!(judge("10.0.1.7/32,fd00::7/128", 0).unwrap().contains("fd00::7"));
        assert!(judge("10.0.1.7/32", 80).unwrap().contains("hostPort"));
    }
}
