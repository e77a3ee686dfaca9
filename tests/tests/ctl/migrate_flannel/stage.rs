//! Two nodes on another network, with Tortie installed and held back.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, thread};

use serde_json::{Value, json};
use tortie_tests::{Call, Datastore, Node, Pod, Site, kill_at_line, merged, plugin_dir};

use super::kubelets::{CONF_DIR, Kubelet};
use crate::running::{Ran, ctl, tortiectl};

const DAEMON_SETS: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets";
const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
pub const BIN_DIR: &str = "/var/lib/cni-bin";

pub struct Stage {
    kubelets: [Kubelet; 2],
    variables: BTreeMap<&'static str, String>,
    config: Value,
    /// For each node, the shell lines that start the other network again.
    pub restart: [String; 2],
    pub site: Site,
}

pub struct Running {
    pub sandbox: Pod,
    pub addresses: Vec<IpAddr>,
    node: usize,
}

impl Stage {
    /// `ipam` is merged into that part of Tortie's config.
    pub fn new(store: Datastore, pod_cidrs: impl Fn(usize) -> Vec<String>, ipam: Value) -> Self {
        let site = Site::in_kubernetes(store);
        let nodes = [(0, site.node.clone()), (1, site.add_node("node-b"))];
        let kubelets = nodes.map(|(index, node)| {
            node.run("echo 1 >/proc/sys/net/ipv4/ip_forward");
            Kubelet::register(&site, node, &pod_cidrs(index))
        });
        let labels = json!({"app.kubernetes.io/name": "tortie"});
        let spec =
            json!({"nodeSelector": {"tortie/network": "tortie"}, "containers": [{"name": "agent", "image": "a"}]});
        let spec =
            json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}});
        site.api().apply(DAEMON_SETS, &json!({"metadata": {"name": "tortie", "labels": labels}, "spec": spec}));
        let config = site.config(json!({"cniVersion": "1.0.0", "name": "k8s-pod-network", "ipam": ipam}));
        let config = json!({"cniVersion": "1.0.0", "name": "k8s-pod-network", "plugins": [config]});
        let mut stage = Self { kubelets, variables: BTreeMap::new(), config, restart: Default::default(), site };
        stage.set(&[
            ("CNI_NET_DIR", CONF_DIR),
            ("DATASTORE_TYPE", if store == Datastore::Etcd { "etcdv3" } else { "kubernetes" }),
        ]);
        stage
    }

    pub fn set(&mut self, variables: &[(&'static str, &str)]) {
        self.variables.extend(variables.iter().map(|(name, value)| (*name, (*value).to_owned())));
        self.site.api().apply(CONFIG_MAPS, &json!({"metadata": {"name": "tortie-settings"}, "data": self.variables}));
    }

    pub fn node(&self, index: usize) -> &Node {
        &self.kubelets[index].node
    }

    pub fn write_config(&self, node: usize, name: &str, config: &Value) {
        self.node(node).write(format!("{CONF_DIR}/{name}"), config.to_string());
    }

    pub fn config_names(&self, node: usize) -> Vec<String> {
        let files = fs::read_dir(self.node(node).path(CONF_DIR)).unwrap();
        BTreeSet::from_iter(files.map(|file| file.unwrap().file_name().into_string().unwrap())).into_iter().collect()
    }

    /// With the config that sorts first, as containerd does it for a DEL too.
    pub fn call(&self, node: usize, verb: &str, sandbox: &Pod) -> Call {
        let config = self.node(node).read(format!("{CONF_DIR}/{}", self.config_names(node)[0]));
        self.call_with(node, verb, &serde_json::from_str(&config).unwrap(), sandbox)
    }

    pub fn call_with(&self, node: usize, verb: &str, config: &Value, sandbox: &Pod) -> Call {
        let path = format!("{BIN_DIR}:{}", plugin_dir().display());
        self.node(node).cnitool(verb, config, sandbox).env("CNI_PATH", path)
    }

    pub fn start(&self, node: usize, name: &str) -> Running {
        self.start_with(node, name, json!({}))
    }

    pub fn start_with(&self, node: usize, name: &str, capabilities: Value) -> Running {
        let sandbox = self.site.pod_on(self.node(node), name, json!({}));
        let addresses = self.call(node, "add", &sandbox).env("CAP_ARGS", capabilities.to_string()).run().ips();
        let listed: Vec<_> = addresses.iter().map(|address| json!({"ip": address})).collect();
        let status = merged(&json!({"phase": "Running", "podIP": addresses[0]}), json!({"podIPs": listed}));
        let path = format!("/api/v1/namespaces/default/pods/{name}/status");
        self.site.api().must("PATCH", &path, &json!({"status": status}));
        Running { sandbox, addresses, node }
    }

    pub fn stop(&self, pod: &Running) {
        let outcome = self.call(pod.node, "del", &pod.sandbox).run();
        assert!(outcome.status.success(), "{}", outcome.stderr);
        let (_, name) = pod.sandbox.kubernetes.as_ref().unwrap();
        let path = format!("/api/v1/namespaces/default/pods/{name}?gracePeriodSeconds=0");
        self.site.api().must("DELETE", &path, &Value::Null);
    }

    pub fn migrate(&self, arguments: &str) -> Ran {
        self.with_kubelets(|| ctl(&self.site, &format!("migrate {arguments} --node-timeout 60")))
    }

    /// Kills it at each step that it has not been killed at before, until it ends well. Returns those steps.
    pub fn migrate_under_kills(&self, arguments: &str) -> BTreeSet<String> {
        let mut seen = BTreeSet::new();
        let mut is_cut_short = || {
            let mut command = tortiectl(&self.site);
            command.arg("migrate").args(arguments.split(' ')).args(["--yes", "--node-timeout=60"]);
            kill_at_line(&mut command, |line| line.starts_with("step: ") && seen.insert(line.to_owned()))
        };
        self.with_kubelets(|| while is_cut_short() {});
        seen
    }

    pub fn sync(&self, node: usize) {
        self.kubelets[node].sync(&self.site, &self.variables, &self.config, &[]);
    }

    fn with_kubelets<T>(&self, work: impl FnOnce() -> T) -> T {
        let is_done = AtomicBool::new(false);
        let keep = |kubelet: &Kubelet, restart: &str| {
            let (path, mut has_restarted) = (format!("/api/v1/nodes/{}", kubelet.node.name()), false);
            while !is_done.load(Ordering::Relaxed) {
                // Listed first, since an errand blocks this thread and may wait for what the node's label starts.
                let errands = kubelet.waiting_errands(&self.site);
                let marks = &self.site.api().get(&path)["metadata"];
                let is_back =
                    marks["labels"]["tortie/network"] == "previous" && marks["annotations"]["tortie/moving"] == "true";
                if is_back && !std::mem::replace(&mut has_restarted, true) {
                    kubelet.node.run(restart);
                }
                kubelet.sync(&self.site, &self.variables, &self.config, &errands);
                thread::park_timeout(Duration::from_millis(50));
            }
        };
        thread::scope(|scope| {
            for (kubelet, restart) in self.kubelets.iter().zip(&self.restart) {
                scope.spawn(|| keep(kubelet, restart));
            }
            let outcome = catch_unwind(AssertUnwindSafe(work));
            is_done.store(true, Ordering::Relaxed);
            outcome.unwrap_or_else(|panic| resume_unwind(panic))
        })
    }

    /// The addresses that host-local has files for.
    pub fn reserved(&self, node: usize, network: &str) -> BTreeSet<IpAddr> {
        let files = fs::read_dir(self.node(node).path(format!("/var/lib/cni/networks/{network}"))).unwrap();
        files.filter_map(|file| file.unwrap().file_name().to_str()?.parse().ok()).collect()
    }
}

/// The API server is shared.
impl Drop for Stage {
    fn drop(&mut self) {
        let maps = ["tortie-settings", "tortie-node-migration"].map(|name| format!("{CONFIG_MAPS}/{name}"));
        for path in maps.into_iter().chain([format!("{DAEMON_SETS}/tortie")]) {
            self.site.api().request("DELETE", &path, &Value::Null);
        }
    }
}

impl Running {
    #[track_caller]
    pub fn assert_talks_with(&self, other: &Self) {
        use tortie_tests::Inspect;
        for (from, to) in [(self, other), (other, self)] {
            for address in &to.addresses {
                assert!(from.sandbox.pings(*address), "{:?} does not reach {address}", from.addresses);
            }
        }
    }
}
