//! Two nodes set up as the chart sets them up, with a pod on each.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tortie_tests::{Agent, Datastore, Echo, Node, Pod, Site};

pub const ECHO_PORT: u16 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Direct,
    Vxlan,
}

pub struct Member {
    pub agent: Agent,
    pub node: Node,
    pub pod: Pod,
    pub address: IpAddr,
    _echo: Echo,
}

pub struct Rig {
    pub members: Vec<Member>,
    pub site: Site,
    pub mode: Mode,
    pub config: Value,
}

impl Rig {
    pub fn new(datastore: Datastore, mode: Mode) -> Self {
        let site = Site::in_kubernetes(datastore);
        let config = site.config(json!({"cniVersion": "1.0.0", "require_mtu_file": true, "require_agent": true}));
        let nodes = [site.node.clone(), site.add_node("node-b")];
        let mut rig = Self { members: Vec::new(), site, mode, config };
        for node in nodes {
            let pod = rig.site.pod_on(&node, &format!("on-{}", node.name()), json!({}));
            rig.members.push(rig.join(node, pod));
        }
        wait_for_echo(&rig.members[0].pod, rig.members[1].address);
        rig
    }

    /// Starts the node's agent, and networks the pod as soon as that allows.
    pub fn join(&self, node: Node, pod: Pod) -> Member {
        let vxlan = if self.mode == Mode::Vxlan { "Always" } else { "Never" };
        let variables = [("CALICO_IPV4POOL_CIDR", "10.244.0.0/16"), ("CALICO_IPV4POOL_VXLAN", vxlan)];
        let agent = self.site.agent(&node, &variables);
        let address = self.add(&node, &pod);
        Member { _echo: pod.enter(|| Echo::start(ECHO_PORT)), agent, node, pod, address }
    }

    pub fn add(&self, node: &Node, pod: &Pod) -> IpAddr {
        node.add(&self.config, pod).ip()
    }
}

/// Asks every 2 ms. Each try is a new flow, so that none depends on what the kernel remembers of another.
pub fn wait_for_echo(client: &Pod, server: IpAddr) {
    let (started, pause) = (Instant::now(), Duration::from_millis(2));
    let is_answered = || {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).unwrap();
        socket.set_read_timeout(Some(pause)).unwrap();
        socket.send_to(b"?", (server, ECHO_PORT)).unwrap();
        socket.recv(&mut [0]).is_ok()
    };
    client.enter(|| {
        while !is_answered() {
            assert!(started.elapsed() < Duration::from_mins(1), "{server} does not answer");
        }
    });
}
