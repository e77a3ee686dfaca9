//! Real servers that die, lose their quorum, throttle or fall silent.

use crate::churn::Churn;
use crate::gate::{Gate, Meddling, detour};
use crate::scene::*;

const FLOW_CONTROL: &str = "/apis/flowcontrol.apiserver.k8s.io/v1";

fn three_members() -> Scene {
    Scene::on(Site::on_etcd(EtcdOptions { members: 3, ..EtcdOptions::default() }))
}

#[track_caller]
fn assert_all_ask_to_be_retried(refusals: &[String]) {
    assert!(refusals.iter().all(|refusal| refusal.starts_with("11: ")), "{refusals:#?}");
}

#[test]
fn no_call_fails_while_etcd_loses_a_follower_and_then_its_leader() {
    let mut scene = three_members();
    // A split vote on a busy machine can take longer than the default.
    scene.config["datastore_timeout_seconds"] = json!(30);
    let etcd = scene.etcd();
    let refusals = Churn::during(&scene, |churn| {
        // Calls start with the first endpoint, so that is the follower to lose if it is one.
        etcd.stop_member(usize::from(etcd.leader() == 0));
        churn.wait_for_adds(6);
        etcd.restart();
        etcd.stop_member(etcd.leader());
    });
    assert_eq!(refusals, [""; 0]);
}

#[test]
fn nothing_leaks_when_etcd_loses_its_quorum_under_load() {
    let mut scene = three_members();
    scene.config["datastore_timeout_seconds"] = json!(3);
    let etcd = scene.etcd();
    assert_all_ask_to_be_retried(&Churn::during(&scene, |churn| {
        // The leader stays, and takes writes that it can commit only once the others are back.
        let leader = etcd.leader();
        (0..3).filter(|member| *member != leader).for_each(|member| etcd.stop_member(member));
        churn.wait_for_refusals(3);
        etcd.restart();
    }));
}

#[test]
fn without_a_quorum_pods_keep_running_del_finishes_and_add_is_refused() {
    let scene = three_members();
    let (node, etcd) = (&scene.node, scene.etcd());
    let (staying, leaving) = (scene.start("staying"), scene.start("leaving"));
    (1..3).for_each(|member| etcd.stop_member(member));

    let hurried = scene.with(json!({"datastore_timeout_seconds": 1}));
    node.add(&hurried, &scene.pod("refused")).fails(11, &[&etcd.address(0).to_string()]);
    node.status(&hurried).fails(50, &[]);
    assert!(leaving.pod.pings(staying.addresses[0]));
    assert_prompt(&leaving.del());
    assert_eq!(node.pod_links(), [staying.link()]);

    etcd.restart();
    scene.assert_only(&[&staying, &scene.start("next")]);
    staying.assert_untouched();
}

#[test]
fn nothing_leaks_when_the_api_server_is_killed_and_restarted_under_load() {
    let mut scene = Scene::new(Datastore::Kubernetes);
    scene.config["datastore_timeout_seconds"] = json!(3);
    let refusals = Churn::during(&scene, |churn| {
        scene.api().stop();
        churn.wait_for_refusals(1);
        scene.api().restart();
    });
    // A server that has yet to load its roles says "forbidden", which cannot be told from a missing right.
    let is_expected = |refusal: &String| refusal.starts_with("11: ") || refusal.contains("forbidden");
    assert!(refusals.iter().all(is_expected), "{refusals:#?}");
}

#[test]
fn nothing_leaks_when_the_api_server_falls_silent_under_load() {
    let mut scene = Scene::new(Datastore::Kubernetes);
    let proxy = Proxy::start(scene.hub(), scene.api().address());
    scene.config = merged(&scene.with(detour(&scene, proxy.address())), json!({"datastore_timeout_seconds": 3}));
    assert_all_ask_to_be_retried(&Churn::during(&scene, |churn| {
        proxy.set(Fault::SwallowReplies);
        churn.wait_for_refusals(2);
        proxy.set(Fault::None);
    }));
}

/// While it lasts, the server's own flow control gives the plugin next to no seats, and answers the rest with 429.
struct Throttle<'a>(&'a ApiServer);

impl<'a> Throttle<'a> {
    fn start(api: &'a ApiServer) -> Self {
        let limits =
            json!({"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
        let level = json!({"type": "Limited", "limited": limits});
        let everything =
            json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true});
        let plugin = json!({"kind": "User", "user": {"name": User::Plugin.name()}});
        let schema = json!({
            "priorityLevelConfiguration": {"name": "throttle"}, "matchingPrecedence": 100,
            "rules": [{"subjects": [plugin], "resourceRules": [everything]}],
        });
        for (plural, spec) in [("prioritylevelconfigurations", level), ("flowschemas", schema)] {
            api.apply(&format!("{FLOW_CONTROL}/{plural}"), &json!({"metadata": {"name": "throttle"}, "spec": spec}));
        }
        Self(api)
    }

    fn rejections(&self) -> u64 {
        let metrics = self.0.get("/metrics");
        let is_ours = |line: &&str| {
            line.starts_with("apiserver_flowcontrol_rejected_requests_total") && line.contains(r#""throttle""#)
        };
        let lines = metrics.as_str().unwrap().lines().filter(is_ours);
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }
}

impl Drop for Throttle<'_> {
    fn drop(&mut self) {
        for plural in ["flowschemas", "prioritylevelconfigurations"] {
            self.0.request("DELETE", &format!("{FLOW_CONTROL}/{plural}/throttle"), &Value::Null);
        }
    }
}

#[test]
fn nothing_leaks_while_the_api_server_answers_429() {
    let mut scene = Scene::new(Datastore::Kubernetes);
    scene.config["datastore_timeout_seconds"] = json!(3);
    let enough = if full_run() { 500 } else { 30 };
    assert_all_ask_to_be_retried(&Churn::during(&scene, |_| {
        let throttle = Throttle::start(scene.api());
        wait_until("requests to be rejected", || throttle.rejections() >= enough);
    }));
}

#[test]
fn del_does_not_wait_behind_a_gc_that_is_stuck_on_the_datastore() {
    let scene = Scene::new(Datastore::Etcd);
    let (node, bystander, leaving) = (&scene.node, scene.start("bystander"), scene.start("leaving"));
    let gate = Gate::start(&scene, Meddling::Hold, 0);
    let silent = gate.config(&scene);
    let mut gc = gc_call(node, &silent, &[&bystander.pod]).spawn();
    wait_until("GC to ask the datastore", || gate.has_meddled());

    let deleted = node.del(&silent, &leaving.pod);
    gc.kill().unwrap();
    gc.wait().unwrap();
    assert_prompt(&deleted);
    scene.assert_only(&[&bystander, &scene.start("next")]);
}
