//! Each feature that Tortie lacks is named, on either datastore, and nothing is changed.

use std::fs;

use serde_json::{Value, json};
use tortie_tests::{ApiServer, Etcd, Kind, Lan, Objects, User, binary, run_with_input, wait_until, workspace};

use crate::running::{Ran, ran};

const CALICO: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets/calico-node";
const POOL: &str = "10.244.0.0/16";

/// The kind, the plural, the spec, and what the refusal must say.
fn features() -> [(&'static str, &'static str, Value, &'static str); 6] {
    [
        ("BGPPeer", "bgppeers", json!({}), "BGP routing: Tortie would announce nothing to BGPPeer \"theirs\""),
        ("BGPConfiguration", "bgpconfigurations", json!({"serviceClusterIPs": [{}]}), "advertises Services"),
        ("GlobalNetworkPolicy", "globalnetworkpolicies", json!({}), "GlobalNetworkPolicy \"theirs\""),
        ("HostEndpoint", "hostendpoints", json!({}), "HostEndpoint \"theirs\""),
        ("FelixConfiguration", "felixconfigurations", json!({"wireguardEnabled": true}), "WireGuard: "),
        ("NetworkPolicy", "networkpolicies", json!({}), "NetworkPolicy \"theirs\" in \"default\""),
    ]
}

fn migrate(api: &ApiServer, arguments: &str) -> Ran {
    let mut command = api.host().command(binary("tortiectl"));
    ran(command.env("KUBECONFIG", api.kubeconfig(User::Admin)), &format!("migrate from-calico {arguments}"), "")
}

#[test]
fn each_feature_that_we_lack_stops_it_by_name_before_any_change() {
    let lan = Lan::new();
    let (api, etcd) = (&ApiServer::start(lan.hub()), &Etcd::start(lan.hub()));
    api.install_crds();
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    let metadata = json!({"name": "a", "labels": {"kubernetes.io/os": "linux"}});
    api.apply("/api/v1/nodes", &json!({"metadata": metadata, "status": ready}));
    let manifest = fs::read_to_string(workspace().join("deploy/tortie.yaml")).unwrap();
    let held_back = manifest.replace("nodeSelector:\n", "nodeSelector:\n        tortie/network: tortie\n");
    run_with_input(api.kubectl().args(["create", "--validate=false", "--filename=-"]), held_back);
    migrate(api, "--dry-run").ends(2, &["no DaemonSet runs calico-node"]);

    let vxlan = json!({"cidr": POOL, "vxlanMode": "CrossSubnet"});
    Objects::Kubernetes(api).put_pool("pods", vxlan.clone());
    run_calico(api, &[("DATASTORE_TYPE", "kubernetes")]);
    migrate(api, "--dry-run").ends(0, &["take over Felix's tunnels", "Nothing was changed"]);
    features().iter().for_each(|(kind, plural, spec, _)| put_custom(api, kind, plural, spec));
    Objects::Kubernetes(api).put_pool("by-bird", json!({"cidr": "10.9.0.0/16", "ipipMode": "Always"}));
    run_calico(api, &[("DATASTORE_TYPE", "kubernetes"), ("FELIX_BPFENABLED", "true"), ("FELIX_VXLANVNI", "1")]);
    let named = features().map(|feature| feature.3);
    migrate(api, "--yes").ends(1, &named).ends(1, &["BIRD routes the pools by-bird;", "eBPF: ", "FELIX_VXLANVNI=1"]);

    let on_etcd = format!("--etcd-endpoints {}", etcd.endpoints()[0]);
    migrate(api, &format!("--yes {on_etcd}")).ends(1, &["different kinds of datastore"]);
    run_calico(api, &[]);
    Objects::Etcd(etcd).put_pool("pods", vxlan);
    migrate(api, &format!("--yes {on_etcd}")).ends(1, &["Calico knows a by other names"]);
    Objects::Etcd(etcd).put(Kind::Node, "a", json!({}));
    let put = |path: &str, spec: &Value| {
        etcd.put(&format!("/calico/resources/v3/projectcalico.org/{path}"), json!({"spec": spec}).to_string());
    };
    put("networkpolicies/default/knp.default.a-copy", &json!({}));
    migrate(api, &format!("--dry-run {on_etcd}")).ends(0, &[]);
    for (kind, plural, spec, _) in features() {
        put(&format!("{plural}/{}theirs", if kind == "NetworkPolicy" { "default/" } else { "" }), &spec);
    }
    let report = migrate(api, &format!("--yes -o json {on_etcd}")).ends(1, &[]).json();
    let blockers: Vec<String> = serde_json::from_value(report["blockers"].clone()).unwrap();
    assert!(named.iter().all(|words| blockers.concat().contains(words)), "{blockers:#?}");

    assert!(api.get("/api/v1/nodes/a")["metadata"]["labels"]["tortie/network"].is_null());
    assert!(api.get(CALICO)["spec"]["template"]["spec"]["nodeSelector"].is_null());
}

/// As in Calico's manifests, the backend comes from a ConfigMap.
fn run_calico(api: &ApiServer, variables: &[(&str, &str)]) {
    let settings = json!({"metadata": {"name": "calico-config"}, "data": {"calico_backend": "bird"}});
    api.apply("/api/v1/namespaces/kube-system/configmaps", &settings);
    let source = json!({"configMapKeyRef": {"name": "calico-config", "key": "calico_backend"}});
    let mut env = vec![json!({"name": "CALICO_NETWORKING_BACKEND", "valueFrom": source})];
    env.extend(variables.iter().map(|(name, value)| json!({"name": name, "value": value})));
    let labels = json!({"k8s-app": "calico-node"});
    let pod = json!({"containers": [{"name": "calico-node", "image": "calico/node", "env": env}]});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    api.apply(CALICO.trim_end_matches("/calico-node"), &json!({"metadata": {"name": "calico-node"}, "spec": spec}));
}

fn put_custom(api: &ApiServer, kind: &str, plural: &str, spec: &Value) {
    let (scope, place) = if kind == "NetworkPolicy" { ("Namespaced", "namespaces/default/") } else { ("Cluster", "") };
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "group": "crd.projectcalico.org", "scope": scope, "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    let crd = json!({"metadata": {"name": format!("{plural}.crd.projectcalico.org")}, "spec": definition});
    api.apply("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &crd);
    let object =
        json!({"apiVersion": "crd.projectcalico.org/v1", "kind": kind, "metadata": {"name": "theirs"}, "spec": spec});
    let collection = format!("/apis/crd.projectcalico.org/v1/{place}{plural}");
    wait_until("the CRD to be served", || api.request("POST", &collection, &object).0 == 201);
}
