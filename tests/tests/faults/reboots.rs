//! Reboots that skip every DEL, at awkward moments.

use tortie_tests::tracer::{Then, interrupt, steps};

use crate::scene::*;

on_stores!(a_power_cut_that_blanks_every_record_leaks_nothing);
on_stores!([local, etcd]:
    dels_that_come_after_a_reboot_spare_the_addresses_new_holders,
    a_reboot_in_the_middle_of_an_add_leaks_nothing,
);
on_stores!([etcd, kubernetes]: a_reboot_gives_back_borrowed_addresses);

fn a_power_cut_that_blanks_every_record_leaks_nothing(store: Datastore) {
    let scene = Scene::new(store);
    let before = ["same", "other"].map(|name| scene.start(name));
    scene.node.reboot();
    before.iter().for_each(|running| scene.node.write(running.record(), ""));
    let after = scene.start("same");
    scene.assert_only(&[&after]);
    after.assert_untouched();
}

fn dels_that_come_after_a_reboot_spare_the_addresses_new_holders(store: Datastore) {
    let mut scene = Scene::new(store);
    let two = json!({"subnet": SUBNETS[0], "rangeStart": "10.244.0.8", "rangeEnd": "10.244.0.9"});
    scene.config = scene.config(json!({"ipam": two}));
    let before = ["a", "b"].map(|name| scene.start(name));
    scene.node.reboot();
    let after = ["b", "a"].map(|name| scene.start(name));
    for old in &before {
        old.del().ok();
    }
    scene.assert_only(&after.each_ref());
    after.iter().for_each(Running::assert_untouched);
}

/// Each ADD is cut off while it clears up after the boot before.
fn a_reboot_in_the_middle_of_an_add_leaks_nothing(store: Datastore) {
    let scene = Scene::new(store);
    let node = &scene.node;
    scene.start("first");
    for (done, step) in steps(9).enumerate() {
        println!("rebooted before step {step}");
        node.reboot();
        let cut = interrupt(node, &node.call("ADD", &scene.config).pod(&scene.pod("cut")), step, || Then::Kill);
        node.reboot();
        scene.assert_only(&[&scene.start("next")]);
        if cut.status.success() {
            return assert!(done > 0 && step >= 10);
        }
        assert_eq!(cut.status.code(), None, "{}", cut.stdout);
    }
}

fn a_reboot_gives_back_borrowed_addresses(store: Datastore) {
    let scene = Scene::with_one_block(store);
    let lender = scene.start_on(&scene.add_node("node-b"), "lender");
    // More pods in all than the pool has addresses.
    for boot in 0..4 {
        scene.node.reboot();
        let [a, b] = ["a", "b"].map(|name| scene.start(&format!("{name}-{boot}")));
        scene.assert_only(&[&lender, &a, &b]);
    }
}

#[test]
fn a_reboot_during_an_outage_loses_no_queued_release() {
    let scene = Scene::new(Datastore::Etcd);
    let [deleted, _] = ["deleted", "skipped"].map(|name| scene.start(name));
    scene.etcd().stop();
    deleted.del().ok();
    scene.node.reboot();
    scene.node.add(&scene.with(json!({"datastore_timeout_seconds": 1})), &scene.pod("early")).fails(11, &[]);
    scene.etcd().restart();
    scene.assert_only(&[&scene.start("next")]);
}

#[test]
fn a_reboot_leaks_nothing_under_another_plugins_interface() {
    let scene = Scene::new(Datastore::Local);
    let config = scene.with(json!({"cniVersion": "1.0.0", "type": "bridge"}));
    for _ in 0..3 {
        scene.node.reboot();
        let [a, b] = [(); 2].map(|()| Running::add(&scene.node, &config, &scene.node.sandbox()));
        scene.assert_booked(&[&a, &b]);
    }
}

#[test]
fn a_power_cut_that_tears_one_local_block_and_rewinds_another_leaks_nothing() {
    let scene = Scene::new(Datastore::Local);
    let [torn, rewound] = [("ipv4", BLOCKS[0]), ("ipv6", BLOCKS[1])].map(|(family, cidr)| {
        format!("{}/store/calico/ipam/v2/assignment/{family}/block/{}", Node::STATE_DIR, cidr.replace('/', "-"))
    });
    scene.start("first");
    let older = std::fs::read_to_string(scene.node.path(&rewound)).unwrap();
    scene.start("second");
    scene.node.reboot();
    scene.node.write(&torn, &older[..20]);
    scene.node.write(&rewound, &older);
    let after = scene.start("after");
    scene.assert_only(&[&after]);
    assert!(BLOCKS[0].parse::<ipnetwork::IpNetwork>().unwrap().contains(after.addresses[0]));
}
