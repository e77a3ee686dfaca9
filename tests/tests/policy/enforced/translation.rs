use serde_json::json;
use tortie_tests::probe::{Endpoint, Flow, Protocol};
use tortie_tests::{Agent, Datastore, merged, wait_for, wait_until};

use super::scene::{Running, Scene, app};

fn dials(from: &Endpoint, to: &Endpoint, address: &str) -> bool {
    Flow { from, to, protocol: Protocol::Tcp, dialled: address.parse().unwrap() }.passes()
}

#[test]
fn policy_sees_the_pod_and_port_behind_a_service_or_a_host_port() {
    let scene = Scene::new(&[]);
    let node = &scene.site.node;
    let mappings = json!([{"hostPort": 8080, "containerPort": 80, "protocol": "tcp"}]);
    let config = merged(&scene.config, json!({"runtimeConfig": {"portMappings": mappings}}));
    let web = Running::add(node, &config, scene.sandbox(node, "web", json!({})));
    let (friend, other, far) = (scene.start("friend"), scene.start("other"), scene.start_far("far", json!({})));
    // As kube-proxy does it.
    let pod = web.addresses[0];
    node.write(
        "/run/service.nft",
        format!(
            "table ip service {{
               chain in {{ type nat hook prerouting priority dstnat; ip daddr 10.96.0.9 tcp dport 443 dnat to {pod}:80; }}
               chain out {{ type nat hook postrouting priority srcnat; ip saddr {pod} ip daddr {pod} masquerade; }}
             }}\n"
        ),
    );
    node.run("nft -f /run/service.nft");
    let host_port = format!("{}:8080", node.address());
    let reaching = |from: &Endpoint| ["10.96.0.9:443", &host_port].map(|address| dials(from, &web, address));
    assert_eq!([reaching(&friend), reaching(&other)], [[true; 2]; 2]);

    let friends = json!([{"from": [{"podSelector": app("friend")}], "ports": [{"port": 80}]}]);
    scene.put_policy(
        "web",
        json!({"podSelector": app("web"), "policyTypes": ["Ingress", "Egress"], "ingress": friends}),
    );
    assert_eq!([reaching(&friend), reaching(&other)], [[true; 2], [false; 2]]);
    assert_eq!(reaching(&web), [true; 2], "a pod always reaches itself");
    assert!(!dials(&far, &web, &host_port));
    scene.patch_pod("far", json!({"metadata": {"labels": {"app": "friend"}}}));
    wait_until("the far pod to be known", || dials(&far, &web, &host_port));

    for (port, expected) in [(443, false), (80, true)] {
        let to_web = json!([{"to": [{"podSelector": app("web")}], "ports": [{"port": port}]}]);
        scene.put_policy("friend", json!({"podSelector": app("friend"), "egress": to_web}));
        assert_eq!(reaching(&friend), [expected; 2]);
    }
}

#[test]
fn kube_proxy_in_ipvs_mode_is_refused() {
    let scene = Scene::without_agent(Datastore::Kubernetes);
    let node = &scene.site.node;
    let mut earlier = scene.site.agent(node, &[("TORTIE_ROUTING", "false"), ("NO_DEFAULT_POOLS", "true")]);
    node.run("ip link add kube-ipvs0 type bridge");
    node.add(&scene.config, &scene.sandbox(node, "web", json!({}))).fails(11, &["IPVS"]);
    earlier.wait_for_problem(&["IPVS"]);
    earlier.signal(nix::sys::signal::Signal::SIGTERM);
    wait_for("the agent to stop", || earlier.exit_status());

    let mut agent = Agent::start(node, scene.site.agent_command(node, &[]));
    assert!(!wait_for("the agent to refuse", || agent.exit_status()).success());
    assert!(agent.log().contains("switch kube-proxy to nftables or iptables mode"), "{}", agent.log());
}
