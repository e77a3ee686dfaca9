//! `tortiectl doctor` from outside the cluster, through its pods on the nodes.

use serde_json::{Value, json};
use tortie_tests::cluster::Cluster;
use tortie_tests::{Inspect, User, binary};

const CHECKS: usize = 15;

pub fn assert_health_and_faults_are_told_apart(cluster: &Cluster) {
    let (code, report) = doctor(cluster);
    let counts = ["nodes", "passed"].map(|list| report[list].as_array().unwrap().len());
    assert_eq!((code, counts), (0, [cluster.nodes.len(), CHECKS]), "{report:#}");

    // The router lies between the last node and the others.
    let [first, second, far] = [0, 1, 2].map(|index| &cluster.nodes[index]);
    cluster.hub().run(
        "nft 'add table ip cloud; add chain ip cloud f { type filter hook forward priority 0; }
              add rule ip cloud f iifname far udp dport 4789 drop'",
    );
    first.sh("ip link add flannel.1 type vxlan id 1 dstport 8472");
    let shadow = second.path("/etc/cni/net.d/00-other.conflist");
    let other = json!({"cniVersion": "1.0.0", "name": "other", "plugins": [{"type": "ptp"}]});
    std::fs::write(&shadow, other.to_string()).unwrap();

    let (code, report) = doctor(cluster);
    let findings = report["findings"].as_array().unwrap().iter();
    let found: Vec<_> = findings.map(|finding| json!([finding["check"], finding["nodes"]])).collect();
    let expected = json!([
        ["config", [second.name()]],
        ["leftovers", [first.name()]],
        ["tunnel", [first.name(), second.name()]],
        ["tunnel", [far.name()]],
    ]);
    assert_eq!((code, json!(found), &report["unchecked"]), (1, expected, &json!([])), "{report:#}");

    std::fs::remove_file(shadow).unwrap();
    first.sh("ip link delete flannel.1");
    cluster.hub().run("nft delete table ip cloud");
}

fn doctor(cluster: &Cluster) -> (i32, Value) {
    let mut command = cluster.hub().command(binary("tortiectl"));
    command.env("KUBECONFIG", cluster.api.kubeconfig(User::Admin)).args(["doctor", "--output=json"]);
    let output = command.output().unwrap();
    let report = serde_json::from_slice(&output.stdout).unwrap_or_else(|error| panic!("{error}: {output:?}"));
    (output.status.code().unwrap(), report)
}
