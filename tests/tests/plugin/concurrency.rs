//! Many calls at once, on one node and on many.

use std::collections::BTreeSet;
use std::sync::Mutex;

use crate::fixtures::*;

on_each_store!(a_burst_of_110_adds_and_then_110_dels_fails_none);
on_shared_stores!(eight_nodes_adding_and_deleting_at_once_never_share_an_address);

fn a_burst_of_110_adds_and_then_110_dels_fails_none(store: Datastore) {
    let _burst = burst();
    let site = Site::new(store);
    let (node, config) = (&site.node, site.ipv4(json!({})));
    let pods: Vec<_> = (0..110).map(|number| site.pod(&format!("web-{number}"))).collect();
    let addresses = sorted(at_once(&pods, |pod| node.add(&config, pod)).iter().map(Outcome::ip));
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

fn eight_nodes_adding_and_deleting_at_once_never_share_an_address(store: Datastore) {
    let _burst = burst();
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

#[test]
fn of_several_adds_of_one_attachment_at_once_exactly_one_succeeds() {
    let site = Site::new(Datastore::Local);
    let (config, pod) = (site.ipv4(json!({})), site.pod("web"));
    let (won, lost): (Vec<_>, Vec<_>) =
        at_once(&[(); 6], |()| site.node.add(&config, &pod)).into_iter().partition(|add| add.status.success());
    assert_eq!(won.len(), 1, "{lost:?}");
    assert_eq!(site.objects().booked(), won[0].ips());
    assert!(site.node.pings(won[0].ip()));
}
