//! Uninstall, twice: ours is gone, nothing else is, and another plugin can then be installed.

use std::collections::BTreeMap;
use std::fs;

use serde_json::json;
use tortie_tests::cluster::{Cluster, Machine, Runtime, tortie_image};
use tortie_tests::{Inspect, Kind, Objects, SteadyPing, reference_plugins, snapshot, wait_until};

use crate::rig::{self, Resident};

const UNINSTALL: &str = "uninstall --yes";

#[test]
fn an_uninstall_that_is_killed_and_run_twice_leaves_the_nodes_as_they_were_for_another_plugin() {
    let Some(mut cluster) = Cluster::start() else { return };
    cluster.add_nodes(&["node-a", "node-b"], &Runtime::default(), &[tortie_image()]);
    let (cluster, objects) = (&cluster, Objects::Kubernetes(&cluster.api));
    cluster.nodes.iter().for_each(add_others_things);
    let before: Vec<_> = cluster.nodes.iter().map(state).collect();
    cluster.install_chart(json!({}));
    let residents = Resident::on_each_node(cluster, "old");
    cluster.wait_for_rollout("tortie");
    let ping = SteadyPing::start(residents[0].node, &**residents[0].node, residents[0].addresses[0]);
    assert!(cluster.nodes.iter().zip(&before).all(|(node, before)| state(node).0 != before.0));

    let planned = cluster.during_churn(|it| residents[0].reaches(it), || rig::ctl(cluster, "uninstall --dry-run"));
    assert!(planned.contains("2 nodes") && planned.contains("default/old-0"), "{planned}");
    rig::assert_ipam_is_clean(cluster);
    let booked = objects.booked();
    // Its ADD is held up, and comes again, while the agent and the plugin go.
    rig::kill_at(cluster, UNINSTALL, "waiting for each node");
    cluster.create_pod("late", "node-b", json!({}));
    rig::kill_at(cluster, UNINSTALL, "deleting Tortie's objects");
    rig::ctl(cluster, UNINSTALL);
    assert!(rig::ctl(cluster, UNINSTALL).contains("nothing to remove"));

    wait_until("the last pods to go", || cluster.api.list("/api/v1/namespaces/kube-system/pods").is_empty());
    assert_eq!(cluster.nodes.iter().map(state).collect::<Vec<_>>(), before);
    for folder in ["/var/lib/tortie", "/var/log/tortie"] {
        assert!(cluster.nodes.iter().all(|node| !node.path(folder).exists()), "{folder} is left");
    }
    let kinds = "daemonsets,configmaps,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,leases";
    let left = cluster.kubectl(["get", "--all-namespaces", "--output=name", kinds]);
    assert!(!left.contains("tortie") && !cluster.api.get("/api/v1/nodes").to_string().contains("TortieIsUp"), "{left}");
    assert!(booked.iter().all(|address| objects.booked().contains(address)), "the data stays");
    ping.assert_nothing_lost();

    rig::ctl(cluster, "uninstall --yes --delete-data --datastore-type kubernetes");
    assert!([Kind::Pool, Kind::Block, Kind::Affinity, Kind::Handle].iter().all(|kind| objects.list(*kind).is_empty()));
    cluster.helm(&["uninstall", "tortie"]);

    let node = &cluster.nodes[0];
    install_ptp(node);
    cluster.create_pod("next", "node-a", json!({}));
    let address = cluster.wait_for_pod("next")[0];
    assert!(address.to_string().starts_with("10.99.0.") && node.pings(address));
    cluster.delete_pods(&["old-0"]);
}

fn add_others_things(node: &Machine) {
    fs::write(node.path("/etc/cni/net.d/notes.txt"), "someone's").unwrap();
    fs::copy(reference_plugins().join("loopback"), node.path("/opt/cni/bin/loopback")).unwrap();
    node.run(
        "ip link add vxlan.other up type vxlan id 7 dstport 4789; ip route add blackhole 10.77.0.0/16 metric 2048
         nft add table inet tortie-of-another; iptables -P FORWARD DROP",
    );
}

/// Its links, routes and rules, less the pods' and kube-proxy's, and its CNI folders.
fn state(node: &Machine) -> (Vec<String>, [BTreeMap<String, String>; 2]) {
    let shown = node.sh("ip -brief link; ip -4 route; ip -6 route; nft list tables inet; iptables -S FORWARD");
    let is_lasting = |line: &&str| !line.contains("KUBE") && !line.starts_with("cali") && !line.contains("dev cali");
    let lines = shown.lines().filter(is_lasting).map(String::from).collect();
    (lines, ["/opt/cni", "/etc/cni"].map(|folder| snapshot(&node.path(folder))))
}

fn install_ptp(node: &Machine) {
    for name in ["ptp", "host-local"] {
        fs::copy(reference_plugins().join(name), node.path("/opt/cni/bin").join(name)).unwrap();
    }
    let ptp = json!({"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.99.0.0/24"}});
    let config = json!({"name": "next", "cniVersion": "1.0.0", "plugins": [ptp]});
    fs::write(node.path("/etc/cni/net.d/90-next.conflist"), config.to_string()).unwrap();
}
