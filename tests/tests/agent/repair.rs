//! What others break is put right, and what works is left alone.

use nix::sys::signal::Signal;
use serde_json::json;
use tortie_tests::{Inspect, SteadyPing, Subnet, addresses_of, run, wait_until};

use crate::routed::{Member, Routed, wait_for_mesh};

/// All that the agent keeps in the kernel's links and tables, and that does not change by itself.
fn state(member: &Member) -> String {
    member.node.run(
        "{ ip route; ip -6 route | grep -v fe80::/64; ip neighbour show nud permanent; bridge fdb | grep dst
           ip -brief address | grep tortie | sed 's/ fe80.*//; s/ *$//'; ip -brief link | grep tortie; cat /var/lib/tortie/mtu
           cd /proc/sys/net; cat ipv4/ip_forward ipv6/conf/all/forwarding /sys/class/net/*.tortie/mtu
         } 2>&1 | sort",
    )
}

#[test]
fn each_kind_of_damage_is_repaired() {
    let routed = Routed::new(json!({}));
    let (own, far) = (routed.member("own", Subnet::Near), routed.member("far", Subnet::Far));
    wait_for_mesh(&[&own, &far]);
    own.node.run("ip route add 10.244.255.0/24 dev eth0");
    let healthy = state(&own);
    for damage in [
        "ip route flush protocol 116; ip -6 route flush protocol 116",
        "ip route replace blackhole $(ip route show dev vxlan.tortie | cut -d' ' -f1) metric 2048",
        "ip route add 10.244.254.0/26 dev eth0 protocol 116 metric 2048",
        "ip link delete vxlan.tortie; ip link delete vxlan-v6.tortie",
        "ip link set vxlan.tortie address 02:00:00:00:00:99",
        "ip link set vxlan.tortie down; ip link set vxlan-v6.tortie down",
        "ip link set vxlan.tortie mtu 1000; ip link set vxlan-v6.tortie mtu 1000",
        "ip address flush dev vxlan.tortie; ip address add 10.9.9.9/32 dev vxlan.tortie",
        "ip neighbour flush dev vxlan.tortie nud all; ip neighbour flush dev vxlan-v6.tortie nud all",
        "bridge fdb delete $(bridge fdb show dev vxlan.tortie | cut -d' ' -f1) dev vxlan.tortie self",
        "echo 0 >/proc/sys/net/ipv4/ip_forward; echo 0 >/proc/sys/net/ipv6/conf/all/forwarding; rm /var/lib/tortie/mtu",
    ] {
        let Member { agent, .. } = &own;
        // Frozen, so that the damage is seen to be damage.
        run(std::process::Command::new("kill").args(["-STOP", &agent.pid().to_string()]));
        own.node.run(damage);
        assert_ne!(state(&own), healthy, "{damage}");
        run(std::process::Command::new("kill").args(["-CONT", &agent.pid().to_string()]));
        wait_until(&format!("repair after `{damage}`"), || state(&own) == healthy);
    }
    wait_for_mesh(&[&own, &far]);
    assert!(own.agent.metric("tortie_routing_repairs_total", &[]).unwrap() > 0.0);
}

#[test]
fn no_ping_is_lost_to_a_frozen_or_restarted_agent_or_a_datastore_outage() {
    let routed = Routed::new(json!({}));
    let (mut own, far) = (routed.member("own", Subnet::Near), routed.member("far", Subnet::Far));
    wait_for_mesh(&[&own, &far]);
    let healthy = state(&own);
    let pings: Vec<_> = far.addresses.iter().map(|address| SteadyPing::start(&own.node, &own.pod, *address)).collect();

    own.agent.signal(Signal::SIGSTOP);
    pings[0].let_pass(20);
    own.agent.signal(Signal::SIGCONT);
    own.agent.signal(Signal::SIGTERM);
    wait_until("the agent to stop", || own.agent.exit_status().inspect(|status| assert!(status.success())).is_some());
    routed.etcd.stop();
    own.agent = routed.start(&own.node, &[]);
    own.agent.wait_for_problem(&["datastore: ", "etcd"]);
    far.agent.wait_for_problem(&["datastore: ", "etcd"]);
    assert!(far.agent.metric("tortie_sync_lag_seconds", &[]).unwrap() > 0.0);
    assert_eq!(own.agent.get("/livez").unwrap().0, 200);
    routed.etcd.restart();
    own.agent.wait_until_ready();

    let block = routed.etcd.list("/calico/ipam/v2/assignment/ipv4/").into_iter();
    block.for_each(|(key, _)| routed.etcd.put(&key, "{"));
    wait_until("the corrupt blocks to be named", || own.agent.log().contains("is corrupt"));
    pings[0].let_pass(20);
    pings.iter().for_each(SteadyPing::assert_nothing_lost);
    assert_eq!(state(&own), healthy);
}

#[test]
fn routes_are_repaired_while_the_datastore_is_down() {
    let routed = Routed::new(json!({}));
    let (own, far) = (routed.member("own", Subnet::Near), routed.member("far", Subnet::Far));
    wait_for_mesh(&[&own, &far]);
    routed.etcd.stop();
    own.node.run("ip link delete vxlan.tortie; ip -6 route flush protocol 116");
    wait_for_mesh(&[&own, &far]);
}

fn readdress(member: &Member, [v4, v6]: [String; 2]) {
    member.node.run(&format!(
        "ip address flush dev eth0 scope global; ip address add {v4}/24 dev eth0; ip address add {v6}/64 dev eth0 nodad
         ip route replace default via 198.18.0.1; ip route replace default via 2001:db8::1; ip neighbour flush all"
    ));
}

#[test]
fn nodes_follow_a_changed_address_and_come_back_from_a_swap() {
    let routed = Routed::new(json!({}));
    let (mut first, mut second) = (routed.member("first", Subnet::Near), routed.member("second", Subnet::Near));
    let published = |name: &str| routed.published(name)["bgp"]["ipv4Address"].clone();
    let moved = ["198.18.0.77", "2001:db8::77"].map(str::to_owned);
    readdress(&first, moved.clone());
    wait_until("the new address", || published("first") == "198.18.0.77/24");
    wait_for_mesh(&[&first, &second]);

    [&mut first, &mut second].into_iter().for_each(|member| member.agent.signal(Signal::SIGKILL));
    readdress(&first, addresses_of(&second.node).map(|address| address.to_string()));
    readdress(&second, moved);
    routed.network.router.run("ip neighbour flush all");
    for member in [&mut first, &mut second] {
        member.agent = routed.start(&member.node, &[]);
        member.agent.wait_until_ready();
    }
    wait_for_mesh(&[&first, &second]);
    assert_eq!(published("second"), "198.18.0.77/24");
}

#[test]
fn a_docker_bridge_or_a_local_dns_address_does_not_become_the_nodes() {
    let routed = Routed::new(json!({}));
    let node = routed.node("own", Subnet::Near);
    for (round, method) in ["", "first-found"].into_iter().enumerate() {
        let mut agent = routed.start(&node, &[("IP_AUTODETECTION_METHOD", method)]);
        agent.wait_until_ready();
        for (link, address) in
            [("docker", "172.17.0.1/16"), ("nodelocaldns", "169.254.20.10/32"), ("mybridge", "192.0.2.1/24")]
        {
            node.run(&format!("ip link add {link}{round} up type bridge; ip address add {address} dev {link}{round}"));
        }
        // The repair shows that the agent has looked at the addresses again.
        node.run("ip link delete vxlan.tortie");
        wait_until("the tunnel", || node.link("vxlan.tortie").is_some());
        assert_eq!(node.link("vxlan.tortie").unwrap()["linkinfo"]["info_data"]["local"], node.address().to_string());
    }
}
