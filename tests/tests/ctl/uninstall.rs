//! `uninstall` against an API server with no kubelet, and its last step on a node.

use std::fs;

use serde_json::{Value, json};
use tortie_tests::{
    ApiServer, Datastore, Etcd, Inspect, Kind, Lan, Node, Objects, Site, User, binary, merged, run_with_input,
    wait_until, workspace,
};

use crate::running::{Ran, ran};

const DAEMON_SETS: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets";
const STORED: [Kind; 4] = [Kind::Pool, Kind::Block, Kind::Affinity, Kind::Handle];

fn uninstall(api: &ApiServer, arguments: &str) -> Ran {
    let mut command = api.host().command(binary("tortiectl"));
    ran(command.env("KUBECONFIG", api.kubeconfig(User::Admin)), &format!("uninstall {arguments}"), "")
}

fn install(api: &ApiServer, manifest: &str, etcd: &Etcd) {
    let manifest = fs::read_to_string(workspace().join("deploy").join(manifest)).unwrap();
    let manifest = manifest.replace("https://etcd.invalid:2379", &etcd.endpoints()[0]);
    run_with_input(api.kubectl().args(["create", "--validate=false", "--filename=-"]), manifest);
}

fn add_pod(node: &Node, datastore: Value) {
    let ipam = json!({"type": "tortie-ipam", "subnet": "10.244.0.0/16"});
    let config = json!({"cniVersion": "1.0.0", "name": "pods", "type": "tortie", "ipam": ipam});
    node.add(&merged(&config, datastore), &node.sandbox()).ip();
}

#[test]
fn it_plans_asks_waits_for_each_node_and_deletes_data_only_as_far_as_it_is_told() {
    let lan = Lan::new();
    let (api, etcd) = (&ApiServer::start(lan.hub()), &Etcd::start(lan.hub()));
    api.install_crds();
    let (labels, notes) =
        (json!({"kubernetes.io/os": "linux"}), json!({"projectcalico.org/IPv4Address": "10.0.0.1/8"}));
    api.apply("/api/v1/nodes", &json!({"metadata": {"name": "a", "labels": labels, "annotations": notes}}));
    let node = Node::new(lan.join("a"));
    add_pod(&node, json!({"datastore_type": "kubernetes", "kubernetes": {"kubeconfig": api.kubeconfig(User::Admin)}}));
    install(api, "tortie.yaml", etcd);

    asks_and_waits(api);
    spares_calicos_data(api);
    assert!(api.get("/api/v1/nodes/a")["metadata"]["annotations"].is_null());
    uninstall(api, "--yes").ends(0, &["nothing to remove", "--image"]);

    add_pod(&node, merged(&etcd.config(), json!({"name": "on-etcd", "ipam": {"subnet": "10.245.0.0/16"}})));
    let policy = "/calico/resources/v3/projectcalico.org/globalnetworkpolicies/theirs";
    etcd.put(policy, "{}");
    install(api, "tortie-etcd.yaml", etcd);
    let report = uninstall(api, "--yes --skip-node a --delete-data -o json").ends(0, &[]).json();
    assert_eq!((&report["done"], &report["data"]["blocks"]), (&json!(true), &json!(1)));
    assert!(STORED.iter().chain(&[Kind::Endpoint]).all(|kind| Objects::Etcd(etcd).list(*kind).is_empty()));
    assert_eq!(etcd.list(policy).len(), 1);
}

fn asks_and_waits(api: &ApiServer) {
    let generation = || api.get(&format!("{DAEMON_SETS}/tortie"))["metadata"]["generation"].clone();
    uninstall(api, "--dry-run").ends(0, &["1 node: a", "Keep the stored data", "clusterroles/tortie-agent"]);
    uninstall(api, "--skip-node a").ends(2, &["--yes"]);
    uninstall(api, "--yes --skip-node b").ends(2, &["no Linux node \"b\""]);
    assert_eq!(generation(), 1);
    // A resumed run leaves the cleaning pods as they are.
    for _ in 0..2 {
        uninstall(api, "--yes --node-timeout 1").ends(3, &["a (it has no pod)", "--skip-node"]);
        assert_eq!(generation(), 2);
    }
}

fn spares_calicos_data(api: &ApiServer) {
    let (objects, delete) = (Objects::Kubernetes(api), "--yes --skip-node a --delete-data");
    let information = json!({"datastoreReady": true, "clusterGUID": "c0ffee"});
    objects.put(Kind::ClusterInformation, "default", information);
    uninstall(api, delete).ends(1, &["Calico has used", "--including-calicos"]);

    let pod =
        json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "calico-node", "image": "x"}]}});
    let spec = json!({"selector": {"matchLabels": {"a": "b"}}, "template": pod});
    api.apply(DAEMON_SETS, &json!({"metadata": {"name": "calico-node"}, "spec": spec}));
    let status = json!({"status": {"desiredNumberScheduled": 1}});
    api.must("PATCH", &format!("{DAEMON_SETS}/calico-node/status"), &status);
    uninstall(api, &format!("{delete} --including-calicos")).ends(1, &["calico-node runs"]);

    uninstall(api, "--yes --skip-node a").ends(0, &["Done.", "0 stored objects"]);
    assert_eq!(api.list(DAEMON_SETS).len(), 1, "Calico's stays");
    assert!(STORED.iter().all(|kind| objects.list(*kind).len() == 1));

    api.must("DELETE", &format!("{DAEMON_SETS}/calico-node"), &Value::Null);
    uninstall(api, "--yes --delete-data --including-calicos --datastore-type kubernetes").ends(0, &["Done."]);
    // Listing them shows too that the CRDs are there.
    assert!(STORED.iter().all(|kind| objects.list(*kind).is_empty()));
}

#[test]
fn it_names_the_reserve_of_an_agent_that_died_and_frees_none_of_it() {
    let site = Site::in_own_kubernetes(Datastore::Kubernetes);
    site.objects().put_pool("pool", json!({"cidr": "10.244.0.0/24"}));
    site.api().must("PATCH", "/api/v1/nodes/node-a", &json!({"metadata": {"labels": {"kubernetes.io/os": "linux"}}}));
    let (agent, _pod) = (site.agent(&site.node, &[]), site.pod("web"));
    wait_until("a reserve", || agent.metric("tortie_reserve_addresses", &[]) > Some(1.0));
    drop(agent);
    let reserved = site.objects().reserved();
    install(site.api(), "tortie.yaml", &Etcd::start(site.hub()));
    uninstall(site.api(), "--yes --skip-node node-a").ends(0, &["ipam release", &reserved[0].address.to_string()]);
    assert_eq!(site.objects().reserved(), reserved);
}

#[test]
fn the_last_step_on_a_node_names_what_is_left_and_removes_only_our_files() {
    let site = Site::new(Datastore::Local);
    let node = &site.node;
    node.add(&site.config(json!({"ipam": {"subnet": "10.244.0.0/24"}})), &site.pod("web")).ip();
    node.write("/var/lib/tortie/someones", "");
    let finish = || ran(&mut node.command(binary("tortiectl")), "uninstall --on-node /var/lib/root", "");
    node.write("/var/lib/root/etc/cni/net.d/.tortie-installed", "");
    node.write("/var/lib/root/var/log/tortie/cni.log.1", "");
    node.run(
        "ip link add vxlan.tortie type vxlan id 1 dstport 1; ip route add blackhole fd00:1::/64 proto 116 metric 2048
         nft add table inet tortie-policy; iptables-nft -A FORWARD -m comment --comment 'tortie: let pods through'",
    );
    finish().ends(1, &[".tortie-installed", "vxlan.tortie", "1 route", "inet tortie-policy", "FORWARD"]);

    node.run("rm /var/lib/root/etc/cni/net.d/.tortie-installed");
    tortie_tests::run(tortie_tests::Agent::command(node).arg("uninstall"));
    for _ in 0..2 {
        finish().ends(0, &[]);
        assert_eq!(node.sh("ls -A /var/lib/tortie /var/lib/root/var/log | grep -v :").trim(), "someones\nstore");
    }
}
