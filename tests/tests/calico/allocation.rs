//! Both plugins take addresses from one pool.

use std::net::IpAddr;

use serde_json::json;
use tortie_tests::{Node, Outcome, Pod, at_once, full_run};

use crate::cluster::Cluster;
use crate::cluster::Plugin::{self, Calico, Tortie};
use crate::peer::resource;
use crate::stored::ip;

beside_calico!(
    two_nodes_fill_a_pool_at_once_with_no_duplicate,
    one_node_adds_and_deletes_with_both_at_once_with_no_duplicate,
    each_borrows_from_the_others_block_and_gives_back,
    each_refuses_a_fixed_address_that_the_other_holds,
    we_obey_the_reservations_and_strict_affinity_that_calicoctl_sets,
);

type Caller<'a> = (Plugin, &'a Node, Pod);

fn rounds() -> usize {
    if full_run() { 10 } else { 1 }
}

fn holders<'a>(addresses: &[IpAddr], callers: &'a [Caller<'_>]) -> Vec<(IpAddr, &'a Pod)> {
    addresses.iter().copied().zip(callers.iter().map(|(_, _, pod)| pod)).collect()
}

#[track_caller]
fn assert_calico_failed(outcome: &Outcome, cause: &str) {
    assert!(!outcome.status.success() && outcome.stdout.contains(cause), "{}", outcome.stdout);
}

/// Blocks of two make them race for claims, and neither node's count of pods is a whole number of blocks.
fn two_nodes_fill_a_pool_at_once_with_no_duplicate(cluster: &Cluster) {
    cluster.create_pools(&[("10.48.0.0/28", 31)]);
    for round in 0..rounds() {
        let caller = |index| {
            let (plugin, node) = if index < 7 { (Calico, &cluster.a) } else { (Tortie, &cluster.b) };
            (plugin, node, cluster.pod(node, &format!("web-{round}-{index}")))
        };
        let callers: Vec<Caller<'_>> = (0..16).map(caller).collect();
        let addresses = at_once(&callers, |(plugin, node, pod)| cluster.add(*plugin, node, pod).ip());
        cluster.assert_booked(&holders(&addresses, &callers));

        cluster.add(Tortie, &cluster.b, &cluster.pod(&cluster.b, "spare-b")).fails(11, &["pool-0"]);
        let spare = cluster.add(Calico, &cluster.a, &cluster.pod(&cluster.a, "spare-a"));
        assert_calico_failed(&spare, "0 out of 1");

        at_once(&callers, |(plugin, node, pod)| cluster.del(*plugin, node, pod));
        cluster.assert_no_pods();
    }
}

/// Under its own name Tortie does not share Calico's lock, so only compare-and-swap keeps them apart.
fn one_node_adds_and_deletes_with_both_at_once_with_no_duplicate(cluster: &Cluster) {
    cluster.create_pools(&[("10.48.0.0/24", 29)]);
    let node = &cluster.a;
    let mut live: Vec<Caller<'_>> = Vec::new();
    for round in 0..=rounds() {
        let caller =
            |index: usize| ([Calico, Tortie][index % 2], node, cluster.pod(node, &format!("web-{round}-{index}")));
        let new: Vec<Caller<'_>> = (0..10).map(caller).collect();
        let calls: Vec<_> = new.iter().map(|new| (true, new)).chain(live.iter().map(|old| (false, old))).collect();
        let addresses = at_once(&calls, |(is_add, (plugin, node, pod))| {
            if !is_add {
                cluster.del(*plugin, node, pod);
            }
            is_add.then(|| cluster.add(*plugin, node, pod).ip())
        });
        cluster.assert_booked(&holders(&addresses.into_iter().flatten().collect::<Vec<_>>(), &new));
        live = new;
    }
    at_once(&live, |(plugin, node, pod)| cluster.del(*plugin, node, pod));
    cluster.assert_no_pods();
}

fn each_borrows_from_the_others_block_and_gives_back(cluster: &Cluster) {
    cluster.create_pools(&[("10.48.0.0/30", 30), ("10.49.0.0/30", 30)]);
    let (calico, tortie) = ((Calico, &cluster.a), (Tortie, &cluster.b));
    for (pool, order) in [("pool-0", [calico, tortie]), ("pool-1", [tortie, calico])] {
        let callers = order.map(|(plugin, node)| {
            (plugin, node, cluster.annotated(node, &format!("{pool}-{}", node.name()), "ipv4pools", &[pool]))
        });
        let addresses = callers.each_ref().map(|(plugin, node, pod)| cluster.add(*plugin, node, pod).ip());
        cluster.assert_booked(&holders(&addresses, &callers));

        let borrowed = cluster.calicoctl("ipam show --show-borrowed");
        let rows: Vec<_> = borrowed.lines().filter(|row| row.contains("/30")).collect();
        let cells: Vec<_> = rows[0].split('|').map(str::trim).collect();
        let expected = [&addresses[1].to_string(), order[1].1.name(), order[0].1.name()];
        assert_eq!((rows.len(), [cells[1], cells[2], cells[4]]), (1, expected), "{borrowed}");

        callers.iter().for_each(|(plugin, node, pod)| cluster.del(*plugin, node, pod));
        cluster.assert_no_pods();
    }
}

fn each_refuses_a_fixed_address_that_the_other_holds(cluster: &Cluster) {
    cluster.create_pools(&[("10.48.0.0/24", 29)]);
    let (a, b) = (&cluster.a, &cluster.b);
    let fixed = |node, name, address| cluster.annotated(node, name, "ipAddrs", &[address]);
    let (theirs, ours) = (fixed(a, "theirs", "10.48.0.9"), fixed(b, "ours", "10.48.0.17"));
    cluster.add(Calico, a, &theirs).ok();
    cluster.add(Tortie, b, &ours).ok();

    // On the holder's node too: Calico gives a fixed address no host route, so it can look unused.
    cluster.add(Tortie, a, &fixed(a, "rival-0", "10.48.0.9")).fails(101, &["default/theirs"]);
    cluster.add(Tortie, b, &fixed(b, "rival-1", "10.48.0.9")).fails(101, &["default/theirs"]);
    assert_calico_failed(&cluster.add(Calico, a, &fixed(a, "rival-2", "10.48.0.17")), "already");
    cluster.assert_booked(&[(ip("10.48.0.9"), &theirs), (ip("10.48.0.17"), &ours)]);
}

fn we_obey_the_reservations_and_strict_affinity_that_calicoctl_sets(cluster: &Cluster) {
    cluster.create_pools(&[("10.48.0.0/29", 29)]);
    cluster.create(&[resource("IPReservation", "spare", json!({"reservedCIDRs": ["10.48.0.0/30", "10.48.0.5"]}))]);
    cluster.calicoctl("ipam configure --strictaffinity=true");
    let (a, b) = (&cluster.a, &cluster.b);
    assert_eq!(cluster.add(Calico, a, &cluster.pod(a, "first")).ip(), ip("10.48.0.4"));
    assert_eq!(cluster.add(Tortie, a, &cluster.pod(a, "second")).ip(), ip("10.48.0.6"));
    cluster.add(Tortie, b, &cluster.pod(b, "third")).fails(11, &[]);
    cluster.calicoctl("ipam configure --strictaffinity=false");
    assert_eq!(cluster.add(Tortie, b, &cluster.pod(b, "third")).ip(), ip("10.48.0.7"));
}
