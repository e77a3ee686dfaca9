use serde_json::json;
use tortie_tests::probe::Endpoint;
use tortie_tests::{Datastore, Inspect, at_once, full_run, merged, wait_until};

use super::scene::{Running, Scene, app, deny_all, labelled, talks, web_for_friends};

#[test]
fn a_new_pods_first_packet_obeys_a_policy_written_just_before_it() {
    let scene = Scene::new(&[]);
    scene.put_policy("deny", deny_all());
    let (web, other) = (scene.start("web"), scene.start("other"));
    let friends = json!([{"podSelector": app("friend")}]);
    let both_ways = json!({"podSelector": app("web"), "ingress": [{"from": friends}], "egress": [{"to": friends}]});
    scene.put_policy("web", both_ways);
    for round in 0..if full_run() { 200 } else { 4 } {
        let name = format!("pod-{round}");
        let own = json!({"podSelector": {"matchLabels": {"name": name}}, "ingress": [{}], "egress": [{}]});
        scene.write_policy("newest", own);
        let is_friend = round % 2 == 0;
        let labels = json!({"name": name, "app": if is_friend { "friend" } else { "stranger" }});
        let pod = scene.start_with(&name, json!({"metadata": {"labels": labels}}));
        assert_eq!([talks(&pod, &web, 80), talks(&web, &pod, 80)], [is_friend; 2], "{name}");
        assert!(!talks(&pod, &other, 80) && !talks(&other, &pod, 80), "{name}");
        scene.site.node.del(&scene.config, &pod.sandbox).ok();
    }
}

#[test]
fn pods_come_and_go_at_once_without_a_change_to_any_rule() {
    let scene = Scene::new(&[]);
    scene.put_policy("web", web_for_friends());
    let web = scene.start("web");
    // A rule that is written again gets a new handle.
    let rules = || scene.table().split_once("chain ").unwrap().1.to_owned();
    let before = rules();
    let started = at_once(&[0, 1, 2, 3, 4, 5], |number| {
        scene.start_with(&format!("pod-{number}"), labelled(if number % 2 == 0 { "web" } else { "friend" }))
    });
    let far = scene.start_far("friend", json!({}));
    wait_until("the far pod to be known", || far.reaches(&web, 80));
    assert!(talks(&started[1], &started[0], 80) && !talks(&web, &started[0], 80));
    assert_eq!(rules(), before);
    for pod in &started {
        scene.site.node.del(&scene.config, &pod.sandbox).ok();
    }
    wait_until("their addresses to go", || !scene.table().contains(&format!("{} ", started[5].addresses[1])));
    scene.put_policy("elsewhere", json!({"podSelector": app("absent"), "ingress": [{"from": [{"podSelector": {}}]}]}));
    assert_eq!(rules(), before, "a policy that selects no pod here adds nothing");
}

#[test]
fn with_the_agent_down_an_add_fails_or_its_link_is_closed() {
    let mut scene = Scene::new(&[]);
    let web = scene.start("web");
    scene.agent = None;
    let node = &scene.site.node;
    let sandbox = scene.sandbox(node, "late", json!({}));
    node.add(&scene.config, &sandbox).fails(11, &["agent"]);
    let late = Running::add(node, &scene.config_without_agent(), sandbox);
    assert!(!talks(&late, &web, 80) && !talks(&web, &late, 80));
    scene.start_agent(&[]);
    assert!(talks(&late, &web, 80) && talks(&web, &late, 80));
}

#[test]
fn a_sandbox_never_goes_by_the_labels_of_a_later_pod_of_its_name() {
    let scene = Scene::new(&[]);
    let (node, web) = (&scene.site.node, scene.start("web"));
    let sandbox = scene.sandbox(node, "client", json!({}));
    let uid = scene.site.api().get("/api/v1/namespaces/default/pods/client")["metadata"]["uid"].clone();
    let add = |uid: &str| node.call("ADD", &scene.config).pod(&sandbox).cni_arg(&format!("K8S_POD_UID={uid}")).run();
    add("an-earlier-pod").fails(11, &["default/client"]);
    let client = Endpoint::pod(&sandbox, &add(uid.as_str().unwrap()).ips());
    assert!(talks(&client, &web, 80));
    scene.delete_pod("client");
    scene.sandbox(node, "client", json!({}));
    scene.patch_pod("client", labelled("successor"));
    assert!(!talks(&client, &web, 80) && !talks(&web, &client, 80));
}

#[test]
fn pods_with_no_record_obey_policy_and_sandboxes_outside_kubernetes_are_strangers() {
    let mut scene = Scene::without_agent(Datastore::Etcd);
    let node = &scene.site.node;
    // Calico's plugin leaves the same link, and no record.
    let foreign = merged(&scene.config_without_agent(), json!({"state_dir": "/var/lib/elsewhere"}));
    let [web, friend] = ["web", "friend"].map(|name| {
        let pod = Running::add(node, &foreign, scene.sandbox(node, name, json!({})));
        scene.report_status(name, &pod.addresses);
        pod
    });
    scene.write_policy("web", web_for_friends());
    scene.start_agent(&[]);
    let plain = Running::add(&scene.site.node, &scene.config, scene.site.node.sandbox());
    assert!(talks(&friend, &web, 80) && !talks(&plain, &web, 80));
    assert!(talks(&plain, &friend, 80) && talks(&web, &plain, 80));
}

#[test]
fn a_pods_second_interface_is_guarded_like_its_first() {
    let scene = Scene::new(&[]);
    scene.put_policy("web", web_for_friends());
    let (web, friend, other) = (scene.start("web"), scene.start("friend"), scene.start("other"));
    let second = Running::add(&scene.site.node, &scene.config, web.sandbox.interface("eth1"));
    assert_eq!(web.sandbox.links().iter().filter(|link| link.starts_with("eth")).count(), 2);
    assert!(talks(&friend, &second, 80) && !talks(&other, &second, 80));
}
