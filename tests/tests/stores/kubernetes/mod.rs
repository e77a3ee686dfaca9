//! The Kubernetes backend, with only the rights that Calico's role for its plugin grants.

mod api;
mod credentials;
mod faults;
mod groups;
mod shapes;
mod watch;

use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use tortie_datastore::kubernetes::{Api, KubernetesBackend};
use tortie_datastore::{ApiGroup, KubernetesSettings, Store};
use tortie_tests::{ApiServer, SharedApiServer, wait_until};

use crate::fixtures::PATIENT;

const V1: &str = "/apis/crd.projectcalico.org/v1";

fn settings(kubeconfig: PathBuf) -> KubernetesSettings {
    let mut settings = KubernetesSettings::default();
    settings.kubeconfig = Some(kubeconfig);
    settings
}

fn open(settings: &KubernetesSettings, group: Option<ApiGroup>, timeout: Duration) -> Store {
    Store::new(KubernetesBackend::new(Api::new(settings, timeout).unwrap(), group))
}

/// A new user who may get, list, create, update and delete anything in these API groups, and get Nodes.
fn user_of(server: &ApiServer, name: &str, groups: &[&str]) -> KubernetesSettings {
    let rbac = "/apis/rbac.authorization.k8s.io/v1";
    let rules = json!([
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]},
        {"apiGroups": groups, "resources": ["*"], "verbs": ["get", "list", "create", "update", "delete"]},
    ]);
    server.apply(&format!("{rbac}/clusterroles"), &json!({"metadata": {"name": name}, "rules": rules}));
    let (role, subject) = (json!({"kind": "ClusterRole", "name": name}), json!({"kind": "User", "name": name}));
    let binding = json!({"metadata": {"name": name}, "roleRef": role, "subjects": [subject]});
    server.apply(&format!("{rbac}/clusterrolebindings"), &binding);
    let review = json!({"spec": {"user": name, "resourceAttributes": {"verb": "get", "resource": "nodes"}}});
    wait_until("a role to take effect", || {
        server.must("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)["status"]["allowed"] == true
    });
    let identity = server.authority().client(name);
    let user = json!({"client-certificate": identity.cert_file, "client-key": identity.key_file});
    settings(server.kubeconfig_with(&server.url(), user))
}

fn with_server(test: impl AsyncFnOnce(&Store, &ApiServer) + Send) {
    let shared = SharedApiServer::take();
    let server: &ApiServer = &shared;
    let settings = user_of(server, "stores", &["crd.projectcalico.org"]);
    server.host().block_on(async || test(&open(&settings, None, PATIENT), server).await);
}

pub fn with_store(test: impl AsyncFnOnce(&Store) + Send) {
    with_server(async |store, _| test(store).await);
}
