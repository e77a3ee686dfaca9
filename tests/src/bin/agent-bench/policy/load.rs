//! Namespaces of ten apps with ten pods each, under ten policies. The node has pods of every namespace.

use std::fmt;
use std::net::Ipv4Addr;

use serde_json::{Value, json};
use tortie_tests::{ApiServer, Session, at_once};

const APPS: u8 = 10;
const REPLICAS: u8 = 10;
const TEAMS: u8 = 10;
/// The rest come under the namespace's three general policies alone.
const APPS_WITH_A_POLICY: u8 = 7;
const WRITERS: usize = 8;

pub struct Load {
    namespaces: u8,
}

#[derive(Clone, Copy)]
pub struct Replica {
    namespace: u8,
    app: u8,
    number: u8,
}

pub const CLIENT: Replica = Replica { namespace: 0, app: 0, number: 1 };

impl Load {
    pub fn from_environment() -> Self {
        let chosen = std::env::var("TORTIE_BENCH_NAMESPACES").ok().map(|text| text.parse().ok().filter(|it| *it > 0));
        Self {
            namespaces: chosen.unwrap_or(Some(100)).unwrap_or_else(|| panic!("TORTIE_BENCH_NAMESPACES is 1 to 255")),
        }
    }

    pub fn local_pods(&self) -> impl Iterator<Item = Replica> {
        (0..self.namespaces).flat_map(pods_of).filter(|pod| pod.is_local())
    }

    pub fn create(&self, api: &ApiServer, node: &str) {
        at_once(&Vec::from_iter(0..WRITERS), |writer| {
            let session = api.session();
            for number in (0..self.namespaces).skip(*writer).step_by(WRITERS) {
                let namespace = json!({"metadata": {"name": namespace(number), "labels": {"team": team(number)}}});
                session.must("POST", "/api/v1/namespaces", &namespace);
                policies(number).for_each(|policy| drop(session.must("POST", &policies_in(number), &policy)));
                pods_of(number).for_each(|pod| pod.create(&session, node));
            }
        });
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = 0..self.namespaces;
        let (policies, pods) = (all.clone().flat_map(policies).count(), all.flat_map(pods_of).count());
        write!(f, "{policies} policies and {pods} pods, {} of them local", self.local_pods().count())
    }
}

impl Replica {
    pub fn namespace(self) -> String {
        namespace(self.namespace)
    }

    pub fn name(self) -> String {
        format!("app-{}-{}", self.app, self.number)
    }

    pub fn path(self) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", self.namespace(), self.name())
    }

    /// The client, and then the server, which is of the next app.
    pub fn is_measured(self) -> bool {
        (self.namespace, self.number) == (CLIENT.namespace, CLIENT.number) && self.app < 2
    }

    fn is_local(self) -> bool {
        (self.app, self.number) == (self.namespace % APPS, 0) || (self.namespace, self.number) == (0, 1)
    }

    fn create(self, session: &Session, local_node: &str) {
        let place = self.app * REPLICAS + self.number;
        let node = if self.is_local() { local_node.to_owned() } else { format!("remote-{place}") };
        let ports = json!([{"name": "http", "containerPort": 8000 + u16::from(self.app)}, {"name": "metrics", "containerPort": 9090}]);
        let labels = json!({"app": app(self.app), "revision": format!("{}-{}", self.namespace, self.app)});
        let pod = json!({
            "metadata": {"name": self.name(), "labels": labels},
            "spec": {"nodeName": node, "containers": [{"name": "main", "image": "none", "ports": ports}]},
        });
        session.must("POST", &format!("/api/v1/namespaces/{}/pods", self.namespace()), &pod);
        if !self.is_local() {
            let status = json!({"phase": "Running", "podIP": Ipv4Addr::new(10, 245, place, self.namespace)});
            session.must("PATCH", &format!("{}/status", self.path()), &json!({"status": status}));
        }
    }
}

fn pods_of(namespace: u8) -> impl Iterator<Item = Replica> {
    (0..APPS).flat_map(move |app| (0..REPLICAS).map(move |number| Replica { namespace, app, number }))
}

fn namespace(number: u8) -> String {
    format!("namespace-{number}")
}

pub fn team(number: u8) -> String {
    format!("team-{}", number % TEAMS)
}

fn app(number: u8) -> String {
    format!("app-{}", number % APPS)
}

pub fn pods_of_app(number: u8) -> Value {
    json!({"matchLabels": {"app": app(number)}})
}

pub fn policies_in(number: u8) -> String {
    format!("/apis/networking.k8s.io/v1/namespaces/{}/networkpolicies", namespace(number))
}

fn policies(namespace: u8) -> impl Iterator<Item = Value> {
    let anywhere = |app| json!([{"namespaceSelector": {}, "podSelector": pods_of_app(app)}]);
    let dns = json!([{"to": anywhere(8), "ports": [{"protocol": "UDP", "port": 53}, {"port": 53}]}]);
    let general = [
        json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}),
        json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": dns}),
        json!({"podSelector": {}, "ingress": [{"from": anywhere(9), "ports": [{"port": "metrics"}]}]}),
    ];
    let specs = general.into_iter().chain((0..APPS_WITH_A_POLICY).map(move |app| app_policy(namespace, app)));
    specs.enumerate().map(|(index, spec)| json!({"metadata": {"name": format!("policy-{index}")}, "spec": spec}))
}

/// Each app calls the next. The measured connections match only the last rule in each direction.
fn app_policy(namespace: u8, app: u8) -> Value {
    let in_team = |app| json!([{"namespaceSelector": {"matchLabels": {"team": team(namespace)}}, "podSelector": pods_of_app(app)}]);
    let outside = json!([{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8", "192.168.0.0/16"]}}]);
    let (http, from) = (json!({"port": "http"}), |first: u16| json!({"port": first, "endPort": 65535}));
    json!({
        "podSelector": pods_of_app(app),
        "ingress": [
            {"from": outside, "ports": [{"port": 443}]},
            {"from": in_team(app + APPS - 2), "ports": [http]},
            {"from": [{"podSelector": pods_of_app(app + APPS - 1)}], "ports": [http, from(1024)]},
        ],
        "egress": [
            {"to": outside, "ports": [{"port": 443}]},
            {"to": in_team(app + 2), "ports": [http]},
            {"to": [{"podSelector": pods_of_app(app + 1)}], "ports": [http, from(80)]},
        ],
    })
}
