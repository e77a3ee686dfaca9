use std::sync::Arc;

use serde_json::{Value, json};
use tortie_policy::{Decision, End, Explanation, Flow, Id, Namespace, Pod, Protocol, RuleRef, World};

use crate::{app, pod, policy};

/// Namespaces `a` and `b`, and these policies in `a`, named by their places.
fn world(specs: &[Value]) -> World {
    let mut world = World::default();
    ["a", "b"].iter().for_each(|name| world.put_namespace(Namespace::new(name, &Default::default())));
    for (index, spec) in specs.iter().enumerate() {
        world.put_policy(policy("a", &index.to_string(), spec.clone()));
    }
    world
}

fn end(pod: Pod) -> End {
    End::Pod { address: pod.status_addresses.first().copied(), pod: Arc::new(pod) }
}

fn plain(namespace: &str, name: &str) -> End {
    end(pod(namespace, name, "10.0.0.1", &[]))
}

fn explain(world: &World, source: &End, destination: &End, port: u16) -> Explanation {
    world.explain(&Flow { source: source.clone(), destination: destination.clone(), protocol: Protocol::Tcp, port })
}

#[test]
fn a_verdict_names_every_rule_that_allows_or_every_policy_that_isolates() {
    let ports = |port: u16| json!({"ports": [{"port": port}]});
    let world = world(&[json!({"ingress": [ports(80), ports(81)]}), json!({"ingress": [ports(81)]})]);
    let (client, web, id) = (plain("b", "client"), plain("a", "web"), |name| Id::new("a", name));
    let rules = vec![RuleRef { policy: id("0"), index: 1 }, RuleRef { policy: id("1"), index: 0 }];
    let allowed = Explanation { egress: Decision::NotIsolated, ingress: Decision::Allowed { rules } };
    assert_eq!(explain(&world, &client, &web, 81), allowed);
    assert_eq!(explain(&world, &client, &web, 82).ingress, Decision::Denied { policies: vec![id("0"), id("1")] });
}

#[test]
fn selectors_in_one_peer_are_and_and_in_two_are_or() {
    let b = json!({"matchLabels": {"kubernetes.io/metadata.name": "b"}});
    let sources = [plain("a", "x"), plain("a", "y"), plain("b", "x"), plain("b", "y")];
    let allowed = |from: Value| {
        let world = world(&[json!({"ingress": [{"from": from}]})]);
        sources.each_ref().map(|source| explain(&world, source, &plain("a", "web"), 80).is_allowed())
    };
    assert_eq!(allowed(json!([{"podSelector": app("x"), "namespaceSelector": b}])), [false, false, true, false]);
    assert_eq!(allowed(json!([{"podSelector": app("x")}, {"namespaceSelector": b}])), [true, false, true, true]);
}

#[test]
fn a_namespace_that_is_not_known_yet_matches_no_selector() {
    let trusted = json!({"matchExpressions": [{"key": "untrusted", "operator": "DoesNotExist"}]});
    let world = world(&[json!({"ingress": [{"from": [{"namespaceSelector": trusted}]}]})]);
    let reaches = |namespace| explain(&world, &plain(namespace, "x"), &plain("a", "web"), 80).is_allowed();
    assert_eq!([reaches("b"), reaches("new")], [true, false]);
}

#[test]
fn a_node_reaches_its_own_pods_and_a_pod_itself() {
    let world = world(&[json!({"policyTypes": ["Ingress", "Egress"]})]);
    let (web, node) = (plain("a", "web"), |name: &str| End::Node { name: name.into(), address: None });
    let on_host = end(pod("a", "monitor", "192.0.2.1", &[("/spec/hostNetwork", json!(true))]));
    let own_node = Explanation { egress: Decision::NotAPod, ingress: Decision::OwnNode };
    assert_eq!(explain(&world, &node("node-a"), &web, 80), own_node);
    assert_eq!(explain(&world, &on_host, &web, 80), own_node);
    assert!(!explain(&world, &node("node-b"), &web, 80).is_allowed());
    assert!(!explain(&world, &web, &node("node-a"), 80).is_allowed());
    assert_eq!(explain(&world, &web, &web, 80), Explanation { egress: Decision::SamePod, ingress: Decision::SamePod });
}

#[test]
fn finished_and_host_network_pods_match_blocks_but_no_selector() {
    let elsewhere = ("/spec/nodeName", json!("node-b"));
    for edit in [("/spec/hostNetwork", json!(true)), ("/status/phase", json!("Failed"))] {
        let source = end(pod("a", "x", "10.0.0.9", &[edit, elsewhere.clone()]));
        let allowed = |peer: Value| {
            explain(&world(&[json!({"ingress": [{"from": [peer]}]})]), &source, &plain("a", "web"), 80).is_allowed()
        };
        assert!(!allowed(json!({"podSelector": {}})));
        assert!(allowed(json!({"ipBlock": {"cidr": "10.0.0.8/30"}})));
        assert!(!allowed(json!({"ipBlock": {"cidr": "10.0.0.8/30", "except": ["10.0.0.9/32"]}})));
    }
}

#[test]
fn a_ports_name_is_looked_up_in_the_destinations_containers_and_sidecars() {
    let named = |number: u16, protocol| json!([{"name": "http", "containerPort": number, "protocol": protocol}]);
    let containers = json!([{"ports": named(80, "TCP")}, {"ports": named(81, "UDP")}]);
    let init = json!([{"ports": named(82, "TCP"), "restartPolicy": "Always"}, {"ports": named(83, "TCP")}]);
    let web = end(pod("b", "web", "10.0.0.2", &[("/spec/containers", containers), ("/spec/initContainers", init)]));
    let world = world(&[json!({"egress": [{"ports": [{"port": "http"}]}]})]);
    let reaches = |destination: &End, port| explain(&world, &plain("a", "x"), destination, port).is_allowed();
    assert_eq!([80, 81, 82, 83].map(|port| reaches(&web, port)), [true, false, true, false]);
    assert!(!reaches(&End::Outside("192.0.2.1".parse().unwrap()), 80));
}
