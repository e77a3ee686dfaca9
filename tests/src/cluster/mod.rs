//! A whole Kubernetes cluster with RBAC on and no network plugin, on a LAN with no route out.

mod cgroup;
mod image;
mod machine;
mod pods;

use std::ffi::OsStr;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use image::{BUSYBOX, pack_image, tortie_image};
pub use machine::{Machine, Runtime};
use serde_json::{Value, json};

use crate::{ApiServer, Daemon, Host, Lan, User, run, run_with_input, wait_until};

/// Two clusters at once would starve a small machine.
static TURN: Mutex<()> = Mutex::new(());

pub struct Cluster {
    pub nodes: Vec<Machine>,
    controllers: [Daemon; 2],
    pub api: ApiServer,
    lan: Lan,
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
        let lan = Lan::new();
        let flags = ["--allow-privileged", "--kubelet-preferred-address-types=InternalIP"];
        let api = ApiServer::start_with(lan.hub(), &flags);
        let controller = |program: &str| {
            let mut command = lan.hub().command(program);
            command.args(["--leader-elect=false", "--secure-port=0", "--kubeconfig"]).arg(api.kubeconfig(User::Admin));
            command
        };
        let mut manager = controller("kube-controller-manager");
        manager.args(["--node-monitor-period=1s", "--flex-volume-plugin-dir=/var/lib/volume-plugins"]);
        manager.arg("--root-ca-file").arg(api.authority().ca_file());
        manager.arg("--service-account-private-key-file").arg(&api.identity().key_file);
        let controllers = [lan.hub().spawn(manager), lan.hub().spawn(controller("kube-scheduler"))];
        Some(Self { nodes: Vec::new(), controllers, api, lan, _turn: turn })
    }

    /// Adds nodes that have these images, and waits until they have registered and pods can be created.
    pub fn add_nodes(&mut self, names: &[&str], runtime: &Runtime, images: &[PathBuf]) {
        for name in names {
            let kubeconfig = self.api.kubeconfig(User::Admin);
            self.nodes.push(Machine::boot(self.lan.join(name), self.lan.hub(), &kubeconfig, runtime, images));
        }
        let exists = |path: &str| self.api.request("GET", path, &Value::Null).0 == 200;
        for node in &mut self.nodes {
            let path = format!("/api/v1/nodes/{}", node.name());
            node.init().wait_until("to register its node", || exists(&path));
        }
        self.controllers[0].wait_until("to start", || exists("/api/v1/namespaces/default/serviceaccounts/default"));
    }

    /// The control plane's host.
    pub fn hub(&self) -> &Host {
        self.lan.hub()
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
        let mut helm = self.hub().command("helm");
        run(helm.env("KUBECONFIG", self.api.kubeconfig(User::Admin)).args(arguments).arg("--namespace=kube-system"))
    }

    pub fn put_system_config_map(&self, name: &str, data: Value) {
        let config_map = json!({"metadata": {"name": name}, "data": data});
        self.api.apply("/api/v1/namespaces/kube-system/configmaps", &config_map);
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

/// Of a node or a pod.
pub fn is_ready(object: &Value) -> bool {
    let holds = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
    object["status"]["conditions"].as_array().is_some_and(|conditions| conditions.iter().any(holds))
}
