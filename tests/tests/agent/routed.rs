//! Nodes on routed, dual-stack subnets, with etcd and no Kubernetes.

use std::net::IpAddr;

use serde_json::{Value, json};
use tortie_tests::{Agent, Etcd, Inspect, Kind, Network, Node, Objects, Pod, Subnet, merged, wait_for, wait_until};

pub const POOLS: [&str; 2] = ["10.244.0.0/16", "fd00:244::/56"];

pub struct Routed {
    pub etcd: Etcd,
    pub network: Network,
}

/// A node, its agent and a pod on it.
pub struct Member {
    pub agent: Agent,
    pub pod: Pod,
    pub addresses: Vec<IpAddr>,
    pub node: Node,
}

impl Routed {
    /// With a pool of each family, which has `patch` merged in.
    pub fn new(patch: Value) -> Self {
        let routed = Self::without_pools();
        routed.set_pools(patch);
        routed
    }

    pub fn without_pools() -> Self {
        let network = Network::new();
        Self { etcd: Etcd::start(&network.router), network }
    }

    pub fn objects(&self) -> Objects<'_> {
        Objects::Etcd(&self.etcd)
    }

    /// The `spec` of a node's object.
    pub fn published(&self, name: &str) -> Value {
        let node = self.objects().list(Kind::Node).into_values().find(|node| node["metadata"]["name"] == name);
        node.unwrap()["spec"].clone()
    }

    pub fn set_pools(&self, patch: Value) {
        for (name, cidr) in ["four", "six"].into_iter().zip(POOLS) {
            self.objects().put_pool(name, merged(&json!({"cidr": cidr, "vxlanMode": "Always"}), patch.clone()));
        }
    }

    pub fn config(&self) -> Value {
        let ipam = json!({"type": "tortie-ipam", "assign_ipv6": true});
        let config =
            json!({"cniVersion": "1.0.0", "name": "pods", "type": "tortie", "require_mtu_file": true, "ipam": ipam});
        merged(&config, self.etcd.config())
    }

    /// As strict as a host can be, and not yet forwarding.
    pub fn node(&self, name: &str, subnet: Subnet) -> Node {
        let node = Node::new(self.network.join(name, subnet));
        node.run("cd /proc/sys/net; echo 0 >ipv6/conf/all/forwarding; echo 0 >ipv4/ip_forward; echo 1 >ipv4/conf/all/rp_filter");
        node.run("cd /proc/sys/net/ipv4/conf; echo 1 >default/rp_filter; echo 1 >eth0/rp_filter");
        node
    }

    pub fn start(&self, node: &Node, variables: &[(&str, &str)]) -> Agent {
        let mut command = Agent::command(node);
        command.env("ETCD_ENDPOINTS", self.etcd.endpoints().join(",")).envs(variables.iter().copied());
        Agent::start(node, command)
    }

    pub fn member(&self, name: &str, subnet: Subnet) -> Member {
        let node = self.node(name, subnet);
        let mut agent = self.start(&node, &[]);
        agent.wait_until_ready();
        let pod = node.sandbox();
        let addresses = node.add(&self.config(), &pod).ips();
        Member { agent, pod, addresses, node }
    }
}

/// The link that a node sends packets for an address out of.
pub fn way_to(node: &Node, address: IpAddr) -> String {
    let found = node.run(&format!("ip -json route get {address} || echo []"));
    serde_json::from_str::<Value>(&found).unwrap()[0]["dev"].as_str().unwrap_or_default().to_owned()
}

/// Waits until a ping that fills `mtu`, and may not be fragmented, is answered.
#[track_caller]
pub fn wait_for_ping(source: &impl Inspect, target: IpAddr, mtu: usize) {
    let size = mtu - if target.is_ipv4() { 28 } else { 48 };
    let line = format!("ping -n -c1 -W0.5 -M do -s {size} {target} >/dev/null 2>&1 && echo yes || true");
    wait_until(&format!("{target} to answer"), || source.sh(&line).contains("yes"));
}

#[track_caller]
pub fn wait_for_mesh(members: &[&Member]) {
    let pairs = members.iter().flat_map(|from| members.iter().map(move |to| (from, to)));
    for (from, to) in pairs.filter(|(from, to)| from.addresses != to.addresses) {
        to.addresses.iter().for_each(|address| wait_for_ping(&from.pod, *address, 1430));
    }
}

#[track_caller]
pub fn wait_for_exit(mut agent: Agent) -> String {
    assert!(!wait_for("the agent to end", || agent.exit_status()).success());
    agent.log()
}
