//! A datastore and the nodes that use it: where most tests start.

use serde_json::{Value, json};

use crate::{ApiServer, Etcd, EtcdOptions, Host, Lan, Node, Objects, Pod, SharedApiServer, User, merged};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Datastore {
    Local,
    Etcd,
    Kubernetes,
}

impl Datastore {
    pub const ALL: [Self; 3] = [Self::Local, Self::Etcd, Self::Kubernetes];
}

/// Each has a datastore that starts empty, and that no other test sees.
pub struct Site {
    pub datastore: Datastore,
    /// `node-a`. On the embedded store, the only node that [`Site::objects`] shows.
    pub node: Node,
    lan: Lan,
    etcd: Option<Etcd>,
    api: Option<SharedApiServer>,
}

impl Site {
    /// With an API server only if that is the datastore.
    pub fn new(datastore: Datastore) -> Self {
        Self::build(datastore, (datastore == Datastore::Kubernetes).then(SharedApiServer::take), EtcdOptions::default())
    }

    /// With an API server whatever the datastore.
    pub fn in_kubernetes(datastore: Datastore) -> Self {
        Self::build(datastore, Some(SharedApiServer::take()), EtcdOptions::default())
    }

    /// With an API server of its own, which takes seconds to start.
    pub fn in_own_kubernetes(datastore: Datastore) -> Self {
        Self::build(datastore, Some(SharedApiServer::unshared()), EtcdOptions::default())
    }

    pub fn on_etcd(options: EtcdOptions) -> Self {
        Self::build(Datastore::Etcd, None, options)
    }

    fn build(datastore: Datastore, api: Option<SharedApiServer>, options: EtcdOptions) -> Self {
        let lan = api.as_ref().map_or_else(Lan::new, |api| api.lan().clone());
        let etcd = (datastore == Datastore::Etcd).then(|| Etcd::start_with(lan.hub(), options));
        let node = join(&lan, api.as_deref(), "node-a");
        Self { datastore, node, lan, etcd, api }
    }

    /// Another node. Its host name, and so its node name, is `name`.
    pub fn add_node(&self, name: &str) -> Node {
        join(&self.lan, self.api.as_deref(), name)
    }

    /// The host that the servers run on.
    pub fn hub(&self) -> &Host {
        self.lan.hub()
    }

    pub fn etcd(&self) -> &Etcd {
        self.etcd.as_ref().expect("a site on etcd")
    }

    pub fn has_api(&self) -> bool {
        self.api.is_some()
    }

    pub fn api(&self) -> &ApiServer {
        self.api.as_ref().expect("a site in Kubernetes")
    }

    pub fn objects(&self) -> Objects<'_> {
        match self.datastore {
            Datastore::Local => Objects::Files(self.node.path(Node::STATE_DIR).join("store")),
            Datastore::Etcd => Objects::Etcd(self.etcd()),
            Datastore::Kubernetes => Objects::Kubernetes(self.api()),
        }
    }

    /// A config that suits any of its nodes, with `patch` merged in. Its IPAM is ours, on the datastore's pools.
    pub fn config(&self, patch: Value) -> Value {
        let mut config =
            json!({"cniVersion": "1.1.0", "name": "pods", "type": "tortie", "ipam": {"type": "tortie-ipam"}});
        let datastore = match self.datastore {
            Datastore::Local => json!({"datastore_type": "local"}),
            Datastore::Etcd => self.etcd().config(),
            Datastore::Kubernetes => json!({"datastore_type": "kubernetes"}),
        };
        if let Some(api) = &self.api {
            config["policy"] = json!({"type": "k8s"});
            config["kubernetes"] = json!({"kubeconfig": api.kubeconfig(User::Plugin)});
        }
        merged(&merged(&config, datastore), patch)
    }

    /// A sandbox of the pod `default/NAME` on the first node.
    pub fn pod(&self, name: &str) -> Pod {
        self.pod_on(&self.node, name, json!({}))
    }

    /// A new sandbox with `K8S_*` arguments. If there is an API server, its Pod is created, with `patch` merged in.
    pub fn pod_on(&self, node: &Node, name: &str, patch: Value) -> Pod {
        let plain = json!({
            "metadata": {"name": name, "namespace": "default"},
            "spec": {"nodeName": node.name(), "containers": [{"name": "main", "image": "none"}]},
        });
        let object = merged(&plain, patch);
        let namespace = object["metadata"]["namespace"].as_str().unwrap();
        if let Some(api) = &self.api {
            let (status, reply) = api.request("POST", &format!("/api/v1/namespaces/{namespace}/pods"), &object);
            assert!(matches!(status, 201 | 409), "cannot create pod {name}: {reply}");
        }
        node.sandbox().named(namespace, name)
    }

    /// Asserts that the first node holds nothing of any pod, and that the datastore has nothing booked.
    #[track_caller]
    pub fn assert_clean(&self) {
        self.node.assert_clean();
        self.objects().assert_nothing_booked();
    }
}

fn join(lan: &Lan, api: Option<&ApiServer>, name: &str) -> Node {
    if let Some(api) = api {
        api.apply("/api/v1/nodes", &json!({"metadata": {"name": name}}));
    }
    Node::new(lan.join(name))
}
