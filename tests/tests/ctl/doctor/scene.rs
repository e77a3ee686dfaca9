//! Healthy nodes, and what `doctor` says of them.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::process::Command;

use serde_json::{Value, json};
use tortie_tests::{
    Agent, Etcd, Inspect, Installer, Network, Node, Objects, Pod, Subnet, binary, merged, wait_for, wait_until,
};

use crate::running::{Ran, ran};

pub const CONFIG: &str = "10-tortie.conflist";
pub const POOL: &str = "10.244.0.0/16";

pub struct Patient {
    pub agent: Option<Agent>,
    pub installer: Installer,
    pub node: Node,
}

impl Patient {
    pub fn new(node: Node) -> Self {
        Self { agent: None, installer: Installer::new(&node), node }
    }

    /// `entry` is merged into the plugin's.
    pub fn install(&mut self, entry: Value) {
        let plugin = merged(&json!({"type": "tortie", "ipam": {"type": "tortie-ipam"}}), entry);
        let template = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [plugin]});
        self.installer.set("CNI_NETWORK_CONFIG", template.to_string()).install();
    }

    /// With the installed config.
    pub fn add(&self, pod: &Pod) -> tortie_tests::Outcome {
        let entry = &self.installer.config(CONFIG)["plugins"][0];
        self.node.add(&merged(entry, json!({"cniVersion": "1.0.0", "name": "pods"})), pod)
    }

    pub fn pod(&self, name: &str) -> (Pod, IpAddr) {
        let pod = self.node.sandbox().named("default", name);
        let address = self.add(&pod).ips()[0];
        (pod, address)
    }

    /// With no credentials, and no word of the runtime.
    pub fn tortiectl(&self) -> Command {
        self.node.command(binary("tortiectl"))
    }

    pub fn doctor(&self, flags: &str) -> Ran {
        let [conf, bin] = ["host/conf", "host/bin"].map(|it| self.installer.path(it).display().to_string());
        ran(&mut self.tortiectl(), format!("doctor --cni-conf-dir {conf} --cni-bin-dir {bin} {flags}").trim(), "")
    }

    pub fn examine(&self) -> Ran {
        self.doctor("-o json")
    }
}

/// Two dual-stack nodes on etcd, with a router between them.
pub struct Pair {
    pub a: Patient,
    pub b: Patient,
    pub etcd: Etcd,
    pub network: Network,
}

impl Pair {
    pub fn new(variables: &[(&str, &str)]) -> Self {
        let network = Network::new();
        let etcd = Etcd::start(&network.router);
        for (name, cidr) in [("four", POOL), ("six", "fd00:244::/64")] {
            Objects::Etcd(&etcd).put_pool(name, json!({"cidr": cidr, "vxlanMode": "Always", "natOutgoing": true}));
        }
        let [a, b] = [("node-a", Subnet::Near), ("node-b", Subnet::Far)].map(|(name, subnet)| {
            let mut patient = Patient::new(Node::new(network.join(name, subnet)));
            patient.agent = Some(agent(&patient.node, &etcd, variables));
            patient.install(entry(&etcd));
            patient
        });
        let mut pair = Self { a, b, etcd, network };
        [&mut pair.a, &mut pair.b].into_iter().for_each(|patient| patient.agent.as_mut().unwrap().wait_until_ready());
        for patient in [&pair.a, &pair.b] {
            let routes = || patient.node.routes().into_iter().filter(|route| route.ends_with(".tortie")).count();
            wait_until("routes between the nodes", || routes() >= 2);
        }
        // A ready agent may still be booking its reserve.
        wait_until("16 reserved addresses for each node and family", || pair.objects().reserved().len() == 4 * 16);
        pair
    }

    pub fn objects(&self) -> Objects<'_> {
        Objects::Etcd(&self.etcd)
    }
}

pub fn entry(etcd: &Etcd) -> Value {
    merged(&etcd.config(), json!({"require_mtu_file": true, "capabilities": {"portMappings": true}}))
}

pub fn agent(node: &Node, etcd: &Etcd, variables: &[(&str, &str)]) -> Agent {
    let mut command = Agent::command(node);
    command.env("ETCD_ENDPOINTS", etcd.endpoints().join(",")).envs(variables.iter().copied());
    Agent::start(node, command)
}

/// A report in JSON.
pub trait Diagnosis {
    fn checks(&self, list: &str) -> BTreeSet<String>;
    /// Asserts that just these checks found something, and that the first one's causes and fixes have all the words.
    /// Returns its first fix.
    fn finds(&self, checks: &[&str], mentions: &[&str]) -> String;
}

impl Diagnosis for Ran {
    fn checks(&self, list: &str) -> BTreeSet<String> {
        let name = |item: &Value| item.as_str().or(item["check"].as_str()).unwrap().to_owned();
        self.json()[list].as_array().unwrap().iter().map(name).collect()
    }

    #[track_caller]
    fn finds(&self, checks: &[&str], mentions: &[&str]) -> String {
        let expected = checks.iter().map(ToString::to_string).collect();
        assert_eq!((self.code, self.checks("findings")), (1, expected), "{}", self.stdout);
        let report = self.json();
        let findings = report["findings"].as_array().unwrap().iter().filter(|finding| finding["check"] == checks[0]);
        let texts: Vec<_> = findings.flat_map(|it| ["fix", "cause"].map(|key| it[key].as_str().unwrap())).collect();
        let is_told = |words: &&str| texts.iter().any(|text| text.contains(words));
        assert!(mentions.iter().all(is_told), "{mentions:?}: {}", self.stdout);
        texts[0].to_owned()
    }
}

/// An agent takes a moment to follow a change. The last report is shown if it never does.
#[track_caller]
pub fn eventually(examine: impl Fn() -> Ran, checks: &[&str]) -> Ran {
    let mut shown = String::new();
    wait_for(&format!("the findings {checks:?}"), || {
        let report = examine();
        if std::mem::replace(&mut shown, report.stdout.clone()) != report.stdout {
            eprintln!("{}{}", report.stdout, report.stderr);
        }
        let is_it = report.checks("findings") == checks.iter().map(ToString::to_string).collect();
        (is_it && report.code == i32::from(!checks.is_empty())).then_some(report)
    })
}
