//! From creating a node's worth of pods until they run, on a real cluster.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tortie_tests::bench::{Report, Samples};
use tortie_tests::cluster::{BUSYBOX, Cluster, Runtime, tortie_image};
use tortie_tests::{reference_plugins, wait_until};

use crate::field::PODS;

const PATH: &str = "/api/v1/namespaces/default/pods";
const ROUNDS: usize = 3;
/// The kubelet removes dead sandboxes once a minute, with a second DEL for each. That must not fall into the next round.
const COLLECTION: Duration = Duration::from_secs(70);

pub fn measure(report: &Report) {
    let Some(mut cluster) = Cluster::start() else { return };
    cluster.add_nodes(&["tortie", "ptp"], &Runtime::default(), &[tortie_image()]);
    cluster.install_chart(json!({"pool": {"ipv6": ""}}));
    cluster.wait_for_rollout("tortie");
    // The first file in the folder wins. Both nodes thus run an agent, and only the plugin differs.
    let ipam = json!({"type": "host-local", "subnet": "10.250.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]});
    let list = json!({"cniVersion": "1.0.0", "name": "ptp", "plugins": [{"type": "ptp", "ipam": ipam}]});
    fs::copy(reference_plugins().join("ptp"), cluster.nodes[1].path("/opt/cni/bin/ptp")).unwrap();
    fs::write(cluster.nodes[1].path("/etc/cni/net.d/00-ptp.conflist"), list.to_string()).unwrap();
    sleep(Duration::from_secs(5));

    let mut rounds = [Vec::new(), Vec::new()];
    for round in 0..ROUNDS {
        for index in [round % 2, 1 - round % 2] {
            rounds[index].push(fill(&cluster, cluster.nodes[index].name(), ["10.244.", "10.250."][index]));
        }
    }
    for (node, rounds) in cluster.nodes.iter().zip(rounds) {
        let (typical, last): (Samples, Samples) =
            (rounds.iter().map(Samples::median).collect(), rounds.iter().map(Samples::worst).collect());
        let all: Vec<String> = rounds.iter().map(|it| format!("{:.1}", it.worst())).collect();
        let figure =
            format!("half after {:.1} s, all after {:.1} s ({})", typical.median(), last.median(), all.join(", "));
        report.note(&format!("{PODS} pods run, {}", node.name()), &figure);
    }
}

/// The seconds until each was seen running.
fn fill(cluster: &Cluster, node: &str, addresses: &str) -> Samples {
    let (session, started, mut times) = (cluster.api.session(), Instant::now(), Vec::new());
    for number in 0..PODS {
        let spec = json!({
            "nodeName": node, "automountServiceAccountToken": false, "terminationGracePeriodSeconds": 1,
            "containers": [{"name": "main", "image": BUSYBOX, "command": ["sleep", "1000d"]}],
        });
        session.must("POST", PATH, &json!({"metadata": {"name": format!("pod-{number}")}, "spec": spec}));
    }
    let list = |query: &str| -> Vec<Value> {
        serde_json::from_value(session.must("GET", &format!("{PATH}{query}"), &Value::Null)["items"].take()).unwrap()
    };
    wait_until("the pods to run", || {
        times.resize(list("?fieldSelector=status.phase%3DRunning").len(), started.elapsed().as_secs_f64());
        times.len() == PODS
    });
    assert!(list("").iter().all(|pod| pod["status"]["podIP"].as_str().unwrap().starts_with(addresses)));
    session.must("DELETE", PATH, &Value::Null);
    wait_until("the pods to go", || list("").is_empty());
    sleep(COLLECTION);
    times.into_iter().collect()
}
