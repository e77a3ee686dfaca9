//! The veth pair, its routes and its sysctls.

use crate::fixtures::*;

const GATEWAY6: &str = "fe80::ecee:eeff:feee:eeee";

on_each_store!(a_second_add_is_an_error_that_leaves_the_first_working);

#[test]
fn a_pod_is_wired_as_calico_wires_it() {
    let site = Site::new(Datastore::Local);
    let (node, pod) = (&site.node, site.pod("nginx"));
    let ips = node.add(&site.dual_stack(json!({})), &pod).ips();
    assert_eq!(pod.addresses("eth0"), [format!("{}/32", ips[0]), format!("{}/128", ips[1])]);
    assert_eq!(pod.routes(), [DEFAULT_ROUTES[0], DEFAULT_ROUTES[1], &format!("default via {GATEWAY6} dev eth0")]);
    assert_eq!(node.routes(), ips.iter().map(|ip| format!("{ip} dev {NGINX_LINK}")).collect::<Vec<_>>());
    assert_eq!(node.link(NGINX_LINK).unwrap()["address"], "ee:ee:ee:ee:ee:ee");
    assert_eq!(node.addresses(NGINX_LINK), [""; 0]);
    for (path, value) in [
        ("ipv4/conf/*/route_localnet", "1"),
        ("ipv4/conf/*/proxy_arp", "1"),
        ("ipv4/conf/*/forwarding", "1"),
        ("ipv4/neigh/*/proxy_delay", "0"),
        ("ipv6/conf/*/accept_dad", "0"),
        ("ipv6/conf/*/accept_ra", "0"),
        ("ipv6/conf/*/proxy_ndp", "1"),
        ("ipv6/conf/*/forwarding", "1"),
    ] {
        assert_eq!(node.sysctl(&path.replace('*', NGINX_LINK)), value, "{path}");
    }
    assert_eq!(node.sysctl("ipv4/conf/eth0/proxy_arp"), "0");
}

#[test]
fn both_families_work_the_moment_add_returns_on_a_host_with_no_default_route() {
    let site = Site::new(Datastore::Local);
    let config = site.dual_stack(json!({}));
    let peer = site.add(&config, "peer").ips();
    for round in 0..5 {
        let pod = site.pod(&format!("web-{round}"));
        let own = site.node.add(&config, &pod).ips();
        // A tentative address cannot be bound.
        pod.enter(|| std::net::UdpSocket::bind((own[1], 0))).unwrap();
        assert!(pod.pings(peer[1]) && pod.pings(peer[0]) && pod.pings(site.node.address().into()));
        assert!(site.node.pings(own[0]));
        for gateway in ["169.254.1.1", GATEWAY6] {
            let neighbour = &pod.ip(&format!("neighbour show to {gateway}"))[0];
            assert_eq!(
                (&neighbour["lladdr"], &neighbour["state"]),
                (&json!("ee:ee:ee:ee:ee:ee"), &json!(["PERMANENT"]))
            );
        }
    }
}

#[test]
fn an_ipv6_only_pod_has_nothing_of_ipv4_even_where_ipv6_is_off_by_default() {
    let site = Site::new(Datastore::Local);
    let (config, pod) = (site.config(json!({"ipam": {"subnet": SUBNET6}})), site.pod("web"));
    site.node.run("echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6");
    pod.sh("echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6");
    let address = site.node.add(&config, &pod).ip();
    assert_eq!(pod.addresses("eth0"), [format!("{address}/128")]);
    assert_eq!(pod.routes(), [format!("default via {GATEWAY6} dev eth0")]);
    assert!(pod.pings(site.add(&config, "peer").ip()));
}

#[test]
fn forwarding_in_the_pod_is_off_unless_allowed() {
    let site = Site::new(Datastore::Local);
    for (allowed, before, after) in [(Value::Null, 1, "0"), (json!(true), 0, "1")] {
        let pod = site.node.sandbox();
        pod.sh(&format!("cd /proc/sys/net; echo {before} | tee ipv4/ip_forward ipv6/conf/all/forwarding"));
        site.node.add(&site.dual_stack(json!({"container_settings": {"allow_ip_forwarding": allowed}})), &pod).ok();
        assert_eq!([pod.sysctl("ipv4/ip_forward"), pod.sysctl("ipv6/conf/all/forwarding")], [after; 2]);
    }
}

#[test]
fn both_ends_have_num_queues_queues() {
    let site = Site::new(Datastore::Local);
    for (asked, made) in [(Value::Null, 1), (json!(0), 1), (json!(4), 4)] {
        let pod = site.node.sandbox();
        let result = site.node.add(&site.ipv4(json!({"num_queues": asked})), &pod).ok();
        for link in [pod.link("eth0"), site.node.link(host_link(&result))].map(Option::unwrap) {
            assert_eq!([&link["num_rx_queues"], &link["num_tx_queues"]], [made; 2]);
        }
    }
    site.add(&site.ipv4(json!({"num_queues": 4097})), "web").fails(7, &["num_queues"]);
}

#[test]
fn a_pod_may_have_several_attachments_of_which_eth0_has_calicos_name() {
    let site = Site::new(Datastore::Local);
    let (config, eth0) = (site.dual_stack(json!({})), site.pod("nginx"));
    let other_network = site.config(json!({"name": "storage", "ipam": {"subnet": "10.9.0.0/24"}}));
    let attachments =
        [(&config, eth0.clone()), (&config, eth0.interface("eth1")), (&other_network, eth0.interface("net1"))];
    let added = attachments.each_ref().map(|(config, pod)| site.node.add(config, pod));
    assert_eq!(host_link(&added[0].ok()), NGINX_LINK);
    assert_eq!(site.node.pod_links().len(), 3);
    assert_eq!(site.objects().booked(), sorted(added.iter().flat_map(Outcome::ips)));
    assert_eq!(eth0.ip("route get 198.18.0.1")[0]["dev"], "eth0");
    for ((config, pod), added) in attachments.iter().zip(&added) {
        site.node.check(config, pod, &added.ok()).ok();
        assert!(site.node.pings(added.ips()[0]), "{}", pod.ifname);
    }
    for (config, pod) in &attachments {
        site.node.del(config, pod).ok();
    }
    site.assert_clean();
}

#[test]
fn container_ids_that_share_a_prefix_do_not_collide() {
    let site = Site::new(Datastore::Local);
    let config = site.ipv4(json!({}));
    let pods = ["cnitool-77ab12cd", "cnitool-77ab12ce"].map(|id| site.node.sandbox().with_id(id));
    let ips = pods.each_ref().map(|pod| site.node.add(&config, pod).ip());
    assert!(pods[0].pings(ips[1]));
    site.node.del(&config, &pods[1]).ok();
    assert!(site.node.pings(ips[0]));
}

fn a_second_add_is_an_error_that_leaves_the_first_working(store: Datastore) {
    let site = Site::new(store);
    let (config, pod) = (site.ipv4(json!({})), site.pod("web"));
    let first = site.node.add(&config, &pod);
    site.node.add(&config, &pod).fails(100, &["eth0"]);
    assert_eq!(site.objects().booked(), first.ips());
    assert!(site.node.pings(first.ip()));
    site.node.check(&config, &pod, &first.ok()).ok();
    site.node.del(&config, &pod).ok();
    site.assert_clean();
}

#[test]
fn configured_routes_replace_the_default_unless_it_is_asked_for() {
    let site = Site::new(Datastore::Local);
    let routes = json!([{"dst": "10.96.0.7/12", "gw": "10.244.0.9"}, {"dst": "fd00:96::/64"}]);
    let service = "10.96.0.0/12 via 169.254.1.1 dev eth0";
    for (include, expected) in
        [(false, vec![service, DEFAULT_ROUTES[0]]), (true, vec![service, DEFAULT_ROUTES[0], DEFAULT_ROUTES[1]])]
    {
        let pod = site.pod(&format!("web-{include}"));
        site.node.add(&site.ipv4(json!({"include_default_routes": include, "ipam": {"routes": routes}})), &pod).ok();
        assert_eq!(pod.routes(), expected);
    }
}

#[test]
fn the_mac_comes_from_the_capability_then_args_then_cni_args() {
    let site = Site::new(Datastore::Local);
    let (args, capability) = (json!({"cni": {"mac": "02:00:00:00:00:0B"}}), json!({"mac": "02:00:00:00:00:0a"}));
    for (patch, mac) in [
        (json!({"runtimeConfig": capability, "args": args}), "02:00:00:00:00:0a"),
        (json!({"args": args}), "02:00:00:00:00:0b"),
        (json!({}), "02:00:00:00:00:0c"),
    ] {
        let pod = site.node.sandbox();
        let result = site.node.call("ADD", &site.ipv4(patch)).pod(&pod).cni_arg("MAC=02:00:00:00:00:0c").run().ok();
        assert_eq!([&pod.link("eth0").unwrap()["address"], &result["interfaces"][1]["mac"]], [mac; 2]);
    }
}

#[test]
fn a_pods_only_interface_has_the_default_routes_whatever_its_name() {
    let site = Site::new(Datastore::Local);
    let (config, pod) = (site.dual_stack(json!({})), site.pod("web").interface("net.1"));
    site.node.add(&config, &pod).ok();
    assert!(site.add(&config, "peer").ips().into_iter().all(|peer| pod.pings(peer)));
}

#[test]
fn a_pod_still_finds_its_gateways_after_losing_its_neighbour_entries() {
    let site = Site::new(Datastore::Local);
    let (config, pod) = (site.dual_stack(json!({})), site.pod("web"));
    site.node.add(&config, &pod).ok();
    pod.sh(&format!("ip neighbour delete 169.254.1.1 dev eth0; ip neighbour delete {GATEWAY6} dev eth0"));
    for peer in site.add(&config, "peer").ips() {
        assert!(pod.pings(peer), "{peer}");
    }
}

#[test]
fn of_several_adds_of_one_attachment_at_once_exactly_one_succeeds() {
    let site = Site::new(Datastore::Local);
    let (config, pod) = (site.ipv4(json!({})), site.pod("web"));
    let (won, lost): (Vec<_>, Vec<_>) =
        at_once(&[(); 6], |()| site.node.add(&config, &pod)).into_iter().partition(|add| add.status.success());
    assert_eq!(won.len(), 1, "{lost:?}");
    assert_eq!(site.objects().booked(), won[0].ips());
    assert!(site.node.pings(won[0].ip()));
}
