//! Creating the CRDs and the pool, with the shipped manifests' rights.

use serde_json::{Value, json};
use tortie_tests::{ApiServer, Etcd, Host, Installer, Kind, Objects, at_once, run, wait_until, workspace};

use crate::CONFIG;

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";

fn server_with(manifest: &str) -> ApiServer {
    let api = ApiServer::start(&Host::new("node"));
    run(api.kubectl().args(["apply", "--filename"]).arg(workspace().join("deploy").join(manifest)));
    let can_read = ["auth", "can-i", "get", "configmap/kube-proxy", "--as=system:serviceaccount:kube-system:tortie"];
    wait_until("the roles", || api.kubectl().args(can_read).arg("-nkube-system").output().unwrap().status.success());
    api
}

/// The manifest's init container.
fn init_container(api: &ApiServer, pod: &str) -> Installer {
    let mut installer = Installer::new(api.host());
    for (name, value) in api.get(&format!("{CONFIG_MAPS}/tortie-settings"))["data"].as_object().unwrap() {
        installer.set(name, value.as_str().unwrap());
    }
    installer
        .write("template", api.get(&format!("{CONFIG_MAPS}/tortie-template"))["data"]["conflist"].as_str().unwrap());
    installer.set("CNI_NETWORK_CONFIG_FILE", installer.path("template")).set("PREPARE_DATASTORE", "true");
    installer.enter_pod(api, pod, "tortie");
    installer
}

fn put_config_map(api: &ApiServer, name: &str, yaml: &str) {
    api.apply(CONFIG_MAPS, &json!({"metadata": {"name": name}, "data": {"config": yaml}}));
}

fn pools(objects: &Objects) -> Vec<Value> {
    objects.specs(Kind::Pool).into_iter().map(|mut spec| spec["cidr"].take()).collect()
}

/// A CRD that keeps whatever it is given.
fn foreign_crd(group: &str, version: &str, kind: &str) -> Value {
    let plural = kind.to_lowercase() + "s";
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = json!([{"name": version, "served": true, "storage": true, "schema": schema}]);
    json!({
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural}, "versions": versions},
    })
}

#[test]
fn racing_nodes_create_the_missing_crds_and_the_clusters_pools_once() {
    let api = server_with("tortie.yaml");
    let calicos = api.apply(CRDS, &foreign_crd("crd.projectcalico.org", "v1", "IPAMBlock"));
    let nodes = ["a", "b", "c", "d"].map(|pod| init_container(&api, pod));
    nodes[0].refuses(&["CALICO_IPV4POOL_CIDR", "pool.ipv4"]);

    put_config_map(&api, "kube-proxy", "clusterCIDR: 10.9.0.0/16");
    put_config_map(&api, "kubeadm-config", "networking:\n  podSubnet: 10.244.0.0/16,fd00:244::/56\n");
    // Beside the agent, which checks a pool against the nodes' and the Services' ranges before it creates one.
    let mut with_agent = ["e", "f"].map(|pod| init_container(&api, pod));
    for node in &mut with_agent {
        node.set("CREATE_POOLS", "false");
    }
    at_once(&with_agent, Installer::install);
    assert!(pools(&Objects::Kubernetes(&api)).is_empty());
    assert_eq!(with_agent[0].config(CONFIG)["plugins"][0]["ipam"]["assign_ipv6"], "true");
    at_once(&nodes, Installer::install);

    assert_eq!(pools(&Objects::Kubernetes(&api)), ["10.244.0.0/16", "fd00:244::/56"]);
    let ipam = &nodes[0].config(CONFIG)["plugins"][0]["ipam"];
    assert_eq!([&ipam["assign_ipv4"], &ipam["assign_ipv6"]], ["true", "true"]);
    let shipped = std::fs::read_to_string(workspace().join("deploy/crds.yaml")).unwrap();
    assert_eq!(api.list(CRDS).len(), shipped.matches("kind: CustomResourceDefinition").count());
    assert_eq!(api.get(&format!("{CRDS}/ipamblocks.crd.projectcalico.org"))["spec"], calicos["spec"]);
}

#[test]
fn a_cluster_on_calicos_newer_api_group_gets_no_crds_of_the_older() {
    let api = server_with("tortie.yaml");
    api.apply(CRDS, &foreign_crd("projectcalico.org", "v3", "IPPool"));
    let pools = "/apis/projectcalico.org/v3/ippools";
    wait_until("the CRD", || api.request("GET", pools, &Value::Null).0 == 200);
    init_container(&api, "a").set("CALICO_IPV4POOL_CIDR", "10.244.0.0/16").install();
    assert_eq!((api.list(CRDS).len(), api.list(pools).len()), (1, 1));
}

#[test]
fn on_etcd_an_operators_pool_beats_a_range_that_was_only_found() {
    let api = server_with("tortie-etcd.yaml");
    let etcd = Etcd::start(api.host());
    let (objects, mut node) = (Objects::Etcd(&etcd), init_container(&api, "a"));
    put_config_map(&api, "kube-proxy", "clusterCIDR: 10.244.0.0/16");
    node.refuses(&["ETCD_ENDPOINTS", "etcd.endpoints"]);

    objects.put_pool("mine", json!({"cidr": "10.244.0.0/17"}));
    node.set("ETCD_ENDPOINTS", etcd.endpoints().join(",")).install();
    assert_eq!(pools(&objects), ["10.244.0.0/17"]);

    node.set("CALICO_IPV4POOL_CIDR", "10.244.0.0/16").refuses(&["10.244.0.0/16", "mine"]);
    node.set("CALICO_IPV4POOL_CIDR", "fd00::/56").refuses(&["CALICO_IPV4POOL_CIDR", "an IPv4 CIDR"]);
    node.set("CALICO_IPV4POOL_CIDR", " 10.8.0.1/16\n").install();
    assert_eq!(pools(&objects), ["10.244.0.0/17", "10.8.0.0/16"]);
    assert!(api.list(CRDS).is_empty());
}
