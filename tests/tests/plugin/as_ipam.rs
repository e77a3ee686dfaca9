//! `tortie-ipam` under the reference interface plugins.

use crate::fixtures::*;

on_each_store!(bridge_ptp_and_macvlan_take_their_addresses_from_us);
on_shared_stores!(two_nodes_with_one_macvlan_config_share_no_address);

/// A config for `plugin`, with the datastore's keys inside `ipam`.
fn under(site: &Site, plugin: Value, ipam: Value) -> Value {
    let mut ours =
        site.config(json!({"cniVersion": null, "name": null, "policy": null, "ipam": null, "type": "tortie-ipam"}));
    ours = merged(&ours, ipam);
    merged(&json!({"cniVersion": "1.0.0", "name": plugin["type"], "ipam": ours}), plugin)
}

fn bridge_ptp_and_macvlan_take_their_addresses_from_us(store: Datastore) {
    let site = Site::new(store);
    let plugins = [
        json!({"type": "bridge", "isGateway": true}),
        json!({"type": "ptp"}),
        json!({"type": "macvlan", "master": "eth0"}),
    ];
    for (number, plugin) in plugins.into_iter().enumerate() {
        let config =
            under(&site, plugin, json!({"subnet": format!("10.{number}.0.0/24"), "routes": [{"dst": "0.0.0.0/0"}]}));
        let pods = [site.node.sandbox(), site.node.sandbox()];
        let ips = pods.each_ref().map(|pod| site.node.cnitool("add", &config, pod).run().ip());
        assert_eq!(pods[0].addresses("eth0"), [format!("10.{number}.0.2/24")]);
        assert!(pods[0].routes().contains(&format!("default via 10.{number}.0.1 dev eth0")));
        assert!(pods[0].pings(ips[1]), "{config}");
        assert_eq!(site.objects().booked(), ips);
        for pod in &pods {
            site.node.cnitool("check", &config, pod).run().ok();
            site.node.cnitool("del", &config, pod).run().ok();
        }
        site.assert_clean();
    }
}

fn two_nodes_with_one_macvlan_config_share_no_address(store: Datastore) {
    let site = Site::new(store);
    let config = under(&site, json!({"type": "macvlan", "master": "eth0"}), json!({"subnet": "10.1.0.0/29"}));
    let nodes = [site.node.clone(), site.add_node("node-b")];
    let pods: Vec<_> = nodes.iter().cycle().take(5).map(|node| (node, node.sandbox())).collect();
    let ips = at_once(&pods, |(node, pod)| node.add(&config, pod).ip());
    assert_eq!(sorted(ips.clone()), [2, 3, 4, 5, 6].map(|host| ip(&format!("10.1.0.{host}"))));
    assert!(pods[0].1.pings(ips[1]));
}

#[test]
fn the_result_is_host_locals_in_every_version() {
    let site = Site::new(Datastore::Local);
    site.node.write("/run/resolv.conf", "nameserver 192.0.2.53\n");
    let ipam = json!({"routes": [{"dst": "0.0.0.0/0"}, {"dst": "fd00:9::/64", "gw": "fd00:244::9"}], "resolvConf": "/run/resolv.conf"});
    for version in ["0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"] {
        let [ours, theirs] = ["tortie-ipam", "host-local"].map(|plugin| {
            let config = site.dual_stack(json!({"cniVersion": version, "type": plugin, "ipam": ipam}));
            site.node.add(&merged(&config, json!({"ipam": {"type": plugin}})), &site.node.sandbox()).ok()
        });
        assert_eq!(ours, theirs);
    }
}

#[test]
fn without_a_subnet_an_address_has_the_pools_prefix_and_no_gateway() {
    let site = Site::new(Datastore::Local);
    site.objects().put_pool("pool", json!({"cidr": "10.1.0.0/16"}));
    let result = site.add(&site.config(json!({"type": "tortie-ipam"})), "web").ok();
    let entry = &result["ips"][0];
    assert!(entry["address"].as_str().unwrap().ends_with("/16") && entry["gateway"].is_null(), "{result}");
}

#[test]
fn with_no_host_link_to_go_by_only_gc_or_a_reboot_takes_an_address_back() {
    let site = Site::new(Datastore::Local);
    let range = json!({"rangeStart": "10.244.0.8", "rangeEnd": "10.244.0.9"});
    let (node, config) = (&site.node, site.ipv4(json!({"type": "tortie-ipam", "ipam": range})));
    let [listed, unlisted] = [node.sandbox(), node.sandbox()];
    let ips = [&listed, &unlisted].map(|pod| node.add(&config, pod).ip());
    unlisted.destroy();
    node.add(&config, &node.sandbox()).fails(11, &[]);
    node.gc(&config, &[&listed]).ok();
    assert_eq!(site.objects().booked(), ips[..1]);
    node.reboot();
    assert_eq!(node.add(&config, &node.sandbox()).ips(), site.objects().booked());
}
