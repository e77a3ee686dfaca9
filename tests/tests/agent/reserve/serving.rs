use ipnetwork::IpNetwork;
use nix::sys::signal::Signal;
use tortie_tests::*;

use super::*;

on_shared_stores!(a_pod_takes_a_booked_address_and_the_agent_writes_the_rest);

fn a_pod_takes_a_booked_address_and_the_agent_writes_the_rest(datastore: Datastore) {
    let site = &Site::in_kubernetes(datastore);
    put_pool(site, "10.244.0.0/24");
    let (node, config) = (&site.node, &site.config(json!({"require_agent": true})));
    let mut agent = stocked_agent(site, config, &[]);
    let (before, served, pod) = (site.objects().reserved(), orders(&agent, "served"), site.pod("web"));
    let added = node.add(config, &pod);
    node.check(config, &pod, &added.ok()).ok();
    assert!(pod.pings(node.address().into()));
    assert_eq!(orders(&agent, "served"), served + 1);

    // Calico's collector frees an address that names a pod which does not have it, and spares one of an unknown type.
    let held = before.iter().find(|it| it.address == added.ip()).expect("an address of the reserve");
    assert_eq!((&held.owner["node"], &held.owner["pod"]), (&json!("node-a"), &Value::Null));
    wait_until_reconciled(site, &[(&pod, added.ip())]);
    let owner = &site.objects().allocations()[0].owner;
    assert_eq!((&owner["pod"], &owner["namespace"], &owner["type"]), (&json!("web"), &json!("default"), &Value::Null));
    node.check(config, &pod, &added.ok()).ok();

    node.del(config, &pod).ok();
    wait_until_reconciled(site, &[]);
    agent.signal(Signal::SIGTERM);
    wait_for("the agent to stop", || agent.exit_status());
    assert_eq!([node.pod_links(), node.records()].concat(), [""; 0]);
    assert_eq!((reserved(site), site.objects().list(Kind::Handle).len()), (Vec::new(), 0));
}

#[test]
fn the_reserve_grows_for_pods_that_wait_and_serves_them_all_at_once() {
    let site = &Site::in_kubernetes(Datastore::Etcd);
    put_pool(site, "10.244.0.0/22");
    let (config, agent) = (&site.config(json!({"require_agent": true})), start_agent(site, &[]));
    let pods: Vec<Pod> = (0..40).map(|number| site.pod(&format!("web-{number}"))).collect();
    wait_until_stocked(site, &agent, pods.len());
    let addresses = at_once(&pods, |pod| site.node.add(config, pod).ip());
    assert_eq!(orders(&agent, "served"), pods.len());
    wait_until_reconciled(site, &pods.iter().zip(addresses).collect::<Vec<_>>());
}

#[test]
fn annotations_and_selectors_give_what_they_give_without_an_agent() {
    let site = &Site::in_kubernetes(Datastore::Etcd);
    let pools = [
        ("a-elsewhere", "10.1.0.0/24", json!({"nodeSelector": "zone == 'far'"})),
        ("b-mall", "10.5.0.0/24", json!({"namespaceSelector": "team == 'mall'"})),
        ("b-shop", "10.2.0.0/24", json!({"namespaceSelector": "team == 'shop'"})),
        ("c-plain", "10.3.0.0/24", json!({})),
        ("d-gold", "10.4.0.0/24", json!({"assignmentMode": "Manual"})),
        ("e-six", "fd00:5::/120", json!({})),
    ];
    pools.iter().for_each(|(name, cidr, spec)| site.objects().put_pool(name, merged(spec, json!({"cidr": cidr}))));
    let annotated = |name: &str, value: &str| json!({"annotations": {format!("cni.projectcalico.org/{name}"): value}});
    for (name, metadata) in [
        ("shop", json!({"labels": {"team": "shop"}})),
        ("mall", json!({"labels": {"team": "mall"}})),
        ("bank", annotated("ipv4pools", r#"["d-gold"]"#)),
    ] {
        site.api().apply("/api/v1/namespaces", &json!({"metadata": merged(&metadata, json!({"name": name}))}));
    }
    site.node.run("ip address add 2001:db8::2/64 dev eth0 nodad");
    let (plain, config, agent) = (site.add_node("node-b"), site.config(json!({})), start_agent(site, &[]));
    let cases = [
        (json!({"namespace": "shop"}), "b-shop", true),
        (json!({}), "c-plain", true),
        // A block that the node has comes before a claim in an earlier pool.
        (json!({"namespace": "mall"}), "c-plain", true),
        (json!({"namespace": "bank"}), "d-gold", true),
        (merged(&annotated("ipv4pools", r#"["10.3.0.0/24"]"#), json!({"namespace": "bank"})), "c-plain", true),
        (annotated("ipFamilies", r#"["IPv4", "IPv6"]"#), "c-plain e-six", true),
        (annotated("hwAddr", "02:00:00:00:00:2a"), "c-plain 02:00:00:00:00:2a", true),
        (annotated("ipv4pools", r#"["missing"]"#), "missing", false),
        (annotated("ipv4pools", "d-gold"), "JSON array", false),
        (annotated("ipAddrs", r#"["10.9.0.1"]"#), "10.9.0.1", false),
    ];
    for (number, (metadata, expected, is_served)) in cases.into_iter().enumerate() {
        let served = orders(&agent, "served");
        let [through_agent, direct] = [&site.node, &plain].map(|node| {
            let pod = site.pod_on(node, &format!("{}-{number}", node.name()), json!({"metadata": metadata}));
            let outcome = node.add(&config, &pod);
            if !outcome.status.success() {
                return outcome.error().1;
            }
            let pool_of =
                |ip| pools.iter().find(|it| it.1.parse::<IpNetwork>().unwrap().contains(ip)).unwrap().0.to_owned();
            let mac =
                outcome.ok()["interfaces"][1]["mac"].as_str().filter(|mac| expected.ends_with(mac)).map(str::to_owned);
            outcome.ips().into_iter().map(pool_of).chain(mac).collect::<Vec<_>>().join(" ")
        });
        assert!(through_agent == direct && direct.contains(expected), "{metadata}: {through_agent} and {direct}");
        assert_eq!(orders(&agent, "served") - served, usize::from(is_served), "{metadata}");
    }
}

#[test]
fn a_reservation_a_disabled_pool_and_the_lock_all_apply_to_what_is_in_stock() {
    let site = &Site::new(Datastore::Etcd);
    put_pool(site, "10.244.0.0/24");
    let (node, config) = (&site.node, &site.config(json!({"datastore_timeout_seconds": 1})));
    let agent = stocked_agent(site, config, &[]);
    site.objects().put(Kind::Reservation, "kept", json!({"reservedCIDRs": ["10.244.0.0/25"]}));
    let is_clear = |address: &IpAddr| *address >= IpAddr::from([10, 244, 0, 128]);
    wait_until("the reserved addresses to go back", || reserved(site).iter().all(is_clear));
    assert!(is_clear(&node.add(config, &node.sandbox()).ip()));

    wait_until_stocked(site, &agent, SIZE / 2);
    site.objects().set_datastore_ready(false);
    wait_until("the agent to see the lock", || !node.add(config, &node.sandbox()).status.success());
    node.add(config, &node.sandbox()).fails(11, &["locked"]);
    assert!(orders(&agent, "closed") > 0);
    site.objects().set_datastore_ready(true);

    site.objects().put_pool("pool", json!({"cidr": "10.244.0.0/24", "blockSize": 28, "disabled": true}));
    wait_until("the reserve to go back", || reserved(site).is_empty());
    node.add(config, &node.sandbox()).error();
}

#[test]
fn a_config_with_another_node_name_or_a_longer_cooldown_goes_to_the_datastore() {
    let site = &Site::new(Datastore::Etcd);
    put_pool(site, "10.244.0.0/24");
    let agent = stocked_agent(site, &site.config(json!({})), &[]);
    for patch in [json!({"nodename": "node-z"}), json!({"ipam": {"cooldown_seconds": 3000}})] {
        let address = site.node.add(&site.config(patch), &site.node.sandbox()).ip();
        assert!(site.objects().booked().contains(&address));
    }
    assert_eq!(orders(&agent, "foreign"), 2);
}
