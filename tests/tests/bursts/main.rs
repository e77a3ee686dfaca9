//! Many calls at once, on one node and on many.
//!
//! Each of these takes every core. They run one at a time, in a binary of their own, so that they starve no other test.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use serde_json::{Value, json};
use tortie_tests::probe::{Endpoint, Family, Fate, Protocol};
use tortie_tests::{Datastore, Inspect, Kind, Node, Outcome, Site, at_once, full_run};

static MACHINE: Mutex<()> = Mutex::new(());

#[test]
fn a_burst_of_110_adds_and_then_110_dels_fails_none_on_the_embedded_store() {
    burst(Datastore::Local);
}

#[test]
fn a_burst_of_110_adds_and_then_110_dels_fails_none_on_etcd() {
    burst(Datastore::Etcd);
}

#[test]
fn a_burst_of_110_adds_and_then_110_dels_fails_none_on_kubernetes() {
    burst(Datastore::Kubernetes);
}

#[test]
fn eight_nodes_adding_and_deleting_at_once_never_share_an_address_on_etcd() {
    churn(Datastore::Etcd);
}

#[test]
fn eight_nodes_adding_and_deleting_at_once_never_share_an_address_on_kubernetes() {
    churn(Datastore::Kubernetes);
}

/// All namespaces share the kernel's queue of IPv6 addresses to set up, and a burst of pods fills it.
#[test]
fn a_pods_first_ipv6_packet_is_answered_though_the_kernel_is_behind_with_addresses() {
    let _alone = MACHINE.lock().unwrap_or_else(PoisonError::into_inner);
    let site = Site::new(Datastore::Local);
    let (node, config) = (&site.node, site.config(json!({"ipam": {"subnet": "fd00:244::/64"}})));
    node.run("echo 1 >/proc/sys/net/ipv6/conf/all/forwarding");
    let [peer, pod, crowd] = [(); 3].map(|()| node.sandbox());
    let peer = Endpoint::pod(&peer, &node.add(&config, &peer).ips());
    // These wait for a carrier, and then join the queue all at once.
    crowd.sh("ip link add name near up type veth peer name far
        echo 0 | tee /proc/sys/net/ipv6/conf/near/router_solicitation_delay /proc/sys/net/ipv6/conf/near/dad_transmits
        seq 2000 | sed 's|.*|address add fd01::&/128 dev near|' | ip -batch -
        ip link set far up; ip link show near");
    let own = Endpoint::pod(&pod, &node.add(&config, &pod).ips());
    assert_eq!(own.flow(&peer, Family::V6, Protocol::Udp, 53).fate(), Fate::Answered);
}

fn burst(store: Datastore) {
    let _alone = MACHINE.lock().unwrap_or_else(PoisonError::into_inner);
    let site = Site::new(store);
    let (node, config) = (&site.node, site.config(json!({"ipam": {"subnet": "10.244.0.0/24"}})));
    let pods: Vec<_> = (0..110).map(|number| site.pod(&format!("web-{number}"))).collect();
    let mut addresses: Vec<_> = at_once(&pods, |pod| node.add(&config, pod)).iter().map(Outcome::ip).collect();
    addresses.sort();
    assert_eq!(site.objects().booked(), addresses);
    assert_eq!((node.routes().len(), site.objects().list(Kind::Block).len()), (110, 2));

    for outcome in at_once(&pods, |pod| node.del(&config, pod)) {
        outcome.ok();
    }
    assert_eq!(node.pod_links(), [""; 0]);
    settle(node, &config);
    site.assert_clean();
}

/// A DEL that the datastore keeps waiting queues its release, for the next call to replay.
fn settle(node: &Node, config: &Value) {
    if !node.records().is_empty() {
        node.gc(config, &[]).ok();
    }
}

fn churn(store: Datastore) {
    let _alone = MACHINE.lock().unwrap_or_else(PoisonError::into_inner);
    let site = Site::new(store);
    // Fewer blocks than nodes, so that they race to claim, take over and borrow.
    site.objects().put_pool("four", json!({"cidr": "10.1.0.0/26", "blockSize": 28}));
    site.objects().put_pool("six", json!({"cidr": "fd00:1::/121", "blockSize": 125}));
    let config = site.config(json!({"ipam": {"assign_ipv6": true}}));
    let nodes: Vec<_> = (1..=8).map(|number| site.add_node(&format!("node-{number}"))).collect();
    let pods_of =
        |node: &Node| [0, 1, 2].map(|number| site.pod_on(node, &format!("{}-{number}", node.name()), json!({})));
    let fleet: Vec<_> = nodes.iter().map(|node| (node, pods_of(node))).collect();

    let live = Mutex::new(BTreeSet::new());
    at_once(&fleet, |(node, pods)| {
        for _ in 0..if full_run() { 40 } else { 3 } {
            let held = pods.each_ref().map(|pod| {
                let addresses = node.add(&config, pod).ips();
                addresses
                    .iter()
                    .for_each(|address| assert!(live.lock().unwrap().insert(*address), "{address} is shared"));
                addresses
            });
            for (pod, addresses) in pods.iter().zip(held) {
                live.lock().unwrap().retain(|address| !addresses.contains(address));
                node.del(&config, pod).ok();
            }
        }
    });
    for node in &nodes {
        settle(node, &config);
        node.assert_clean();
    }
    site.objects().assert_nothing_booked();
}
