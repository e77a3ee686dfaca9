//! Starting unattended: the default pools, registration, and settings that cannot work.

use serde_json::{Value, json};
use tortie_tests::{Agent, Datastore, Host, Kind, Site, wait_for, wait_until};

use crate::routed::{wait_for_exit, wait_for_ping};

const POOL: (&str, &str) = ("CALICO_IPV4POOL_CIDR", "10.244.0.0/16");

fn start(site: &Site, node: &Host, variables: &[(&str, &str)]) -> Agent {
    Agent::start(node, site.agent_command(node, variables))
}

fn condition(site: &Site) -> Value {
    let node = site.api().get("/api/v1/nodes/node-a");
    let conditions = node["status"]["conditions"].as_array().cloned().unwrap_or_default();
    conditions.into_iter().find(|condition| condition["type"] == "NetworkUnavailable").unwrap_or_default()
}

fn racing_nodes_make_one_pool_and_reach_each_other(datastore: Datastore) {
    let site = Site::in_kubernetes(datastore);
    let nodes = [site.node.clone(), site.add_node("node-b"), site.add_node("node-c"), site.add_node("node-d")];
    // As people type them.
    let typed = [("CALICO_IPV4POOL_CIDR", " 10.244.0.1/16\r\n"), ("CALICO_IPV6POOL_CIDR", ""), ("IP", "")];
    let mut agents: Vec<_> = nodes.iter().map(|node| start(&site, node, &typed)).collect();
    agents.iter_mut().for_each(Agent::wait_until_ready);

    let pools = site.objects().specs(Kind::Pool);
    assert_eq!(pools.len(), 1);
    assert_eq!(
        ["cidr", "vxlanMode", "natOutgoing"].map(|key| &pools[0][key]),
        [&json!(POOL.1), &json!("Always"), &json!(true)]
    );
    assert_eq!(site.objects().booked().len(), nodes.len(), "a tunnel address each");
    let pods = nodes.each_ref().map(|node| site.pod_on(node, node.name(), json!({})));
    let addresses: Vec<_> =
        nodes.iter().zip(&pods).map(|(node, pod)| node.add(&site.config(json!({})), pod).ip()).collect();
    addresses[1..].iter().for_each(|address| wait_for_ping(&pods[0], *address, 1450));
    wait_until("the node's condition", || condition(&site)["status"] == "False");
    assert_eq!(condition(&site)["reason"], "TortieIsUp");
}

#[test]
fn racing_nodes_make_one_pool_and_reach_each_other_on_etcd() {
    racing_nodes_make_one_pool_and_reach_each_other(Datastore::Etcd);
}

#[test]
fn racing_nodes_make_one_pool_and_reach_each_other_on_kubernetes() {
    racing_nodes_make_one_pool_and_reach_each_other(Datastore::Kubernetes);
}

#[test]
fn a_pool_that_overlaps_the_nodes_or_the_services_is_refused_naming_both() {
    let site = Site::new(Datastore::Kubernetes);
    let services = site.api().list("/apis/networking.k8s.io/v1/servicecidrs")[0]["spec"]["cidrs"][0].clone();
    for (pool, other) in [("198.18.128.0/17", "198.18.0.0/16"), ("10.0.0.0/8", services.as_str().unwrap())] {
        let log = wait_for_exit(start(&site, &site.node, &[(POOL.0, pool)]));
        assert!(log.contains(&format!("the pool {pool} would overlap")) && log.contains(other), "{log}");
        assert!(site.objects().list(Kind::Pool).is_empty());
    }

    let mut agent = site.agent(&site.node, &[POOL]);
    site.objects().put_pool("careless", json!({"cidr": "198.18.64.0/18"}));
    agent.wait_for_problem(&["\"careless\" (198.18.64.0/18) overlaps the nodes' network 198.18.0.0/16"]);
    wait_until("its Event", || {
        site.api().list("/api/v1/namespaces/default/events").iter().any(|it| it["reason"] == "PoolOverlaps")
    });
    site.objects().delete(Kind::Pool, "careless");
    agent.wait_until_ready();
}

#[test]
fn the_internal_ip_comes_first_and_a_node_with_no_address_says_so_in_its_condition() {
    let site = Site::new(Datastore::Kubernetes);
    site.node.run("ip address add 192.0.2.5/24 dev eth0");
    let status = json!({"status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.5"}]}});
    site.api().must("PATCH", "/api/v1/nodes/node-a/status", &status);
    let agent = site.agent(&site.node, &[POOL]);
    let annotations = &site.api().get("/api/v1/nodes/node-a")["metadata"]["annotations"];
    assert_eq!(annotations["projectcalico.org/IPv4Address"], "192.0.2.5/24");
    assert_eq!(annotations["projectcalico.org/IPv4VXLANTunnelAddr"], site.objects().booked()[0].to_string());
    drop(agent);

    let agent = start(&site, &site.node, &[("IP_AUTODETECTION_METHOD", "interface=bond0")]);
    agent.wait_for_problem(&["IP_AUTODETECTION_METHOD finds none"]);
    let found = wait_for("the node's condition", || Some(condition(&site)).filter(|found| found["status"] == "True"));
    assert!(found["message"].as_str().unwrap().contains("IP_AUTODETECTION_METHOD"));
    site.node.run("ip link add bond0 up type bridge; ip address add 203.0.113.5/24 dev bond0");
    wait_until("the node's condition", || condition(&site)["status"] == "False");
    drop(agent);

    start(&site, &site.node, &[("NODENAME", "node-a.internal")])
        .wait_for_problem(&["no Node \"node-a.internal\"", "NODENAME"]);
}

#[test]
fn a_setting_that_cannot_work_stops_the_agent_with_its_name() {
    let host = Host::new("node-a");
    let etcd = ("ETCD_ENDPOINTS", "http://127.0.0.1:2379");
    let cases: [(&[(&str, &str)], &str); 9] = [
        (&[], "set KUBECONFIG"),
        (&[("DATASTORE_TYPE", "etcdv2")], "etcdv3"),
        (&[("DATASTORE_TYPE", "etcdv3")], "ETCD_ENDPOINTS"),
        (&[etcd, ("ETCD_PASSWORD", "hunter2")], "ETCD_USERNAME"),
        (&[etcd, ("NODENAME", "a/b")], "NODENAME"),
        (&[etcd, ("IP", "fd00::1")], "IPv4 address"),
        (&[etcd, (POOL.0, "10.244.0.0")], "IPv4 CIDR"),
        (&[etcd, POOL, ("NO_DEFAULT_POOLS", "yes")], "NO_DEFAULT_POOLS"),
        (&[etcd, ("CALICO_IPV4POOL_IPIP", "always"), ("CALICO_IPV4POOL_VXLAN", "cross-subnet")], "both on"),
    ];
    for (variables, mention) in cases {
        let mut command = Agent::command(&host);
        command.envs(variables.iter().copied());
        let log = wait_for_exit(Agent::start(&host, command));
        assert!(log.contains(mention) && !log.contains("hunter2"), "{variables:?}: {log}");
    }
}

#[test]
fn a_pod_range_that_appears_late_is_found_and_a_node_that_cannot_use_it_says_so() {
    let site = Site::new(Datastore::Kubernetes);
    let agent = start(&site, &site.node, &[("USE_POD_CIDR", "true")]);
    agent.wait_for_problem(&["there is no pool", "CALICO_IPV4POOL_CIDR"]);
    let config_maps = "/api/v1/namespaces/kube-system/configmaps";
    site.api().apply(
        config_maps,
        &json!({"metadata": {"name": "kube-proxy"}, "data": {"config.conf": "clusterCIDR: 10.244.0.0/16"}}),
    );
    wait_until("the pool", || site.objects().list(Kind::Pool).len() == 1);
    site.api().must("DELETE", &format!("{config_maps}/kube-proxy"), &Value::Null);
    let found = wait_for("the node's condition", || Some(condition(&site)).filter(|found| found["status"] == "True"));
    assert!(found["message"].as_str().unwrap().contains("no IPv4 pod CIDR"), "{found}");
}
