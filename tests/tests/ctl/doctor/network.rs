//! Faults in the kernel, and between the nodes.

use std::fs;

use serde_json::json;
use tortie_tests::{Inspect, merged, wait_until};

use super::scene::{Diagnosis, Pair, agent, entry, eventually};

#[test]
fn a_tunnel_port_that_is_dropped_on_the_way_is_told_from_a_node_that_is_down_and_from_a_narrow_path() {
    let pair = Pair::new(&[("FELIX_VXLANPORT", "4790")]);
    let healthy = eventually(|| pair.a.examine(), &[]);
    assert!(["agent", "routes", "tunnel", "mtu", "forwarding"].iter().all(|it| healthy.checks("passed").contains(*it)));
    let router = &pair.network.router;
    let drop_only = |packets: &str| {
        router.run(&format!(
            "nft 'flush ruleset; add table inet cloud; add chain inet cloud f {{ type filter hook forward priority 0; }}
                  add rule inet cloud f {packets} drop'"
        ))
    };

    drop_only("meta nfproto ipv4 udp dport 4790");
    let report = pair.a.examine();
    report.finds(&["tunnel"], &["node-b (198.18.1.3)", "not through vxlan.tortie", "allow UDP port 4790"]);
    assert!(!report.stdout.contains("vxlan-v6"));

    drop_only("meta l4proto { icmp, icmpv6 }");
    pair.a.examine().ends(0, &[]);

    drop_only("");
    let report = pair.a.examine();
    assert_eq!(report.ends(3, &["could not run"]).checks("unchecked"), ["tunnel".to_owned()].into());

    router.run("nft flush ruleset; ip link set port2 mtu 1400");
    pair.a
        .examine()
        .finds(&["mtu"], &["through vxlan.tortie, but those of 1450", "vxlan-v6.tortie, but those of 1430"]);
}

#[test]
fn an_mtu_that_does_not_fit_is_found_in_the_config_the_pods_and_the_tunnel() {
    let mut pair = Pair::new(&[]);
    pair.a.install(merged(&entry(&pair.etcd), json!({"mtu": 1500})));
    let (_pod, _) = pair.a.pod("big");
    pair.a.examine().finds(&["mtu"], &["config gives new pods an MTU of 1500, but only 1430", "default/big (1500)"]);

    pair.b.agent = None;
    pair.b.agent = Some(agent(&pair.b.node, &pair.etcd, &[("FELIX_VXLANMTU", "1480")]));
    wait_until("the new MTU", || pair.b.node.link("vxlan.tortie").unwrap()["mtu"] == 1480);
    eventually(|| pair.b.examine(), &["mtu"])
        .finds(&["mtu"], &["MTU of 1480, but the 1500 of eth0 leaves room for 1450"]);
}

#[test]
fn a_route_that_is_gone_or_overruled_is_found_whether_or_not_the_agent_runs() {
    let mut pair = Pair::new(&[]);
    let ((near, own), (_far, remote)) = (pair.a.pod("near"), pair.b.pod("far"));
    wait_until("the pods to reach each other", || near.pings(remote));
    let block = ipnetwork::IpNetwork::new(remote, 26).unwrap().network().to_string() + "/26";
    let node = pair.a.node.clone();

    node.run(&format!("ip route add {block} via 198.18.0.1"));
    pair.a.examine().finds(&["routes"], &[&format!("sends {block} (node node-b) out of eth0"), "ip route del"]);
    node.run(&format!("ip route del {block} via 198.18.0.1"));
    pair.a.examine().ends(0, &[]);

    pair.a.agent = None;
    pair.a.examine().finds(&["agent"], &["tortie-node is not listening"]);
    node.run(&format!("ip route del {block}; ip route del {own}"));
    let missing = [&format!("the route to {block} (node node-b) is missing")[..], &format!("own default/near ({own})")];
    pair.a.examine().finds(&["routes", "agent"], &missing);

    pair.etcd.put(
        "/calico/resources/v3/projectcalico.org/nodes/node-a",
        json!({"kind": "Node", "apiVersion": "projectcalico.org/v3", "metadata": {"name": "node-a"}}).to_string(),
    );
    pair.b.examine().finds(&["routes"], &["node \"node-a\" has published no address", "start the agent on node-a"]);
}

#[test]
fn a_firewall_that_drops_forwarded_packets_is_found_with_a_fix_that_works() {
    let mut pair = Pair::new(&[]);
    let ((near, _), (_far, remote)) = (pair.a.pod("near"), pair.b.pod("far"));
    wait_until("the pods to reach each other", || near.pings(remote));
    let node = pair.a.node.clone();
    let mend = |fix: String| node.run(fix.split_once("run: ").unwrap().1);

    node.run(
        "nft 'add table inet host; add chain inet host fwd1 { type filter hook forward priority 0; policy drop; }'",
    );
    mend(pair.a.examine().finds(&["forwarding"], &["the nftables chain inet host fwd1 blocks forwarded packets"]));
    assert!(near.pings(remote));
    pair.a.examine().ends(0, &[]);

    // A running agent would mend these two.
    pair.a.agent = None;
    node.run("iptables-nft -P FORWARD DROP");
    mend(pair.a.examine().finds(&["forwarding", "agent"], &["the FORWARD chain of iptables-nft"]));
    assert!(near.pings(remote));
    node.run("iptables-legacy -P FORWARD DROP");
    mend(pair.a.examine().finds(&["forwarding", "agent"], &["legacy"]));
    assert!(near.pings(remote));
    node.run("cd /proc/sys/net; echo 0 >ipv4/ip_forward; echo 0 >ipv6/conf/all/forwarding");
    let words = ["IPv4 forwarding is off", "net.ipv4.ip_forward=1", "IPv6 forwarding is off"];
    pair.a.examine().finds(&["forwarding", "agent"], &words);
}

#[test]
fn a_datastore_that_is_locked_or_cut_off_is_found_and_what_needs_it_is_left_unchecked() {
    let pair = Pair::new(&[]);
    let before = pair.etcd.list("/calico/ipam");
    eventually(|| pair.a.examine(), &[]);
    assert_eq!(pair.etcd.list("/calico/ipam"), before, "it changes nothing");

    let mut patient = pair.a;
    // With no agent, nothing else complains.
    patient.agent = None;
    fs::remove_file(patient.node.path("/var/lib/tortie/agent.sock")).unwrap();
    patient.install(pair.etcd.config());
    tortie_tests::Objects::Etcd(&pair.etcd).set_datastore_ready(false);
    patient.examine().finds(&["datastore"], &["is locked", "datastoreReady"]);

    pair.etcd.stop();
    let report = patient.doctor("-o json --request-timeout 500ms");
    report.finds(&["datastore"], &[&pair.etcd.address(0).to_string()]);
    assert!(["routes", "pool-space"].iter().all(|check| report.checks("unchecked").contains(*check)));
}

#[test]
fn another_plugin_that_still_runs_a_corrupt_object_and_a_silent_agent_are_found() {
    let mut pair = Pair::new(&[]);
    let node = pair.a.node.clone();
    // Only its name is looked at.
    node.run("cp /bin/sleep /var/lib/flanneld; ip link add flannel.1 type vxlan id 1 dstport 8472");
    let mut command = node.command("sh");
    command.args(["-c", "exec /var/lib/flanneld 600"]);
    let flanneld = node.spawn(command);
    wait_until("flanneld to be seen", || pair.a.examine().stdout.contains("flannel is still running"));
    drop(flanneld);
    node.run("ip link delete flannel.1");

    pair.a.agent = None;
    let socket = node.path("/var/lib/tortie/agent.sock");
    fs::remove_file(&socket).unwrap();
    let _deaf = node.enter(|| std::os::unix::net::UnixListener::bind("/var/lib/tortie/agent.sock").unwrap());
    pair.etcd.put("/calico/ipam/v2/assignment/ipv4/block/10.9.0.0-26", "{");
    let report = pair.a.doctor("-o json --request-timeout 3s");
    report.finds(&["agent", "datastore"], &["gave no answer"]);
    report.finds(&["datastore", "agent"], &["block 10.9.0.0/26 is corrupt"]);
}
