//! Each step leaves the world working for the next.

use std::net::{Ipv4Addr, UdpSocket};
use std::time::Duration;

use serde_json::{Value, json};
use tortie_tests::{Inspect, Kind, Objects, Subnet, merged, wait_for, wait_until};

use crate::world::{Member, World};

const TUNNEL: &str = "ipip.tortie";
const MTU: usize = 1480;

pub fn always_tunnels_every_packet(world: &World) {
    assert!(world.members.iter().all(|member| member.pod.link("eth0").unwrap()["mtu"] == MTU));
    wait_for_links(world, TUNNEL, TUNNEL);
    // The router has no route to pods, so nothing else could carry these.
    world.assert_all_connected(MTU);
}

/// The same host sends the same packet before and after it joins the cluster.
pub fn only_nodes_may_send_through_the_tunnel(world: &World) {
    let (target, stranger) = (&world.members[0], world.network.join("stranger", Subnet::Near));
    let (node, pod, disguise) = (target.node.address(), target.address, world.members[1].address);
    stranger.run(&format!(
        "ip link add by-hand up type ipip remote {node}
         ip address add {disguise}/32 dev by-hand; ip route add {pod} dev by-hand"
    ));
    let receiver = target.pod.enter(|| UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 9)).unwrap());
    receiver.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
    let sender = stranger.enter(|| UdpSocket::bind((disguise, 0)).unwrap());
    assert!(stranger.pings(node.into()));
    sender.send_to(b"s", (pod, 9)).unwrap();
    assert!(stranger.pings(node.into()));

    let _agent = world.start_agent(&stranger);
    let first = wait_for("a node's packet to arrive", || {
        let mut byte = [0];
        sender.send_to(b"n", (pod, 9)).unwrap();
        receiver.recv(&mut byte).ok().map(|_| byte)
    });
    assert_eq!(&first, b"n");
}

pub fn a_deleted_tunnel_comes_back(world: &World) {
    world.members[0].node.run(&format!("ip link delete {TUNNEL}"));
    world.members[2].node.run(&format!("ip link set {TUNNEL} down mtu 1200"));
    wait_for_links(world, TUNNEL, TUNNEL);
    world.assert_all_connected(MTU);
}

pub fn cross_subnet_tunnels_only_between_subnets(world: &World) {
    change_pool(world, json!({"ipipMode": "CrossSubnet"}));
    wait_for_links(world, "eth0", TUNNEL);
    world.assert_all_connected(MTU);
}

pub fn a_change_to_vxlan_removes_the_tunnel(world: &World) {
    change_pool(world, json!({"ipipMode": "Never", "vxlanMode": "Always"}));
    wait_for_links(world, "vxlan.tortie", "vxlan.tortie");
    wait_until("the tunnels to go", || world.members.iter().all(|member| member.node.link(TUNNEL).is_none()));
    world.assert_all_connected(1450);
}

fn wait_for_links(world: &World, to_neighbour: &str, to_far: &str) {
    let [near, neighbour, far] = &world.members[..] else { panic!("expected three nodes") };
    wait_until(&format!("routes by {to_neighbour} and {to_far}"), || {
        let goes = |a: &Member, b: &Member, link| a.link_to(b) == link && b.link_to(a) == link;
        goes(near, neighbour, to_neighbour) && goes(near, far, to_far) && goes(neighbour, far, to_far)
    });
}

fn change_pool(world: &World, patch: Value) {
    let objects = Objects::Etcd(&world.etcd);
    let pool = objects.list(Kind::Pool).into_values().next().unwrap();
    objects.put_pool(pool["metadata"]["name"].as_str().unwrap(), merged(&pool["spec"], patch));
}
