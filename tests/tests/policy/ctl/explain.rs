use std::fs;

use serde_json::{Value, json};
use tortie_tests::{SharedApiServer, scratch};

use super::{POLICIES, open_shop, put_pod, ran, tortiectl};

/// It replaces the policy that the cluster has, and leaves `web` only IPv4.
const CHANGE: &str = "\
apiVersion: v1
kind: ConfigMap
metadata: {name: beside}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: db-clients
spec:
  podSelector:
  ingress:
    - from:
        - ipBlock: {cidr: 10.244.0.0/16}
";

#[test]
fn explain_names_the_policy_and_the_rule_for_pods_nodes_and_addresses() {
    let api = SharedApiServer::take();
    open_shop(&api);
    let address = json!([{"type": "InternalIP", "address": "198.18.7.7"}]);
    api.apply("/api/v1/nodes", &json!({"metadata": {"name": "node-a"}, "status": {"addresses": address}}));
    put_pod(&api, "on-host", 3, json!({"hostNetwork": true}));
    put_pod(&api, "done", 2, json!({}));
    api.must("PATCH", "/api/v1/namespaces/shop/pods/done/status", &json!({"status": {"phase": "Succeeded"}}));
    let explain = |arguments: &str| ran(&mut tortiectl(&api), &format!("explain {arguments}"), "");

    let allowed = "shop/web -> shop/db, TCP port 5432\nAllowed\n  egress:  open, as no policy isolates shop/web\n  \
                   ingress: allowed by shop/db-clients spec.ingress[1]\n";
    for form in
        ["shop/web shop/db:5432", "-n shop web db:sql", "10.244.0.1 10.244.0.2:sql", "shop/web [fd00:244::2]:5432"]
    {
        let ran = explain(form);
        assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (0, allowed, ""), "{form}");
    }
    let cases: [(&str, i32, &[&str]); 15] = [
        ("web db:5433", 1, &["Denied\n", "shop/db is isolated by shop/db-clients"]),
        ("web db:5432/udp", 1, &["UDP port 5432"]),
        ("web db:5432 --protocol SCTP", 1, &["SCTP port 5432"]),
        ("web db:stats", 1, &["UDP port 8125"]),
        ("203.0.113.9 db:1", 0, &["spec.ingress[0]", "policies do not apply to 203.0.113.9"]),
        ("198.18.7.7 db:1", 0, &["node node-a", "its own pods"]),
        ("on-host db:1", 0, &["host network", "its own pods"]),
        ("db db:1", 0, &["reaches itself"]),
        ("web nobody:1", 2, &["no pod \"nobody\" in the namespace \"shop\""]),
        ("web done:1", 2, &["finished"]),
        ("web db:http", 2, &["sql/TCP", "stats/UDP"]),
        ("web db:1/udp --protocol tcp", 2, &["leave one out"]),
        ("web 10.96.0.10:53", 2, &["a Service's address"]),
        ("10.244.0.1 [fd00:244::2]:1", 2, &["one IP family"]),
        ("web db", 2, &["add the port"]),
    ];
    for (arguments, code, mentions) in cases {
        explain(&format!("-n shop {arguments}")).ends(code, mentions);
    }

    let expected = json!({
        "source": {"kind": "pod", "name": "shop/web"}, "destination": {"kind": "pod", "name": "shop/db"},
        "port": 80, "protocol": "TCP", "allowed": false,
        "flows": [{
            "from": "fd00:244::1", "to": "fd00:244::2", "allowed": false,
            "egress": {"reason": "notIsolated"}, "ingress": {"reason": "denied", "policies": ["shop/db-clients"]},
        }],
    });
    assert_eq!(serde_json::from_str::<Value>(&explain("-6 -o json shop/web shop/db:80").stdout).unwrap(), expected);
    assert_eq!(serde_saphyr::from_str::<Value>(&explain("-6 -o yaml shop/web shop/db:80").stdout).unwrap(), expected);
    api.must("DELETE", POLICIES, &Value::Null);
}

#[test]
fn another_node_is_judged_by_its_tunnels_address_where_that_is_known() {
    let api = SharedApiServer::take();
    open_shop(&api);
    let status = json!({"addresses": [{"type": "InternalIP", "address": "203.0.113.7"}]});
    let node = json!({"metadata": {"name": "node-t"}, "spec": {"podCIDRs": ["10.244.9.0/24"]}, "status": status});
    api.apply("/api/v1/nodes", &node);
    let explain = || ran(&mut tortiectl(&api), "explain 203.0.113.7 shop/db:80", "");
    explain().ends(0, &["if node-t reaches shop/db through a tunnel", "ip route get 10.244.0.2"]);
    let flannel = json!({"metadata": {"annotations": {"flannel.alpha.coreos.com/backend-type": "vxlan"}}});
    api.must("PATCH", "/api/v1/nodes/node-t", &flannel);
    explain().ends(1, &["policy sees 10.244.9.0, not 203.0.113.7"]);
    api.must("DELETE", "/api/v1/nodes/node-t", &Value::Null);
    api.must("DELETE", POLICIES, &Value::Null);
}

#[test]
fn a_file_is_tried_in_place_of_the_policy_of_its_name_and_nothing_is_applied() {
    let api = SharedApiServer::take();
    open_shop(&api);
    let (stored, folder) = (api.list(POLICIES), scratch("change"));
    let explain =
        |arguments: &str, input: &str| ran(&mut tortiectl(&api), &format!("explain -n shop {arguments}"), input);

    let tried = explain("web db:sql -f -", CHANGE);
    tried.ends(1, &["ConfigMap \"beside\" is left out"]);
    let verdicts: Vec<_> = tried.stdout.lines().skip(1).filter(|line| !line.starts_with(' ')).collect();
    assert_eq!(verdicts, ["Allowed now", "Allowed over IPv4 with the change", "Denied over IPv6 with the change"]);

    fs::write(folder.path().join("change.yml"), format!("\u{feff}{}", CHANGE.replace('\n', "\r\n"))).unwrap();
    fs::write(folder.path().join("README.md"), "Not YAML: [").unwrap();
    let report = explain(&format!("-4 -o json web db:80 -f {}", folder.path().display()), "");
    report.ends(0, &[]);
    let report: Value = serde_json::from_str(&report.stdout).unwrap();
    assert_eq!([&report["before"]["allowed"], &report["allowed"]], [false, true]);

    let exported = tortie_tests::run(api.kubectl().args(["get", "networkpolicies", "-nshop", "-oyaml"]));
    explain("web db:sql -f -", &exported).ends(0, &["Allowed now", "Allowed with the change"]);
    explain("web db:sql -f -", &CHANGE.replace("- from", "- form"))
        .ends(2, &["standard input", "spec.ingress[0]", "form"]);
    explain("web db:sql -f -", "").ends(2, &["no NetworkPolicy"]);
    explain("web db:sql -f missing.yaml", "").ends(2, &["missing.yaml", "No such file"]);
    assert_eq!(api.list(POLICIES), stored);
    api.must("DELETE", POLICIES, &Value::Null);
}
