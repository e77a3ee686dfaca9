//! Random clusters, judged.

use std::net::IpAddr;

use fastrand::Rng;
use ipnetwork::IpNetwork;
use serde_json::json;
use tortie_datastore::Key;
use tortie_datastore::model::{self, PoolSpec};
use tortie_ipam::Pool;

use super::fault::Kind;
use super::judge::judge;
use crate::cluster::{NodeFacts, PodFacts};
use crate::ipam::booking::Booking;
use crate::ipam::census::Census;

fn healthy(random: &mut Rng) -> Census {
    let pool = model::Pool::new("pods", PoolSpec { cidr: "10.0.0.0/16".into(), ..PoolSpec::default() });
    let pools = vec![Pool::from_model("pods", &pool).unwrap()];
    let mut census = Census { is_shared: true, pools, nodes: Some(Default::default()), ..Census::default() };
    for index in 0..random.u8(1..6) {
        let (node, cidr): (_, IpNetwork) = (format!("node-{index}"), format!("10.0.{index}.0/30").parse().unwrap());
        let names: Vec<_> = (0..random.usize(2..=4)).map(|ordinal| format!("pod-{index}-{ordinal}")).collect();
        let owner = |name| json!({"handle_id": name, "secondary": {"node": node, "namespace": "a", "pod": name}});
        let block = json!({
            "cidr": cidr, "affinity": format!("host:{node}"), "unallocated": Vec::from_iter(names.len()..4),
            "allocations": Vec::from_iter((0..4).map(|it| (it < names.len()).then_some(it))),
            "attributes": Vec::from_iter(names.iter().map(owner)),
        });
        for booking in Booking::all_in(&serde_json::from_value(block).unwrap()) {
            let pod = PodFacts { node: node.clone(), addresses: vec![booking.address()], ..PodFacts::default() };
            census.pods.insert(booking.pod.clone().unwrap(), pod);
            census.indexes.insert(Key::Handle(booking.release.handle.clone()), String::new());
            census.bookings.push(booking);
        }
        census.indexes.insert(Key::Affinity { node: node.clone(), block: cidr }, String::new());
        census.nodes.as_mut().unwrap().insert(node.clone(), NodeFacts::default());
        census.blocks.insert(cidr, Some(node));
    }
    census
}

/// Spoils one booking, and returns what must be found.
fn spoil(census: &mut Census, random: &mut Rng) -> (Kind, String) {
    let index = random.usize(..census.bookings.len());
    let booking = census.bookings[index].clone();
    let (name, address): (_, IpAddr) = (booking.pod.clone().unwrap(), booking.address());
    let kind = [Kind::Leak, Kind::Duplicate, Kind::Unbooked][random.usize(..3)];
    match kind {
        Kind::Leak => drop(census.pods.remove(&name)),
        Kind::Duplicate => drop(census.pods.insert("a/twin".into(), census.pods[&name].clone())),
        _ => {
            census.bookings.remove(index);
            census.indexes.remove(&Key::Handle(booking.release.handle));
        }
    }
    (kind, address.to_string())
}

#[test]
fn a_healthy_cluster_has_no_fault_and_a_spoilt_one_has_just_that_which_kubernetes_alone_cannot_fix() {
    for seed in 0..300 {
        let random = &mut Rng::with_seed(seed);
        let mut census = healthy(random);
        assert!(judge(&census, true).is_empty(), "seed {seed}");
        let expected = spoil(&mut census, random);
        let faults = judge(&census, true);
        assert!(faults.iter().all(|fault| fault.repair.is_none()), "seed {seed}");
        assert_eq!(Vec::from_iter(faults.into_iter().map(|it| (it.kind, it.subject))), [expected], "seed {seed}");
    }
}
