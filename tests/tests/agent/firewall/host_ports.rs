use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde_json::json;
use tortie_tests::probe::{Endpoint, Family, Fate, Flow, Protocol};
use tortie_tests::{Inspect, wait_until};

use super::scene::{Scene, ips_of, port};
use super::witness::{Witness, is_refused, seen_by};

const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

#[test]
fn a_host_port_answers_every_client_and_keeps_its_address_where_a_reply_can_find_it() {
    let scene = Scene::new(2);
    let (hub, node) = (scene.site.hub(), &scene.nodes[0]);
    let (near, far) = (scene.pod(0, "near"), scene.pod(1, "far"));
    near.wait_to_reach(&far);
    let web = scene.pod_with(0, "web", json!(["tcp", "udp", "sctp"].map(|protocol| port(protocol, 8080, ""))), None);
    for (family, host) in ips_of(node).into_iter().enumerate() {
        assert_eq!(hub.enter(|| seen_by(host, 8080)), ips_of(hub)[family]);
        assert_eq!(node.enter(|| seen_by(host, 8080)), host);
        assert_eq!(near.pod.enter(|| seen_by(host, 8080)), near.ips[family]);
        assert_eq!(far.pod.enter(|| seen_by(host, 8080)), ips_of(&scene.nodes[1])[family]);
        assert_ne!(web.pod.enter(|| seen_by(host, 8080)), web.ips[family], "hairpin");
        assert!(near.pod.enter(|| is_refused(ips_of(hub)[family], 8080)), "the same port of another host");

        let (from, to) = (Endpoint::host(hub, &ips_of(hub)), Endpoint::pod(&web.pod, &web.ips));
        let sctp =
            |port| Flow { from: &from, to: &to, protocol: Protocol::Sctp, dialled: (host, port).into() }.passes();
        assert_eq!([sctp(8080), sctp(8081)], [true, false]);
    }
    assert_eq!(scene.agents[0].metric("tortie_firewall_host_ports", &[]), Some(6.0));

    web.del();
    wait_until("the rules to go", || !node.run("nft list table inet tortie-hostports").contains("dnat"));
    assert!(hub.enter(|| is_refused(ips_of(node)[0], 8080)));
}

#[test]
fn a_port_bound_to_one_address_answers_only_there_and_loopback_stays_private() {
    let mut scene = Scene::new(1);
    let (hub, node) = (scene.site.hub(), &scene.nodes[0]);
    let ([v4, v6], second) = (ips_of(node), "198.18.200.1");
    node.run(&format!("ip address add {second}/16 dev eth0"));
    let bindings = [(1, second), (2, "127.0.0.1"), (3, "::"), (4, "")];
    let ports: Vec<_> =
        bindings.iter().flat_map(|(number, ip)| ["tcp", "udp"].map(|it| port(it, *number, ip))).collect();

    let web = scene.pod_with(0, "web", ports.into(), None);
    assert_eq!(hub.enter(|| [seen_by(second.parse().unwrap(), 1), seen_by(v6, 3)]), ips_of(hub));
    assert!([1, 2, 3].iter().all(|port| hub.enter(|| is_refused(v4, *port))));

    // A neighbour that sends its packets for 127.0.0.1 to the node.
    let neighbour = scene.site.add_node("neighbour");
    neighbour.run(&format!(
        "echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet; ip route flush table local dev lo
         ip route add 127.0.0.1 via {v4}"
    ));
    let (from, to) = (Endpoint::host(&neighbour, &ips_of(&neighbour)[..1]), Endpoint::pod(&web.pod, &web.ips));
    let fate =
        |address, port| Flow { from: &from, to: &to, protocol: Protocol::Udp, dialled: (address, port).into() }.fate();
    assert_eq!([fate(v4, 4), fate(LOOPBACK[0], 2)], [true, false].map(Fate::of_allowed));

    let _local = node.enter(|| Witness::start(6));
    assert!([2, 4].iter().all(|port| !node.enter(|| seen_by(LOOPBACK[0], *port)).is_loopback()));
    assert!(node.enter(|| is_refused(LOOPBACK[1], 4)));
    assert_eq!(node.enter(|| LOOPBACK.map(|address| seen_by(address, 6))), LOOPBACK, "the host's own service");

    // A pod that does the same as that neighbour is stopped by nothing but our rule.
    web.pod.sh("echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet");
    let private = Endpoint::host(node, &LOOPBACK[..1]);
    let arrives = || to.flow(&private, Family::V4, Protocol::Udp, 7).fate() != Fate::Dropped;
    assert!(!arrives());
    scene.agents.clear();
    node.run("nft flush chain inet tortie-hostports guard-loopback");
    assert!(arrives());
}
