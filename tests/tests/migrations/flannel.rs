//! `migrate from-flannel` on the Kubernetes API, dual stack. With `FLANNEL_BIN`, flannel is the real one.

use std::time::Duration;

use ipnetwork::IpNetwork;
use serde_json::json;
use tortie_tests::cluster::{BUSYBOX, Cluster, Machine, POD_RANGES, Runtime, Subnet, tortie_image};
use tortie_tests::flannel::{self, Share};
use tortie_tests::{Inspect, User, reference_plugins, search_path, wait_for, wait_until};

use crate::rig::{Pings, Resident, assert_ipam_is_clean, ctl, kill_at};

/// With the reference plugins, and forwarding on.
pub fn two_nodes() -> Option<Cluster> {
    let mut cluster = Cluster::start()?;
    let nodes = [("node-a", Subnet::Near), ("node-b", Subnet::Far)];
    cluster.add_nodes_on(&nodes, &Runtime::default(), &[tortie_image()]);
    for node in &cluster.nodes {
        node.run("cd /proc/sys/net; echo 1 >ipv4/ip_forward; echo 1 >ipv6/conf/all/forwarding");
        for plugin in ["bridge", "host-local", "loopback", "portmap"] {
            std::fs::copy(reference_plugins().join(plugin), node.path("/opt/cni/bin").join(plugin)).unwrap();
        }
    }
    Some(cluster)
}

pub fn pod_cidrs(cluster: &Cluster, node: &Machine) -> [IpNetwork; 2] {
    let path = format!("/api/v1/nodes/{}", node.name());
    wait_for("the pod CIDRs", || serde_json::from_value(cluster.api.get(&path)["spec"]["podCIDRs"].take()).ok())
}

/// The shell lines that a node's pod of flannel's DaemonSet runs.
fn flanneld(cluster: &Cluster, index: usize) -> String {
    let shares = |index: usize| {
        let node = &cluster.nodes[index];
        [0, 1].map(|family| Share {
            network: POD_RANGES[family].parse().unwrap(),
            subnet: pod_cidrs(cluster, node)[family],
            public_ip: node.addresses()[family],
            mac: format!("8a:00:00:00:0{family}:0{index}"),
        })
    };
    let (name, own) = (cluster.nodes[index].name(), shares(index));
    if let Some(program) = flannel::real("flanneld") {
        let (program, kubeconfig) = (program.display(), cluster.api.kubeconfig(User::Admin));
        let flags = "--kube-subnet-mgr --ip-masq --net-config-path=/var/lib/net-conf.json --kubeconfig-file";
        return format!("NODE_NAME={name} exec {program} {flags} {}", kubeconfig.display());
    }
    let data = |share: &Share| json!({"VNI": 1, "VtepMAC": share.mac}).to_string();
    let annotations = json!({
        "flannel.alpha.coreos.com/public-ip": own[0].public_ip,
        "flannel.alpha.coreos.com/public-ipv6": own[1].public_ip,
        "flannel.alpha.coreos.com/backend-data": data(&own[0]),
        "flannel.alpha.coreos.com/backend-v6-data": data(&own[1]),
    });
    cluster.api.must("PATCH", &format!("/api/v1/nodes/{name}"), &json!({"metadata": {"annotations": annotations}}));
    format!("{}trap 'exit 0' TERM; sleep 1000d & wait", flannel::start_up(&own, &shares(1 - index)))
}

fn install_flannel(cluster: &Cluster) {
    let [v4, v6] = POD_RANGES;
    let config = json!({"Network": v4, "EnableIPv6": true, "IPv6Network": v6, "Backend": {"Type": "vxlan"}});
    cluster.put_system_config_map("kube-flannel-cfg", json!({"net-conf.json": config.to_string()}));
    for (index, node) in cluster.nodes.iter().enumerate() {
        node.write("/var/lib/net-conf.json", config.to_string());
        node.write("/var/lib/flannel.conflist", flannel::conflist().to_string());
        let install = "cp /var/lib/flannel.conflist /etc/cni/net.d/10-flannel.conflist";
        let path = search_path();
        node.write("/var/lib/flanneld", format!("PATH={}\n{install}\n{}", path.display(), flanneld(cluster, index)));
        flannel::install_plugin(&node.path("/opt/cni/bin"));
    }
    let container = json!({
        "name": "kube-flannel", "image": BUSYBOX, "command": ["chroot", "/host", "/bin/sh", "-e", "/var/lib/flanneld"],
        "securityContext": {"privileged": true}, "volumeMounts": [{"name": "host", "mountPath": "/host"}],
    });
    let volumes = json!([{"name": "host", "hostPath": {"path": "/"}}, {"name": "cfg", "configMap": {"name": "kube-flannel-cfg"}}]);
    let pod = json!({"hostNetwork": true, "tolerations": [{"operator": "Exists"}], "containers": [container], "volumes": volumes});
    let labels = json!({"app": "flannel"});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let set = json!({"metadata": {"name": "kube-flannel-ds"}, "spec": spec});
    cluster.api.apply("/apis/apps/v1/namespaces/kube-system/daemonsets", &set);
    cluster.wait_for_rollout("kube-flannel-ds");
}

/// Migrates and rolls back, killed midway both times. `is_gone` says that the old network has left a node.
pub fn there_and_back(cluster: &Cluster, command: &str, is_gone: impl Fn(&Machine) -> bool) {
    let old = Resident::on_each_node(cluster, "old");
    let pings = Pings::between(&old);
    cluster.during_churn(
        |address| old.iter().for_each(|pod| pod.reaches(address)),
        || {
            kill_at(cluster, command, "node-a: starting");
            kill_at(cluster, command, "node-b: handing over");
            assert!(ctl(cluster, command).contains("Every node runs Tortie"));
        },
    );
    assert_ipam_is_clean(cluster);
    old.iter().for_each(|pod| pod.assert_undisturbed(cluster));
    assert_brief(&pings, "migrating");

    let mut pods = Resident::on_each_node(cluster, "new");
    cluster.delete_pods(&["old-0"]);
    wait_until("the old network to go with its last pod", || is_gone(&cluster.nodes[0]));
    assert!(!is_gone(&cluster.nodes[1]));
    pods.extend(old.into_iter().skip(1));
    let (pings, rollback) = (Pings::between(&pods), format!("{command} --rollback"));
    cluster.during_churn(
        |address| pods.iter().for_each(|pod| pod.reaches(address)),
        || {
            kill_at(cluster, &rollback, "node-a: confirming");
            assert!(ctl(cluster, &rollback).contains("Done."));
        },
    );
    assert_ipam_is_clean(cluster);
    pods.iter().for_each(|pod| pod.assert_undisturbed(cluster));
    assert_brief(&pings, "rolling back");
    for node in &cluster.nodes {
        let shown = node.run("ip -brief link; ip -4 route; ip -6 route; nft list tables");
        assert!(!shown.contains("tortie") && !shown.contains("proto 116"), "{shown}");
    }
}

fn assert_brief(pings: &Pings, phase: &str) {
    let outage = pings.longest_outage();
    eprintln!("the longest outage while {phase}: {outage:?}");
    assert!(outage <= Duration::from_secs(5));
}

#[test]
fn flannel_hands_over_and_takes_back_under_running_pods() {
    let Some(cluster) = two_nodes() else { return };
    install_flannel(&cluster);
    cluster.install_chart(json!({
        "nodeSelector": {"tortie/network": "tortie"},
        "pool": {"usePodCidr": true},
        "agent": {"env": {"FELIX_VXLANVNI": 1, "FELIX_VXLANPORT": 8472}},
    }));
    there_and_back(&cluster, "migrate from-flannel --yes", |node| {
        node.link("cni0").is_none()
            && !node.run("ip link; iptables-save; ip6tables-save").to_lowercase().contains("flannel")
    });
    cluster.wait_for_rollout("kube-flannel-ds");
}
