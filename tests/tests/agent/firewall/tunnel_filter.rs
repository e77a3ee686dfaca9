use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use tortie_nftables::conntrack::{self, Filter};
use tortie_tests::{Agent, Inspect, wait_until};

use super::scene::{Scene, ips_of};
use super::witness::Witness;

const PORT: u16 = 4789;
const OUR_VNI: u32 = 4096;

/// A VXLAN packet's payload: one byte for port 7 of a pod, from a made-up pod.
fn frame(vni: u32, mac: &str, to: IpAddr, byte: u8) -> Vec<u8> {
    let IpAddr::V4(to) = to else { panic!("{to} is not IPv4") };
    let mut ip = [&[0x45, 0, 0, 29, 0, 0, 0, 0, 64, 17, 0, 0, 10, 244, 255, 9][..], &to.octets()].concat();
    let sum: u32 = ip.chunks(2).map(|pair| u32::from(pair[0]) << 8 | u32::from(pair[1])).sum();
    ip[10..12].copy_from_slice(&(!((sum >> 16) + (sum & 0xffff)) as u16).to_be_bytes());
    let mac: Vec<_> = mac.split(':').map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect();
    [
        &[8, 0, 0, 0][..],
        &(vni << 8).to_be_bytes(),
        &mac,
        &[2, 0, 0, 0, 0, 9, 8, 0],
        &ip,
        &[0, 7, 0, 7, 0, 9, 0, 0, byte],
    ]
    .concat()
}

fn send(payload: &[u8], to: SocketAddr) {
    let any: IpAddr = if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    UdpSocket::bind((any, 0)).unwrap().send_to(payload, to).unwrap();
}

#[test]
fn only_nodes_and_listed_peers_can_send_tunnel_packets_and_none_is_tracked() {
    let mut scene = Scene::new(2);
    let (hub, [a, b]) = (scene.site.hub(), [&scene.nodes[0], &scene.nodes[1]]);
    let (far, near, target) = (scene.pod(0, "far"), scene.pod(1, "near"), scene.pod(1, "target"));
    far.wait_to_reach(&target);
    for node in [a, b] {
        let flows = node.block_on(async || conntrack::list(vec![Filter::All]).await.unwrap());
        let is_outer = |flow: &&conntrack::Flow| flow.original.destination.port() == PORT;
        assert!(!flows.is_empty() && flows.iter().find(is_outer).is_none(), "{flows:?}");
    }

    let second: IpAddr = "198.18.200.1".parse().unwrap();
    b.run(&format!(
        "ip address add {second}/16 dev eth0; for f in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 >$f; done"
    ));
    // What a Service whose endpoint is the tunnel's port would do.
    b.run(&format!(
        "nft 'add table ip service; add chain ip service c {{ type nat hook prerouting priority -100; }};
              add rule ip service c udp dport 999 dnat to {}:{PORT}'",
        b.address()
    ));
    let inbox = target.pod.enter(|| UdpSocket::bind("0.0.0.0:7").unwrap());
    inbox.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    let next = || {
        let mut byte = [0];
        inbox.recv(&mut byte).map(|_| byte[0]).unwrap()
    };
    let packet = |to: IpAddr, byte| {
        let link = b.link(if to.is_ipv4() { "vxlan.tortie" } else { "vxlan-v6.tortie" }).unwrap();
        frame(OUR_VNI, link["address"].as_str().unwrap(), target.ips[0], byte)
    };
    let drops = |agents: &[Agent]| {
        agents.iter().map(|it| it.metric("tortie_firewall_tunnel_drops_total", &[]).unwrap()).sum::<f64>()
    };
    let tunnel_address = b.addresses("vxlan.tortie")[0].trim_end_matches("/32").parse().unwrap();
    let [v4, v6] = ips_of(b);
    let mut expected = drops(&scene.agents);
    for (to, port) in [(v4, PORT), (v6, PORT), (second, PORT), (v4, 999), (tunnel_address, PORT)] {
        let (payload, to) = (packet(to, 1), SocketAddr::new(to, port));
        near.pod.enter(|| send(&payload, to));
        far.pod.enter(|| send(&payload, to));
        expected += 2.0;
        if to.ip() != tunnel_address {
            hub.enter(|| send(&payload, to));
            expected += 1.0;
        }
        wait_until(&format!("{expected} drops, after those to {to}"), || drops(&scene.agents) == expected);
    }
    for to in [v4, v6] {
        a.enter(|| send(&packet(to, 2), (to, PORT).into()));
        assert_eq!(next(), 2, "from a node");
    }

    // Another overlay on the port, and the port on a host that is no node, are none of our business.
    let _outside = hub.enter(|| Witness::start(PORT));
    assert_eq!(far.pod.enter(|| super::witness::seen_by(ips_of(hub)[0], PORT)), ips_of(a)[0]);
    hub.enter(|| send(&frame(7, "02:00:00:00:00:01", v4, 3), (v4, PORT).into()));
    let command = scene.site.agent_command(b, &[("TORTIE_TUNNEL_PEERS", "192.0.2.1, 198.18.0.0/31")]);
    scene.agents.pop();
    scene.agents.push(Agent::start(b, command));
    scene.agents[1].wait_until_ready();
    hub.enter(|| send(&packet(v4, 4), (v4, PORT).into()));
    assert_eq!((next(), drops(&scene.agents)), (4, expected));
}
