//! Our interface plugin with someone else's IPAM.

use std::path::PathBuf;

use crate::fixtures::*;

const RESULT: &str = r#"{"cniVersion": "1.1.0", "ips": [{"address": "10.9.0.5/24"}]}"#;

/// An IPAM plugin that notes each verb and its last config, and answers ADD with this shell text.
fn scripted(site: &Site, on_add: &str) -> (Value, PathBuf) {
    let folder = site.node.path("/var/lib");
    let script = format!(
        "#!/bin/sh\necho $CNI_COMMAND >>/run/verbs\ncat >/run/config\n[ $CNI_COMMAND != ADD ] || {{ {on_add}; }}\n"
    );
    write_executable(&folder.join("scripted"), &script);
    (site.config(json!({"ipam": {"type": "scripted"}})), folder)
}

fn leases(node: &Node) -> String {
    node.run("ls /var/lib/cni/networks/pods | grep -v -e lock -e last || true")
}

#[test]
fn host_local_books_the_addresses_and_its_routes_replace_the_default() {
    let site = Site::new(Datastore::Etcd);
    let (node, pod) = (&site.node, site.pod("web"));
    let config = site.dual_stack(json!({"ipam": {"type": "host-local", "routes": [{"dst": "198.18.0.0/16"}]}}));
    let added = node.add(&config, &pod);
    assert_eq!(pod.addresses("eth0"), ["10.244.0.2/32", "fd00:244::2/128"]);
    assert_eq!(pod.routes(), [DEFAULT_ROUTES[0], "198.18.0.0/16 via 169.254.1.1 dev eth0"]);
    assert!(pod.pings(node.address().into()));
    assert_eq!((leases(node).as_str(), site.objects().booked()), ("10.244.0.2\nfd00:244::2\n", vec![]));
    assert_eq!(site.objects().specs(Kind::Endpoint)[0]["ipNetworks"], json!(pod.addresses("eth0")));
    node.check(&config, &pod, &added.ok()).ok();
    node.del(&config, &pod).ok();
    assert_eq!(leases(node), "");
    site.assert_clean();
}

#[test]
fn a_delegates_old_result_shape_is_understood() {
    let site = Site::new(Datastore::Local);
    let result = site.add(&site.dual_stack(json!({"cniVersion": "0.2.0", "ipam": {"type": "host-local"}})), "web").ok();
    assert_eq!([&result["ip4"]["ip"], &result["ip6"]["ip"]], ["10.244.0.2/32", "fd00:244::2/128"]);
}

#[test]
fn another_ipams_routes_join_the_default_and_its_dns_is_returned() {
    let site = Site::new(Datastore::Local);
    let dns = json!({"nameservers": ["192.0.2.53"]});
    let ipam = json!({"type": "static", "addresses": [{"address": "10.9.0.5/24"}], "routes": [{"dst": "10.96.0.0/12"}], "dns": dns});
    let pod = site.pod("web");
    assert_eq!(site.node.add(&site.config(json!({"ipam": ipam})), &pod).ok()["dns"], dns);
    assert_eq!(pod.routes(), ["10.96.0.0/12 via 169.254.1.1 dev eth0", DEFAULT_ROUTES[0], DEFAULT_ROUTES[1]]);
}

#[test]
fn every_verb_and_unknown_key_reaches_the_delegate() {
    let site = Site::new(Datastore::Local);
    let (config, folder) = scripted(&site, &format!("echo '{RESULT}'"));
    let (node, pod) = (&site.node, site.pod("web"));
    let config = merged(&config, json!({"vendorKey": [1], "ipam": {"MixedCase": "kept"}}));
    let call = |verb, patch| node.call(verb, &merged(&config, patch)).pod(&pod).env("CNI_PATH", &folder).run().ok();
    let result = call("ADD", json!({}));
    assert_eq!(serde_json::from_str::<Value>(&node.read("/run/config")).unwrap(), config);
    call("CHECK", json!({"prevResult": result}));
    call("STATUS", json!({}));
    call("GC", json!({"cni.dev/valid-attachments": [{"containerID": pod.container_id, "ifname": "eth0"}]}));
    call("DEL", json!({}));
    assert_eq!(node.read("/run/verbs"), "ADD\nCHECK\nSTATUS\nGC\nDEL\n");
}

#[test]
fn a_delegates_failure_is_reported_and_followed_by_its_del() {
    for (on_add, code, mention) in [
        (r#"echo '{"cniVersion": "1.1.0", "code": 117, "msg": "no lease"}'; exit 1"#, 117, "no lease"),
        ("echo broken >&2; exit 3", 105, "scripted"),
        ("echo OK", 105, "scripted"),
        (r#"echo '{"cniVersion": "1.1.0", "ips": []}'"#, 105, "scripted"),
    ] {
        let site = Site::new(Datastore::Local);
        let (config, folder) = scripted(&site, on_add);
        site.node.call("ADD", &config).pod(&site.pod("web")).env("CNI_PATH", folder).run().fails(code, &[mention]);
        assert_eq!(site.node.read("/run/verbs"), "ADD\nDEL\n", "{on_add}");
        site.assert_clean();
    }
}

#[test]
fn a_delegate_that_is_missing_or_is_a_path_is_named() {
    let site = Site::new(Datastore::Local);
    site.add(&site.config(json!({"ipam": {"type": "absent"}})), "web")
        .fails(105, &["absent", plugin_dir().to_str().unwrap()]);
    let (_, message) = site.add(&site.ipv4(json!({"ipam": {"type": "./host-local"}})), "web").error();
    assert!(message.contains("./host-local"), "{message}");
    site.assert_clean();
}

#[test]
fn the_delegates_lease_is_returned_when_wiring_fails() {
    let site = Site::new(Datastore::Local);
    site.node.run("mount --bind -o ro /proc/sys/net /proc/sys/net");
    site.add(&site.ipv4(json!({"ipam": {"type": "host-local"}})), "web").fails(102, &[]);
    assert_eq!(leases(&site.node), "");
    site.assert_clean();
}

#[test]
fn our_own_ipam_needs_no_second_binary() {
    let site = Site::new(Datastore::Local);
    let call = site.node.call("ADD", &site.ipv4(json!({}))).pod(&site.pod("web"));
    assert_in(call.env("CNI_PATH", "/var/log").run().ip(), SUBNET);
}

#[test]
fn an_add_that_failed_on_the_delegates_config_leaves_nothing_once_that_is_corrected() {
    let site = Site::new(Datastore::Local);
    let config = |subnet| site.config(json!({"ipam": {"type": "host-local", "subnet": subnet}}));
    site.add(&config("10.244.0.5/24"), "web").fails(999, &["host bits"]);
    site.node.gc(&config("10.244.0.0/24"), &[]).ok();
    site.assert_clean();
}
