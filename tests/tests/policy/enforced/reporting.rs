use serde_json::json;
use tortie_tests::{Datastore, wait_until};

use super::scene::{Scene, app, talks, web_for_friends};

#[test]
fn a_policy_that_does_not_compile_closes_its_pods_and_the_others_still_apply() {
    let scene = Scene::new(&[]);
    let (web, friend, other) = (scene.start("web"), scene.start("friend"), scene.start("other"));
    let ambiguous = json!([{}, {"from": [{"ipBlock": {"cidr": "010.0.0.0/8"}}]}]);
    scene.put_policy("ambiguous", json!({"podSelector": app("web"), "ingress": ambiguous}));
    assert!(!talks(&friend, &web, 80) && talks(&friend, &other, 80));
    let message = scene.event("InvalidPolicy", "ambiguous");
    assert!(message.contains("spec.ingress[1].from[0].ipBlock.cidr") && message.contains("010.0.0.0/8"), "{message}");
    assert_eq!(scene.agent().metric("tortie_policy_invalid_policies", &[]), Some(1.0));

    scene.put_policy(&"the-longest".repeat(23), web_for_friends());
    assert!(talks(&friend, &web, 80) && !talks(&other, &web, 80));
    scene.put_policy("ambiguous", json!({"podSelector": app("web"), "ingress": [{}]}));
    assert!(talks(&other, &web, 80));
    assert_eq!(scene.agent().metric("tortie_policy_invalid_policies", &[]), Some(0.0));
}

#[test]
fn every_drop_is_counted_for_its_pod_beyond_the_logs_rate_limit() {
    let scene = Scene::new(&[]);
    scene.put_policy("web", web_for_friends());
    scene.put_policy("quiet", json!({"podSelector": app("quiet"), "policyTypes": ["Egress"]}));
    let (web, other, quiet) = (scene.start("web"), scene.start("other"), scene.start("quiet"));
    assert!((1..=50).all(|port| !talks(&other, &web, port)) && !talks(&quiet, &other, 80));
    let drops = |pod: &str, direction| {
        scene.agent().metric("tortie_policy_drops_total", &[&format!("namespace=\"default\",pod=\"{pod}\""), direction])
    };
    wait_until("the counts", || drops("web", "ingress") == Some(300.0) && drops("quiet", "egress") == Some(6.0));
    assert_eq!(drops("other", "gress"), Some(0.0));
    scene.site.node.del(&scene.config, &web.sandbox).ok();
    wait_until("its series to go", || drops("web", "gress").is_none());
}

#[test]
fn calicos_own_policies_are_reported_as_not_enforced() {
    let mut scene = Scene::without_agent(Datastore::Etcd);
    for (kind, path) in [
        ("GlobalNetworkPolicy", "globalnetworkpolicies/default.lockdown"),
        ("NetworkPolicy", "networkpolicies/shop/default.web"),
        ("NetworkPolicy", "networkpolicies/shop/knp.default.a-copy"),
    ] {
        let object = json!({"kind": kind, "metadata": {"name": path.rsplit('/').next()}, "spec": {}});
        scene.site.etcd().put(&format!("/calico/resources/v3/projectcalico.org/{path}"), object.to_string());
    }
    scene.start_agent(&[]);
    let message = scene.event("CalicoPolicyNotEnforced", "node-a");
    assert!(["NOT enforced", "default.lockdown", "default.web"].iter().all(|it| message.contains(it)), "{message}");
    assert_eq!(scene.agent().metric("tortie_policy_unenforced_calico_policies", &[]), Some(2.0));
}
