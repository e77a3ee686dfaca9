//! Routes between nodes, in each mode.

use std::io::Write;
use std::net::IpAddr;

use serde_json::json;
use tortie_tests::{Datastore, Inspect, Kind, Site, Subnet, addresses_of, merged, wait_until};

use crate::routed::{Member, Routed, wait_for_mesh, wait_for_ping, way_to};

#[track_caller]
fn wait_for_ways(from: &Member, to: &Member, links: [&str; 2]) {
    let ways = || to.addresses.iter().map(|address| way_to(&from.node, *address)).collect::<Vec<_>>();
    wait_until(&format!("routes by {links:?}"), || ways() == links);
}

#[test]
fn pods_reach_each_other_as_the_pools_go_through_each_mode() {
    let routed = Routed::new(json!({}));
    let (own, near, far) =
        (routed.member("own", Subnet::Near), routed.member("near", Subnet::Near), routed.member("far", Subnet::Far));
    let (tunnels, direct) = (["vxlan.tortie", "vxlan-v6.tortie"], ["eth0", "eth0"]);
    wait_for_mesh(&[&own, &near, &far]);
    wait_for_ways(&own, &near, tunnels);
    assert_eq!(own.pod.link("eth0").unwrap()["mtu"], 1430);
    for (pod_address, node_address) in far.addresses.iter().zip(addresses_of(&near.node)) {
        wait_for_ping(&*own.node, *pod_address, 1430);
        // Without NAT it arrives by the uplink, and the answer goes by the tunnel.
        wait_for_ping(&own.pod, node_address, 1430);
    }

    routed.set_pools(json!({"vxlanMode": "CrossSubnet"}));
    wait_for_ways(&own, &near, direct);
    wait_for_ways(&own, &far, tunnels);
    wait_for_mesh(&[&own, &near, &far]);

    routed.set_pools(json!({"vxlanMode": "Never"}));
    wait_until("the tunnels to go", || {
        [&own, &near, &far].iter().all(|it| tunnels.iter().all(|name| it.node.link(name).is_none()))
    });
    wait_for_mesh(&[&own, &near]);
    wait_until("the tunnels' addresses to be freed", || routed.objects().booked().len() == 6);
    assert_eq!(own.node.read("/var/lib/tortie/mtu"), "1500");

    routed.set_pools(json!({}));
    wait_for_ways(&own, &near, tunnels);
    wait_for_mesh(&[&own, &near, &far]);
}

#[test]
fn borrowed_addresses_are_routed_to_the_borrower_until_they_are_freed() {
    let routed = Routed::without_pools();
    for (name, cidr) in [("four", "10.244.0.0/26"), ("six", "fd00:244::/122")] {
        routed.objects().put_pool(name, json!({"cidr": cidr, "vxlanMode": "CrossSubnet"}));
    }
    let (owner, near, far) =
        (routed.member("owner", Subnet::Near), routed.member("near", Subnet::Near), routed.member("far", Subnet::Far));
    assert_eq!(routed.objects().list(Kind::Block).len(), 2);
    wait_for_mesh(&[&owner, &near, &far]);
    far.addresses.iter().for_each(|address| wait_for_ping(&*near.node, *address, 1430));

    far.node.del(&routed.config(), &far.pod).ok();
    wait_for_ways(&owner, &far, ["", ""]);
    wait_for_ways(&near, &far, ["eth0", "eth0"]);
}

#[test]
fn a_node_set_up_as_calico_does_it_exchanges_vxlan_with_ours() {
    let routed = Routed::new(json!({}));
    let felix = json!({"kind": "FelixConfiguration", "metadata": {"name": "default"}, "spec": {"vxlanVNI": 1, "vxlanPort": 8472}});
    routed.etcd.put("/calico/resources/v3/projectcalico.org/felixconfigurations/default", felix.to_string());
    let (ours, theirs) = (routed.member("node1", Subnet::Near), routed.node("worker-2.example.com", Subnet::Far));
    let config = merged(&routed.config(), json!({"require_mtu_file": false, "mtu": 1430}));
    let (pod, tunnel_holder) = (theirs.sandbox(), theirs.sandbox());
    let (addresses, tunnel) = (theirs.add(&config, &pod).ips(), theirs.add(&config, &tunnel_holder).ips());
    theirs.del(&config, &tunnel_holder).ok();

    let ([own_v4, own_v6], [their_v4, their_v6]) = (addresses_of(&ours.node), addresses_of(&theirs));
    let spec = json!({
        "bgp": {"ipv4Address": format!("{their_v4}/24"), "ipv6Address": format!("{their_v6}/64")},
        "ipv4VXLANTunnelAddr": tunnel[0], "ipv6VXLANTunnelAddr": tunnel[1], "vxlanTunnelMACAddrV6": "8a:11:22:33:44:55",
    });
    routed.objects().put(Kind::Node, theirs.name(), spec);
    let published = routed.published("node1");
    assert_eq!(published["bgp"], json!({"ipv4Address": format!("{own_v4}/24"), "ipv6Address": format!("{own_v6}/64")}));
    let sides = [
        ("vxlan.calico", "66:dc:72:3e:44:45", their_v4, "66:f9:37:c3:7e:94", own_v4, &published["ipv4VXLANTunnelAddr"]),
        (
            "vxlan-v6.calico",
            "8a:11:22:33:44:55",
            their_v6,
            "66:0f:35:f2:60:df",
            own_v6,
            &published["ipv6VXLANTunnelAddr"],
        ),
    ];
    theirs.run("cd /proc/sys/net; echo 1 >ipv4/ip_forward; echo 1 >ipv6/conf/all/forwarding");
    for (index, (link, mac, local, our_mac, remote, gateway)) in sides.into_iter().enumerate() {
        let (gateway, our_pod) = (gateway.as_str().unwrap(), ours.addresses[index]);
        theirs.run(&format!(
            "ip link add {link} address {mac} up type vxlan id 1 dstport 8472 local {local} dev eth0 nolearning
             ip address add {} dev {link}
             ip neighbour add {gateway} lladdr {our_mac} dev {link} nud permanent
             bridge fdb add {our_mac} dev {link} dst {remote} self permanent
             ip route add {our_pod} via {gateway} dev {link} onlink",
            tunnel[index]
        ));
        wait_for_ping(&pod, our_pod, 1430);
        wait_for_ping(&ours.pod, addresses[index], 1430);
    }
}

#[test]
fn nodes_pod_cidrs_are_routed_on_either_datastore() {
    for datastore in [Datastore::Etcd, Datastore::Kubernetes] {
        let site = Site::in_kubernetes(datastore);
        let config =
            site.config(json!({"cniVersion": "1.0.0", "ipam": {"type": "host-local", "subnet": "usePodCidr"}}));
        let variables = [("USE_POD_CIDR", "true"), ("CALICO_IPV4POOL_CIDR", "10.244.0.0/16"), ("TORTIE_POLICY", "off")];
        let member = |(number, node): (u8, tortie_tests::Node)| {
            let cidr = format!("10.244.{number}.0/24");
            let object = json!({"metadata": {"name": node.name()}, "spec": {"podCIDR": cidr, "podCIDRs": [cidr]}});
            site.api().apply("/api/v1/nodes", &object);
            let (agent, pod) = (site.agent(&node, &variables), site.pod_on(&node, &format!("pod-{number}"), json!({})));
            Member { addresses: node.add(&config, &pod).ips(), agent, pod, node }
        };
        let [first, second] = [(1, site.node.clone()), (2, site.add_node("node-b"))].map(member);
        assert_eq!(second.addresses, ["10.244.2.2".parse::<IpAddr>().unwrap()]);
        wait_for_mesh(&[&first, &second]);
        assert_eq!(second.node.addresses("vxlan.tortie"), ["10.244.2.0/32"]);
        assert!(site.objects().booked().is_empty());
    }
}

#[test]
fn a_mode_that_the_kernel_lacks_is_explained_and_spares_the_other_pools() {
    let routed = Routed::new(json!({}));
    let (first, second) = (routed.member("first", Subnet::Near), routed.member("second", Subnet::Far));
    if first.node.run("ip link add probe type ipip local 192.0.2.1 2>/dev/null && echo has || true").contains("has") {
        return std::io::stderr().write_all(b"SKIPPED: this kernel has IPIP, so it cannot be found lacking\n").unwrap();
    }
    routed.objects().put_pool("wrapped", json!({"cidr": "10.245.0.0/16", "ipipMode": "Always"}));
    first.agent.wait_for_problem(&["IPIP, which this kernel lacks", "load the ipip module"]);
    wait_for_mesh(&[&first, &second]);
}

#[test]
fn the_pool_of_another_plugins_link_is_neither_routed_nor_refused() {
    let routed = Routed::new(json!({}));
    let mut member = routed.member("own", Subnet::Near);
    let routes = member.node.routes();
    let ipam = json!({"subnet": "198.18.0.0/24", "rangeStart": "198.18.0.200", "assign_ipv6": null});
    let config = merged(&routed.config(), json!({"name": "lan", "type": "macvlan", "master": "eth0", "ipam": ipam}));
    let pod = member.node.sandbox();
    let address = member.node.add(&config, &pod).ip();
    member.agent = {
        drop(member.agent);
        routed.start(&member.node, &[])
    };
    member.agent.wait_until_ready();
    assert_eq!(member.node.routes(), routes);
    wait_for_ping(&routed.network.router, address, 1500);
}
