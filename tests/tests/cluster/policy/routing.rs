//! What routes between nodes when Tortie does not.

use std::path::Path;

use ipnetwork::IpNetwork;
use serde_json::json;
use tortie_tests::cluster::{Cluster, Machine, POD_RANGES};
use tortie_tests::{Daemon, User, wait_for};

const SUBNET_FILE: &str = "/run/flannel/subnet.env";

/// As a cloud's route table does. Nothing is translated.
pub fn by_the_router(cluster: &Cluster) {
    for node in &cluster.nodes {
        forward(node);
        for (cidr, address) in pod_cidrs(cluster, node).iter().zip(node.addresses()) {
            cluster.hub().run(&format!("ip route add {cidr} via {address}"));
        }
    }
}

pub fn by_flannel(cluster: &Cluster, flanneld: &Path) -> Vec<Daemon> {
    let flanneld = if flanneld.is_dir() { flanneld.join("flanneld") } else { flanneld.to_owned() };
    let config = json!({
        "Network": POD_RANGES[0], "EnableIPv6": true, "IPv6Network": POD_RANGES[1],
        "EnableNFTables": true, "Backend": {"Type": "vxlan"},
    });
    let start = |node: &Machine| {
        forward(node);
        pod_cidrs(cluster, node);
        node.write("/var/lib/net-conf.json", config.to_string());
        let mut command = node.command(&flanneld);
        command.args(["--kube-subnet-mgr", "--ip-masq", "--net-config-path=/var/lib/net-conf.json"]);
        command.arg("--kubeconfig-file").arg(cluster.api.kubeconfig(User::Admin)).env("NODE_NAME", node.name());
        let mut daemon = node.spawn(command);
        daemon.wait_until("to write its subnet", || node.path(SUBNET_FILE).exists());
        daemon
    };
    cluster.nodes.iter().map(start).collect()
}

/// flannel's VXLAN backend: its devices, neighbours, routes, NAT and file.
pub fn as_flannel_would(cluster: &Cluster) {
    let cidrs: Vec<_> = cluster.nodes.iter().map(|node| pod_cidrs(cluster, node)).collect();
    for (index, node) in cluster.nodes.iter().enumerate() {
        forward(node);
        for (family, (link, ip)) in [("flannel.1", "ip"), ("flannel-v6.1", "ip6")].into_iter().enumerate() {
            let mac = |node: usize| format!("8a:00:00:00:0{family}:0{node}");
            let (own, local, all) = (cidrs[index][family], node.addresses()[family], POD_RANGES[family]);
            node.run(&format!(
                "ip link add {link} address {} up type vxlan id 1 local {local} dev eth0 dstport 8472 nolearning
                 ip address add {} dev {link}
                 nft 'table {ip} flannel {{ chain postrtg {{ type nat hook postrouting priority 100
                     meta mark 0x4000 return; {ip} saddr {all} {ip} daddr {all} return
                     {ip} saddr != {all} {ip} daddr {own} return; {ip} saddr {all} masquerade
                     {ip} daddr {all} masquerade; }}; }}'",
                mac(index),
                own.network(),
            ));
            for (other, peer) in cluster.nodes.iter().enumerate().filter(|(other, _)| *other != index) {
                let (cidr, mac, remote) = (cidrs[other][family], mac(other), peer.addresses()[family]);
                node.run(&format!(
                    "ip neighbour add {0} lladdr {mac} dev {link} nud permanent
                     bridge fdb add {mac} dev {link} dst {remote} self permanent
                     ip route add {cidr} via {0} dev {link} onlink",
                    cidr.network()
                ));
            }
        }
        let ([all_v4, all_v6], [v4, v6]) = (POD_RANGES, cidrs[index].map(first_host));
        let subnets = format!("FLANNEL_SUBNET={v4}\nFLANNEL_IPV6_NETWORK={all_v6}\nFLANNEL_IPV6_SUBNET={v6}");
        node.write(
            SUBNET_FILE,
            format!("FLANNEL_NETWORK={all_v4}\n{subnets}\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ=true\n"),
        );
    }
}

fn first_host(cidr: IpNetwork) -> String {
    format!("{}/{}", cidr.iter().nth(1).unwrap(), cidr.prefix())
}

/// The operator's job, where the agent does not route.
fn forward(node: &Machine) {
    node.run("cd /proc/sys/net; echo 1 >ipv4/ip_forward; echo 1 >ipv6/conf/all/forwarding");
}

fn pod_cidrs(cluster: &Cluster, node: &Machine) -> [IpNetwork; 2] {
    wait_for("the node's pod CIDRs", || {
        let mut object = cluster.api.get(&format!("/api/v1/nodes/{}", node.name()));
        serde_json::from_value(object["spec"]["podCIDRs"].take()).ok()
    })
}
