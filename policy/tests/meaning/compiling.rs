use serde_json::{Value, json};
use tortie_policy::{Direction, Policy};

use crate::{app, pod, policy};

fn isolated(spec: Value) -> [bool; 2] {
    let policy = policy("a", "p", spec);
    Direction::BOTH.map(|direction| policy.rules(direction).is_some())
}

#[test]
fn policy_types_default_as_the_api_server_defaults_them() {
    assert_eq!(isolated(Value::Null), [true, false]);
    assert_eq!(isolated(json!({"egress": []})), [true, false]);
    assert_eq!(isolated(json!({"egress": [{}]})), [true, true]);
    assert_eq!(isolated(json!({"policyTypes": [], "egress": [null]})), [true, true]);
    assert_eq!(isolated(json!({"policyTypes": ["Egress"], "ingress": [{}]})), [false, true]);
}

#[test]
fn each_fault_is_named_by_its_field_and_leaves_no_rule() {
    let from = |peer: Value| json!({"ingress": [{}, {"from": [peer]}]});
    let port = |port: Value| json!({"ingress": [{"ports": [port]}]});
    let expression = |it: Value| from(json!({"podSelector": {"matchExpressions": [it]}}));
    for (spec, field) in [
        (json!([]), "spec"),
        (json!({"podselector": {}}), "spec.podselector"),
        (json!({"ingress": {}}), "spec.ingress"),
        (json!({"ingress": [{"to": []}]}), "spec.ingress[0].to"),
        (json!({"policyTypes": ["ingress"]}), "spec.policyTypes[0]"),
        (from(json!({})), "spec.ingress[1].from[0]"),
        (from(json!({"podSelector": null})), "spec.ingress[1].from[0]"),
        (from(json!({"podSelector": {}, "ipBlock": {"cidr": "::/0"}})), "spec.ingress[1].from[0]"),
        (from(json!({"podSelector": {"app": "web"}})), "podSelector.app"),
        (from(json!({"podSelector": {"matchLabels": {"db": true}}})), "matchLabels.db"),
        (from(json!({"ipBlock": {}})), "ipBlock.cidr"),
        (from(json!({"ipBlock": {"cidr": "10.0.0.1"}})), "ipBlock.cidr"),
        (from(json!({"ipBlock": {"cidr": "010.0.0.0/8"}})), "ipBlock.cidr"),
        (from(json!({"ipBlock": {"cidr": "10.0.0.0/33"}})), "ipBlock.cidr"),
        (from(json!({"ipBlock": {"cidr": "::ffff:10.0.0.0/104"}})), "ipBlock.cidr"),
        (from(json!({"ipBlock": {"cidr": "10.0.0.0/8", "except": ["11.0.0.0/9"]}})), "except[0]"),
        (from(json!({"ipBlock": {"cidr": "0.0.0.0/0", "except": ["::/1"]}})), "except[0]"),
        (expression(json!({"key": "a", "operator": "Gt", "values": ["1"]})), "operator"),
        (expression(json!({"key": "a", "operator": "NotIn"})), "values"),
        (expression(json!({"key": "a", "operator": "Exists", "values": ["1"]})), "values"),
        (port(json!({"protocol": "tcp"})), "ports[0].protocol"),
        (port(json!({"port": "80"})), "ports[0].port"),
        (port(json!({"port": 0})), "ports[0].port"),
        (port(json!({"port": 65536})), "ports[0].port"),
        (port(json!({"port": 80, "endPort": 79})), "endPort"),
        (port(json!({"port": "http", "endPort": 90})), "endPort"),
        (port(json!({"endPort": 90})), "endPort"),
    ] {
        let policy = policy("a", "p", spec.clone());
        assert!(policy.error.as_ref().is_some_and(|error| error.field.ends_with(field)), "{spec}: {:?}", policy.error);
        assert_eq!(policy.rules(Direction::Ingress), Some(&[][..]), "{spec}");
    }
}

#[test]
fn a_faulty_selector_closes_every_pod_that_it_might_have_meant() {
    let mut selector = app("web");
    selector["matchExpressions"] = json!([{"key": "tier", "operator": "Resembles", "values": ["x"]}]);
    let policy = policy("a", "p", json!({"podSelector": selector}));
    let closes = |namespace, name| policy.isolates(&pod(namespace, name, "10.0.0.1", &[]), Direction::Ingress);
    assert_eq!([closes("a", "web"), closes("a", "db"), closes("b", "web")], [true, false, false]);
}

#[test]
fn spellings_that_the_api_takes_for_one_compile_alike() {
    let compile = |peer: Value| policy("a", "p", json!({"ingress": [{"from": [peer]}]}));
    let expression = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": ["web", "web"]}]});
    assert_eq!(compile(json!({"podSelector": app("web")})), compile(json!({"podSelector": expression})));
    let block = |cidr: &str| compile(json!({"ipBlock": {"cidr": cidr}}));
    assert_eq!(block("10.1.2.3/8"), block("10.0.0.0/8"));
    let bare: Policy = serde_json::from_value(json!({"metadata": {"name": "p"}})).unwrap();
    assert_eq!(bare, policy("default", "p", json!({"podSelector": {}, "ingress": null, "policyTypes": ["Ingress"]})));
}
