//! Two dual-stack nodes joined by VXLAN, and a hub that is no node and has no route to pods.

use std::net::{IpAddr, Ipv6Addr};

use serde_json::{Value, json};
use tortie_tests::{Agent, Datastore, Host, Inspect, Node, Pod, Site, merged, wait_until};

use super::witness::Witness;

pub const POOLS: [&str; 2] = ["10.244.0.0/16", "fd00:244::/64"];
const VARIABLES: [(&str, &str); 2] = [("NO_DEFAULT_POOLS", "true"), ("TORTIE_POLICY", "off")];

pub struct Scene {
    pub agents: Vec<Agent>,
    pub nodes: Vec<Node>,
    pub site: Site,
}

/// A pod that answers on port 80.
pub struct Served {
    pub pod: Pod,
    pub ips: [IpAddr; 2],
    config: Value,
    node: Node,
    _witness: Witness,
}

impl Scene {
    pub fn new(node_count: usize) -> Self {
        Self::on(Site::new(Datastore::Etcd), node_count)
    }

    pub fn on(site: Site, node_count: usize) -> Self {
        let mut nodes = vec![site.node.clone()];
        nodes.extend((node_count > 1).then(|| site.add_node("node-b")));
        site.hub().run(&format!("ip address replace {}/64 dev lan nodad", ips_of(site.hub())[1]));
        for node in &nodes {
            let [v4, v6] = ips_of(site.hub());
            node.run(&format!(
                "ip address add {}/64 dev eth0 nodad; ip route add default via {v4}; ip route add default via {v6}",
                ips_of(node)[1]
            ));
        }
        let mut scene = Self { agents: Vec::new(), nodes, site };
        scene.set_nat(true);
        scene.agents = scene.nodes.iter().map(|node| scene.start_agent(node)).collect();
        scene.agents.iter_mut().for_each(Agent::wait_until_ready);
        scene
    }

    pub fn start_agent(&self, node: &Host) -> Agent {
        Agent::start(node, self.site.agent_command(node, &VARIABLES))
    }

    pub fn set_nat(&self, nat: bool) {
        for (name, cidr) in ["four", "six"].into_iter().zip(POOLS) {
            self.site.objects().put_pool(name, json!({"cidr": cidr, "vxlanMode": "Always", "natOutgoing": nat}));
        }
    }

    pub fn pod(&self, node: usize, name: &str) -> Served {
        self.pod_with(node, name, json!([]), None)
    }

    pub fn pod_with(&self, node: usize, name: &str, ports: Value, address: Option<IpAddr>) -> Served {
        let node = self.nodes[node].clone();
        let config = merged(
            &self.site.config(json!({"require_agent": true, "mtu": 1400, "ipam": {"assign_ipv6": "true"}})),
            json!({"capabilities": {"portMappings": true}, "runtimeConfig": {"portMappings": ports}}),
        );
        let pod = self.site.pod_on(&node, name, json!({}));
        let add = address.iter().fold(node.call("ADD", &config).pod(&pod), |add, ip| add.cni_arg(&format!("IP={ip}")));
        let ips = add.run().ips();
        let _witness = pod.enter(|| Witness::start(80));
        Served { ips: [ips[0], *ips.last().unwrap()], pod, config, node, _witness }
    }
}

impl Served {
    pub fn del(&self) {
        self.node.del(&self.config, &self.pod).ok();
    }

    /// Waits until the nodes have learnt of each other's blocks.
    pub fn wait_to_reach(&self, other: &Self) {
        for ip in other.ips {
            let ping = || self.pod.exec("ping".as_ref()).args(["-nc1", "-W0.2", &ip.to_string()]).output().unwrap();
            wait_until(&format!("a route to {ip}"), || ping().status.success());
        }
    }
}

pub fn ips_of(host: &Host) -> [IpAddr; 2] {
    let [.., high, low] = host.address().octets();
    [host.address().into(), Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, high.into(), low.into()).into()]
}

pub fn port(protocol: &str, host_port: u16, host_ip: &str) -> Value {
    json!({"protocol": protocol, "hostPort": host_port, "containerPort": 80, "hostIP": host_ip})
}

/// Our tables as `nft` lists them, in any order.
pub fn ruleset(host: &Host) -> Vec<String> {
    let text = host.run("nft --stateless list ruleset");
    let ours = text.split("\ntable ").filter(|table| table.contains("inet tortie"));
    let mut words: Vec<_> = ours.flat_map(|table| table.split([' ', '\n', '\t', ','])).map(String::from).collect();
    words.retain(|word| !["", "table"].contains(&word.as_str()));
    words.sort();
    words
}
