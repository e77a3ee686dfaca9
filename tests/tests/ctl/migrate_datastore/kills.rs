//! There and back, killed after every step, under pings and churn, with a node that etcd knows by another name.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use tortie_tests::{Agent, Inspect, SteadyPing, kill_at_line, wait_until};

use super::*;
use crate::running::tortiectl;

/// The line that each step ends with. What follows the last is done in the same moment.
const STEPS: [&str; 9] =
    ["prepared", "closed", "announced", " ahead", "reached", "locked", "the last", "verified", "opened"];
const OLD_NAME: &str = "rack1-b";

#[test]
fn a_move_and_its_rollback_survive_a_kill_at_every_step_and_lose_no_packet_and_no_address() {
    let site = site();
    let (a, b) = (&site.node, &site.add_node("node-b"));
    let reference = json!({"orchRefs": [{"orchestrator": "k8s", "nodeName": "node-b"}]});
    site.objects().put(Kind::Node, OLD_NAME, reference);
    let patient = |patch| tortie_tests::merged(&site.config(json!({"datastore_timeout_seconds": 60})), patch);
    let (on_a, on_b) = (&patient(json!({"require_agent": true})), &patient(json!({"nodename": OLD_NAME})));
    let (_agent_a, mut agent_b) = (site.agent(a, &[]), agent_under_old_name(&site, b));
    let ((pod_a, address_a), (pod_b, address_b)) = (start_pod(&site, a, on_a, "a"), start_pod(&site, b, on_b, "b"));
    let (early, _) = start_pod(&site, b, on_b, "early");
    wait_until("the pods to reach each other", || pod_a.pings(address_b));
    let ping = SteadyPing::start(a, &pod_a, address_b);
    let tunnels = || [a, b].map(|node| node.identity("vxlan.tortie"));
    let before = tunnels();

    under_churn(&site, [(a, on_a), (b, on_b)], || kill_at_every_step(&site, TO_KUBERNETES));
    agent_b.wait_until_ready();
    let stored = [Kind::Block, Kind::Affinity, Kind::Handle].map(|kind| in_kubernetes(&site).specs(kind));
    assert!(!json!(stored).to_string().contains(OLD_NAME), "{stored:?}");
    assert!(in_kubernetes(&site).allocations().iter().any(|it| it.handle == "vxlan-tunnel-addr-node-b"));
    assert_eq!(in_kubernetes(&site).specs(Kind::Pool), site.objects().specs(Kind::Pool));
    let frozen = site.objects().list(Kind::Block);
    // As after a kill between opening the new store and forwarding to it.
    edit_lock_in_etcd(&site, r#"\"left\""#, r#"\"leaving\""#);
    ctl(&site, TO_KUBERNETES).ends(0, &["no node can allocate"]);
    stop_pod(&site, b, on_b, &early);
    let (late, late_address) = start_pod(&site, b, on_b, "late");
    assert_in_order(&site, &in_kubernetes(&site), [address_a, address_b, late_address]);
    assert_eq!(site.objects().list(Kind::Block), frozen);

    under_churn(&site, [(a, on_a), (b, on_b)], || kill_at_every_step(&site, ROLLBACK));
    assert_eq!([site.objects(), in_kubernetes(&site)].each_ref().map(is_open), [Some(true), Some(false)]);
    assert_in_order(&site, &site.objects(), [address_a, address_b, late_address]);
    assert!(site.objects().allocations().iter().all(|it| it.owner["node"] != "node-b"));
    ping.assert_nothing_lost();
    assert_eq!(tunnels(), before);
    drop(ping);
    for (node, config, pod) in [(a, on_a, &pod_a), (b, on_b, &pod_b), (b, on_b, &late)] {
        stop_pod(&site, node, config, pod);
    }
    assert!(pod_addresses(&site.objects()).is_empty());
}

/// Only an agent with no Kubernetes can register under another name. It needs a kubeconfig to follow the move.
fn agent_under_old_name(site: &Site, node: &Node) -> Agent {
    drop(site.agent(node, &[("NODENAME", OLD_NAME), ("KUBECONFIG", "")]));
    let agent = Agent::start(node, site.agent_command(node, &[("NODENAME", OLD_NAME), ("TORTIE_POLICY", "off")]));
    agent.wait_for_problem(&["has no Node"]);
    agent
}

fn kill_at_every_step(site: &Site, arguments: &str) {
    for step in STEPS {
        kill_at_line(tortiectl(site).args(arguments.split(' ')), |line| line.contains(step));
        // In the order in which they change hands, as a write of the killed run may still land.
        let stores = [in_kubernetes(site), site.objects()];
        let order = if arguments == ROLLBACK { [1, 0] } else { [0, 1] };
        assert_ne!(order.map(|index| is_open(&stores[index])), [Some(true); 2], "after {step:?}");
    }
    ctl(site, arguments).ends(0, &["no node can allocate"]);
    assert_eq!(ctl(site, &format!("{arguments} -o json")).json()["copies"], false);
}

/// No ADD may fail, and no two pods may have one address.
fn under_churn(site: &Site, nodes: [(&Node, &Value); 2], work: impl FnOnce()) {
    let is_done = AtomicBool::new(false);
    let churn = |(node, config): (&Node, &Value)| {
        for round in (0..).take_while(|_| !is_done.load(Relaxed)) {
            let (pod, address) = start_pod(site, node, config, &format!("churn-{}-{round}", node.name()));
            let pods = site.api().list("/api/v1/pods");
            assert_eq!(pods.iter().filter(|pod| pod["status"]["podIP"] == address.to_string()).count(), 1);
            site.api().must("PATCH", &status_of(&pod), &json!({"status": {"podIP": null, "podIPs": null}}));
            stop_pod(site, node, config, &pod);
            pod.destroy();
        }
    };
    thread::scope(|scope| {
        for node in nodes {
            scope.spawn(move || churn(node));
        }
        let outcome = catch_unwind(AssertUnwindSafe(work));
        is_done.store(true, Relaxed);
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    });
}

fn status_of(pod: &Pod) -> String {
    format!("/api/v1/namespaces/default/pods/{}/status", pod.kubernetes.as_ref().unwrap().1)
}

#[track_caller]
fn assert_in_order(site: &Site, objects: &Objects, mut addresses: [IpAddr; 3]) {
    addresses.sort();
    wait_until("only the running pods' addresses to be booked", || pod_addresses(objects) == addresses);
    ctl(site, "ipam check").ends(0, &[]);
}
