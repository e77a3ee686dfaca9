//! `tortiectl` from outside.

mod access;
mod drops;
mod explain;

use std::process::Command;

use serde_json::{Value, json};
use tortie_tests::{ApiServer, User, binary, merged, output_with_input};

const POLICIES: &str = "/apis/networking.k8s.io/v1/namespaces/shop/networkpolicies";

/// With every right.
pub fn tortiectl(api: &ApiServer) -> Command {
    let mut command = api.host().command(binary("tortiectl"));
    command.env("KUBECONFIG", api.kubeconfig(User::Admin));
    command
}

#[derive(Debug)]
struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

/// `arguments` are split at spaces.
fn ran(command: &mut Command, arguments: &str, input: impl AsRef<[u8]>) -> Ran {
    let output = output_with_input(command.args(arguments.split(' ')), input.as_ref());
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

impl Ran {
    /// Errors belong on standard error alone.
    #[track_caller]
    fn ends(&self, code: i32, mentions: &[&str]) {
        let text = if code < 2 { format!("{}{}", self.stdout, self.stderr) } else { self.stderr.clone() };
        assert!(self.code == code && mentions.iter().all(|words| text.contains(words)), "{self:#?}");
        assert!(code < 2 || self.stdout.is_empty(), "{self:#?}");
    }
}

/// `shop/web` may call `shop/db` on its port `sql`, and so may one outside IPv4 range. Nothing else may.
fn open_shop(api: &ApiServer) {
    api.apply("/api/v1/namespaces", &json!({"metadata": {"name": "shop"}}));
    api.must("DELETE", POLICIES, &Value::Null);
    put_pod(api, "web", 1, json!({}));
    let ports =
        json!([{"name": "sql", "containerPort": 5432}, {"name": "stats", "containerPort": 8125, "protocol": "UDP"}]);
    put_pod(api, "db", 2, json!({"containers": [{"name": "main", "image": "none", "ports": ports}]}));
    let rules = json!([
        {"from": [{"ipBlock": {"cidr": "203.0.113.0/24"}}]},
        {"from": [{"podSelector": {"matchLabels": {"app": "web"}}}], "ports": [{"port": "sql"}]},
    ]);
    let spec = json!({"podSelector": {"matchLabels": {"app": "db"}}, "ingress": rules});
    api.apply(POLICIES, &json!({"metadata": {"name": "db-clients"}, "spec": spec}));
}

fn put_pod(api: &ApiServer, name: &str, host: u8, spec: Value) {
    let pods = "/api/v1/namespaces/shop/pods";
    let spec = merged(&json!({"nodeName": "node-a", "containers": [{"name": "main", "image": "none"}]}), spec);
    api.apply(pods, &json!({"metadata": {"name": name, "labels": {"app": name}}, "spec": spec}));
    let addresses = [format!("10.244.0.{host}"), format!("fd00:244::{host}")];
    let status = json!({"status": {"podIP": addresses[0], "podIPs": [{"ip": addresses[0]}, {"ip": addresses[1]}]}});
    api.must("PATCH", &format!("{pods}/{name}/status"), &status);
}
