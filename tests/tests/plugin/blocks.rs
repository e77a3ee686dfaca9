//! Blocks: claiming, borrowing and taking over, and how they are stored.

use ipnetwork::IpNetwork;

use crate::fixtures::*;

on_each_store!(
    a_freed_address_is_reused_last,
    a_node_claims_another_block_only_when_it_is_full,
    an_allocation_is_stored_as_calico_stores_it,
    a_pool_made_again_with_another_block_size_overlaps_no_old_block,
    fields_that_we_do_not_know_survive_add_and_del,
);
on_shared_stores!(
    a_node_borrows_when_no_block_is_free_unless_affinity_is_strict,
    an_empty_block_is_taken_over_and_one_in_use_never_is
);

/// Each block's CIDR and affinity.
fn owners(site: &Site) -> Vec<(String, String)> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    sorted(site.objects().specs(Kind::Block).iter().map(|block| (text(&block["cidr"]), text(&block["affinity"]))))
}

fn a_freed_address_is_reused_last(store: Datastore) {
    let site = Site::new(store);
    site.objects().put_pool("pool", json!({"cidr": "10.1.0.0/30", "blockSize": 30}));
    let (config, pod) = (site.config(json!({})), site.pod("web"));
    let given = [(); 6].map(|()| {
        let address = site.node.add(&config, &pod).ip();
        site.node.del(&config, &pod).ok();
        address
    });
    assert_eq!(given, [0, 1, 2, 3, 0, 1].map(|host| ip(&format!("10.1.0.{host}"))));
}

fn a_node_claims_another_block_only_when_it_is_full(store: Datastore) {
    let site = Site::new(store);
    site.objects().put_pool("pool", json!({"cidr": "10.1.0.0/24", "blockSize": 31}));
    let config = site.config(json!({}));
    for (pod, blocks) in [1, 1, 2, 2, 3].into_iter().enumerate() {
        site.add(&config, &format!("web-{pod}")).ok();
        assert_eq!(owners(&site).iter().map(|(_, owner)| owner).collect::<Vec<_>>(), vec!["host:node-a"; blocks]);
    }
    let states: Vec<_> =
        site.objects().specs(Kind::Affinity).iter().map(|affinity| affinity["state"].clone()).collect();
    assert_eq!(states, ["confirmed"; 3]);
}

#[test]
fn the_ipam_config_can_cap_or_forbid_claims() {
    let site = Site::new(Datastore::Local);
    site.objects().put_pool("pool", json!({"cidr": "10.1.0.0/24", "blockSize": 32}));
    let config = site.config(json!({}));
    site.objects().configure_ipam(true, false, 0);
    site.add(&config, "a").fails(11, &["autoAllocateBlocks"]);
    site.objects().configure_ipam(true, true, 1);
    site.add(&config, "a").ok();
    site.add(&config, "b").fails(11, &["maxBlocksPerHost"]);
}

fn an_allocation_is_stored_as_calico_stores_it(store: Datastore) {
    let site = Site::new(store);
    site.objects().put_pool("pool", json!({"cidr": "10.1.0.0/30", "blockSize": 30}));
    let (objects, pod) = (site.objects(), site.pod("web").with_id("C0ffee"));
    site.node.add(&site.config(json!({})), &pod).ok();

    let [allocation] = &objects.allocations()[..] else { panic!("not one allocation") };
    assert_eq!(allocation.handle, "pods.C0ffee");
    assert_eq!(["node", "namespace", "pod"].map(|key| &allocation.owner[key]), ["node-a", "default", "web"]);
    let block = &objects.specs(Kind::Block)[0];
    assert_eq!((&block["allocations"], &block["unallocated"]), (&json!([0, null, null, null]), &json!([1, 2, 3])));
    assert!(block["sequenceNumberForAllocation"]["0"].as_u64().unwrap() <= block["sequenceNumber"].as_u64().unwrap());
    assert_eq!(objects.specs(Kind::Handle)[0]["block"], json!({"10.1.0.0/30": 1}));

    let names: Vec<_> =
        [Kind::Block, Kind::Affinity, Kind::Handle].iter().flat_map(|kind| objects.list(*kind).into_keys()).collect();
    if store == Datastore::Kubernetes {
        assert_eq!(names, ["10-1-0-0-30", "node-a-10-1-0-0-30", "pods.c0ffee"]);
    } else {
        let keys = ["assignment/ipv4/block/10.1.0.0-30", "host/node-a/ipv4/block/10.1.0.0-30", "handle/pods.C0ffee"];
        assert_eq!(names, keys.map(|key| format!("/calico/ipam/v2/{key}")));
    }
}

fn a_node_borrows_when_no_block_is_free_unless_affinity_is_strict(store: Datastore) {
    let site = Site::new(store);
    site.objects().put_pool("pool", json!({"cidr": "10.1.0.0/30", "blockSize": 30}));
    let (config, other) = (site.config(json!({})), site.add_node("node-b"));
    let owned = site.add(&config, "owner").ip();
    let borrower = site.pod_on(&other, "borrower", json!({}));
    site.objects().configure_ipam(true, true, 0);
    other.add(&config, &borrower).fails(11, &["strictAffinity"]);

    site.objects().configure_ipam(false, true, 0);
    let borrowed = other.add(&config, &borrower).ip();
    let holders: Vec<_> =
        site.objects().allocations().into_iter().map(|held| (held.address, held.owner["node"].clone())).collect();
    assert_eq!(holders, [(owned, json!("node-a")), (borrowed, json!("node-b"))]);
    assert_eq!(owners(&site), [("10.1.0.0/30".into(), "host:node-a".into())]);
    other.del(&config, &borrower).ok();
    assert_eq!(site.objects().booked(), [owned]);
}

fn an_empty_block_is_taken_over_and_one_in_use_never_is(store: Datastore) {
    let site = Site::new(store);
    let (objects, config) = (site.objects(), site.config(json!({})));
    objects.put_pool("pool", json!({"cidr": "10.1.0.0/30", "blockSize": 31}));
    objects.configure_ipam(true, true, 0);
    let pods = ["a", "b", "c"].map(|name| site.pod(name));
    let addresses = pods.each_ref().map(|pod| site.node.add(&config, pod).ip());
    assert_eq!(addresses, ["10.1.0.0", "10.1.0.1", "10.1.0.2"].map(ip));
    for pod in &pods[1..] {
        site.node.del(&config, pod).ok();
    }

    let other = site.add_node("node-b");
    for name in ["d", "e"] {
        assert_in(site.add_on(&other, &config, name).ip(), "10.1.0.2/31");
    }
    site.add_on(&other, &config, "f").fails(11, &["pool"]);
    assert_eq!(
        owners(&site),
        [("10.1.0.0/31".into(), "host:node-a".into()), ("10.1.0.2/31".into(), "host:node-b".into())]
    );
    assert_eq!(objects.list(Kind::Affinity).len(), 2);
    assert_eq!(site.add(&config, "g").ip(), ip("10.1.0.1"));
}

fn a_pool_made_again_with_another_block_size_overlaps_no_old_block(store: Datastore) {
    let site = Site::new(store);
    let (objects, config) = (site.objects(), site.config(json!({})));
    let mut given = Vec::new();
    for (size, pods) in [(31, 1), (30, 3), (32, 5)] {
        objects.put_pool("pool", json!({"cidr": "10.1.0.0/28", "blockSize": size}));
        given.extend((0..pods).map(|pod| site.add(&config, &format!("web-{size}-{pod}")).ip()));
        objects.delete(Kind::Pool, "pool");
    }
    assert_eq!(objects.booked(), sorted(given));
    let blocks: Vec<IpNetwork> = owners(&site).iter().map(|(cidr, _)| cidr.parse().unwrap()).collect();
    for block in &blocks {
        assert_eq!(blocks.iter().filter(|other| other.contains(block.ip())).count(), 1, "{blocks:?}");
    }
}

fn fields_that_we_do_not_know_survive_add_and_del(store: Datastore) {
    let site = Site::new(store);
    let (objects, config, pod) = (site.objects(), site.ipv4(json!({})), site.pod("second"));
    site.add(&config, "first").ok();
    objects.edit_block("10.244.0.0/26", |block| {
        block["future"] = json!({"large": 9_007_199_254_740_993_u64});
        block["attributes"][0]["future"] = json!("kept");
    });
    site.node.add(&config, &pod).ok();
    site.node.del(&config, &pod).ok();
    let block = &objects.specs(Kind::Block)[0];
    assert_eq!(
        (&block["future"]["large"], &block["attributes"][0]["future"]),
        (&json!(9_007_199_254_740_993_u64), &json!("kept"))
    );
}

#[test]
fn probing_a_large_pool_finds_every_block_and_none_twice() {
    let site = Site::new(Datastore::Etcd);
    site.objects().put_pool("pool", json!({"cidr": "10.2.0.0/15", "blockSize": 20}));
    site.objects().configure_ipam(true, true, 0);
    let add = |number: u32| {
        let as_node =
            json!({"type": "tortie-ipam", "nodename": format!("n{number}"), "state_dir": format!("/run/n{number}")});
        site.node.add(&site.config(as_node), &site.node.sandbox())
    };
    (0..32).for_each(|number| drop(add(number).ok()));
    let blocks: std::collections::BTreeSet<String> = owners(&site).into_iter().map(|(_, node)| node).collect();
    assert_eq!(blocks.len(), 32);
    assert!(add(32).error().1.contains("10.2.0.0/15"));
}
