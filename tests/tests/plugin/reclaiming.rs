//! Skipped DELs, reboots and restores: nothing leaks, and nothing live is handed out twice.

use crate::fixtures::*;

on_each_store!(
    ten_reboots_that_skip_every_del_leak_nothing,
    gc_frees_what_is_not_listed_and_nothing_else,
    a_restored_backup_hands_out_no_live_address,
);
on_shared_stores!(a_reboot_that_also_loses_the_state_folder_leaks_nothing_and_spares_other_nodes);

fn ten_reboots_that_skip_every_del_leak_nothing(store: Datastore) {
    let site = Site::new(store);
    let config = site.dual_stack(json!({}));
    for boot in 0..=10 {
        site.node.reboot();
        let live = sorted(["a", "b"].iter().flat_map(|name| site.add(&config, &format!("{name}-{boot}")).ips()));
        assert_eq!(site.objects().booked(), live, "after {boot} reboots");
    }
    assert_eq!(site.objects().list(Kind::Handle).len(), 2);
    assert_eq!(site.node.records().iter().filter(|record| record.starts_with("attachments/")).count(), 2);
    if store != Datastore::Kubernetes {
        assert_eq!(site.objects().list(Kind::Endpoint).len(), 2);
    }
}

fn a_reboot_that_also_loses_the_state_folder_leaks_nothing_and_spares_other_nodes(store: Datastore) {
    let site = Site::new(store);
    let config = site.ipv4(json!({}));
    let elsewhere = site.add_on(&site.add_node("node-b"), &config, "elsewhere").ip();
    site.add(&config, "before").ok();
    site.node.reboot();
    site.node.run("rm -r /var/lib/tortie");
    let after = site.add(&config, "after").ip();
    assert_eq!(site.objects().booked(), sorted([elsewhere, after]));
    assert_eq!(site.objects().list(Kind::Handle).len(), 2);
    if store == Datastore::Etcd {
        assert_eq!(site.objects().list(Kind::Endpoint).len(), 2);
    }
}

fn gc_frees_what_is_not_listed_and_nothing_else(store: Datastore) {
    let site = Site::new(store);
    let (node, config) = (&site.node, site.dual_stack(json!({})));
    let (live, dead) = (site.pod("live"), site.pod("dead"));
    let added = node.add(&config, &live);
    node.add(&config, &dead).ok();
    let other_network = site.add(&site.ipv4(json!({"name": "other"})), "other").ips();
    dead.destroy();

    assert_eq!(node.gc(&config, &[&live]).ok(), Value::Null);
    assert_eq!(site.objects().booked(), sorted([added.ips(), other_network].concat()));
    node.check(&config, &live, &added.ok()).ok();
    node.del(&config, &dead).ok();
}

#[test]
fn gc_removes_an_unlisted_attachments_link_with_its_address() {
    let site = Site::new(Datastore::Local);
    let (config, eth0) = (site.ipv4(json!({})), site.pod("web"));
    let kept = site.node.add(&config, &eth0).ips();
    site.node.add(&config, &eth0.interface("eth1")).ok();
    site.node.gc(&config, &[&eth0]).ok();
    assert_eq!((eth0.links(), site.objects().booked()), (vec!["eth0".to_owned()], kept));
}

#[test]
fn cnitools_gc_leaves_nothing_of_pods_that_are_gone() {
    let site = Site::new(Datastore::Local);
    let (config, known, forgotten) = (site.ipv4(json!({})), site.node.sandbox(), site.node.sandbox());
    site.node.cnitool("add", &config, &known).run().ok();
    site.node.add(&config, &forgotten).ok();
    forgotten.destroy();
    site.node.cnitool("gc", &config, &known).run().ok();
    site.assert_clean();
}

#[test]
fn an_add_that_finds_the_pool_full_takes_back_a_dead_sandboxs_address() {
    let site = Site::new(Datastore::Local);
    let config = site.ipv4(json!({"ipam": {"rangeStart": "10.244.0.8", "rangeEnd": "10.244.0.9"}}));
    site.add(&config, "live").ok();
    let dead = site.pod("dead");
    let address = site.node.add(&config, &dead).ip();
    dead.destroy();
    assert_eq!(site.add(&config, "new").ip(), address);
    site.node.del(&config, &dead).ok();
    assert!(site.objects().booked().contains(&address) && site.node.pings(address));
}

fn a_restored_backup_hands_out_no_live_address(store: Datastore) {
    let site = Site::new(store);
    let (node, objects, config) = (&site.node, site.objects(), site.dual_stack(json!({})));
    let pods: Vec<_> = (0..7).map(|number| site.pod(&format!("web-{number}"))).collect();
    let mut live = Vec::new();
    let mut add = |pods: &[Pod]| {
        for address in pods.iter().flat_map(|pod| node.add(&config, pod).ips()) {
            assert!(!live.contains(&address), "{address} was handed out twice");
            live.push(address);
        }
    };
    let before_any_block = objects.backup();
    add(&pods[..1]);
    let after_one_pod = objects.backup();
    add(&pods[1..3]);
    objects.restore(&after_one_pod);
    add(&pods[3..5]);
    objects.restore(&before_any_block);
    add(&pods[5..]);
    for pod in &pods {
        node.del(&config, pod).ok();
    }
    site.assert_clean();
}
