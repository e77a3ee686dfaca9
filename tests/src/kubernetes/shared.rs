//! One API server for all the tests of a process, lent to one at a time.

use std::ops::Deref;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};

use super::ApiServer;
use crate::Lan;

static SERVER: LazyLock<Arc<(Lan, ApiServer)>> = LazyLock::new(start);
static TURN: Mutex<()> = Mutex::new(());

fn start() -> Arc<(Lan, ApiServer)> {
    let lan = Lan::new();
    let server = ApiServer::start(lan.hub());
    server.install_crds();
    Arc::new((lan, server))
}

/// The shared server, with our CRDs, and with no Pod, Node, Calico object or Namespace of an earlier test.
///
/// Leave its CRDs, roles and built-in Namespaces as they are. Taking it twice in one test never returns.
pub struct SharedApiServer {
    server: Arc<(Lan, ApiServer)>,
    _turn: Option<MutexGuard<'static, ()>>,
}

impl SharedApiServer {
    pub fn take() -> Self {
        let shared = Self { _turn: Some(TURN.lock().unwrap_or_else(PoisonError::into_inner)), server: SERVER.clone() };
        shared.restart();
        shared.wipe();
        shared
    }

    /// A new server that nobody else is lent, and that ends when this is dropped.
    pub fn unshared() -> Self {
        Self { server: start(), _turn: None }
    }

    /// The LAN whose hub it runs on.
    pub fn lan(&self) -> &Lan {
        &self.server.0
    }

    fn wipe(&self) {
        let calico = "/apis/crd.projectcalico.org/v1";
        for resource in self.get(calico)["resources"].as_array().unwrap() {
            let plural = resource["name"].as_str().unwrap();
            if !plural.contains('/') {
                self.delete_all(&format!("{calico}/{plural}"));
            }
        }
        self.delete_all("/api/v1/nodes");
        self.request(
            "DELETE",
            "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/tortie-chores",
            &Value::Null,
        );
        self.delete_all("/api/v1/namespaces/default/events");
        for mut namespace in self.list("/api/v1/namespaces") {
            let name = namespace["metadata"]["name"].as_str().unwrap().to_owned();
            let path = format!("/api/v1/namespaces/{name}");
            self.delete_all(&format!("{path}/pods"));
            self.delete_all(&format!("/apis/networking.k8s.io/v1/namespaces/{name}/networkpolicies"));
            if name != "default" && !name.starts_with("kube-") {
                namespace = self.must("DELETE", &path, &Value::Null);
                namespace["spec"]["finalizers"] = json!([]);
                self.must("PUT", &format!("{path}/finalize"), &namespace);
            }
        }
    }

    fn delete_all(&self, collection: &str) {
        self.must("DELETE", &format!("{collection}?gracePeriodSeconds=0"), &Value::Null);
    }
}

impl Deref for SharedApiServer {
    type Target = ApiServer;

    fn deref(&self) -> &ApiServer {
        &self.server.1
    }
}
