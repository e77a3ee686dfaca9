use nix::sys::signal::Signal;
use serde_json::json;
use tortie_tests::{SteadyPing, wait_until};

use super::scene::{POOLS, Scene, ips_of, port, ruleset};
use super::witness::{Sender, Witness, seen_by};

#[test]
fn pods_leave_the_pools_under_the_nodes_address_and_a_random_port_while_the_pool_says_so() {
    let scene = Scene::new(2);
    let (hub, node) = (scene.site.hub(), &scene.nodes[0]);
    let _outside = hub.enter(|| Witness::start(80));
    let (client, far) = (scene.pod(0, "client"), scene.pod(1, "far"));
    client.wait_to_reach(&far);
    for family in 0..2 {
        assert_eq!(client.pod.enter(|| seen_by(ips_of(hub)[family], 80)), ips_of(node)[family]);
        assert_eq!(client.pod.enter(|| seen_by(far.ips[family], 80)), client.ips[family]);
        let keeps_its_port = |_| {
            let sender = client.pod.enter(|| Sender::to((ips_of(hub)[family], 80).into()));
            sender.ask(std::time::Duration::from_secs(20)).unwrap().port() == sender.0.local_addr().unwrap().port()
        };
        assert!(!(0..3).all(keeps_its_port));
    }

    hub.run(&format!("ip route add {} via {}; ip address add 10.245.0.1/32 dev lo", POOLS[0], node.address()));
    let other_pool = "10.245.0.1".parse().unwrap();
    let seen_over_tcp = |target| {
        let mut stream = client.pod.enter(|| std::net::TcpStream::connect((target, 80))).unwrap();
        std::io::read_to_string(&mut stream).unwrap().parse::<std::net::SocketAddr>().unwrap().ip()
    };
    assert_eq!(seen_over_tcp(other_pool), ips_of(node)[0]);
    scene.site.objects().put_pool("other", json!({"cidr": "10.245.0.0/16", "disabled": true}));
    wait_until("no NAT to another pool", || seen_over_tcp(other_pool) == client.ips[0]);
    scene.set_nat(false);
    wait_until("no NAT at all", || seen_over_tcp(ips_of(hub)[0]) == client.ips[0]);
}

#[test]
fn a_restart_drops_nothing_a_flush_is_repaired_and_uninstalling_leaves_only_others_rules() {
    let mut scene = Scene::new(1);
    let (hub, node) = (scene.site.hub().clone(), scene.nodes[0].clone());
    let _outside = hub.enter(|| Witness::start(80));
    let web = scene.pod_with(0, "web", json!([port("tcp", 8080, ""), port("udp", 8080, "")]), None);
    node.run("iptables-nft -P FORWARD DROP");
    wait_until("our accept rules", || node.run("iptables-nft -S").contains("tortie"));
    let right = ruleset(&node);
    let saved = node.run("nft list table inet tortie; nft list table inet tortie-hostports");
    node.write("/run/saved.nft", &saved);
    node.run("nft --json list ruleset; unshare --net nft --check --file /run/saved.nft");

    let pings = ips_of(&hub).map(|target| SteadyPing::start(&node, &web.pod, target));
    let flow = web.pod.enter(|| Sender::to((hub.address(), 80).into()));
    let seen = || flow.ask(std::time::Duration::from_secs(20)).unwrap();
    let before = seen();
    for _ in 0..2 {
        scene.agents.clear();
        scene.agents.push(scene.start_agent(&node));
        scene.agents[0].wait_until_ready();
    }
    pings.iter().for_each(SteadyPing::assert_nothing_lost);
    assert_eq!((seen(), ruleset(&node)), (before, right.clone()));
    drop(pings);

    // Conntrack stays on, so flows that begin before the repair are recorded as having no NAT.
    scene.agents[0].signal(Signal::SIGSTOP);
    node.run(
        "nft 'flush ruleset; add table inet host; add chain inet host c { type nat hook postrouting priority 0; };
              add rule inet host c oifname none masquerade'",
    );
    let outbound = ips_of(&hub).map(|target| web.pod.enter(|| Sender::to((target, 80).into())));
    let inbound = ips_of(&node).map(|target| hub.enter(|| Sender::to((target, 8080).into())));
    assert!(!outbound.iter().chain(&inbound).any(Sender::is_answered_at_once));
    scene.agents[0].signal(Signal::SIGCONT);
    wait_until("steady senders to be answered", || outbound.iter().chain(&inbound).all(Sender::is_answered_at_once));
    assert_eq!(ruleset(&node), right);
    wait_until("both repairs to be counted", || {
        scene.agents[0].metric("tortie_firewall_repairs_total", &[]) == Some(2.0)
    });

    node.run("ip6tables-nft -A FORWARD -j REJECT");
    wait_until("our accept rules", || node.run("ip6tables-nft -S").contains("tortie"));
    scene.agents.clear();
    for _ in 0..2 {
        tortie_tests::run(scene.site.agent_command(&node, &[]).arg("uninstall"));
        let left = node.run("nft list tables; ip6tables-nft -S FORWARD");
        assert!(!left.contains("tortie") && left.contains("inet host") && left.contains("REJECT"), "{left}");
    }
}
