//! host-local's keys.

use crate::fixtures::*;

on_each_store!(a_subnet_creates_its_pool_once_and_keeps_back_its_own_gateway_and_broadcast_addresses);

fn a_subnet_creates_its_pool_once_and_keeps_back_its_own_gateway_and_broadcast_addresses(store: Datastore) {
    let site = Site::new(store);
    let config = site.config(json!({"ipam": {"subnet": "10.1.0.0/29"}}));
    let given =
        [2, 3, 4, 5, 6].map(|pod| (site.add(&config, &format!("web-{pod}")).ip(), ip(&format!("10.1.0.{pod}"))));
    assert!(given.iter().all(|(given, expected)| given == expected), "{given:?}");
    site.add(&config, "one-more").fails(11, &["10.1.0.0/29"]);
    let pools: Vec<_> = site.objects().list(Kind::Pool).into_values().collect();
    assert_eq!(pools.len(), 1);
    assert_eq!([&pools[0]["metadata"]["name"], &pools[0]["spec"]["cidr"]], ["tortie-10-1-0-0-29", "10.1.0.0/29"]);
}

#[test]
fn addresses_come_in_the_order_that_host_local_gives_them() {
    let site = Site::new(Datastore::Local);
    let bounded =
        json!({"subnet": "10.1.0.0/24", "rangeStart": "10.1.0.62", "rangeEnd": "10.1.0.66", "gateway": "10.1.0.64"});
    let ranges = json!([[bounded, {"subnet": "10.2.0.0/30"}], [{"subnet": "fd00:1::/120"}]]);
    let given = |plugin: &str| {
        let config = site.config(json!({"type": plugin, "ipam": {"type": plugin, "ranges": ranges}}));
        let add = || site.node.add(&config, &site.node.sandbox());
        let ips = [(); 5].map(|()| add().ok()["ips"].take());
        assert!(!add().status.success());
        ips
    };
    assert_eq!(given("tortie-ipam"), given("host-local"));
}

#[test]
fn a_subnet_inside_a_pool_uses_it_and_one_across_a_pool_is_refused() {
    let site = Site::new(Datastore::Local);
    site.objects().put_pool("cluster", json!({"cidr": "10.1.0.0/16"}));
    assert_in(site.add(&site.config(json!({"ipam": {"subnet": "10.1.7.0/24"}})), "a").ip(), "10.1.7.0/24");
    site.add(&site.config(json!({"ipam": {"subnet": "10.0.0.0/8"}})), "b").fails(7, &["cluster", "10.0.0.0/8"]);
    assert_eq!(site.objects().list(Kind::Pool).len(), 1);
}

#[test]
fn an_assign_key_turns_a_familys_range_off_and_named_pools_replace_it() {
    let site = Site::new(Datastore::Local);
    site.objects().put_pool("named", json!({"cidr": "10.1.0.0/24"}));
    assert_in(site.add(&site.dual_stack(json!({"ipam": {"assign_ipv4": false}})), "a").ip(), SUBNET6);
    let ips = site.add(&site.dual_stack(json!({"ipam": {"ipv4_pools": ["named"]}})), "b").ips();
    assert_in(ips[0], "10.1.0.0/24");
    assert_in(ips[1], SUBNET6);
}

#[test]
fn a_range_that_makes_no_sense_is_refused_by_its_key() {
    let site = Site::new(Datastore::Local);
    for (ipam, key) in [
        (json!({"subnet": "10.1.0.0/33"}), "subnet"),
        (json!({"subnet": "10.1.0.0/31"}), "subnet"),
        (json!({"rangeStart": "10.9.0.1"}), "rangeStart"),
        (json!({"rangeEnd": "fd00::1"}), "rangeEnd"),
        (json!({"rangeStart": "10.244.0.9", "rangeEnd": "10.244.0.8"}), "rangeStart"),
        (json!({"gateway": "router"}), "gateway"),
        (json!({"subnet": null, "ranges": [[{"subnet": SUBNET}, {"subnet": SUBNET6}]]}), "ranges"),
        (json!({"routes": [{"dst": "everywhere"}]}), "dst"),
    ] {
        site.add(&site.ipv4(json!({"ipam": ipam})), "web").fails(7, &[key]);
    }
    site.assert_clean();
    assert_eq!(site.objects().list(Kind::Pool).len(), 0);
}

#[test]
fn dns_comes_from_resolv_conf_or_else_from_the_config() {
    let site = Site::new(Datastore::Local);
    let dns = json!({"nameservers": ["192.0.2.1"], "search": ["config.test"]});
    assert_eq!(site.add(&site.ipv4(json!({"dns": dns})), "a").ok()["dns"], dns);

    let config = site.ipv4(json!({"dns": dns, "ipam": {"resolvConf": "/run/resolv.conf"}}));
    site.add(&config, "b").fails(5, &["/run/resolv.conf"]);
    assert_eq!(site.objects().booked().len(), 1);
    let lines = [
        "\u{feff}nameserver 192.0.2.53",
        "# a comment",
        "domain a.test",
        "search a.test  b.test",
        "options ndots:2",
        "",
    ];
    site.node.write("/run/resolv.conf", lines.join("\r\n"));
    let expected = json!({"nameservers": ["192.0.2.53"], "domain": "a.test", "search": ["a.test", "b.test"], "options": ["ndots:2"]});
    assert_eq!(site.add(&config, "b").ok()["dns"], expected);
}

#[test]
fn use_pod_cidr_takes_the_nodes_cidrs_with_our_ipam_and_with_host_local() {
    for ipam in ["tortie-ipam", "host-local"] {
        let site = Site::new(Datastore::Kubernetes);
        let config = site.config(
            json!({"ipam": {"type": ipam, "ranges": [[{"subnet": "usePodCidr"}], [{"subnet": "USEPODCIDRIPV6"}]]}}),
        );
        let pod = site.pod("web");
        site.node.add(&config, &pod).fails(11, &["node-a"]);
        site.api().apply(
            "/api/v1/nodes",
            &json!({"metadata": {"name": "node-a"}, "spec": {"podCIDRs": ["10.7.1.0/24", "fd00:7:1::/64"]}}),
        );
        let added = site.node.add(&config, &pod);
        assert_eq!(added.ips(), [ip("10.7.1.2"), ip("fd00:7:1::2")], "{ipam}");
        assert!(site.node.pings(added.ips()[0]));
        site.node.check(&config, &pod, &added.ok()).ok();

        site.api().must("DELETE", "/api/v1/nodes/node-a", &Value::Null);
        site.node.del(&config, &pod).ok();
        site.assert_clean();
        assert!(!site.node.path("/var/lib/cni/networks/pods/10.7.1.2").exists());
    }
}

#[test]
fn kubernetes_node_name_picks_the_node_whose_cidr_is_used() {
    let site = Site::new(Datastore::Kubernetes);
    site.api().apply("/api/v1/nodes", &json!({"metadata": {"name": "lender"}, "spec": {"podCIDRs": ["10.7.2.0/24"]}}));
    let config = site
        .config(json!({"kubernetes": {"node_name": "lender"}, "ipam": {"type": "host-local", "subnet": "usePodCidr"}}));
    assert_in(site.add(&config, "web").ip(), "10.7.2.0/24");
}
