//! What can befall the agent while pods talk across nodes.

use std::fs;
use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::thread;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use serde_json::json;
use tortie_tests::cluster::{Cluster, Machine, addresses_of, pack_image};
use tortie_tests::{Inspect, SteadyPing, run, scratch, wait_until, workspace};

use crate::reach::Member;

const NEXT_RELEASE: &str = "localhost/tortie:next";
/// How long an upset lasts, in pings.
const SPELL: usize = 300;

pub fn assert_pods_notice_nothing(cluster: &Cluster, members: &[Member], datastore: SocketAddr) {
    let [near, neighbour, far] = members else { panic!("expected a pod on each of three nodes") };
    let outside = addresses_of(cluster.outside())[0];
    let pings = [(near, far.addresses[0]), (far, neighbour.addresses[1]), (far, outside)]
        .map(|(source, target)| SteadyPing::start(source.node, &source.sandbox, target));
    let outlast = || {
        pings[0].let_pass(SPELL);
        pings.iter().for_each(SteadyPing::assert_nothing_lost);
    };

    let frozen = neighbour.node.agent_pid().unwrap();
    kill(frozen, Signal::SIGSTOP).unwrap();
    kill_agent(near.node);
    outlast();
    kill(frozen, Signal::SIGCONT).unwrap();

    // One agent also starts with no datastore, and so with no knowledge of what the kernel should hold.
    let silence = format!("type filter hook input priority 0; iif != lo tcp dport {} drop;", datastore.port());
    cluster.hub().run(&format!("nft 'table inet outage {{ chain input {{ {silence} }}; }}'"));
    kill_agent(far.node);
    let readiness = || near.node.run("busybox wget -O- http://127.0.0.1:9641/readyz 2>&1 || true");
    wait_until("a running agent to notice the outage", || readiness().contains("503"));
    outlast();
    cluster.hub().run("nft delete table inet outage");
    cluster.wait_for_rollout("tortie");

    upgrade_during_churn(cluster, near);
    pings.iter().for_each(SteadyPing::assert_nothing_lost);
}

/// Returns once the kubelet has started another.
fn kill_agent(node: &Machine) {
    let killed = node.agent_pid().unwrap();
    kill(killed, Signal::SIGKILL).unwrap();
    wait_until("another agent to start", || node.agent_pid().is_some_and(|pid| pid != killed));
}

/// Pods come and go on every node from before the upgrade until the API server has forgotten the old pods' tokens.
fn upgrade_during_churn(cluster: &Cluster, witness: &Member) {
    let plugins = || cluster.nodes.iter().map(|node| fs::read(node.path("/opt/cni/bin/tortie")).unwrap());
    let old_plugin = plugins().next().unwrap();
    let is_reached = |address| assert!(witness.sandbox.pings(address), "{address} does not answer");
    cluster.during_churn(is_reached, || {
        let image = format!("*={NEXT_RELEASE}");
        cluster.kubectl(["--namespace=kube-system", "set", "image", "daemonset/tortie", &image]);
        cluster.wait_for_rollout("tortie");
        // How long the API server goes on trusting a token that it has once accepted.
        thread::sleep(Duration::from_secs(10));
    });
    assert!(plugins().all(|plugin| plugin != old_plugin));
    for pod in cluster.api.list("/api/v1/pods") {
        let containers = pod["status"]["containerStatuses"].as_array().unwrap();
        assert!(containers.iter().all(|container| container["restartCount"] == 0), "{}", pod["status"]);
    }
    // A pod must not start while no agent can put its policy in force. Nothing else may fail one.
    let mut failures = cluster.sandbox_failures();
    failures.retain(|failure| !(failure.contains("(add)") && failure.contains("agent")));
    assert_eq!(failures, [""; 0]);
}

/// The image again, with a plugin that differs by one byte.
pub fn next_release() -> PathBuf {
    let root = scratch("next-release");
    run(Command::new("cp").arg("-a").arg(workspace().join("dist/image-root/.")).arg(root.path()));
    fs::File::options().append(true).open(root.path().join("opt/cni/bin/tortie")).unwrap().write_all(b"2").unwrap();
    pack_image(NEXT_RELEASE, root.path(), json!({"Entrypoint": ["/opt/cni/bin/install-cni"]}))
}
