use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use tortie_tests::{Datastore, Fault, Proxy, User, wait_until};

use super::scene::{POLICIES, Scene, app, deny_all, talks, web_for_friends};

#[test]
fn a_restart_drops_nothing_and_opens_nothing_and_a_flush_is_repaired() {
    let mut scene = Scene::new(&[]);
    scene.put_policy("web", web_for_friends());
    let (web, other, friend) = (scene.start("web"), scene.start("other"), scene.start_far("friend", json!({})));
    wait_until("the far pod to be known", || friend.reaches(&web, 80));
    let is_right = || friend.reaches(&web, 80) && !other.reaches(&web, 80);
    thread::scope(|scope| {
        let (restarting, finished) = mpsc::channel::<()>();
        scope.spawn(move || {
            while finished.recv_timeout(Duration::from_millis(2)) == Err(RecvTimeoutError::Timeout) {
                assert!(is_right());
            }
        });
        (0..3).for_each(|_| scene.start_agent(&[]));
        drop(restarting);
    });
    assert!(is_right());

    for damage in ["flush ruleset", "flush table inet tortie-policy", "flush map inet tortie-policy ingress-guards"] {
        scene.site.node.run(&format!("nft {damage}"));
        wait_until("the repair", is_right);
    }

    scene.agent = None;
    scene.api.must("DELETE", &format!("{POLICIES}/web"), &Value::Null);
    assert!(is_right(), "the rules outlive the agent");
    scene.start_agent(&[]);
    assert!(talks(&other, &web, 80));
}

#[test]
fn cut_off_from_the_api_the_agent_keeps_its_rules_says_so_and_catches_up() {
    let mut scene = Scene::without_agent(Datastore::Etcd);
    let api = scene.site.api();
    let proxy = Proxy::start(api.host(), api.address());
    let kubeconfig =
        api.kubeconfig_with(&format!("https://{}", proxy.address()), json!({"token": User::Admin.token()}));
    let variables = [("KUBECONFIG", kubeconfig.to_str().unwrap()), ("TORTIE_COOLDOWN_SECONDS", "1")];
    scene.start_agent(&variables);
    scene.put_policy("web", web_for_friends());
    let (web, friend, other) = (scene.start("web"), scene.start("friend"), scene.start("other"));
    let reaching = || [&friend, &other].map(|client| client.reaches(&web, 80));

    proxy.set(Fault::Refuse);
    scene.agent().wait_for_problem(&["older than the 1s cooldown", "last owner"]);
    assert!(scene.agent().metric("tortie_policy_view_age_seconds", &[]) > Some(1.0));
    scene.site.node.run("nft flush ruleset");
    wait_until("a repair without the API", || reaching() == [true, false]);
    scene.write_policy(
        "web",
        json!({"podSelector": app("web"), "ingress": [{"from": [{"podSelector": app("other")}]}]}),
    );
    proxy.set(Fault::None);
    wait_until("the change", || reaching() == [false, true]);
    assert!(scene.event("StalePolicyView", "node-a").contains("cooldown"));
    scene.agent.as_mut().unwrap().wait_until_ready();

    proxy.set(Fault::Refuse);
    scene.spawn_agent(&variables);
    let (node, sandbox) = (&scene.site.node, scene.sandbox(&scene.site.node, "late", json!({})));
    node.add(&scene.config, &sandbox).fails(11, &["policy"]);
    assert_eq!(reaching(), [false, true], "an agent that knows nothing changes nothing");
    scene.agent().wait_for_problem(&["older than the 1s cooldown"]);
}

#[test]
fn audit_mode_drops_nothing_and_turning_policy_off_removes_the_table() {
    let mut scene = Scene::new(&[]);
    scene.put_policy("deny", deny_all());
    let (web, client) = (scene.start("web"), scene.start("client"));
    assert!(!talks(&client, &web, 80));

    scene.start_agent(&[("TORTIE_POLICY", "audit")]);
    assert!(client.reaches(&web, 8080));
    let server = format!("-> default/web ({}:8080): no", web.addresses[0]);
    for direction in ["egress", "ingress"] {
        let line = format!("{server} {direction} rule allows it in default/deny");
        wait_until("the audit's line", || {
            scene.agent().log().lines().any(|it| it.contains("would drop") && it.contains(&line))
        });
    }
    assert!(talks(&client, &web, 80));
    assert!(!scene.table().lines().any(|line| line.split_whitespace().any(|word| word == "drop")));

    scene.start_agent(&[("TORTIE_POLICY", "off")]);
    wait_until("the table to go", || !scene.site.node.run("nft list tables").contains("tortie-policy"));
    assert!(talks(&scene.start("later"), &web, 80));
}
