//! An API server of its own, two nodes with their agents, and two outside addresses that have routes to the pods.

use std::net::IpAddr;

use serde_json::{Value, json};
use tortie_tests::cluster::{POD_RANGES, Subnet, addresses_of};
use tortie_tests::probe::Endpoint;
use tortie_tests::{Agent, ApiServer, Host, Kind, Network, Node, Objects, Session, User};

use super::scenario::{NODES, PODS, outside_addresses, pod_addresses};

pub const NODE_NAMES: [&str; NODES] = ["node-a", "node-b"];

pub struct Rig {
    /// The outside hosts, then the nodes.
    pub hosts: Vec<Endpoint>,
    _agents: [Agent; NODES],
    pub nodes: [Node; NODES],
    pub config: Value,
    pub session: Session,
    pub api: ApiServer,
    _outside: Host,
    _network: Network,
}

impl Rig {
    pub fn new() -> Self {
        let network = Network::new();
        let api = ApiServer::start(&network.router);
        api.install_crds();
        set_pod_addresses_aside(&api);
        let nodes = NODE_NAMES.map(|name| Node::new(network.join(name, Subnet::Near)));
        let mut agents = nodes.each_ref().map(|node| start_agent(&api, node));
        for (index, node) in nodes.iter().enumerate() {
            route(&network, [format!("10.244.{index}.0/24"), format!("fd00:244:0:{index}::/64")], node);
        }
        let outside = network.join("outside", Subnet::Outside);
        for addresses in outside_addresses() {
            outside.run(&format!("ip address add {} dev eth0; ip address add {} dev eth0", addresses[0], addresses[1]));
            route(&network, addresses.map(|address| address.to_string()), &outside);
        }
        agents.iter_mut().for_each(Agent::wait_until_ready);

        let mut hosts = Vec::from(outside_addresses().map(|addresses| Endpoint::host(&outside, &addresses)));
        hosts.extend(nodes.iter().map(|node| Endpoint::host(node, &addresses_of(node))));
        let config = json!({
            "cniVersion": "1.0.0", "name": "pods", "type": "tortie", "require_agent": true,
            "datastore_type": "kubernetes", "kubernetes": {"kubeconfig": api.kubeconfig(User::Plugin)},
            "policy": {"type": "k8s"}, "ipam": {"type": "tortie-ipam", "assign_ipv6": "true"},
        });
        Self {
            hosts,
            _agents: agents,
            nodes,
            config,
            session: api.session(),
            api,
            _outside: outside,
            _network: network,
        }
    }

    pub fn node_addresses(&self) -> [[IpAddr; 2]; NODES] {
        self.nodes.each_ref().map(|node| addresses_of(node))
    }
}

/// A tunnel may get any free address, since the agent's reserve can fill the bottom of a block before it.
fn set_pod_addresses_aside(api: &ApiServer) {
    let on_node = |node: usize| (0..PODS + NODES).flat_map(move |index| pod_addresses(node, index));
    let addresses: Vec<IpAddr> = (0..NODES).flat_map(on_node).collect();
    Objects::Kubernetes(api).put(Kind::Reservation, "pods", json!({"reservedCIDRs": addresses}));
}

fn start_agent(api: &ApiServer, node: &Host) -> Agent {
    let addresses = addresses_of(node).map(|address| json!({"type": "InternalIP", "address": address}));
    api.apply("/api/v1/nodes", &json!({"metadata": {"name": node.name()}, "status": {"addresses": addresses}}));
    let mut command = Agent::command(node);
    command.env("KUBECONFIG", api.kubeconfig(User::Admin));
    command.env("CALICO_IPV4POOL_CIDR", POD_RANGES[0]).env("CALICO_IPV6POOL_CIDR", POD_RANGES[1]);
    Agent::start(node, command)
}

fn route(network: &Network, destinations: [String; 2], through: &Host) {
    for (destination, gateway) in destinations.iter().zip(addresses_of(through)) {
        network.router.run(&format!("ip route add {destination} via {gateway}"));
    }
}
