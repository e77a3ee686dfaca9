//! A whole dual-stack Kubernetes cluster with RBAC on and no network plugin, on subnets with no route out.

mod cgroup;
mod churn;
mod image;
mod machine;
mod pods;

use std::ffi::OsStr;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use image::{BUSYBOX, pack_image, tortie_image};
pub use machine::{Machine, Runtime};
use serde_json::{Value, json};

pub use crate::network::{Subnet, addresses_of};
use crate::{
    ApiServer, Daemon, Etcd, Host, Identity, Network, User, merged, run, run_with_input, wait_until, workspace,
};

/// Each node's pod CIDRs come from these.
pub const POD_RANGES: [&str; 2] = ["10.244.0.0/16", "fd00:244::/56"];
const SERVICE_RANGES: &str = "--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112";

/// Two clusters at once would starve a small machine.
static TURN: Mutex<()> = Mutex::new(());

pub struct Cluster {
    pub nodes: Vec<Machine>,
    controllers: [Daemon; 2],
    pub api: ApiServer,
    /// kube-proxy's, on nodes added from now on.
    pub proxy_mode: &'static str,
    outside: Host,
    network: Network,
    _turn: MutexGuard<'static, ()>,
}

impl Cluster {
    /// A control plane with no node. `None`, with a notice, in a user namespace: a kubelet cannot run there.
    pub fn start() -> Option<Self> {
        if !std::fs::read_to_string("/proc/self/uid_map").unwrap().trim().ends_with(&u32::MAX.to_string()) {
            assert!(std::env::var_os("CI").is_none(), "the cluster tests need the real root");
            // Past the test runner's capture, which would hide it.
            let notice = b"SKIPPED: only the real root can give a kubelet its cgroups; run this as root\n";
            std::io::stderr().write_all(notice).unwrap();
            return None;
        }
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let network = Network::new();
        let (hub, outside) = (&network.router, network.join("outside", Subnet::Outside));
        let flags = ["--allow-privileged", "--kubelet-preferred-address-types=InternalIP", SERVICE_RANGES];
        let api = ApiServer::start_with(hub, &flags);
        let controller = |program: &str| {
            let mut command = hub.command(program);
            command.args(["--leader-elect=false", "--secure-port=0", "--kubeconfig"]).arg(api.kubeconfig(User::Admin));
            command
        };
        let mut manager = controller("kube-controller-manager");
        manager.args(["--node-monitor-period=1s", "--flex-volume-plugin-dir=/var/lib/volume-plugins"]);
        manager.args(["--allocate-node-cidrs", "--cluster-cidr", &POD_RANGES.join(","), SERVICE_RANGES]);
        manager.arg("--root-ca-file").arg(api.authority().ca_file());
        manager.arg("--service-account-private-key-file").arg(&api.identity().key_file);
        let controllers = [hub.spawn(manager), hub.spawn(controller("kube-scheduler"))];
        Some(Self { nodes: Vec::new(), controllers, api, proxy_mode: "iptables", outside, network, _turn: turn })
    }

    /// Adds nodes that have these images, and waits until they have registered and pods can be created.
    pub fn add_nodes(&mut self, names: &[&str], runtime: &Runtime, images: &[PathBuf]) {
        self.add_nodes_on(&names.iter().map(|name| (*name, Subnet::Near)).collect::<Vec<_>>(), runtime, images);
    }

    pub fn add_nodes_on(&mut self, nodes: &[(&str, Subnet)], runtime: &Runtime, images: &[PathBuf]) {
        for (name, subnet) in nodes {
            let (host, kubeconfig) = (self.network.join(name, *subnet), self.api.kubeconfig(User::Admin));
            self.nodes.push(Machine::boot(host, &kubeconfig, runtime, images, self.proxy_mode));
        }
        let exists = |path: &str| self.api.request("GET", path, &Value::Null).0 == 200;
        for node in &mut self.nodes {
            let path = format!("/api/v1/nodes/{}", node.name());
            node.init().wait_until("to register its node", || exists(&path));
        }
        self.controllers[0].wait_until("to start", || exists("/api/v1/namespaces/default/serviceaccounts/default"));
    }

    /// The control plane's host, which also routes between the subnets.
    pub fn hub(&self) -> &Host {
        &self.network.router
    }

    /// A host that reaches the nodes, and has no route to pods.
    pub fn outside(&self) -> &Host {
        &self.outside
    }

    #[track_caller]
    pub fn kubectl<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> String {
        run(self.api.kubectl().args(arguments))
    }

    #[track_caller]
    pub fn apply(&self, manifest: &str) {
        run_with_input(self.api.kubectl().args(["apply", "--filename=-"]), manifest);
    }

    #[track_caller]
    pub fn helm(&self, arguments: &[&str]) -> String {
        run(self.helm_command().args(arguments))
    }

    /// Installs the chart, or upgrades it, with these values. The pool is [`POD_RANGES`] unless they name another.
    #[track_caller]
    pub fn install_chart(&self, values: Value) {
        let values = merged(&json!({"pool": {"ipv4": POD_RANGES[0], "ipv6": POD_RANGES[1]}}), values);
        let mut helm = self.helm_command();
        helm.args(["upgrade", "--install", "--values=-", "tortie"]).arg(workspace().join("deploy/chart"));
        run_with_input(&mut helm, values.to_string());
    }

    fn helm_command(&self) -> Command {
        let mut helm = self.hub().command("helm");
        helm.env("KUBECONFIG", self.api.kubeconfig(User::Admin)).arg("--namespace=kube-system");
        helm
    }

    pub fn put_system_config_map(&self, name: &str, data: Value) {
        let config_map = json!({"metadata": {"name": name}, "data": data});
        self.api.apply("/api/v1/namespaces/kube-system/configmaps", &config_map);
    }

    /// The Secret that the manifests for etcd mount.
    pub fn put_etcd_secret(&self, etcd: &Etcd, client: &Identity) {
        let read = |path: &PathBuf| std::fs::read_to_string(path).unwrap();
        let ca = read(&etcd.tls().authority.ca_file());
        let files = json!({"ca.crt": ca, "tls.crt": read(&client.cert_file), "tls.key": read(&client.key_file)});
        let secret = json!({"metadata": {"name": "tortie-etcd-tls"}, "stringData": files});
        self.api.apply("/api/v1/namespaces/kube-system/secrets", &secret);
    }

    pub fn ready_nodes(&self) -> usize {
        self.api.list("/api/v1/nodes").iter().filter(|node| is_ready(node)).count()
    }

    /// Waits until every node has a ready pod of the DaemonSet's newest template.
    #[track_caller]
    pub fn wait_for_rollout(&self, name: &str) {
        wait_until(&format!("{name} to roll out"), || {
            let set = self.api.get(&format!("/apis/apps/v1/namespaces/kube-system/daemonsets/{name}"));
            let counts = ["currentNumberScheduled", "updatedNumberScheduled", "numberReady"];
            set["status"]["observedGeneration"] == set["metadata"]["generation"]
                && counts.iter().all(|count| set["status"][count] == self.nodes.len())
        });
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let state = self.api.kubectl().args(["get", "nodes,pods,events", "--all-namespaces"]).output();
            eprintln!("{}", String::from_utf8_lossy(&state.map(|output| output.stdout).unwrap_or_default()));
            self.nodes.iter().for_each(|node| eprintln!("{}", node.logs()));
        }
    }
}

/// A file in `deploy/`.
pub fn manifest(name: &str) -> String {
    std::fs::read_to_string(workspace().join("deploy").join(name)).unwrap()
}

/// Of a node or a pod.
pub fn is_ready(object: &Value) -> bool {
    let holds = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
    object["status"]["conditions"].as_array().is_some_and(|conditions| conditions.iter().any(holds))
}
