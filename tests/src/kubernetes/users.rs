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

pub(super) fn grant(server: &ApiServer) {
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
    bind(server, User::Reader, &json!([read]));
    bind(server, User::Plugin, &plugin);
}

fn bind(server: &ApiServer, user: User, rules: &Value) {
    let (rbac, name) = ("/apis/rbac.authorization.k8s.io/v1", user.name());
    server.apply(&format!("{rbac}/clusterroles"), &json!({"metadata": {"name": name}, "rules": rules}));
    let binding = json!({
        "metadata": {"name": name},
        "roleRef": {"kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "User", "name": name}],
    });
    server.apply(&format!("{rbac}/clusterrolebindings"), &binding);
    wait_until("a role to take effect", || {
        matches!(server.send(user, "GET", "/api/v1/namespaces/default", &Value::Null), Ok((200, _)))
    });
}
