//! Who the API server knows, and what each may do.

use serde_json::{Value, json};

use super::ApiServer;
use crate::wait_until;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    Admin,
    /// The least that the plugin needs on the Kubernetes datastore.
    Plugin,
    /// Only gets Pods, Nodes and Namespaces, as Calico's plugin does when its datastore is etcd.
    Reader,
    /// Known, but with no right.
    Nobody,
}

impl User {
    pub fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Plugin => "plugin",
            Self::Reader => "reader",
            Self::Nobody => "nobody",
        }
    }

    pub fn token(self) -> String {
        format!("token-of-{}", self.name())
    }
}

pub(super) fn token_file() -> String {
    let line = |user: User, group| format!("{},{1},{1},{group}\n", user.token(), user.name());
    line(User::Admin, "system:masters")
        + &[User::Plugin, User::Reader, User::Nobody].map(|user| line(user, "tests")).concat()
}

pub(super) fn create_roles(server: &ApiServer) {
    let calico = |resources: &[&str], verbs: &[&str]| json!({"apiGroups": ["crd.projectcalico.org", "projectcalico.org"], "resources": resources, "verbs": verbs});
    let read = json!({"apiGroups": [""], "resources": ["pods", "nodes", "namespaces"], "verbs": ["get"]});
    let plugin = json!([
        read,
        {"apiGroups": [""], "resources": ["pods/status"], "verbs": ["patch"]},
        calico(&["clusterinformations", "ipamconfigs", "ipamconfigurations"], &["get"]),
        calico(&["ipreservations"], &["list"]),
        calico(&["ippools"], &["get", "list", "create"]),
        calico(&["ipamblocks", "blockaffinities", "ipamhandles"], &["get", "list", "create", "update", "delete"]),
    ]);
    server.grant(User::Reader.name(), &json!([read]));
    server.grant(User::Plugin.name(), &plugin);
}

impl ApiServer {
    /// Gives a user a ClusterRole with these rules, and waits until the first of them is in force.
    pub fn grant(&self, user: &str, rules: &Value) {
        let rbac = "/apis/rbac.authorization.k8s.io/v1";
        self.apply(&format!("{rbac}/clusterroles"), &json!({"metadata": {"name": user}, "rules": rules}));
        let binding = json!({
            "metadata": {"name": user},
            "roleRef": {"kind": "ClusterRole", "name": user},
            "subjects": [{"kind": "User", "name": user}],
        });
        self.apply(&format!("{rbac}/clusterrolebindings"), &binding);

        let rule = &rules[0];
        let action = json!({"group": rule["apiGroups"][0], "resource": rule["resources"][0], "verb": rule["verbs"][0]});
        let review = json!({"spec": {"user": user, "resourceAttributes": action}});
        wait_until("a role to take effect", || {
            self.must("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)["status"]["allowed"]
                == true
        });
    }
}
