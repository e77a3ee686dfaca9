//! Pods on two nodes, a Service and a hostPort in front of one, and a way to hold them to a [`Behaviour`].

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tortie_tests::cluster::{BUSYBOX, Cluster, addresses_of, is_ready};
use tortie_tests::probe::{Endpoint, Family, Fate, Flow, Protocol, probe};
use tortie_tests::{Session, merged, wait_for};

use super::behaviours::{Behaviour, Change};

/// Each with the value of its label `team`.
const NAMESPACES: [(&str, &str); 3] = [("shop", "sales"), ("partner", "friends"), ("other", "strangers")];
/// Name, namespace, node, the value of the label `role`, and the number of the port `http`.
const PODS: [(&str, &str, &str, &str, u16); 6] = [
    ("db", "shop", "node-a", "db", 80),
    ("worker", "shop", "node-a", "worker", 81),
    ("frontend", "shop", "node-b", "frontend", 82),
    ("client", "partner", "node-b", "frontend", 80),
    ("guest", "partner", "node-b", "guest", 80),
    ("stranger", "other", "node-b", "frontend", 80),
];
const HOST_PORT: u16 = 8080;
const NODE_PORT: u16 = 30080;
const SERVICE_PORT: u16 = 8000;
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Scene<'a> {
    endpoints: BTreeMap<&'a str, Endpoint>,
    service: [IpAddr; 2],
    pub session: Session,
    pub cluster: &'a Cluster,
}

impl<'a> Scene<'a> {
    /// Each pod has a readiness probe, which has passed when this returns.
    pub fn start_under_default_deny(cluster: &'a Cluster) -> Self {
        let session = cluster.api.session();
        let mut scene = Self { endpoints: BTreeMap::new(), service: cluster.nodes[0].addresses(), session, cluster };
        for (name, team) in NAMESPACES {
            scene.session.must(
                "POST",
                "/api/v1/namespaces",
                &json!({"metadata": {"name": name, "labels": {"team": team}}}),
            );
            cluster.api.apply(
                &format!("/api/v1/namespaces/{name}/serviceaccounts"),
                &json!({"metadata": {"name": "default"}}),
            );
            scene.apply(name, "{metadata: {name: closed}, spec: {podSelector: {}, policyTypes: [Ingress, Egress]}}");
        }
        for (name, namespace, node, role, port) in PODS {
            scene.create_pod(namespace, server(name, node, role, port));
        }
        // Its label must not lend the node the frontend's access.
        scene.create_pod(
            "shop",
            merged(&server("on-host", "node-b", "frontend", 8082), json!({"spec": {"hostNetwork": true}})),
        );
        let mut service = scene.session.must("POST", "/api/v1/namespaces/shop/services", &service());
        scene.service = serde_json::from_value(service["spec"]["clusterIPs"].take()).unwrap();

        for (name, namespace, ..) in PODS {
            let addresses = scene.wait_until_ready(namespace, name);
            scene.endpoints.insert(name, Endpoint::pod(&cluster.sandbox(namespace, name), &addresses));
        }
        scene.wait_until_ready("shop", "on-host");
        for host in cluster.nodes.iter().map(|node| &**node).chain([cluster.outside()]) {
            scene.endpoints.insert(host.name(), Endpoint::host(host, &addresses_of(host)));
        }
        scene.expect("default-deny", &[], &["frontend db 80", "worker db 80", "db outside 80"]);
        scene
    }

    pub fn endpoint(&self, name: &str) -> &Endpoint {
        &self.endpoints[name]
    }

    pub fn create_pod(&self, namespace: &str, pod: Value) {
        let pod = merged(&pod, json!({"spec": {"automountServiceAccountToken": false}}));
        self.session.must("POST", &format!("/api/v1/namespaces/{namespace}/pods"), &pod);
    }

    /// `OUTSIDE4` and `OUTSIDE6` stand for the outside host's address.
    pub fn apply(&self, namespace: &str, policy: &str) {
        let [v4, v6] = addresses_of(self.cluster.outside()).map(|address| address.to_string());
        let policy: Value = serde_saphyr::from_str(&policy.replace("OUTSIDE4", &v4).replace("OUTSIDE6", &v6)).unwrap();
        self.session.must("POST", &policies(namespace), &policy);
    }

    pub fn remove_policies(&self) {
        NAMESPACES.iter().for_each(|(name, _)| drop(self.session.must("DELETE", &policies(name), &Value::Null)));
    }

    /// It starts by showing that all of its connections work with no policy, so that a denial is policy's.
    pub fn check(&self, behaviour: &Behaviour) {
        self.remove_policies();
        let all: Vec<_> = behaviour.steps.iter().flat_map(|step| [step.allowed, step.denied].concat()).collect();
        self.expect(&format!("no policy, before {:?}", behaviour.name), &all, &[]);
        for (index, step) in behaviour.steps.iter().enumerate() {
            match step.change {
                Change::Policy(namespace, spec) => {
                    self.apply(namespace, &format!("{{metadata: {{name: step-{index}}}, spec: {{{spec}}}}}"));
                }
                Change::Label(path, key, value) => {
                    let patch = json!({"metadata": {"labels": {key: value}}});
                    self.session.must("PATCH", &format!("/api/v1/namespaces/{path}"), &patch);
                }
            }
            self.expect(&format!("step {index} of {:?}", behaviour.name), step.allowed, step.denied);
        }
    }

    /// Waits until all of it holds at once, in both families.
    pub fn expect(&self, what: &str, allowed: &[&str], denied: &[&str]) {
        let expected =
            allowed.iter().map(|text| (text, Fate::Answered)).chain(denied.iter().map(|text| (text, Fate::Dropped)));
        let (flows, fates): (Vec<_>, Vec<_>) =
            expected.flat_map(|(text, fate)| Family::BOTH.map(|family| (self.flow(text, family), fate))).unzip();
        let started = Instant::now();
        wait_for(what, || {
            let seen = flows.iter().zip(&fates).zip(probe(&flows));
            let wrong =
                seen.filter(|((_, fate), seen)| *fate != seen).map(|((flow, _), seen)| format!("{flow}: {seen:?}"));
            let wrong: Vec<_> = wrong.collect();
            assert!(wrong.is_empty() || started.elapsed() < PATIENCE, "under {what}: {wrong:#?}");
            wrong.is_empty().then_some(())
        });
    }

    /// From `FROM TO PORT[/PROTOCOL]`. The ports `service`, `hostPort` and `nodePort` lead to db's port 80.
    fn flow(&self, text: &str, family: Family) -> Flow<'_> {
        let (text, protocol) = text.split_once('/').unwrap_or((text, "TCP"));
        let protocol = Protocol::ALL.into_iter().find(|known| known.name() == protocol).unwrap();
        let [from, to, port] = text.split(' ').collect::<Vec<_>>().try_into().unwrap();
        let (from, to, node) = (self.endpoint(from), self.endpoint(to), self.endpoint("node-a").address(family));
        let dialled = match port {
            "service" => (self.service[family as usize], SERVICE_PORT),
            "hostPort" => (node, HOST_PORT),
            "nodePort" => (node, NODE_PORT),
            number => (to.address(family), number.parse().unwrap()),
        };
        Flow { from, to, protocol, dialled: SocketAddr::from(dialled) }
    }

    fn wait_until_ready(&self, namespace: &str, name: &str) -> Vec<IpAddr> {
        let get = || self.session.must("GET", &format!("/api/v1/namespaces/{namespace}/pods/{name}"), &Value::Null);
        let pod = wait_for(&format!("the probe of {name} to pass"), || Some(get()).filter(is_ready));
        let addresses = pod["status"]["podIPs"].as_array().unwrap();
        addresses.iter().map(|address| address["ip"].as_str().unwrap().parse().unwrap()).collect()
    }
}

fn policies(namespace: &str) -> String {
    format!("/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies")
}

fn server(name: &str, node: &str, role: &str, port: u16) -> Value {
    let mut ports = vec![json!({"name": "http", "containerPort": port})];
    if name == "db" {
        ports[0]["hostPort"] = HOST_PORT.into();
        ports.extend(["UDP", "SCTP"].map(|it| json!({"containerPort": port, "hostPort": HOST_PORT, "protocol": it})));
    }
    let container = json!({
        "name": "main", "image": BUSYBOX, "ports": ports,
        "command": ["sh", "-c", format!("mkdir /www; : >/www/index.html; exec httpd -f -h /www -p {port}")],
        "readinessProbe": {"httpGet": {"port": "http"}, "periodSeconds": 1, "failureThreshold": 60},
    });
    json!({"metadata": {"name": name, "labels": {"role": role}}, "spec": {"nodeName": node, "containers": [container]}})
}

/// Its node port keeps the client's address.
fn service() -> Value {
    let port = |protocol: Protocol| {
        let name = protocol.name();
        json!({"name": name.to_lowercase(), "protocol": name, "port": SERVICE_PORT, "targetPort": 80, "nodePort": NODE_PORT})
    };
    json!({
        "metadata": {"name": "db"},
        "spec": {
            "type": "NodePort", "externalTrafficPolicy": "Local", "ipFamilyPolicy": "RequireDualStack",
            "selector": {"role": "db"}, "ports": Protocol::ALL.map(port),
        },
    })
}
