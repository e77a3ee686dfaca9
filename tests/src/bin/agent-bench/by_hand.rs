//! The path between two pods, made with `ip` alone: the same links, MTU and routes on the same LAN, and no rule.

use std::net::{IpAddr, Ipv4Addr};

use tortie_tests::{Inspect, Node, Pod};

use crate::rig::{Mode, Rig};

pub struct ByHand {
    nodes: [Node; 2],
    pub pods: [Pod; 2],
}

impl ByHand {
    /// The second pod's.
    pub const SERVER: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 245, 1, 2));

    pub fn beside(rig: &Rig, name: &str) -> Self {
        let mtu = &rig.members[0].pod.link("eth0").unwrap()["mtu"];
        let nodes = [0, 1].map(|side| rig.site.add_node(&format!("{name}-{side}")));
        let pods = nodes.each_ref().map(Node::sandbox);
        for (own, other) in [(0, 1), (1, 0)] {
            let (node, pod) = (&nodes[own], &pods[own]);
            node.run(&format!(
                "echo 1 >/proc/sys/net/ipv4/ip_forward
                 ip link add pod address ee:ee:ee:ee:ee:ee mtu {mtu} up type veth peer name eth0 mtu {mtu} netns {}
                 ip route add 10.245.{own}.2 dev pod",
                pod.netns
            ));
            pod.sh(&format!(
                "ip link set eth0 up; ip address add 10.245.{own}.2/32 dev eth0
                 ip neighbour add 169.254.1.1 lladdr ee:ee:ee:ee:ee:ee dev eth0
                 ip route add default via 169.254.1.1 dev eth0 onlink"
            ));
            let (local, peer) = (node.address(), nodes[other].address());
            node.run(&match rig.mode {
                Mode::Direct => format!("ip route add 10.245.{other}.0/24 via {peer}"),
                Mode::Vxlan => format!(
                    "ip link add tunnel address 66:00:00:00:00:0{own} mtu {mtu} up \
                         type vxlan id 4096 dstport 4789 local {local} dev eth0 nolearning
                     ip neighbour add 10.245.{other}.0 lladdr 66:00:00:00:00:0{other} dev tunnel
                     bridge fdb add 66:00:00:00:00:0{other} dev tunnel dst {peer}
                     ip route add 10.245.{other}.0/24 via 10.245.{other}.0 dev tunnel onlink"
                ),
            });
        }
        Self { nodes, pods }
    }

    /// Adds the one rule without which pods cannot reach the outside. It turns on connection tracking.
    pub fn with_nat(self) -> Self {
        let rule = "ip saddr 10.245.0.0/16 ip daddr != 10.245.0.0/16 masquerade";
        for node in &self.nodes {
            node.run(&format!(
                "nft 'table ip nat {{ chain out {{ type nat hook postrouting priority 100; {rule}; }}; }}'"
            ));
        }
        self
    }
}
