//! Three nodes on two subnets, each with an agent on etcd and a pod that echoes.

use std::net::IpAddr;

use serde_json::{Value, json};
use tortie_tests::{Agent, Echo, Etcd, Host, Inspect, Network, Node, Pod, Subnet, merged};

pub const ECHO_PORT: u16 = 7;

pub struct Member {
    pub node: Node,
    pub pod: Pod,
    pub address: IpAddr,
    _agent: Agent,
    _echo: Echo,
}

pub struct World {
    /// Two neighbours, and a node on the far subnet.
    pub members: Vec<Member>,
    pub etcd: Etcd,
    pub network: Network,
}

impl World {
    pub fn new() -> Self {
        let network = Network::new();
        let mut world = Self { members: Vec::new(), etcd: Etcd::start(&network.router), network };
        for (name, subnet) in [("near", Subnet::Near), ("neighbour", Subnet::Near), ("far", Subnet::Far)] {
            let node = Node::new(world.network.join(name, subnet));
            // As the Red Hat family ships it.
            node.run("echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter");
            let (agent, pod) = (world.start_agent(&node), node.sandbox());
            let address = node.add(&world.config(json!({})), &pod).ip();
            pod.sh("ip link set lo up");
            let echo = pod.enter(|| Echo::start(ECHO_PORT));
            world.members.push(Member { node, pod, address, _agent: agent, _echo: echo });
        }
        world
    }

    pub fn start_agent(&self, host: &Host) -> Agent {
        let mut command = Agent::command(host);
        command.env("DATASTORE_TYPE", "etcdv3").env("ETCD_ENDPOINTS", self.etcd.endpoints().join(","));
        command.env("CALICO_IPV4POOL_CIDR", "10.244.0.0/16").env("CALICO_IPV4POOL_IPIP", "Always");
        let mut agent = Agent::start(host, command);
        agent.wait_until_ready();
        agent
    }

    pub fn config(&self, patch: Value) -> Value {
        let config = json!({
            "cniVersion": "1.0.0", "name": "pods", "type": "tortie", "require_mtu_file": true,
            "ipam": {"type": "tortie-ipam"},
        });
        merged(&merged(&config, self.etcd.config()), patch)
    }

    /// From every pod and every node, to every pod.
    #[track_caller]
    pub fn assert_all_connected(&self, mtu: usize) {
        let call_all = || self.members.iter().for_each(|it| Echo::assert_carries((it.address, ECHO_PORT).into(), mtu));
        for client in &self.members {
            println!("calling from {}", client.node.name());
            client.pod.enter(call_all);
            client.node.enter(call_all);
        }
    }
}

impl Member {
    /// The link by which its node reaches another's pod.
    pub fn link_to(&self, other: &Self) -> String {
        self.node.ip(&format!("route get {}", other.address))[0]["dev"].as_str().unwrap().to_owned()
    }
}
