//! A node whose agent enforces policy, and a second one, with no agent, for peers. Routes are laid by hand.

use std::net::IpAddr;
use std::ops::Deref;

use serde_json::{Value, json};
use tortie_tests::probe::{Endpoint, Family, Fate, Protocol, probe};
use tortie_tests::{Agent, Datastore, Node, Pod, Session, Site, merged, wait_for, wait_until};

pub const POLICIES: &str = "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies";
pub const PODS: &str = "/api/v1/namespaces/default/pods";
const POOLS: [&str; 2] = ["10.244.0.0/16", "fd00:244::/48"];

pub struct Scene {
    pub agent: Option<Agent>,
    pub api: Session,
    pub config: Value,
    pub far: Node,
    pub site: Site,
}

pub struct Running {
    endpoint: Endpoint,
    pub sandbox: Pod,
}

impl Deref for Running {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl Running {
    pub fn add(node: &Node, config: &Value, sandbox: Pod) -> Self {
        Self { endpoint: Endpoint::pod(&sandbox, &node.add(config, &sandbox).ips()), sandbox }
    }
}

impl Scene {
    pub fn new(variables: &[(&str, &str)]) -> Self {
        let mut scene = Self::without_agent(Datastore::Kubernetes);
        scene.start_agent(variables);
        scene
    }

    pub fn without_agent(datastore: Datastore) -> Self {
        let site = Site::in_kubernetes(datastore);
        let far = site.add_node("node-b");
        for (node, other) in [(&site.node, &far), (&far, &site.node)] {
            node.run(&format!("ip route add {} via {}", POOLS[0], other.address()));
            node.run("echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding");
        }
        let ipam = json!({"ranges": POOLS.map(|subnet| json!([{"subnet": subnet}]))});
        let config = site.config(json!({"require_agent": true, "ipam": ipam}));
        Self { agent: None, api: site.api().session(), config, far, site }
    }

    /// Kills any that is running, and does not wait for the new one.
    pub fn spawn_agent(&mut self, variables: &[(&str, &str)]) {
        self.agent = None;
        let variables = [&[("TORTIE_ROUTING", "false"), ("NO_DEFAULT_POOLS", "true")], variables].concat();
        self.agent = Some(Agent::start(&self.site.node, self.site.agent_command(&self.site.node, &variables)));
    }

    pub fn start_agent(&mut self, variables: &[(&str, &str)]) {
        self.spawn_agent(variables);
        self.agent.as_mut().unwrap().wait_until_ready();
    }

    pub fn agent(&self) -> &Agent {
        self.agent.as_ref().unwrap()
    }

    pub fn config_without_agent(&self) -> Value {
        merged(&self.config, json!({"require_agent": false}))
    }

    /// Creates a Pod labelled `app: NAME`, and a sandbox for it.
    pub fn sandbox(&self, node: &Node, name: &str, patch: Value) -> Pod {
        let plain = json!({
            "metadata": {"name": name, "namespace": "default", "labels": {"app": name}},
            "spec": {"nodeName": node.name(), "containers": [{"name": "main", "image": "none"}]},
        });
        let object = merged(&plain, patch);
        let namespace = object["metadata"]["namespace"].as_str().unwrap();
        self.api.must("POST", &format!("/api/v1/namespaces/{namespace}/pods"), &object);
        node.sandbox().named(namespace, name)
    }

    pub fn start(&self, name: &str) -> Running {
        self.start_with(name, json!({}))
    }

    pub fn start_with(&self, name: &str, patch: Value) -> Running {
        Running::add(&self.site.node, &self.config, self.sandbox(&self.site.node, name, patch))
    }

    pub fn start_far(&self, name: &str, patch: Value) -> Running {
        Running::add(&self.far, &self.config_without_agent(), self.sandbox(&self.far, name, patch))
    }

    pub fn node(&self) -> Endpoint {
        Endpoint::host(&self.site.node, &[self.site.node.address().into()])
    }

    /// Returns once it is in force.
    pub fn put_policy(&self, name: &str, spec: Value) {
        self.wait_for("policies", &self.write_policy(name, spec));
    }

    pub fn write_policy(&self, name: &str, spec: Value) -> Value {
        let (policy, path) = (json!({"metadata": {"name": name}, "spec": spec}), format!("{POLICIES}/{name}"));
        let listed = self.api.must("GET", &format!("{POLICIES}?fieldSelector=metadata.name={name}"), &Value::Null);
        let (method, path) = if listed["items"] == json!([]) { ("POST", POLICIES) } else { ("PUT", path.as_str()) };
        self.api.must(method, path, &policy)
    }

    /// Patches a pod or its status, and returns once that is in force.
    pub fn patch_pod(&self, path: &str, patch: Value) {
        self.wait_for("pods", &self.api.must("PATCH", &format!("{PODS}/{path}"), &patch));
    }

    /// As the kubelet does, some time after the ADD.
    pub fn report_status(&self, name: &str, addresses: &[IpAddr]) {
        let listed: Vec<_> = addresses.iter().map(|address| json!({"ip": address})).collect();
        let status = json!({"status": {"phase": "Running", "podIP": addresses[0], "podIPs": listed}});
        let pod = self.api.must("PATCH", &format!("{PODS}/{name}/status"), &status);
        self.agent.iter().for_each(|_| self.wait_for("pods", &pod));
    }

    pub fn delete_pod(&self, name: &str) {
        self.api.must("DELETE", &format!("{PODS}/{name}?gracePeriodSeconds=0"), &Value::Null);
    }

    pub fn wait_for(&self, kind: &str, object: &Value) {
        let version: f64 = object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap();
        let in_force = || self.agent().metric("tortie_policy_version", &[&format!("kind=\"{kind}\"")]);
        wait_until("the change to be in force", || in_force() >= Some(version));
    }

    /// The message of an Event with this reason, about an object of this name.
    pub fn event(&self, reason: &str, name: &str) -> String {
        let path = format!("/api/v1/events?fieldSelector=reason={reason},involvedObject.name={name}");
        wait_for(reason, || Some(self.api.must("GET", &path, &Value::Null)["items"][0]["message"].as_str()?.to_owned()))
    }

    pub fn table(&self) -> String {
        self.site.node.run("nft --stateless --handle list table inet tortie-policy")
    }
}

pub fn app(name: &str) -> Value {
    json!({"matchLabels": {"app": name}})
}

pub fn labelled(name: &str) -> Value {
    json!({"metadata": {"labels": {"app": name}}})
}

/// Makes a pod ask for the addresses that another had.
pub fn at(addresses: &[IpAddr]) -> Value {
    json!({"metadata": {"annotations": {"cni.projectcalico.org/ipAddrs": json!(addresses).to_string()}}})
}

pub fn deny_all() -> Value {
    json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"]})
}

/// `web` takes connections from pods labelled `app: friend` alone.
pub fn web_for_friends() -> Value {
    json!({"podSelector": app("web"), "ingress": [{"from": [{"podSelector": app("friend")}]}]})
}

/// Whether one pod reaches another's port. Every family and protocol must agree.
#[track_caller]
pub fn talks(from: &Endpoint, to: &Endpoint, port: u16) -> bool {
    let flows = Family::BOTH.map(|family| Protocol::ALL.map(|protocol| from.flow(to, family, protocol, port)));
    let fates = probe(flows.as_flattened());
    assert!(fates == [Fate::Answered; 6] || fates == [Fate::Dropped; 6], "{} to {}: {fates:?}", from.name, to.name);
    fates[0] == Fate::Answered
}
