//! NetworkPolicy as the Kubernetes documentation and API reference describe it, sentence by sentence.
//!
//! It shares no code with the product, not even the types, and makes no attempt to be fast.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnetwork::IpNetwork;
use k8s_openapi::api::core::v1::ContainerPort;
use k8s_openapi::api::networking::v1::{
    IPBlock, NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort, NetworkPolicySpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub node: usize,
    pub labels: Labels,
    pub ports: Vec<ContainerPort>,
}

#[derive(Clone, Debug, Default)]
pub struct World {
    pub namespaces: BTreeMap<String, Labels>,
    pub pods: Vec<Pod>,
    pub policies: Vec<NetworkPolicy>,
}

#[derive(Clone, Copy)]
pub enum Who<'a> {
    Pod(&'a Pod),
    Node(usize),
    Outside,
}

#[derive(Clone, Copy)]
pub struct End<'a> {
    pub who: Who<'a>,
    pub address: IpAddr,
}

pub struct Connection<'a> {
    pub from: End<'a>,
    pub to: End<'a>,
    pub protocol: &'a str,
    pub port: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Ingress,
    Egress,
}

/// What one end makes of a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Side {
    /// No pod, a pod that is not isolated, or a pod that its node calls.
    Open,
    /// Every rule that allows it: its policy's name, and its place in the list.
    Allowed(Vec<(String, usize)>),
    /// The policies that isolate the pod.
    Denied(Vec<String>),
}

/// A rule's peers and ports.
type Rule<'a> = (&'a [NetworkPolicyPeer], &'a [NetworkPolicyPort]);

impl World {
    /// Egress, then ingress. A connection needs both.
    pub fn sides(&self, connection: &Connection) -> [Side; 2] {
        [Direction::Egress, Direction::Ingress].map(|direction| self.side(connection, direction))
    }

    fn side(&self, connection: &Connection, direction: Direction) -> Side {
        let (own, other) = match direction {
            Direction::Ingress => (connection.to, connection.from),
            Direction::Egress => (connection.from, connection.to),
        };
        let Who::Pod(pod) = own.who else { return Side::Open };
        if direction == Direction::Ingress && matches!(other.who, Who::Node(node) if node == pod.node) {
            return Side::Open;
        }
        let (mut isolating, mut allowing) = (Vec::new(), Vec::new());
        for policy in self.policies.iter().filter(|policy| policy.metadata.namespace.as_ref() == Some(&pod.namespace)) {
            let (name, spec) = (policy.metadata.name.as_deref().unwrap(), policy.spec.as_ref().unwrap());
            if !has_type(spec, direction) || !spec.pod_selector.as_ref().is_none_or(|it| selects(it, &pod.labels)) {
                continue;
            }
            isolating.push(name.to_owned());
            for (index, (peers, ports)) in rules(spec, direction).into_iter().enumerate() {
                if (ports.is_empty() || ports.iter().any(|port| port_matches(port, connection)))
                    && (peers.is_empty() || peers.iter().any(|peer| self.peer_matches(peer, &pod.namespace, other)))
                {
                    allowing.push((name.to_owned(), index));
                }
            }
        }
        match (isolating.is_empty(), allowing.is_empty()) {
            (true, _) => Side::Open,
            (false, true) => Side::Denied(isolating),
            (false, false) => Side::Allowed(allowing),
        }
    }

    fn peer_matches(&self, peer: &NetworkPolicyPeer, policy_namespace: &str, end: End) -> bool {
        if let Some(block) = &peer.ip_block {
            return block_holds(block, end.address);
        }
        let Who::Pod(pod) = end.who else { return false };
        let in_namespace = match &peer.namespace_selector {
            Some(selector) => selects(selector, &self.namespaces[&pod.namespace]),
            None => pod.namespace == policy_namespace,
        };
        in_namespace && peer.pod_selector.as_ref().is_none_or(|selector| selects(selector, &pod.labels))
    }
}

fn list<T>(optional: &Option<Vec<T>>) -> &[T] {
    optional.as_deref().unwrap_or_default()
}

fn has_type(spec: &NetworkPolicySpec, direction: Direction) -> bool {
    match (list(&spec.policy_types), direction) {
        ([], Direction::Ingress) => true,
        ([], Direction::Egress) => !list(&spec.egress).is_empty(),
        (types, Direction::Ingress) => types.iter().any(|name| name == "Ingress"),
        (types, Direction::Egress) => types.iter().any(|name| name == "Egress"),
    }
}

fn rules(spec: &NetworkPolicySpec, direction: Direction) -> Vec<Rule<'_>> {
    match direction {
        Direction::Ingress => list(&spec.ingress).iter().map(|rule| (list(&rule.from), list(&rule.ports))).collect(),
        Direction::Egress => list(&spec.egress).iter().map(|rule| (list(&rule.to), list(&rule.ports))).collect(),
    }
}

fn selects(selector: &LabelSelector, labels: &Labels) -> bool {
    selector.match_labels.iter().flatten().all(|(key, value)| labels.get(key) == Some(value))
        && list(&selector.match_expressions).iter().all(|requirement| {
            let value = labels.get(&requirement.key);
            let listed = value.is_some_and(|value| list(&requirement.values).contains(value));
            match requirement.operator.as_str() {
                "In" => listed,
                "NotIn" => !listed,
                "Exists" => value.is_some(),
                "DoesNotExist" => value.is_none(),
                other => panic!("{other} is no operator"),
            }
        })
}

fn block_holds(block: &IPBlock, address: IpAddr) -> bool {
    let holds = |cidr: &String| cidr.parse::<IpNetwork>().unwrap().contains(address);
    holds(&block.cidr) && !list(&block.except).iter().any(holds)
}

fn port_matches(port: &NetworkPolicyPort, connection: &Connection) -> bool {
    let is_its_protocol = |protocol: &Option<String>| protocol.as_deref().unwrap_or("TCP") == connection.protocol;
    is_its_protocol(&port.protocol)
        && match (&port.port, connection.to.who) {
            (None, _) => true,
            (Some(IntOrString::Int(first)), _) => (*first..=port.end_port.unwrap_or(*first)).contains(&connection.port),
            (Some(IntOrString::String(name)), Who::Pod(pod)) => pod.ports.iter().any(|declared| {
                declared.name.as_ref() == Some(name)
                    && declared.container_port == connection.port
                    && is_its_protocol(&declared.protocol)
            }),
            (Some(IntOrString::String(_)), _) => false,
        }
}
