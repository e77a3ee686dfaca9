//! Asking for a particular address.

use crate::fixtures::*;

on_each_store!(a_fixed_address_passes_from_a_pods_dead_sandbox_but_not_from_a_live_pod);

fn a_fixed_address_passes_from_a_pods_dead_sandbox_but_not_from_a_live_pod(store: Datastore) {
    let site = Site::in_kubernetes(store);
    site.objects().put_pool("pool", json!({"cidr": SUBNET}));
    let (node, config, address) = (&site.node, site.config(json!({})), ip("10.244.0.77"));
    let [old, new, rival] = ["db-0", "db-0", "rival"].map(|name| site.annotated(name, json!({"ipAddrs": [address]})));
    assert_eq!(node.add(&config, &old).ip(), address);
    node.add(&config, &rival).fails(101, &["10.244.0.77", "default/db-0"]);
    assert!(node.pings(address));

    old.destroy();
    assert_eq!(node.add(&config, &new).ip(), address);
    node.del(&config, &old).ok();
    assert_eq!(site.objects().allocations()[0].handle, format!("pods.{}", new.container_id));
    assert!(node.pings(address));
    node.del(&config, &new).ok();
    site.assert_clean();
}

#[test]
fn an_address_held_on_another_node_is_refused_with_its_holders_name() {
    let site = Site::new(Datastore::Etcd);
    let config = site.ipv4(json!({"runtimeConfig": {"ips": ["10.244.0.77"]}}));
    site.add(&config, "holder").ok();
    let other = site.add_node("node-b");
    site.add_on(&other, &config, "rival").fails(101, &["default/holder"]);
    other.assert_clean();
}

#[test]
fn the_annotation_beats_the_capability_which_beats_args_which_beats_cni_args() {
    let site = Site::in_kubernetes(Datastore::Local);
    let (args, capability) = (json!({"cni": {"ips": ["10.244.0.30"]}}), json!({"ips": ["10.244.0.20/24"]}));
    let both = json!({"runtimeConfig": capability, "args": args});
    for (pod, patch, expected) in [
        (site.annotated("a", json!({"ipAddrs": ["10.244.0.10"]})), both.clone(), "10.244.0.10"),
        (site.pod("b"), both, "10.244.0.20"),
        (site.pod("c"), json!({"args": args}), "10.244.0.30"),
        (site.pod("d"), json!({}), "10.244.0.40"),
    ] {
        assert_eq!(
            site.node.call("ADD", &site.ipv4(patch)).pod(&pod).cni_arg("IP=10.244.0.40").run().ip(),
            ip(expected)
        );
    }
}

#[test]
fn cnitool_passes_the_ips_and_mac_capabilities() {
    let site = Site::new(Datastore::Local);
    let (config, pod) = (site.dual_stack(json!({"capabilities": {"ips": true, "mac": true}})), site.node.sandbox());
    let asked = json!({"ips": ["10.244.0.9/24", "FD00:244:0::9/64"], "mac": "02:11:22:33:44:55"});
    site.node.cnitool("add", &config, &pod).env("CAP_ARGS", asked.to_string()).run().ok();
    assert_eq!(pod.addresses("eth0"), ["10.244.0.9/32", "fd00:244::9/128"]);
    assert_eq!(pod.link("eth0").unwrap()["address"], asked["mac"]);
}

#[test]
fn a_reserved_address_is_given_to_one_who_asks_and_an_address_outside_every_pool_is_not() {
    let site = Site::new(Datastore::Local);
    site.objects().put_pool("pool", json!({"cidr": SUBNET}));
    site.objects().put(Kind::Reservation, "fixed", json!({"reservedCIDRs": ["10.244.0.0/28"]}));
    let asking = |address: &str| site.config(json!({"runtimeConfig": {"ips": [address]}}));
    site.add(&asking("10.9.0.1"), "a").fails(7, &["10.9.0.1"]);
    site.assert_clean();
    assert_eq!(site.add(&asking("10.244.0.5"), "b").ip(), ip("10.244.0.5"));
}

#[test]
fn a_fixed_address_passes_to_a_pods_new_sandbox_before_the_old_one_is_deleted() {
    let site = Site::new(Datastore::Etcd);
    let (node, config) = (&site.node, site.ipv4(json!({"runtimeConfig": {"ips": ["10.244.0.77"]}})));
    let (old, new) = (site.pod("db-0"), site.pod("db-0"));
    node.add(&config, &old).ok();
    let added = node.add(&config, &new);
    assert_eq!((added.ip(), old.links()), (ip("10.244.0.77"), vec![]));
    node.del(&config, &old).ok();
    node.check(&config, &new, &added.ok()).ok();
}
