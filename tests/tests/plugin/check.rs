//! CHECK looks at the kernel and the datastore.

use crate::fixtures::*;

on_each_store!(check_fails_once_the_allocation_is_gone);

/// Breaks one new pod with each shell line, in which LINK, IP4 and IP6 are the pod's.
fn assert_noticed(lines: &[&str], run: impl Fn(&Node, &Pod, &str)) {
    let site = Site::new(Datastore::Local);
    let config = site.dual_stack(json!({"mtu": 1400}));
    for line in lines {
        let pod = site.node.sandbox();
        let added = site.node.add(&config, &pod);
        let (result, ips) = (added.ok(), added.ips());
        assert_eq!(site.node.check(&config, &pod, &result).ok(), Value::Null);
        let line = line
            .replace("LINK", host_link(&result))
            .replace("IP4", &ips[0].to_string())
            .replace("IP6", &ips[1].to_string());
        run(&site.node, &pod, &line);
        let checked = site.node.check(&config, &pod, &result);
        assert!(!checked.status.success(), "CHECK missed: {line}");
        checked.fails(103, &[]);
        site.node.del(&config, &pod).ok();
    }
    site.assert_clean();
}

#[test]
fn check_notices_damage_in_the_pod() {
    let lines = [
        "ip link delete eth0",
        "ip link set eth0 down",
        "ip link set eth0 address 02:00:00:00:00:99",
        "ip address delete IP4/32 dev eth0",
        "ip address delete IP6/128 dev eth0",
        "ip -4 route delete default",
        "ip -6 route delete default",
    ];
    assert_noticed(&lines, |_, pod, line| drop(pod.sh(line)));
}

#[test]
fn check_notices_damage_on_the_host() {
    let lines =
        ["ip link set LINK down", "ip route delete IP4", "ip route delete IP6", "ip route replace IP4 dev eth0"];
    assert_noticed(&lines, |node, _, line| drop(node.run(line)));
}

fn check_fails_once_the_allocation_is_gone(store: Datastore) {
    let site = Site::new(store);
    let (config, pod) = (site.ipv4(json!({})), site.pod("web"));
    let empty = site.objects().backup();
    let added = site.node.add(&config, &pod);
    site.node.check(&config, &pod, &added.ok()).ok();
    site.objects().restore(&empty);
    site.node.check(&config, &pod, &added.ok()).fails(103, &[&added.ip().to_string()]);
}

#[test]
fn check_fails_for_another_pods_result_and_for_an_unknown_attachment() {
    let site = Site::new(Datastore::Local);
    let (config, pod) = (site.ipv4(json!({})), site.pod("web"));
    let mut result = site.node.add(&config, &pod).ok();
    let unknown = site.node.sandbox();
    site.node.call("CHECK", &config).pod(&unknown).run().fails(3, &[&unknown.container_id]);
    site.node.check(&config, &unknown, &result).fails(103, &["eth0"]);
    result["ips"][0]["address"] = json!("10.244.0.200/32");
    site.node.check(&config, &pod, &result).fails(103, &["10.244.0.200"]);
}

#[test]
fn check_allows_what_a_later_plugin_adds() {
    let site = Site::new(Datastore::Local);
    let (config, pod) = (site.ipv4(json!({})), site.pod("web"));
    let result = site.node.add(&config, &pod).ok();
    pod.sh("ip address add 192.0.2.9/32 dev eth0; ip route add 192.0.2.0/24 dev eth0");
    site.node.check(&config, &pod, &result).ok();
}
