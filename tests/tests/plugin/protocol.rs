//! The CNI specification: versions, result shapes and error codes.

use crate::fixtures::*;

on_each_store!(cnitool_adds_checks_and_deletes_dual_stack_pods);

const VERSIONS: [&str; 7] = ["0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"];

fn cnitool_adds_checks_and_deletes_dual_stack_pods(store: Datastore) {
    let site = Site::new(store);
    let (node, config) = (&site.node, site.dual_stack(json!({})));
    let pods = [node.sandbox(), site.pod("web")];
    node.cnitool("status", &config, &pods[0]).run().ok();
    let addresses = pods.each_ref().map(|pod| node.cnitool("add", &config, pod).run().ips());
    assert_eq!(site.objects().booked(), sorted(addresses.concat()));
    for (pod, peer) in pods.iter().zip(addresses.iter().rev()) {
        assert_in(peer[0], SUBNET);
        assert_in(peer[1], SUBNET6);
        assert!(pod.pings(peer[0]) && pod.pings(peer[1]), "{peer:?}");
        node.cnitool("check", &config, pod).run().ok();
    }
    for pod in &pods {
        node.cnitool("del", &config, pod).run().ok();
        assert_eq!(pod.links(), [""; 0]);
    }
    site.assert_clean();
}

#[test]
fn every_name_lists_every_version() {
    let host = Host::new("host");
    for name in ["tortie", "tortie-ipam", "calico", "calico-ipam"] {
        let reply = Call::bare(&host, name).env("CNI_COMMAND", "VERSION").input(r#"{"cniVersion":"1.0.0"}"#).run().ok();
        assert_eq!(reply, json!({"cniVersion": "1.0.0", "supportedVersions": VERSIONS}), "{name}");
    }
}

#[test]
fn results_before_0_3_have_ip4_and_ip6() {
    let site = Site::new(Datastore::Local);
    for (asked, answered) in [(json!("0.1.0"), "0.1.0"), (json!("0.2.0"), "0.2.0"), (Value::Null, "0.2.0")] {
        let (config, pod) = (site.dual_stack(json!({"cniVersion": asked})), site.node.sandbox());
        let result = site.node.add(&config, &pod).ok();
        assert_eq!(result["cniVersion"], answered);
        assert_eq!(json!([result["ip4"]["ip"], result["ip6"]["ip"]]), json!(pod.addresses("eth0")));
        assert_eq!([&result["ips"], &result["interfaces"], &result["routes"]], [&Value::Null; 3]);
        site.node.del(&config, &pod).ok();
    }
    site.assert_clean();
}

#[test]
fn results_from_0_3_describe_both_links_and_name_the_family_until_1_0() {
    let site = Site::new(Datastore::Local);
    for version in &VERSIONS[2..] {
        let (config, pod) = (site.dual_stack(json!({"cniVersion": version, "mtu": 1400})), site.node.sandbox());
        let result = site.node.add(&config, &pod).ok();
        assert_eq!(result["cniVersion"], *version);
        let (outer, inner) = (&result["interfaces"][0], &result["interfaces"][1]);
        assert_eq!((json!([outer["name"]]), &outer["sandbox"]), (json!(site.node.pod_links()), &Value::Null));
        assert_eq!((&inner["name"], &inner["sandbox"]), (&json!("eth0"), &json!(pod.netns)));
        assert_eq!(inner["mac"], pod.link("eth0").unwrap()["address"]);
        if *version != "1.0.0" {
            assert_eq!(inner["mtu"], if *version == "1.1.0" { json!(1400) } else { Value::Null }, "{version}");
        }
        assert_eq!(result["ips"].as_array().unwrap().len(), 2);
        for ((entry, address), family) in
            result["ips"].as_array().unwrap().iter().zip(pod.addresses("eth0")).zip(["4", "6"])
        {
            assert_eq!((&entry["address"], &entry["interface"]), (&json!(address), &json!(1)));
            assert_eq!(entry["version"].as_str(), version.starts_with('0').then_some(family), "{version}");
        }
        assert_eq!(site.node.del(&config, &pod).ok(), Value::Null);
    }
    site.assert_clean();
}

#[test]
fn an_earlier_plugins_result_is_kept_and_added_to() {
    let site = Site::new(Datastore::Local);
    let pod = site.node.sandbox();
    let loopback = site.node.add(&json!({"cniVersion": "1.1.0", "name": "pods", "type": "loopback"}), &pod).ok();
    let result = site.node.add(&site.ipv4(json!({"prevResult": loopback})), &pod).ok();
    assert_eq!((&result["interfaces"][0], &result["ips"][0]), (&loopback["interfaces"][0], &loopback["ips"][0]));
    let ours = result["ips"].as_array().unwrap().last().unwrap();
    assert_eq!(ours["address"], pod.addresses("eth0")[0]);
    assert_eq!(result["interfaces"][ours["interface"].as_u64().unwrap() as usize]["name"], "eth0");
    site.node.check(&site.ipv4(json!({})), &pod, &result).ok();
}

#[test]
fn a_version_that_is_unknown_or_too_old_for_the_verb_is_code_1() {
    let site = Site::new(Datastore::Local);
    let pod = site.node.sandbox();
    for (verb, version) in [("ADD", "9.9.9"), ("ADD", "one"), ("CHECK", "0.3.1"), ("GC", "1.0.0"), ("STATUS", "1.0.0")]
    {
        site.node.call(verb, &site.ipv4(json!({"cniVersion": version}))).pod(&pod).run().fails(1, &[version]);
    }
    site.assert_clean();
}

#[test]
fn a_missing_or_wrong_variable_is_code_4_and_is_named() {
    let site = Site::new(Datastore::Local);
    let add = site.node.call("ADD", &site.ipv4(json!({}))).pod(&site.node.sandbox());
    for name in ["CNI_COMMAND", "CNI_CONTAINERID", "CNI_NETNS", "CNI_IFNAME"] {
        add.clone().without(name).run().fails(4, &[name]);
    }
    let too_long = "a".repeat(256);
    for (name, value) in [
        ("CNI_COMMAND", "MOVE"),
        ("CNI_CONTAINERID", "../up"),
        ("CNI_CONTAINERID", "two words"),
        ("CNI_CONTAINERID", &too_long),
        ("CNI_IFNAME", "sixteen-letters0"),
        ("CNI_IFNAME", "eth%d"),
        ("CNI_IFNAME", "a/b"),
        ("CNI_IFNAME", ".."),
        ("CNI_ARGS", "K8S_POD_NAME"),
        ("CNI_ARGS", "IP=ten"),
        ("CNI_ARGS", "MAC=zz"),
    ] {
        add.clone().env(name, value).run().fails(4, &[name]);
    }
    site.assert_clean();
}

#[test]
fn the_longest_names_work() {
    let site = Site::new(Datastore::Local);
    let config = site.ipv4(json!({"name": "n".repeat(255)}));
    let pod = site.node.sandbox().with_id(&"c".repeat(255)).interface("fifteen-letters");
    let result = site.node.add(&config, &pod).ok();
    site.node.check(&config, &pod, &result).ok();
    site.node.del(&config, &pod).ok();
    site.assert_clean();
}

#[test]
fn a_netns_that_is_missing_or_a_plain_file_or_the_hosts_own_is_refused() {
    let site = Site::new(Datastore::Local);
    let add = site.node.call("ADD", &site.ipv4(json!({}))).pod(&site.node.sandbox().interface("net0"));
    add.clone().env("CNI_NETNS", "/run/netns/gone").run().fails(3, &["/run/netns/gone"]);
    site.node.write("/run/plain", "");
    for path in ["/run/plain", "/proc/self/ns/net"] {
        let (_, message) = add.clone().env("CNI_NETNS", path).run().error();
        assert!(message.contains(path), "{message}");
    }
    site.assert_clean();
}

#[test]
fn input_that_is_not_a_json_object_is_code_6() {
    let site = Site::new(Datastore::Local);
    let add = site.node.call("ADD", &site.ipv4(json!({}))).pod(&site.node.sandbox());
    for input in [&b""[..], b"{", b"[]", b"\xff\xfe{\0}\0", b"{} {}", &[b'['; 100_000]] {
        add.clone().input(input).run().fails(6, &[]);
    }
}

#[test]
fn a_config_may_be_1_mib_and_a_longer_one_is_refused_without_waiting_for_its_end() {
    let site = Site::new(Datastore::Local);
    let config = site.ipv4(json!({}));
    let add = site.node.call("ADD", &config).pod(&site.node.sandbox());
    let padded = |length: usize| config.to_string() + &" ".repeat(length - config.to_string().len());
    add.clone().input(padded((1 << 20) + 1)).run().fails(6, &["1 MiB"]);
    add.clone().program("/bin/sh").arg("-c").arg(r#"yes ' ' | "$CNI_PATH/tortie""#).run().fails(6, &["1 MiB"]);
    add.input(padded(1 << 20)).run().ok();
}

#[test]
fn an_error_is_in_the_configs_version() {
    let site = Site::new(Datastore::Local);
    let outcome = site.add(&site.config(json!({"cniVersion": "0.4.0"})), "web");
    outcome.fails(11, &["pool"]);
    assert_eq!(serde_json::from_str::<Value>(&outcome.stdout).unwrap()["cniVersion"], "0.4.0");
}
