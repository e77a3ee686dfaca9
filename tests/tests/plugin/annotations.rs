//! The annotations that the plugin reads.

use crate::fixtures::*;

on_each_store!(pools_and_families_come_from_the_pod_then_the_namespace_then_the_config);

fn with_pools(store: Datastore) -> Site {
    let site = Site::in_kubernetes(store);
    for (number, name) in ["config", "namespace", "pod"].iter().enumerate() {
        site.objects().put_pool(name, json!({"cidr": format!("10.{number}.0.0/24")}));
        site.objects().put_pool(&format!("{name}6"), json!({"cidr": format!("fd00:{number}::/64")}));
    }
    site
}

fn pools_and_families_come_from_the_pod_then_the_namespace_then_the_config(store: Datastore) {
    let site = with_pools(store);
    let config = site.config(json!({"ipam": {"ipv4_pools": ["config"], "ipv6_pools": ["config6"]}}));
    let of_namespace = json!({"ipv4pools": ["namespace"], "ipv6pools": ["namespace6"], "ipFamilies": ["IPv4", "IPv6"]});
    site.api().apply(
        "/api/v1/namespaces",
        &json!({"metadata": {"name": "shop", "annotations": calico_annotations(of_namespace)}}),
    );
    for (name, namespace, annotations, pools) in [
        ("a", "default", json!({}), vec!["10.0.0.0/24"]),
        ("b", "default", json!({"ipv6pools": ["pod6"]}), vec!["10.0.0.0/24"]),
        ("c", "shop", json!({"ipv4pools": ""}), vec!["10.1.0.0/24", "fd00:1::/64"]),
        ("d", "shop", json!({"ipv4pools": ["10.2.0.0/24"]}), vec!["10.2.0.0/24", "fd00:1::/64"]),
        ("e", "shop", json!({"ipv6pools": ["pod6"], "ipFamilies": ["IPv6"]}), vec!["fd00:2::/64"]),
    ] {
        let pod = site.pod_on(
            &site.node,
            name,
            json!({"metadata": {"namespace": namespace, "annotations": calico_annotations(annotations)}}),
        );
        let ips = site.node.add(&config, &pod).ips();
        assert_eq!(ips.len(), pools.len(), "{name}: {ips:?}");
        ips.iter().zip(pools).for_each(|(address, pool)| assert_in(*address, pool));
    }
}

#[test]
fn ip_addrs_and_hw_addr_apply_to_eth0_alone() {
    let site = with_pools(Datastore::Kubernetes);
    let (config, mac) = (site.config(json!({})), "02:aa:bb:cc:dd:ee");
    let pod = site.annotated("web", json!({"ipAddrs": ["10.2.0.7", "fd00:1::7"], "hwAddr": mac}));
    let fixed = site.node.add(&config, &pod).ips();
    assert_eq!(fixed, [ip("10.2.0.7"), ip("fd00:1::7")]);
    assert_eq!(pod.link("eth0").unwrap()["address"], mac);
    assert_eq!((site.objects().booked(), site.node.routes().len()), (fixed, 2));

    assert_ne!(site.node.add(&config, &pod.interface("eth1")).ip(), ip("10.2.0.7"));
    assert_ne!(pod.link("eth1").unwrap()["address"], mac);
}

#[test]
fn ip_addrs_no_ipam_needs_its_flag_and_books_nothing() {
    let site = Site::new(Datastore::Kubernetes);
    let pod = site.annotated("web", json!({"ipAddrsNoIpam": ["10.9.0.7"]}));
    site.node.add(&site.config(json!({})), &pod).fails(7, &["ip_addrs_no_ipam"]);
    let config = site.config(json!({"feature_control": {"ip_addrs_no_ipam": true}}));
    let added = site.node.add(&config, &pod);
    assert_eq!((added.ip(), site.objects().booked()), (ip("10.9.0.7"), vec![]));
    assert!(site.node.pings(added.ip()));
    assert_eq!(site.annotations("web")["podIP"], "10.9.0.7/32");
    site.node.check(&config, &pod, &added.ok()).ok();
    site.node.del(&config, &pod).ok();
    site.assert_clean();
}

#[test]
fn floating_ips_and_source_prefixes_are_recorded_on_the_endpoint() {
    let site = Site::in_kubernetes(Datastore::Etcd);
    let pod = site.annotated("web", json!({"floatingIPs": ["192.0.2.80"], "allowedSourcePrefixes": ["192.0.2.0/28"]}));
    site.node.add(&site.ipv4(json!({})), &pod).fails(7, &["floating_ips"]);
    site.assert_clean();
    let address = site.node.add(&site.ipv4(json!({"feature_control": {"floating_ips": true}})), &pod).ip();
    let endpoint = &site.objects().specs(Kind::Endpoint)[0];
    assert_eq!(endpoint["ipNATs"], json!([{"internalIP": address, "externalIP": "192.0.2.80"}]));
    assert_eq!(endpoint["allowSpoofedSourcePrefixes"], json!(["192.0.2.0/28"]));
}

#[test]
fn a_malformed_annotation_fails_the_add_by_name() {
    let site = Site::in_kubernetes(Datastore::Local);
    let config = site.ipv4(json!({"feature_control": {"floating_ips": true, "ip_addrs_no_ipam": true}}));
    let cases = [
        json!({"ipv4pools": "[\"unclosed"}),
        json!({"ipv6pools": [6]}),
        json!({"ipFamilies": ["IPv5"]}),
        json!({"ipAddrs": ["10.244.0.300"]}),
        json!({"ipAddrs": ["10.244.0.7", "10.244.0.8"]}),
        json!({"ipAddrs": ["10.244.0.7"], "ipAddrsNoIpam": ["10.244.0.8"]}),
        json!({"floatingIPs": ["anywhere"]}),
        json!({"floatingIPs": ["2001:db8::1"]}),
        json!({"allowedSourcePrefixes": ["192.0.2.0/40"]}),
        json!({"hwAddr": "02:aa"}),
        json!({"hwAddr": "01:00:5e:00:00:01"}),
    ];
    for (number, annotations) in cases.into_iter().enumerate() {
        let name = annotations.as_object().unwrap().keys().next().unwrap().clone();
        site.node.add(&config, &site.annotated(&format!("web-{number}"), annotations)).fails(7, &[&name]);
    }
    site.assert_clean();
}

#[test]
fn annotations_apply_and_the_pod_must_exist_only_with_policy_type_k8s() {
    let site = Site::in_kubernetes(Datastore::Etcd);
    let (with, without) = (site.ipv4(json!({})), site.ipv4(json!({"policy": null})));
    let unknown = site.node.sandbox().named("default", "ghost");
    let (_, message) = site.node.add(&with, &unknown).error();
    assert!(message.contains("ghost"), "{message}");
    site.assert_clean();
    site.node.add(&without, &unknown).ok();
    assert_ne!(
        site.node.add(&without, &site.annotated("web", json!({"ipAddrs": ["10.244.0.77"]}))).ip(),
        ip("10.244.0.77")
    );
}

#[test]
fn ip_addrs_is_refused_with_another_ipam() {
    let site = Site::in_kubernetes(Datastore::Local);
    let pod = site.annotated("web", json!({"ipAddrs": ["10.244.0.77"]}));
    site.node.add(&site.ipv4(json!({"ipam": {"type": "host-local"}})), &pod).fails(7, &["ipAddrs"]);
}
