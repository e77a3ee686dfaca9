//! The contenders of one run of `cni-conformance bench`, each on a node of its own.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;
use tortie_tests::{Agent, Daemon, Datastore, Node, Site, User, binary, merged, plugin_dir, scratch, workspace};

pub const PODS: usize = 110;

pub struct Field {
    command: Command,
    configs: TempDir,
    pub agents: Vec<Agent>,
    nodes: Vec<Node>,
    proxies: Vec<Daemon>,
}

/// What the run gave.
pub struct Figures(Value);

pub fn calico() -> Option<PathBuf> {
    std::env::var_os("CALICO_BIN").filter(|folder| !folder.is_empty()).map(|folder| workspace().join(folder))
}

/// As the chart sets it up, where an agent runs.
pub fn with_agent(site: &Site, patch: Value) -> Value {
    merged(&site.config(json!({"require_agent": true, "require_mtu_file": true})), patch)
}

impl Field {
    pub fn new(arguments: &str) -> Self {
        let mut command = Command::new(binary("cni-conformance"));
        command.args(["bench", "--format=json"]).args(arguments.split_whitespace());
        // A shorter or a longer run, as in BENCH_ARGS="--fill=20 --bursts=1".
        command.args(std::env::var("BENCH_ARGS").unwrap_or_default().split_whitespace());
        // Calico's folder comes first, as ours has plugins of the same names.
        for folder in
            calico().into_iter().chain([plugin_dir().to_owned(), binary("cni-floor").parent().unwrap().to_owned()])
        {
            command.arg("--plugin-dir").arg(folder);
        }
        Self { command, configs: scratch("configs"), agents: Vec::new(), nodes: Vec::new(), proxies: Vec::new() }
    }

    /// Its node has its name. A config with a way to the API server gets real Pods, which are labelled `app=bench`.
    pub fn enter(&mut self, site: &Site, name: &str, config: &Value) -> Node {
        let (node, file) = (site.add_node(name), self.configs.path().join(format!("{name}.conf")));
        std::fs::write(&file, merged(config, json!({"cniVersion": "1.0.0", "name": "pods"})).to_string()).unwrap();
        self.command.arg(file).arg(format!("--on={name}={}", node.netns().parent().unwrap().display()));
        if config.get("etcd_endpoints").is_some() {
            self.command.arg(format!("--metrics={name}={}", site.etcd().endpoints()[0]));
        }
        if config.get("kubernetes").is_some() {
            let (session, (proxy, address)) = (site.api().session(), site.api().plain_http(User::Admin));
            self.proxies.push(proxy);
            self.command.args([format!("--pods={name}=default/{name}-"), format!("--metrics={name}=http://{address}")]);
            for number in 0..PODS {
                let metadata = json!({"name": format!("{name}-{number}"), "labels": {"app": "bench"}});
                let spec = json!({"nodeName": name, "containers": [{"name": "main", "image": "none"}]});
                session.must("POST", "/api/v1/namespaces/default/pods", &json!({"metadata": metadata, "spec": spec}));
            }
        }
        self.nodes.push(node.clone());
        node
    }

    pub fn enter_with_agent(&mut self, site: &Site, name: &str, patch: Value) {
        let node = self.enter(site, name, &with_agent(site, patch));
        // An IPv6 pool needs the node to have an address of that family.
        node.run(&format!("ip address add 2001:db8::{}/64 dev eth0 nodad", node.address().octets()[3]));
        self.agents.push(site.agent(&node, &[]));
    }

    pub fn enter_references(&mut self, site: &Site) {
        let host_local = json!({"type": "host-local", "subnet": "10.245.0.0/16", "routes": [{"dst": "0.0.0.0/0"}]});
        self.enter(site, "floor", &json!({"type": "cni-floor"}));
        self.enter(site, "ptp", &json!({"type": "ptp", "ipam": host_local}));
        self.enter(site, "bridge", &json!({"type": "bridge", "isGateway": true, "ipam": host_local}));
    }

    /// With what calico-node would have prepared for it.
    pub fn enter_calico(&mut self, site: &Site) {
        let kubernetes = json!({"kubeconfig": site.api().kubeconfig(User::Admin)});
        let config = site.config(json!({"type": "calico", "ipam": {"type": "calico-ipam"}, "kubernetes": kubernetes}));
        let node = self.enter(site, "calico", &config);
        node.write("/var/lib/calico/nodename", "calico");
        site.objects().set_datastore_ready(true);
        if site.datastore == Datastore::Etcd {
            site.objects().label_node("calico", json!({}));
        }
    }

    pub fn run(&mut self) -> Figures {
        let output = self.command.stderr(Stdio::inherit()).output().unwrap();
        assert!(output.status.success(), "cni-conformance bench failed");
        let figures = Figures(serde_json::from_slice(&output.stdout).unwrap());
        figures.print();
        for agent in &self.agents {
            let orders = |labels: &[&str]| agent.metric("tortie_reserve_orders_total", labels).unwrap_or_default();
            println!("An agent served {} of {} ADDs from its reserve", orders(&["served"]), orders(&[]));
        }
        figures
    }
}

impl Figures {
    /// `figure` is a verb and a field, such as `add/p50Ms`.
    pub fn of(&self, name: &str, figure: &str) -> f64 {
        self.network(name).and_then(|it| it.pointer(&format!("/{figure}"))?.as_f64()).unwrap_or(f64::NAN)
    }

    pub fn has(&self, name: &str) -> bool {
        self.network(name).is_some()
    }

    fn network(&self, name: &str) -> Option<&Value> {
        self.0["networks"].as_array()?.iter().find(|it| it["name"] == name)
    }

    fn print(&self) {
        let fields = ["p50Ms", "p99Ms", "burstMs", "peakMib", "requests"];
        for verb in ["add", "del"] {
            println!("{:<16}{}", verb.to_uppercase(), fields.map(|it| format!("{it:>10}")).concat());
            for name in self.0["networks"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()) {
                let cells = fields.map(|field| format!("{:>10.2}", self.of(name, &format!("{verb}/{field}"))));
                println!("{name:<16}{}", cells.concat().replace("NaN", "  -"));
            }
        }
    }
}
