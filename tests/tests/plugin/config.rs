//! Configs as people write them, and configs that are wrong.

use crate::fixtures::*;

#[test]
fn an_untidy_config_gives_the_same_result_as_the_clean_one() {
    let outcome_of = |write: &dyn Fn(String, String) -> String| {
        let site = Site::new(Datastore::Etcd);
        site.objects().put_pool("six", json!({"cidr": SUBNET6}));
        site.objects().put_pool("four", json!({"cidr": SUBNET}));
        let (pod, dead) = (site.pod("web"), site.hub().unused_port());
        let text = write(dead.to_string(), site.etcd().address(0).to_string());
        let result = site.node.call("ADD", &site.config(json!({}))).pod(&pod).input(text).run().ok();
        let node = site.objects().allocations()[0].owner["node"].clone();
        (result["ips"].clone(), pod.link("eth0").unwrap()["mtu"].take(), pod.sysctl("ipv4/ip_forward"), node)
    };
    let clean = outcome_of(&|dead, live| {
        let config = json!({
            "cniVersion": "1.0.0", "name": "pods", "type": "tortie", "nodename": "rack-1", "mtu": 1400,
            "datastore_type": "etcdv3", "etcd_endpoints": format!("http://{dead},http://{live}"),
            "container_settings": {"allow_ip_forwarding": true},
            "ipam": {"type": "tortie-ipam", "assign_ipv6": "true", "ipv4_pools": ["10.244.0.0/24"], "ipv6_pools": ["six", "six"]},
        });
        config.to_string()
    });
    let untidy = outcome_of(&|dead, live| {
        let config = json!({
            "CNIVersion": "1.0.0", "Name": "pods", "type": "tortie", "NodeName": " rack-1 ", "MTU": "1400",
            "datastore_type": " etcdv3", "ETCD_ENDPOINTS": format!(" {dead} , {live},"), "etcd_key_file": "", "policy": null,
            "Container_Settings": {"allow_ip_forwarding": "true"},
            "IPAM": {"Type": "tortie-ipam", "assign_ipv6": true, "ipv4_pools": [" 10.244.0.9/24"], "ipv6_pools": "six, six"},
        });
        format!("\u{feff}{config:#}\n").replace('\n', "\r\n")
    });
    assert_eq!(untidy, clean);
    assert_eq!((clean.1, clean.2.as_str(), clean.3), (json!(1400), "1", json!("rack-1")));
}

#[test]
fn host_bits_in_a_subnet_make_no_difference() {
    let site = Site::new(Datastore::Local);
    assert_eq!(site.add(&site.ipv4(json!({"ipam": {"subnet": "10.244.0.77/24"}})), "web").ip(), ip("10.244.0.2"));
    assert_eq!(site.objects().specs(Kind::Pool)[0]["cidr"], SUBNET);
}

#[test]
fn two_spellings_of_a_key_must_agree() {
    let site = Site::new(Datastore::Local);
    site.add(&site.ipv4(json!({"mtu": 1400, "MTU": 1300})), "web").fails(7, &["mtu", "MTU"]);
    site.add(&site.ipv4(json!({"mtu": 1400, "MTU": 1400})), "web").ok();
}

#[test]
fn a_wrong_value_is_code_7_and_its_key_is_named() {
    let site = Site::new(Datastore::Local);
    let etcd = format!("http://{}", site.hub().unused_port());
    for (patch, key) in [
        (json!({"name": null}), "name"),
        (json!({"name": "../pods"}), "name"),
        (json!({"name": "n".repeat(256)}), "name"),
        (json!({"ipam": null}), "ipam"),
        (json!({"ipam": "tortie-ipam"}), "ipam"),
        (json!({"ipam": {"assign_ipv6": "yes please"}}), "assign_ipv6"),
        (json!({"mtu": "large"}), "mtu"),
        (json!({"mtu": -1}), "mtu"),
        (json!({"mtu": 70000}), "mtu"),
        (json!({"state_dir": "relative"}), "state_dir"),
        (json!({"datastore_type": null}), "datastore_type"),
        (json!({"datastore_type": "etcdv2"}), "etcdv2"),
        (json!({"datastore_type": "locl"}), "locl"),
        (json!({"datastore_type": "etcdv3"}), "etcd_endpoints"),
        (
            json!({"datastore_type": "etcdv3", "etcd_endpoints": etcd, "etcd_discovery_srv": "etcd.test"}),
            "etcd_discovery_srv",
        ),
        (json!({"datastore_type": "kubernetes"}), "kubeconfig"),
        (json!({"policy_setup_timeout_seconds": -1}), "policy_setup_timeout_seconds"),
        (json!({"runtimeConfig": {"ips": ["ten"]}}), "ips"),
        (json!({"runtimeConfig": {"mac": "02:00"}}), "mac"),
    ] {
        site.add(&site.ipv4(patch), "web").fails(7, &[key]);
    }
    site.assert_clean();
}

#[test]
fn a_key_that_cannot_be_honoured_is_refused_by_name_and_a_harmless_one_is_not() {
    let site = Site::new(Datastore::Local);
    for (patch, key) in [
        (json!({"dataplane_options": {"type": "grpc", "socket": "/run/none.sock"}}), "dataplane_options"),
        (json!({"args": {"org.apache.mesos": {"network_info": {"name": "pods"}}}}), "org.apache.mesos"),
        (json!({"windows_use_single_network": true}), "windows_use_single_network"),
        (json!({"ipMasq": true}), "ipMasq"),
    ] {
        site.add(&site.ipv4(patch), "web").fails(2, &[key]);
    }
    site.assert_clean();
    let harmless = json!({"mode": "vxlan", "vxlan_vni": 4096, "windows_use_single_network": false, "ipMasq": false, "qps": 5, "burst": 10});
    let added = site.add(&site.ipv4(harmless), "web");
    assert_eq!((added.ip(), added.stderr.as_str()), (ip("10.244.0.2"), ""));
}

#[test]
fn a_near_miss_of_a_key_gets_a_warning_and_a_strangers_key_does_not() {
    let site = Site::new(Datastore::Local);
    let added = site.add(&site.ipv4(json!({"log_levl": "info", "vendorKey": 1, "ipam": {"asign_ipv6": true}})), "web");
    added.ok();
    for text in [added.stderr, log(&site.node)] {
        assert!(["log_levl", "log_level", "asign_ipv6", "assign_ipv6"].iter().all(|key| text.contains(key)), "{text}");
        assert!(!text.contains("vendorKey"), "{text}");
    }
}

#[test]
fn state_dir_holds_everything_but_the_log_and_the_lock_file_can_be_moved() {
    let site = Site::new(Datastore::Local);
    let config = site.ipv4(json!({"state_dir": "/var/lib/else where"}));
    site.add(&config, "a").ok();
    assert_eq!(site.node.run("ls /var/lib /run"), "/run:\nnetns\n\n/var/lib:\nboot_id\nelse where\n");
    site.add(&merged(&config, json!({"ipam_lock_file": "/run/locks/ipam"})), "b").ok();
    assert!(site.node.path("/run/locks/ipam").exists());
}

#[test]
fn the_datastore_type_follows_from_the_other_keys() {
    for store in [Datastore::Etcd, Datastore::Kubernetes] {
        let site = Site::in_kubernetes(store);
        assert_eq!(site.add(&site.ipv4(json!({"datastore_type": null})), "web").ips(), site.objects().booked());
    }
}
