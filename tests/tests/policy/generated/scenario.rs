//! Namespaces, pods and policies from a seed.
//!
//! Seeds come in series. A series keeps its pods, whose ports cannot be edited, and each of its scenarios changes the
//! one before, as a cluster's life does.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fastrand::Rng;
use ipnetwork::IpNetwork;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use serde_json::{Value, json};
use tortie_tests::probe::Protocol;

use crate::naive::{Labels, Pod, World};

pub const SERIES: u64 = 50;
pub const NAMESPACES: [&str; 3] = ["red", "green", "blue"];
pub const PODS: usize = 6;
pub const NODES: usize = 2;
/// The ports that are probed. Policies name these and their neighbours.
pub const PORTS: [u16; 5] = [1, 80, 81, 82, 65535];
/// Two hosts outside the cluster, as the last byte of their addresses.
const OUTSIDE: [u8; 2] = [127, 128];

const PORT_NAMES: [&str; 3] = ["web", "dns", "signal"];
const KEYS: [&str; 3] = ["app", "tier", "example.com/team"];
const VALUES: [&str; 3] = ["a", "b", ""];
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// Neighbours, so that a short prefix parts them, and the same in every series, so that addresses change owners.
pub fn pod_addresses(node: usize, index: usize) -> [IpAddr; 2] {
    let (node, host) = (node as u8, 16 + index as u8);
    [
        Ipv4Addr::new(10, 244, node, host).into(),
        Ipv6Addr::new(0xfd00, 0x244, 0, node.into(), 0, 0, 0, host.into()).into(),
    ]
}

pub fn outside_addresses() -> [[IpAddr; 2]; 2] {
    OUTSIDE.map(|host| {
        [Ipv4Addr::new(203, 0, 113, host).into(), Ipv6Addr::new(0x2001, 0xdb8, 0xff, 0, 0, 0, 0, host.into()).into()]
    })
}

/// The scenarios of the series that begins with this seed, each with its own.
pub fn series(first: u64) -> impl Iterator<Item = (u64, World)> {
    let mut world = World::default();
    (first..first + SERIES).map(move |seed| {
        let mut dice = Dice { rng: Rng::with_seed(seed), addresses: outside_addresses().concat() };
        if seed == first {
            world.pods = (0..PODS).map(|index| dice.pod(format!("pod-{first}-{index}"), index)).collect();
        }
        dice.addresses.extend(world.pods.iter().enumerate().flat_map(|(index, pod)| pod_addresses(pod.node, index)));
        dice.change(&mut world);
        (seed, world.clone())
    })
}

struct Dice {
    rng: Rng,
    /// What `ipBlock`s are drawn around.
    addresses: Vec<IpAddr>,
}

impl Dice {
    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        from[self.rng.usize(..from.len())]
    }

    fn several(&mut self, counts: &[usize], mut make: impl FnMut(&mut Self) -> Value) -> Value {
        (0..self.pick(counts)).map(|_| make(self)).collect()
    }

    /// A list that may be empty or left out, which must mean the same.
    fn optional(&mut self, counts: &[usize], make: impl FnMut(&mut Self) -> Value) -> Value {
        let list = self.several(counts, make);
        if list == json!([]) && self.chance(50) { Value::Null } else { list }
    }

    fn pod(&mut self, name: String, index: usize) -> Pod {
        let mut ports = Vec::new();
        for (name, usual) in PORT_NAMES.into_iter().zip(Protocol::ALL) {
            let (protocol, number) = (self.protocol(usual), self.pick(&PORTS));
            if self.chance(80) {
                ports.push(json!({"name": name, "protocol": protocol, "containerPort": number}));
            }
        }
        // Every series has pods that share a node and pods that do not.
        let node = if index < NODES { index } else { self.rng.usize(..NODES) };
        let namespace = NAMESPACES[self.pick(&[0, 0, 0, 1, 1, 2])].to_owned();
        Pod { namespace, name, node, labels: self.labels(), ports: serde_json::from_value(ports.into()).unwrap() }
    }

    fn change(&mut self, world: &mut World) {
        let labels_only = !world.policies.is_empty() && self.chance(15);
        for name in NAMESPACES {
            if !world.namespaces.contains_key(name) || self.chance(30) {
                let mut labels = self.labels();
                labels.insert(NAME_LABEL.to_owned(), name.to_owned());
                world.namespaces.insert(name.to_owned(), labels);
            }
        }
        for pod in &mut world.pods {
            if self.chance(if labels_only { 70 } else { 25 }) {
                pod.labels = self.labels();
            }
        }
        if !labels_only {
            world.policies.retain(|_| self.chance(20));
            for _ in 0..self.rng.usize(2..=6) {
                // Few names, so that policies are edited too, and namespaces have policies of the same name.
                let (name, beside) = (format!("policy-{}", self.rng.u8(..6)), self.rng.usize(..PODS));
                let policy = self.policy(&world.pods[beside].namespace, &name);
                world.policies.retain(|other| other.metadata != policy.metadata);
                world.policies.push(policy);
            }
        }
    }

    fn labels(&mut self) -> Labels {
        let label = |key: &str| self.chance(65).then(|| (key.to_owned(), self.value().to_owned()));
        KEYS.into_iter().filter_map(label).collect()
    }

    fn value(&mut self) -> &'static str {
        VALUES[self.pick(&[0, 0, 0, 1, 1, 2])]
    }

    fn policy(&mut self, namespace: &str, name: &str) -> NetworkPolicy {
        let types: [&[&str]; 6] = [&[], &[], &["Ingress"], &["Egress"], &["Ingress", "Egress"], &["Egress", "Ingress"]];
        let spec = json!({
            "podSelector": self.selector(),
            "policyTypes": Some(self.pick(&types)).filter(|types| !types.is_empty() || self.chance(30)),
            "ingress": self.optional(&[0, 1, 2, 2, 3, 4], |dice| dice.rule("from")),
            "egress": self.optional(&[0, 0, 2, 2, 3, 4], |dice| dice.rule("to")),
        });
        serde_json::from_value(json!({"metadata": {"namespace": namespace, "name": name}, "spec": spec})).unwrap()
    }

    fn rule(&mut self, peers: &str) -> Value {
        json!({peers: self.optional(&[0, 1, 1, 2, 2, 3, 4], Self::peer), "ports": self.optional(&[0, 0, 1, 2, 3, 4], Self::port)})
    }

    fn peer(&mut self) -> Value {
        match self.rng.u8(..10) {
            0..3 => json!({"ipBlock": self.block()}),
            3..6 => json!({"podSelector": self.selector()}),
            6..8 => json!({"namespaceSelector": self.namespace_selector()}),
            _ => json!({"namespaceSelector": self.namespace_selector(), "podSelector": self.selector()}),
        }
    }

    fn namespace_selector(&mut self) -> Value {
        if self.chance(25) { json!({"matchLabels": {NAME_LABEL: self.pick(&NAMESPACES)}}) } else { self.selector() }
    }

    fn selector(&mut self) -> Value {
        let (labels, expressions) =
            self.pick(&[(0, 0), (0, 0), (0, 0), (1, 0), (1, 0), (0, 1), (0, 1), (0, 1), (2, 0), (1, 1), (0, 2)]);
        let labels: Labels = (0..labels).map(|_| (self.pick(&KEYS).to_owned(), self.value().to_owned())).collect();
        let labels = Some(labels).filter(|labels| !labels.is_empty() || self.chance(20));
        json!({"matchLabels": labels, "matchExpressions": self.optional(&[expressions], Self::expression)})
    }

    fn expression(&mut self) -> Value {
        let operator = self.pick(&["In", "NotIn", "Exists", "DoesNotExist"]);
        let values = operator.ends_with("In").then(|| self.several(&[1, 2, 2], |dice| dice.value().into()));
        json!({"key": self.pick(&KEYS), "operator": operator, "values": values})
    }

    /// Its exceptions may overlap, touch, or lie at its edge.
    fn block(&mut self) -> Value {
        let centre = self.pick(&self.addresses.clone());
        let cidr = self.network(centre, 0).unwrap();
        let inside: Vec<_> = self.addresses.iter().copied().filter(|address| cidr.contains(*address)).collect();
        let exception = |dice: &mut Self| {
            let centre = dice.pick(&inside);
            dice.network(centre, cidr.prefix() + 1)
        };
        let except: Vec<_> = (0..self.pick(&[0, 1, 1, 2, 3])).filter_map(|_| exception(self)).collect();
        json!({"cidr": cidr, "except": Some(except).filter(|except| !except.is_empty())})
    }

    fn network(&mut self, centre: IpAddr, shortest: u8) -> Option<IpNetwork> {
        let usual =
            if centre.is_ipv4() { [0, 0, 1, 16, 24, 25, 30, 31, 32] } else { [0, 0, 1, 48, 64, 121, 126, 127, 128] };
        let prefixes: Vec<u8> = usual.into_iter().filter(|prefix| *prefix >= shortest).collect();
        let prefix = self.rng.choice(prefixes)?;
        IpNetwork::new(IpNetwork::new(centre, prefix).unwrap().network(), prefix).ok()
    }

    fn port(&mut self) -> Value {
        let any = self.pick(&Protocol::ALL);
        match self.rng.u8(..10) {
            0..2 => json!({"protocol": self.protocol(any)}),
            2..4 => json!({"protocol": self.protocol(any), "port": self.pick(&PORTS)}),
            4..7 => {
                let edges = [1, 2, 79, 80, 81, 82, 83, 65534, 65535];
                let (one, other) = (self.pick(&edges), self.pick(&edges));
                json!({"protocol": self.protocol(any), "port": one.min(other), "endPort": one.max(other)})
            }
            _ => {
                let index = self.rng.usize(..PORT_NAMES.len());
                json!({"protocol": self.protocol(Protocol::ALL[index]), "port": PORT_NAMES[index]})
            }
        }
    }

    /// Mostly the usual one. TCP is sometimes left to the default.
    fn protocol(&mut self, usual: Protocol) -> Option<&'static str> {
        let protocol = if self.chance(75) { usual } else { self.pick(&Protocol::ALL) };
        (protocol != Protocol::Tcp || self.chance(50)).then(|| protocol.name())
    }
}
