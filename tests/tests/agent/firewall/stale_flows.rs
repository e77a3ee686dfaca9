use std::net::{IpAddr, UdpSocket};

use serde_json::json;
use tortie_nftables::conntrack::{self, Filter};
use tortie_tests::probe::{Endpoint, Protocol};
use tortie_tests::{Host, at_once, wait_until};

use super::scene::{Scene, ips_of, port};
use super::witness::{Sender, Witness, seen_by};

fn flows_of(node: &Host, address: IpAddr) -> usize {
    let flows = node.block_on(async || conntrack::list(vec![Filter::All]).await.unwrap());
    let tuples = flows.iter().map(|flow| [flow.original, flow.reply]);
    tuples
        .filter(|both| both.iter().any(|tuple| [tuple.source.ip(), tuple.destination.ip()].contains(&address)))
        .count()
}

#[test]
fn a_steady_sender_reaches_the_pod_that_takes_over_its_host_port_with_or_without_the_old_del() {
    let scene = Scene::new(1);
    let (hub, node) = (scene.site.hub(), &scene.nodes[0]);
    let _outside = hub.enter(|| Witness::start(53));
    let bystander = scene.pod(0, "bystander");
    let elsewhere = bystander.pod.enter(|| Sender::to((hub.address(), 53).into()));
    let masqueraded = || elsewhere.ask(std::time::Duration::from_secs(20)).unwrap();
    let before = masqueraded();

    let senders = ips_of(node).map(|target| hub.enter(|| Sender::to((target, 53).into())));
    let take_over = |name| {
        let server = scene.pod_with(0, name, json!([port("udp", 53, ""), port("sctp", 53, "")]), None);
        let arrivals = || server.ips.map(|ip| flows_of(node, ip));
        assert_eq!(arrivals(), [0, 0]);
        assert!(senders.iter().all(Sender::is_answered), "the first datagram after the ADD of {name}");
        assert_eq!(arrivals(), [1, 1]);
        server
    };
    assert!(!senders.iter().any(Sender::is_answered), "no pod has the port yet");
    let first = take_over("first");
    first.del();
    senders.iter().for_each(|sender| _ = sender.is_answered_at_once());
    let second = take_over("second");

    let (from, to) = (Endpoint::host(hub, &ips_of(hub)), Endpoint::pod(&second.pod, &second.ips));
    let dialled = (node.address(), 53).into();
    assert!(tortie_tests::probe::Flow { from: &from, to: &to, protocol: Protocol::Sctp, dialled }.passes());
    let third = take_over("third");
    assert_eq!(second.ips.map(|ip| flows_of(node, ip)), [0, 0]);

    second.del();
    assert!(senders.iter().all(Sender::is_answered), "after the late DEL");
    assert_eq!(third.ips.map(|ip| flows_of(node, ip)), [1, 1]);
    assert_eq!(masqueraded(), before, "a flow to the same port of another host is left alone");
}

#[test]
fn an_address_is_forgotten_when_it_is_freed_and_again_before_it_is_reused_with_no_datastore_needed() {
    let mut scene = Scene::new(1);
    let (hub, node) = (scene.site.hub().clone(), scene.nodes[0].clone());
    let _outside = hub.enter(|| Witness::start(80));
    let (old, bystander) = (scene.pod(0, "old"), scene.pod(0, "bystander"));
    for family in 0..2 {
        old.pod.enter(|| seen_by(ips_of(&hub)[family], 80));
        node.enter(|| seen_by(old.ips[family], 80));
        bystander.pod.enter(|| seen_by(ips_of(&hub)[family], 80));
    }
    assert_eq!(old.ips.map(|ip| flows_of(&node, ip)), [4, 4]);
    old.del();
    wait_until("the freed addresses' flows to go", || old.ips.map(|ip| flows_of(&node, ip)) == [0, 0]);
    assert_eq!(bystander.ips.map(|ip| flows_of(&node, ip)), [2, 2]);

    // An agent that starts with no datastore, and so with no word of the pools.
    scene.agents.clear();
    let command = scene.site.agent_command(&node, &[("ETCD_ENDPOINTS", &format!("http://{}", node.unused_port()))]);
    scene.agents.push(tortie_tests::Agent::start(&node, command));
    node.run(&format!("ip route add {} dev eth0", old.ips[0]));
    node.enter(|| UdpSocket::bind("0.0.0.0:0").unwrap().send_to(b"late", (old.ips[0], 80)).unwrap());
    node.run(&format!("ip route del {} dev eth0", old.ips[0]));
    assert_eq!(flows_of(&node, old.ips[0]), 1);
    let new = scene.pod_with(0, "new", json!([]), Some(old.ips[0]));
    assert_eq!((new.ips[0], flows_of(&node, old.ips[0])), (old.ips[0], 0));

    let burst = at_once(&Vec::from_iter(9000..9008), |number| {
        let pod = scene.pod_with(
            0,
            &format!("web-{number}"),
            json!([port("tcp", *number, ""), port("udp", *number, "")]),
            None,
        );
        assert_eq!(hub.enter(|| seen_by(ips_of(&node)[0], *number)), ips_of(&hub)[0]);
        pod
    });
    assert_eq!(burst[0].pod.enter(|| seen_by(ips_of(&hub)[0], 80)), ips_of(&node)[0], "the last agent's NAT");
}
