//! What the agent does to its host, and takes off it again.

use std::fs;

use serde_json::json;
use tortie_tests::{Agent, Inspect, Subnet, run, wait_until};

use crate::routed::{Routed, wait_for_mesh};

#[test]
fn a_pod_that_comes_before_the_agent_is_told_to_retry_and_then_gets_the_tunnels_mtu() {
    let routed = Routed::without_pools();
    let node = routed.node("own", Subnet::Near);
    node.run("ip link set eth0 mtu 1400");
    let pod = node.sandbox();
    node.add(&routed.config(), &pod).fails(11, &["MTU", "agent"]);

    let _agent =
        routed.start(&node, &[("CALICO_IPV4POOL_CIDR", "10.244.0.0/16"), ("CALICO_IPV6POOL_CIDR", "fd00:244::/56")]);
    wait_until("a pod", || node.add(&routed.config(), &pod).status.success());
    assert_eq!(pod.link("eth0").unwrap()["mtu"], 1330);
    node.run("ip link set eth0 mtu 1500");
    wait_until("the uplink's new MTU", || node.read("/var/lib/tortie/mtu") == "1430");
}

#[test]
fn forwarding_is_turned_on_without_losing_a_route_that_a_router_advertised() {
    let routed = Routed::new(json!({}));
    let node = routed.node("own", Subnet::Near);
    node.run("ip -6 route delete default");
    let has_learnt_route = || node.ip("-6 route show default").iter().any(|route| route["protocol"] == "ra");
    wait_until("the advertised route", || {
        routed.network.router.enter(advertise_router);
        has_learnt_route()
    });
    routed.start(&node, &[]).wait_until_ready();
    assert_eq!([node.sysctl("ipv4/ip_forward"), node.sysctl("ipv6/conf/all/forwarding")], ["1", "1"]);
    assert!(has_learnt_route());
}

fn advertise_router() {
    use std::os::fd::AsRawFd;

    use nix::sys::socket::{
        AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, SockaddrIn6, sendto, setsockopt, socket, sockopt,
    };
    let socket = socket(AddressFamily::Inet6, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::IcmpV6).unwrap();
    setsockopt(&socket, sockopt::Ipv6MulticastHops, &255).unwrap();
    let link = nix::net::if_::if_nametoindex("near").unwrap();
    let all_nodes = SockaddrIn6::from(std::net::SocketAddrV6::new("ff02::1".parse().unwrap(), 0, 0, link));
    let for_half_an_hour = [134, 0, 0, 0, 64, 0, 0x07, 0x08, 0, 0, 0, 0, 0, 0, 0, 0];
    let _ = sendto(socket.as_raw_fd(), &for_half_an_hour, &all_nodes, MsgFlags::empty());
}

#[test]
fn checksum_offload_can_be_turned_off_and_on_under_running_pods() {
    let routed = Routed::new(json!({}));
    let (mut own, far) = (routed.member("own", Subnet::Near), routed.member("far", Subnet::Far));
    for setting in ["off", "on"] {
        own.agent = {
            drop(own.agent);
            routed.start(&own.node, &[("TORTIE_TUNNEL_CHECKSUM_OFFLOAD", setting)])
        };
        own.agent.wait_until_ready();
        for link in ["vxlan.tortie", "vxlan-v6.tortie"] {
            assert!(
                run(own.node.command("ethtool").args(["-k", link])).contains(&format!("tx-checksumming: {setting}"))
            );
        }
        wait_for_mesh(&[&own, &far]);
    }
}

#[test]
fn another_programs_vxlan_link_is_named_and_left_alone() {
    let routed = Routed::new(json!({}));
    let node = routed.node("own", Subnet::Near);
    node.run("ip link add vxlan.calico up type vxlan id 4096 dstport 4789 nolearning");
    let mut agent = routed.start(&node, &[]);
    agent.wait_for_problem(&["another VXLAN link has VNI 4096 on port 4789", "TORTIE_ROUTING=false"]);
    node.run("ip link delete vxlan.calico");
    agent.wait_until_ready();
}

#[test]
fn uninstall_twice_leaves_only_what_is_not_ours() {
    let routed = Routed::new(json!({"vxlanMode": "CrossSubnet", "natOutgoing": true}));
    let (node, _near) = (routed.node("own", Subnet::Near), routed.member("near", Subnet::Near));
    let folder = node.path(Agent::HOST_ROOT).join("etc/NetworkManager/conf.d");
    fs::create_dir_all(&folder).unwrap();
    node.run("ip route add 192.0.2.0/24 dev eth0 metric 2048; nft add table inet theirs");
    let state =
        || (node.routes(), node.run("ip -brief link; nft list ruleset"), fs::read_dir(&folder).unwrap().count());
    let before = state();

    let mut agent = routed.start(&node, &[]);
    agent.wait_until_ready();
    assert!(fs::read_to_string(folder.join("tortie.conf")).unwrap().contains("interface-name:cali*"));
    assert_ne!(node.routes(), before.0);
    drop(agent);
    for _ in 0..2 {
        run(Agent::command(&node).arg("uninstall"));
        assert_eq!(state(), before);
        assert!(!node.path("/var/lib/tortie/mtu").exists());
    }
}

#[test]
fn an_mtu_file_that_calico_left_does_not_stand_in_for_our_agents() {
    let routed = Routed::new(json!({}));
    let node = routed.node("own", Subnet::Near);
    node.write("/var/lib/calico/mtu", "1500");
    let config = tortie_tests::merged(&routed.config(), json!({"capabilities": {"portMappings": true}}));
    node.add(&config, &node.sandbox()).fails(11, &["/var/lib/tortie/mtu"]);
}

#[test]
fn a_node_whose_address_is_on_loopback_takes_the_mtu_of_its_default_route() {
    let routed = Routed::new(json!({"vxlanMode": "Never"}));
    let node = routed.node("own", Subnet::Near);
    node.run("ip link set eth0 mtu 1400; ip address add 192.0.2.9/32 dev lo; ip address add 2001:db8:9::9 dev lo");
    routed.start(&node, &[("IP", "192.0.2.9"), ("IP6", "2001:db8:9::9")]).wait_until_ready();
    assert_eq!(node.read("/var/lib/tortie/mtu"), "1400");
}

#[test]
fn pools_that_a_node_cannot_use_do_not_keep_its_pods_from_starting() {
    let routed = Routed::new(json!({}));
    let (node, objects) = (routed.node("own", Subnet::Near), routed.objects());
    node.run("ip -6 address flush dev eth0 scope global");
    objects.put_pool("four", json!({"cidr": "10.244.0.0/16"}));
    objects.put_pool("rack", json!({"cidr": "10.245.0.0/16", "vxlanMode": "Always", "nodeSelector": "rack == '2'"}));
    let mut agent = routed.start(&node, &[]);
    agent.wait_for_problem(&["need this node's IPv6 address"]);
    wait_until("an MTU with room for IPv6", || {
        fs::read(node.path("/var/lib/tortie/mtu")).is_ok_and(|mtu| mtu == b"1430")
    });
    objects.put_pool("six", json!({"cidr": "fd00:244::/56", "vxlanMode": "Always", "disabled": true}));
    agent.wait_until_ready();
    assert_eq!(node.read("/var/lib/tortie/mtu"), "1450");
    assert!(agent.log().contains("no pool gives vxlan.tortie an address"));
}
