//! Which pool an address comes from.

use crate::fixtures::*;

on_each_store!(
    pools_fill_in_order_and_disabled_manual_and_tunnel_pools_are_passed_over,
    a_node_selector_steers_a_node_to_its_pool,
    reserved_addresses_are_skipped,
    a_full_pool_is_named_with_its_use_within_a_second,
    an_ipv6_pool_may_be_a_48,
);

fn pools_fill_in_order_and_disabled_manual_and_tunnel_pools_are_passed_over(store: Datastore) {
    let site = Site::new(store);
    let (objects, config) = (site.objects(), site.config(json!({})));
    objects.put_pool("a-disabled", json!({"cidr": "10.1.0.0/24", "disabled": true}));
    objects.put_pool("b-manual", json!({"cidr": "10.2.0.0/24", "assignmentMode": "Manual"}));
    objects.put_pool("c-tunnel", json!({"cidr": "10.3.0.0/24", "allowedUses": ["Tunnel"]}));
    site.add(&config, "none").fails(11, &["a-disabled", "b-manual", "c-tunnel"]);

    objects.put_pool("d-small", json!({"cidr": "10.4.0.0/31", "blockSize": 31}));
    objects.put_pool("e-large", json!({"cidr": "10.5.0.0/24"}));
    assert_eq!(["a", "b"].map(|name| site.add(&config, name).ip()), [ip("10.4.0.0"), ip("10.4.0.1")]);
    assert_in(site.add(&config, "c").ip(), "10.5.0.0/24");
}

fn a_node_selector_steers_a_node_to_its_pool(store: Datastore) {
    let site = Site::new(store);
    let (objects, config) = (site.objects(), site.config(json!({})));
    objects.put_pool("east", json!({"cidr": "10.1.0.0/24", "nodeSelector": "zone in {'east'} && !has(draining)"}));
    objects.put_pool("west", json!({"cidr": "10.2.0.0/24", "nodeSelector": "zone == \"west\""}));
    site.add(&config, "a").fails(11, &["nodeSelector"]);
    objects.label_node("node-a", json!({"zone": "west"}));
    assert_in(site.add(&config, "b").ip(), "10.2.0.0/24");
    objects.label_node("node-a", json!({"zone": "east"}));
    assert_in(site.add(&config, "c").ip(), "10.1.0.0/24");
}

#[test]
fn a_namespace_selector_steers_a_namespace_to_its_pool() {
    for store in Datastore::ALL {
        let site = Site::in_kubernetes(store);
        site.objects().put_pool("a-gold", json!({"cidr": "10.1.0.0/24", "namespaceSelector": "tier == 'gold'"}));
        site.objects().put_pool("b-rest", json!({"cidr": "10.2.0.0/24"}));
        site.api().apply("/api/v1/namespaces", &json!({"metadata": {"name": "shop", "labels": {"tier": "gold"}}}));
        let (config, gold) =
            (site.config(json!({})), site.pod_on(&site.node, "web", json!({"metadata": {"namespace": "shop"}})));
        assert_in(site.node.add(&config, &gold).ip(), "10.1.0.0/24");
        assert_in(site.add(&config, "web").ip(), "10.2.0.0/24");
    }
}

#[test]
fn named_pools_are_used_in_the_order_given_whatever_their_selectors() {
    let site = Site::new(Datastore::Local);
    let objects = site.objects();
    objects.put_pool("auto", json!({"cidr": "10.1.0.0/24"}));
    objects.put_pool("manual", json!({"cidr": "10.2.0.0/32", "blockSize": 32, "assignmentMode": "Manual"}));
    objects.put_pool("far", json!({"cidr": "10.3.0.0/24", "nodeSelector": "has(far)"}));
    objects.put_pool("off", json!({"cidr": "10.4.0.0/24", "disabled": true}));
    objects.put_pool("six", json!({"cidr": SUBNET6}));
    let naming = |pools: Value| site.config(json!({"ipam": {"ipv4_pools": pools}}));
    assert_eq!(site.add(&naming(json!(["manual", "10.3.0.0/24"])), "a").ip(), ip("10.2.0.0"));
    assert_in(site.add(&naming(json!(["manual", "10.3.0.0/24"])), "b").ip(), "10.3.0.0/24");
    for name in ["off", "six", "absent"] {
        let (_, message) = site.add(&naming(json!([name])), "c").error();
        assert!(message.contains(name), "{message}");
    }
    assert_eq!(objects.booked().len(), 2);
}

#[test]
fn the_assign_keys_choose_the_families() {
    let site = Site::new(Datastore::Local);
    site.objects().put_pool("four", json!({"cidr": SUBNET}));
    site.objects().put_pool("six", json!({"cidr": SUBNET6}));
    site.objects().put_pool("spare", json!({"cidr": "fd00:9::/64"}));
    let add = |ipam: Value| site.node.add(&site.config(json!({"ipam": ipam})), &site.node.sandbox());
    assert_in(add(json!({})).ip(), SUBNET);
    assert_eq!(
        add(json!({"assign_ipv6": "true"})).ips().iter().map(|ip| ip.is_ipv6()).collect::<Vec<_>>(),
        [false, true]
    );
    assert_in(add(json!({"assign_ipv4": "false", "assign_ipv6": "true", "ipv6_pools": ["spare"]})).ip(), "fd00:9::/64");
    add(json!({"assign_ipv4": "false"})).fails(7, &["assign_ipv"]);
}

fn reserved_addresses_are_skipped(store: Datastore) {
    let site = Site::new(store);
    site.objects().put_pool("pool", json!({"cidr": "10.1.0.0/29", "blockSize": 30}));
    site.objects().put(Kind::Reservation, "appliances", json!({"reservedCIDRs": ["10.1.0.0/30", "10.1.0.5"]}));
    let config = site.config(json!({}));
    assert_eq!(["a", "b", "c"].map(|name| site.add(&config, name).ip()), ["10.1.0.4", "10.1.0.6", "10.1.0.7"].map(ip));
    site.add(&config, "d").fails(11, &["pool"]);
    assert_eq!(site.objects().list(Kind::Block).len(), 1);
}

fn a_full_pool_is_named_with_its_use_within_a_second(store: Datastore) {
    let site = Site::new(store);
    site.objects().put_pool("tiny", json!({"cidr": "10.1.0.0/30", "blockSize": 31}));
    let config = site.config(json!({}));
    let held = sorted(["a", "b", "c", "d"].map(|name| site.add(&config, name).ip()));
    // The fastest of three, since a busy machine can delay any one call, but a retry loop would delay them all.
    let refusals = [(); 3].map(|()| site.add(&config, "e"));
    refusals.iter().for_each(|refusal| refusal.fails(11, &["tiny", "10.1.0.0/30", "4 of 4"]));
    assert_within(refusals.iter().min_by_key(|refusal| refusal.elapsed).unwrap(), 1.0);
    assert_eq!((site.objects().booked(), site.node.pod_links().len()), (held, 4));
}

fn an_ipv6_pool_may_be_a_48(store: Datastore) {
    let site = Site::new(store);
    site.objects().put_pool("vast", json!({"cidr": "fd00:48::/48"}));
    let config = site.config(json!({"ipam": {"assign_ipv4": false, "assign_ipv6": true}}));
    let (pod, other_node) = (site.pod("a"), site.add_node("node-b"));
    assert_in(site.node.add(&config, &pod).ip(), "fd00:48::/48");
    assert!(pod.pings(site.add(&config, "b").ip()));
    if store != Datastore::Local {
        assert_in(site.add_on(&other_node, &config, "c").ip(), "fd00:48::/48");
        assert_eq!(site.objects().list(Kind::Block).len(), 2);
    }
    assert!(site.objects().specs(Kind::Block).iter().all(|block| block["cidr"].as_str().unwrap().ends_with("/122")));
}
