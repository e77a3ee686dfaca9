//! Stored objects that are corrupt, or that a newer Calico wrote.

use std::fs;

use crate::scene::*;

on_stores!(
    a_corrupt_block_is_named_and_passed_over_and_its_releases_wait_for_its_repair,
    cooldown_marks_survive_our_writes_and_their_addresses_are_not_handed_out,
);
// The API server refuses what is not JSON.
on_stores!([local, etcd]:
    garbage_in_place_of_any_one_object_stops_nothing_else,
    no_address_of_a_block_or_reservation_that_is_cut_short_is_handed_out,
);

fn put_raw(scene: &Scene, key: &str, content: &str) {
    match scene.datastore {
        Datastore::Etcd => scene.etcd().put(key, content),
        _ => scene.node.write(format!("{}/store{key}", Node::STATE_DIR), content),
    }
}

fn is_in(block: &str, address: std::net::IpAddr) -> bool {
    block.parse::<ipnetwork::IpNetwork>().unwrap().contains(address)
}

fn a_corrupt_block_is_named_and_passed_over_and_its_releases_wait_for_its_repair(store: Datastore) {
    let scene = Scene::new(store);
    let (node, objects) = (&scene.node, scene.objects());
    let [staying, leaving] = ["staying", "leaving"].map(|name| scene.start(name));
    // It now offers the addresses that its two pods have.
    let mut free = Value::Null;
    objects.edit_block(BLOCKS[0], |block| free = std::mem::replace(&mut block["unallocated"], (0..64).collect()));

    let pod = scene.pod("next");
    let added = node.add(&scene.config, &pod);
    let next = Running::from_outcome(node, &scene.config, &pod, &added);
    assert!(added.stderr.contains("10.244.0.0"), "the block is not named: {}", added.stderr);
    assert!(!is_in(BLOCKS[0], next.addresses[0]));
    node.call("ADD", &scene.config)
        .pod(&scene.pod("fixed"))
        .cni_arg("IP=10.244.0.40")
        .run()
        .fails(104, &["10.244.0.0"]);
    node.status(&scene.config).ok();

    leaving.del().ok();
    next.pod.destroy();
    node.gc(&scene.config, &[&staying.pod]).fails(11, &[BLOCKS[0]]);
    assert_eq!(objects.booked(), sorted([&staying.addresses[..], &leaving.addresses[..1]].concat()));
    staying.assert_reachable();

    objects.edit_block(BLOCKS[0], |block| block["unallocated"] = free);
    node.gc(&scene.config, &[&staying.pod]).ok();
    scene.assert_only(&[&staying]);
}

fn garbage_in_place_of_any_one_object_stops_nothing_else(store: Datastore) {
    const RESOURCES: &str = "/calico/resources/v3/projectcalico.org";
    let scene = Scene::new(store);
    let (node, bystander) = (&scene.node, scene.start("bystander"));
    let keys = [
        "/calico/ipam/v2/handle/pods.c1".to_owned(),
        "/calico/ipam/v2/host/node-a/ipv4/block/10.244.0.0-26".to_owned(),
        "/calico/ipam/v2/config".to_owned(),
        format!("{RESOURCES}/workloadendpoints/default/node--a-k8s-web-eth0"),
        format!("{RESOURCES}/clusterinformations/default"),
        format!("{RESOURCES}/ippools/another"),
        format!("{RESOURCES}/ipreservations/some"),
    ];
    let log = node.path("/var/log/tortie/cni.log");
    for (key, garbage) in keys.iter().zip([r#"{"spec": {"ci"#, "[1]", "<html>"].iter().cycle()) {
        println!("{key} holds {garbage}");
        let web = Running::add(node, &scene.config, &scene.pod("web").with_id("c1"));
        put_raw(&scene, key, garbage);
        fs::write(&log, "").unwrap();
        let next = scene.start("next");
        node.gc(&scene.config, &[&bystander.pod, &web.pod, &next.pod]).ok();
        scene.assert_booked(&[&bystander, &web, &next]);
        web.del().ok();
        next.del().ok();
        scene.assert_only(&[&bystander]);
        let (said, name) = (fs::read_to_string(&log).unwrap(), key.rsplit('/').next().unwrap());
        let name = name.trim_end_matches("-26").replace("default", "ClusterInformation").to_lowercase();
        let names_it = |line: &str| line.contains("corrupt") && line.to_lowercase().contains(&name);
        assert!(said.lines().any(names_it), "{name} is not named: {said}");
    }
}

fn cooldown_marks_survive_our_writes_and_their_addresses_are_not_handed_out(store: Datastore) {
    let scene = Scene::with_one_block(store);
    let (node, objects, block) = (&scene.node, scene.objects(), "10.244.0.0/29");
    let first = scene.start("first");
    let mark = json!({"releasedAt": "2026-01-02T03:04:05Z"});
    // All but 10.244.0.7 are cooling down: each stays allocated, to an entry that has only the time of its release.
    objects.edit_block(block, |block| {
        block["attributes"].as_array_mut().unwrap().push(mark.clone());
        (1..7).for_each(|ordinal| block["allocations"][ordinal] = json!(1));
        block["unallocated"] = json!([7]);
    });
    let second = scene.start("second");
    assert_eq!(second.addresses[0].to_string(), "10.244.0.7");
    node.add(&scene.config, &scene.pod("third")).fails(11, &["pool"]);
    node.call("ADD", &scene.config).pod(&scene.pod("fixed")).cni_arg("IP=10.244.0.3").run().fails(101, &["10.244.0.3"]);

    first.del().ok();
    node.gc(&scene.config, &[]).ok();
    node.reboot();
    scene.start("after-reboot").del().ok();
    if store != Datastore::Local {
        // Nor does the block count as empty, for another node to take over.
        scene.start_on(&scene.add_node("node-b"), "elsewhere").del().ok();
    }
    let left = &objects.specs(Kind::Block)[0];
    assert_eq!((&left["attributes"], &left["affinity"]), (&json!([mark]), &json!("host:node-a")));
    assert_eq!(left["allocations"], json!([null, 0, 0, 0, 0, 0, 0, null]));
}

fn no_address_of_a_block_or_reservation_that_is_cut_short_is_handed_out(store: Datastore) {
    let scene = Scene::new(store);
    assert_eq!(scene.start("first").addresses[0].to_string(), "10.244.0.2");
    let reservation = r#"{"spec": {"reservedCIDRs": ["10.244.0.3", "10.244.0.4/31", "10.2"#;
    put_raw(&scene, "/calico/resources/v3/projectcalico.org/ipreservations/some", reservation);
    assert_eq!(scene.start("second").addresses[0].to_string(), "10.244.0.6");
    put_raw(&scene, "/calico/ipam/v2/assignment/ipv4/block/10.244.0.0-26", r#"{"cidr": "10.244.0.0/26", "alloc"#);
    assert!(!is_in(BLOCKS[0], scene.start("third").addresses[0]));
}

/// As a claim leaves it that lands late, after its pool was cut anew.
#[test]
fn an_unused_block_that_overlaps_one_in_use_is_removed_before_it_gives_an_address() {
    let scene = Scene::new(Datastore::Etcd);
    let first = scene.start_on(&scene.add_node("node-b"), "first");
    let late = json!({
        "cidr": "10.244.0.0/30", "affinity": "host:node-a", "allocations": [null, null, null, null],
        "unallocated": [0, 1, 2, 3], "attributes": [], "sequenceNumber": 1,
    });
    put_raw(&scene, "/calico/ipam/v2/assignment/ipv4/block/10.244.0.0-30", &late.to_string());
    put_raw(&scene, "/calico/ipam/v2/host/node-a/ipv4/block/10.244.0.0-30", r#"{"state": "confirmed"}"#);
    assert_eq!(first.addresses[0].to_string(), "10.244.0.2");
    assert!(!is_in(BLOCKS[0], scene.start("second").addresses[0]));
    assert!(scene.objects().specs(Kind::Block).iter().all(|block| block["cidr"] != "10.244.0.0/30"));
}
