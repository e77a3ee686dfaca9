//! `migrate from-host-local`, with a bridge on one node and ptp on the other, and routes that are not Tortie's.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::thread;

use serde_json::{Value, json};
use tortie_tests::{Agent, Datastore, Inspect, SteadyPing, run, wait_until};

use crate::migrate_flannel::stage::Stage;
use crate::running::ctl;

/// Only the first node's pods talk in IPv6, since the LAN has none.
fn pod_cidrs(node: usize) -> Vec<String> {
    vec![format!("10.8.{node}.0/24"), format!("fd08:{node}::/64")]
}

fn old_config(node: usize, kind: &str) -> Value {
    let ranges: Vec<_> = pod_cidrs(node).iter().map(|subnet| json!([{"subnet": subnet}])).collect();
    let ipam = json!({"type": "host-local", "ranges": ranges, "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}]});
    json!({"cniVersion": "1.0.0", "name": "old", "type": kind, "isGateway": true, "ipam": ipam})
}

fn routed_by_hand() -> Stage {
    let ranges = json!({"ranges": [[{"subnet": "usePodCidr"}], [{"subnet": "usePodCidrIPv6"}]]});
    let mut stage = Stage::new(Datastore::Kubernetes, pod_cidrs, ranges);
    stage.set(&[("TORTIE_ROUTING", "false"), ("CALICO_IPV4POOL_CIDR", "none"), ("CALICO_IPV6POOL_CIDR", "none")]);
    for (node, kind) in [(0, "bridge"), (1, "ptp")] {
        stage.write_config(node, "10-old.conf", &old_config(node, kind));
        stage.node(node).run(&format!(
            "ip route add {} via {}",
            pod_cidrs(1 - node)[0],
            stage.node(1 - node).address()
        ));
    }
    stage
}

/// Adds containers with the old config until it fails, and returns their addresses.
fn race(stage: &Stage) -> Vec<IpAddr> {
    let add = || {
        let sandbox = stage.node(1).sandbox();
        let outcome = stage.call_with(1, "add", &old_config(1, "ptp"), &sandbox).run();
        outcome.status.success().then(|| outcome.ips())
    };
    std::iter::from_fn(add).take(100).flatten().collect()
}

#[test]
fn no_address_is_given_twice_as_host_local_hands_over_and_takes_back() {
    let mut stage = routed_by_hand();
    stage.migrate("from-host-local --yes").ends(1, &["pool.usePodCidr=true"]);
    stage.set(&[("USE_POD_CIDR", "true")]);
    let (old, far) = (stage.start(0, "old"), stage.start(1, "far"));
    let pings = SteadyPing::start(stage.node(0), &old.sandbox, far.addresses[0]);
    // What a lost DEL leaves.
    stage.node(0).write("/var/lib/cni/networks/old/10.8.0.99", "gone\r\neth0");
    stage.node(0).run("touch -d yesterday /var/lib/cni/networks/old/10.8.0.99");

    stage.write_config(0, "05-other.conf", &old_config(0, "macvlan"));
    stage.migrate("from-host-local --yes").ends(3, &["node-a", "both 05-other.conf and 10-old.conf"]);
    stage.node(0).run("rm /var/lib/net.d/05-other.conf");
    stage.migrate("from-host-local --yes --node node-a").ends(1, &["adopted 1 pod\n"]);
    let raced = thread::scope(|scope| {
        let racer = scope.spawn(|| race(&stage));
        stage.migrate("from-host-local --yes").ends(0, &["Every node runs Tortie"]);
        racer.join().unwrap()
    });
    let adopted: BTreeSet<_> = [raced, old.addresses.clone(), far.addresses.clone()].concat().into_iter().collect();
    assert_eq!(BTreeSet::from_iter(stage.site.objects().booked()), adopted);

    let (new, near) = (stage.start(0, "new"), stage.start(1, "near"));
    assert!(new.addresses.iter().chain(&near.addresses).all(|address| !adopted.contains(address)));
    new.assert_talks_with(&old);
    near.assert_talks_with(&far);
    ctl(&stage.site, "ipam check").ends(0, &[]);

    // As a reboot leaves a dataDir in memory.
    stage.node(0).run("rm -r /var/lib/cni/networks/old");
    stage.migrate("from-host-local --yes --rollback").ends(0, &["Every node runs host-local"]);
    pings.assert_nothing_lost();
    let again = stage.start(0, "again");
    again.assert_talks_with(&new);
    let running = [&old, &new, &again].map(|pod| pod.addresses.clone()).concat();
    assert_eq!(Vec::from_iter(stage.reserved(0, "old")).len(), running.len(), "{running:?}");
    stage.site.objects().assert_nothing_booked();

    // The second time, one of the pods is still wired as Tortie does it.
    stage.migrate("from-host-local --yes --node node-a").ends(1, &["adopted 3 pods"]);
    [&old, &again].into_iter().for_each(|pod| stage.stop(pod));
    wait_until("the bridge to go", || stage.node(0).link("cni0").is_none());
    assert_eq!(BTreeSet::from_iter(stage.site.objects().booked()), BTreeSet::from_iter(new.addresses.clone()));
    assert!(new.sandbox.pings(far.addresses[0]));

    // With no config to go back to, a rollback stops, and going on mends the node.
    stage.node(0).run("mv /var/lib/net.d/10-tortie.conflist.10-old.conf /var/lib/aside");
    stage.migrate("from-host-local --yes --rollback").ends(3, &["no config of the other network's"]);
    stage.migrate("from-host-local --yes --node node-a").ends(1, &["1 node still to move"]);
    an_uninstall_leaves_host_local_working(&stage, &new.addresses);
}

fn an_uninstall_leaves_host_local_working(stage: &Stage, running: &[IpAddr]) {
    let node = stage.node(0);
    stage.site.api().must("PATCH", "/api/v1/nodes/node-a", &json!({"metadata": {"labels": null}}));
    stage.sync(0);
    run(Agent::command(node).arg("uninstall"));
    node.run(
        "mkdir -p /var/lib/root/etc/cni /var/lib/root/var; ln -s /var/lib /var/lib/root/var; cd /var/lib/net.d
         ln -s $PWD /var/lib/root/etc/cni; rm 10-tortie.conflist; mv ../aside 10-tortie.conflist.10-old.conf",
    );
    ctl(&stage.site, "uninstall --on-node /var/lib/root").ends(0, &[]);
    assert_eq!(stage.config_names(0), ["10-old.conf.retired-by-tortie"]);
    assert_eq!(stage.reserved(0, "old"), running.iter().copied().collect());
    let next = stage.call_with(0, "add", &old_config(0, "ptp"), &node.sandbox()).run().ips();
    assert!(next.iter().all(|address| !running.contains(address)));
}
