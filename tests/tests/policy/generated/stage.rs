//! Takes the cluster from one scenario to the next, and knows when the kernel has followed.
//!
//! Each node has a sentinel pod. The last policy, namespace and pods to be written are the sentinels', and they can talk
//! on the round's port only once both agents have enforced all of those. A watch keeps its order, so the rest is in too.

use std::net::IpAddr;

use k8s_openapi::api::networking::v1::NetworkPolicy;
use serde_json::{Value, json};
use tortie_tests::probe::{Endpoint, Family, Fate, Flow, Protocol, probe};
use tortie_tests::{ApiServer, merged, wait_until};

use super::cases::Case;
use super::rig::{NODE_NAMES, Rig};
use super::scenario::{NAMESPACES, NODES, PODS, pod_addresses};
use crate::naive::{Labels, Pod, World};

const SENTINELS: &str = "sentinels";

struct Running {
    endpoint: Endpoint,
    sandbox: tortie_tests::Pod,
    pod: Pod,
}

pub struct Stage<'a> {
    rig: &'a Rig,
    shown: World,
    /// The scenario's pods, then the sentinels.
    running: Vec<Running>,
    round: u16,
}

impl<'a> Stage<'a> {
    pub fn new(rig: &'a Rig) -> Self {
        for name in NAMESPACES.iter().chain(&[SENTINELS]) {
            rig.session.must("POST", "/api/v1/namespaces", &json!({"metadata": {"name": name}}));
        }
        for name in ["closed", "gate"] {
            let policy = json!({"metadata": {"name": name}, "spec": {"podSelector": {}}});
            rig.session.must("POST", &policies(SENTINELS), &policy);
        }
        Self { rig, shown: World::default(), running: Vec::new(), round: 0 }
    }

    pub fn api(&self) -> &ApiServer {
        &self.rig.api
    }

    pub fn flow(&self, case: Case) -> Flow<'_> {
        let end = |place: usize| {
            place.checked_sub(PODS).map_or_else(|| &self.running[place].endpoint, |at| &self.rig.hosts[at])
        };
        end(case.from).flow(end(case.to), case.family, case.protocol, case.port)
    }

    pub fn put_in_force(&mut self, world: &World) {
        self.write_policies(&world.policies);
        for (name, labels) in &world.namespaces {
            let before = self.shown.namespaces.get(name).cloned().unwrap_or_default();
            self.relabel(&format!("/api/v1/namespaces/{name}"), &before, labels);
        }
        if self.shown.pods.first().is_some_and(|pod| pod.name == world.pods[0].name) {
            for (before, pod) in self.shown.pods.iter().zip(&world.pods) {
                self.relabel(&pod_path(pod), &before.labels, &pod.labels);
            }
        } else {
            self.replace_pods(&world.pods);
        }
        self.shown = world.clone();
        self.wait_for_sentinels();
    }

    fn write_policies(&self, wanted: &[NetworkPolicy]) {
        let collection = |policy: &NetworkPolicy| policies(policy.metadata.namespace.as_ref().unwrap());
        let path =
            |policy: &NetworkPolicy| format!("{}/{}", collection(policy), policy.metadata.name.as_ref().unwrap());
        let is_in =
            |list: &[NetworkPolicy], policy: &NetworkPolicy| list.iter().any(|it| it.metadata == policy.metadata);
        for policy in self.shown.policies.iter().filter(|policy| !is_in(wanted, policy)) {
            self.rig.session.must("DELETE", &path(policy), &Value::Null);
        }
        for policy in wanted.iter().filter(|policy| !self.shown.policies.contains(policy)) {
            let is_edit = is_in(&self.shown.policies, policy);
            let (method, path) = if is_edit { ("PUT", path(policy)) } else { ("POST", collection(policy)) };
            self.rig.session.must(method, &path, &json!(policy));
        }
    }

    fn relabel(&self, path: &str, before: &Labels, after: &Labels) {
        if before != after {
            let labels: Value = before.keys().chain(after.keys()).map(|key| (key, json!(after.get(key)))).collect();
            self.rig.session.must("PATCH", path, &json!({"metadata": {"labels": labels}}));
        }
    }

    /// The sentinels are new too, and their addresses are booked last, which covers the watch of the IPAM blocks.
    fn replace_pods(&mut self, pods: &[Pod]) {
        for Running { sandbox, pod, .. } in self.running.drain(..) {
            self.rig.nodes[pod.node].del(&self.rig.config, &sandbox).ok();
            self.rig.session.must("DELETE", &format!("{}?gracePeriodSeconds=0", pod_path(&pod)), &Value::Null);
        }
        let sentinels = (0..NODES).map(|node| Pod {
            namespace: SENTINELS.to_owned(),
            name: format!("sentinel-{}-{node}", self.round),
            node,
            labels: Labels::new(),
            ports: Vec::new(),
        });
        for (index, pod) in pods.iter().cloned().chain(sentinels).enumerate() {
            // Some have a status, and the rest only the plugin's annotation, as before the kubelet reports.
            self.running.push(start(self.rig, pod_addresses(pod.node, index), pod, index < PODS / 2));
        }
    }

    fn wait_for_sentinels(&mut self) {
        self.round += 1;
        let (labels, sentinels) = (json!({"round": self.round.to_string()}), &self.running[PODS..]);
        let selector = json!({"matchLabels": labels});
        let from = json!([{"namespaceSelector": selector, "podSelector": selector}]);
        let spec = json!({"podSelector": selector, "ingress": [{"from": from, "ports": [{"port": self.round}]}]});
        let gate = json!({"metadata": {"name": "gate"}, "spec": spec});
        self.rig.session.must("PUT", &format!("{}/gate", policies(SENTINELS)), &gate);
        for path in sentinels.iter().map(|it| pod_path(&it.pod)).chain([format!("/api/v1/namespaces/{SENTINELS}")]) {
            self.rig.session.must("PATCH", &path, &json!({"metadata": {"labels": labels}}));
        }
        let (one, other) = (&sentinels[0].endpoint, &sentinels[1].endpoint);
        let flows = |port| {
            let both_ways =
                |family| [(one, other), (other, one)].map(|(from, to)| from.flow(to, family, Protocol::Tcp, port));
            Family::BOTH.map(both_ways).concat()
        };
        wait_until("the sentinels to reach each other on this round's port alone", || {
            probe(&flows(self.round + 1)) == [Fate::Dropped; 4] && probe(&flows(self.round)) == [Fate::Answered; 4]
        });
    }
}

fn start(rig: &Rig, addresses: [IpAddr; 2], pod: Pod, with_status: bool) -> Running {
    let fixed = json!({"metadata": {"annotations": {"cni.projectcalico.org/ipAddrs": json!(addresses).to_string()}}});
    rig.session.must("POST", &format!("/api/v1/namespaces/{}/pods", pod.namespace), &merged(&pod_object(&pod), fixed));
    let node = &rig.nodes[pod.node];
    let sandbox = node.sandbox().named(&pod.namespace, &pod.name);
    assert_eq!(node.add(&rig.config, &sandbox).ips(), addresses);
    if with_status {
        let listed = addresses.map(|address| json!({"ip": address}));
        let status = json!({"status": {"phase": "Running", "podIP": addresses[0], "podIPs": listed}});
        rig.session.must("PATCH", &format!("{}/status", pod_path(&pod)), &status);
    }
    Running { endpoint: Endpoint::pod(&sandbox, &addresses), sandbox, pod }
}

/// Its ports are spread over two containers.
pub fn pod_object(pod: &Pod) -> Value {
    let (first, second) = pod.ports.split_at(pod.ports.len() / 2);
    let container = |name, ports| json!({"name": name, "image": "none", "ports": ports});
    json!({
        "metadata": {"namespace": pod.namespace, "name": pod.name, "labels": pod.labels},
        "spec": {"nodeName": NODE_NAMES[pod.node], "containers": [container("one", first), container("two", second)]},
    })
}

fn pod_path(pod: &Pod) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod.namespace, pod.name)
}

fn policies(namespace: &str) -> String {
    format!("/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies")
}
