//! Two nodes and a datastore, and calls to either project's plugin.

use serde_json::{Value, json};
use tortie_tests::{Call, Etcd, Node, Outcome, Pod, User, merged};

use crate::peer;
use crate::server::{Server, Store};

pub const NETWORK: &str = "k8s-pod-network";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plugin {
    /// Calico's own binaries.
    Calico,
    Tortie,
    /// Tortie under Calico's names, with Calico's config.
    DropIn,
}

pub struct Cluster {
    pub store: Store,
    pub a: Node,
    pub b: Node,
    pub etcd: Option<Etcd>,
    pub api: Server,
}

impl Cluster {
    pub fn new(store: Store) -> Self {
        let api = Server::take(store);
        let etcd = (store == Store::Etcd).then(|| Etcd::start(api.lan.hub()));
        let [a, b] = ["node-a", "node-b"].map(|name| {
            api.apply("/api/v1/nodes", &json!({"metadata": {"name": name}}));
            let node = Node::new(api.lan.join(name));
            node.write("/var/lib/calico/nodename", name);
            // Calico's pods find their gateway by proxy ARP, which answers only for what the node can route.
            node.run("ip route add 169.254.1.1 dev eth0");
            node
        });
        Self { store, a, b, etcd, api }
    }

    /// A new sandbox of the pod `default/NAME`.
    pub fn pod(&self, node: &Node, name: &str) -> Pod {
        self.pod_with(node, name, json!({}))
    }

    pub fn pod_with(&self, node: &Node, name: &str, patch: Value) -> Pod {
        let spec = json!({"nodeName": node.name(), "containers": [{"name": "main", "image": "none"}]});
        let pod = merged(&json!({"metadata": {"name": name}, "spec": spec}), patch);
        let (status, reply) = self.api.request("POST", "/api/v1/namespaces/default/pods", &pod);
        assert!(matches!(status, 201 | 409), "cannot create pod {name}: {reply}");
        node.sandbox().named("default", name)
    }

    /// A new sandbox of a pod that has one of Calico's list annotations.
    pub fn annotated(&self, node: &Node, name: &str, annotation: &str, list: &[&str]) -> Pod {
        let annotations = json!({format!("cni.projectcalico.org/{annotation}"): json!(list).to_string()});
        self.pod_with(node, name, json!({"metadata": {"annotations": annotations}}))
    }

    pub fn dual_stack_pod(&self, node: &Node, name: &str) -> Pod {
        self.annotated(node, name, "ipFamilies", &["IPv4", "IPv6"])
    }

    pub fn annotation(&self, pod: &str, name: &str) -> Value {
        let mut pod = self.api.get(&format!("/api/v1/namespaces/default/pods/{pod}"));
        pod["metadata"]["annotations"][format!("cni.projectcalico.org/{name}")].take()
    }

    /// A call with `patch` merged into the usual config. Neither plugin is told the API group.
    pub fn call(&self, plugin: Plugin, node: &Node, verb: &str, patch: Value) -> Call {
        let name = if plugin == Plugin::Tortie { "tortie" } else { "calico" };
        // Calico needs more rights than Tortie: it creates the IPAM config.
        let user = if plugin == Plugin::Calico { User::Admin } else { User::Plugin };
        let config = json!({
            "cniVersion": "1.0.0", "name": NETWORK, "type": name, "ipam": {"type": format!("{name}-ipam")},
            "policy": {"type": "k8s"}, "kubernetes": {"kubeconfig": self.api.kubeconfig(user)},
            "datastore_timeout_seconds": 60,
        });
        let datastore = self.etcd.as_ref().map_or(json!({"datastore_type": "kubernetes"}), Etcd::config);
        let call = node.call(verb, &merged(&merged(&config, datastore), patch));
        match peer::binaries().filter(|_| plugin == Plugin::Calico) {
            Some(folder) => call.program(folder.join("calico")).env("CNI_PATH", folder),
            None if plugin == Plugin::Calico => panic!("this test must be skipped without CALICO_BIN"),
            None => call,
        }
    }

    pub fn add(&self, plugin: Plugin, node: &Node, pod: &Pod) -> Outcome {
        self.call(plugin, node, "ADD", json!({})).pod(pod).run()
    }

    #[track_caller]
    pub fn del(&self, plugin: Plugin, node: &Node, pod: &Pod) {
        // On a busy machine the datastore can miss DEL's two seconds, and the release is then queued.
        let is_queued = || {
            node.records()
                .iter()
                .any(|record| record.starts_with("releases/") && record.contains(&format!(":{}:", pod.container_id)))
        };
        for _ in 0..3 {
            self.call(plugin, node, "DEL", json!({})).pod(pod).run().ok();
            if plugin == Plugin::Calico || !is_queued() {
                return;
            }
        }
    }
}
