//! NetworkPolicy under real kubelets and kube-proxy, with each provider.

mod behaviours;
mod first_packet;
mod routing;
mod scene;

use std::io::Write;

use serde_json::json;
use tortie_tests::cluster::{Cluster, Runtime, Subnet, tortie_image};
use tortie_tests::{full_run, wait_until};

use self::scene::Scene;

fn two_nodes(proxy_mode: &'static str) -> Option<Cluster> {
    let mut cluster = Cluster::start()?;
    cluster.proxy_mode = proxy_mode;
    let nodes = [("node-a", Subnet::Near), ("node-b", Subnet::Far)];
    cluster.add_nodes_on(&nodes, &Runtime::default(), &[tortie_image()]);
    Some(cluster)
}

fn prove<'a>(cluster: &'a Cluster, provider: &str) -> Scene<'a> {
    cluster.install_chart(json!({"provider": provider}));
    cluster.wait_for_rollout("tortie");
    let scene = Scene::start_under_default_deny(cluster);
    behaviours::all().iter().for_each(|behaviour| scene.check(behaviour));
    first_packet::check(&scene, if full_run() { 200 } else { 4 });
    scene
}

#[test]
fn policy_holds_with_tortie_alone_and_explains_itself_through_kubectl_exec() {
    let Some(cluster) = two_nodes("iptables") else { return };
    let scene = prove(&cluster, "tortie");

    scene.apply("shop", "{metadata: {name: closed}, spec: {podSelector: {}}}");
    let agents = cluster.api.list("/api/v1/namespaces/kube-system/pods?fieldSelector=spec.nodeName=node-a");
    let tortiectl = |arguments: &[&str]| {
        let mut command = cluster.api.kubectl();
        command.args(["exec", "-nkube-system", agents[0]["metadata"]["name"].as_str().unwrap(), "--", "tortiectl"]);
        command.args(arguments);
        command
    };
    let explained = tortiectl(&["explain", "shop/frontend", "shop/db:http"]).output().unwrap();
    assert!(String::from_utf8_lossy(&explained.stdout).contains("isolated by shop/closed"), "{explained:?}");
    assert_eq!(explained.status.code(), Some(1));
    let drops = cluster.hub().spawn(tortiectl(&["drops", "shop/frontend", "--count=1"]));
    wait_until("a drop to be shown", || {
        !scene.endpoint("frontend").reaches(scene.endpoint("db"), 80) && drops.log().contains("-> shop/db (")
    });
}

#[test]
fn policy_holds_in_canal_on_routes_laid_out_as_flannel_lays_them() {
    let Some(cluster) = two_nodes("nftables") else { return };
    routing::as_flannel_would(&cluster);
    prove(&cluster, "canal");
}

#[test]
fn policy_holds_in_canal_with_real_flannel() {
    let Some(flanneld) = std::env::var_os("FLANNEL_BIN").filter(|path| !path.is_empty()) else {
        // Past the test runner's capture, which would hide it.
        return std::io::stderr().write_all(b"SKIPPED: FLANNEL_BIN does not name flanneld\n").unwrap();
    };
    let Some(cluster) = two_nodes("iptables") else { return };
    let _daemons = routing::by_flannel(&cluster, flanneld.as_ref());
    prove(&cluster, "canal");
}

#[test]
fn policy_holds_where_the_network_routes_each_nodes_pod_cidr() {
    let Some(cluster) = two_nodes("iptables") else { return };
    routing::by_the_router(&cluster);
    prove(&cluster, "policy-only");
}
