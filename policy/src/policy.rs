//! A NetworkPolicy, compiled.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::objects::Object;
use crate::{Block, CompileError, Id, Labels, Name, Pod, Selector};

/// Deserializing compiles it. A faulty `spec` gives a policy with an `error`, which isolates and allows nothing.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Object<Value>")]
pub struct Policy {
    pub id: Id,
    pub uid: Box<str>,
    /// Its resource version, or 0.
    pub version: u64,
    pub selector: Selector,
    /// Absent unless it isolates in that direction.
    pub ingress: Option<Vec<Rule>>,
    pub egress: Option<Vec<Rule>>,
    pub error: Option<CompileError>,
}

impl Policy {
    pub fn rules(&self, direction: Direction) -> Option<&[Rule]> {
        match direction {
            Direction::Ingress => self.ingress.as_deref(),
            Direction::Egress => self.egress.as_deref(),
        }
    }

    pub fn isolates(&self, pod: &Pod, direction: Direction) -> bool {
        self.rules(direction).is_some() && self.id.namespace == pod.id.namespace && self.selector.matches(&pod.labels)
    }
}

/// Allows a flow that matches any peer and any port. An empty list matches everything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub peers: Vec<Peer>,
    pub ports: Vec<Port>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Peer {
    Pods(PodPeer),
    Block(Block),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodPeer {
    pub namespaces: Namespaces,
    pub pods: Selector,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Namespaces {
    /// The policy's own.
    Named(Name),
    Selected(Selector),
}

impl Namespaces {
    /// No selector matches a namespace whose labels are not known yet: `NotIn` might be wrong about it.
    pub fn include(&self, name: &str, labels: Option<&Labels>) -> bool {
        match self {
            Self::Named(own) => **own == *name,
            Self::Selected(selector) => labels.is_some_and(|labels| selector.matches(labels)),
        }
    }
}

impl PodPeer {
    pub fn matches(&self, pod: &Pod, namespace_labels: Option<&Labels>) -> bool {
        self.namespaces.include(&pod.id.namespace, namespace_labels) && self.pods.matches(&pod.labels)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Port {
    Range {
        protocol: Protocol,
        first: u16,
        last: u16,
    },
    /// The number that the destination pod gives this name.
    Named {
        protocol: Protocol,
        name: Name,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Ingress,
    Egress,
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::Ingress, Self::Egress];
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ingress => "ingress",
            Self::Egress => "egress",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "u8", into = "u8")]
pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
    /// Such as ICMP. Only a rule with no ports allows it.
    Other(u8),
}

impl From<u8> for Protocol {
    fn from(number: u8) -> Self {
        [Self::Tcp, Self::Udp, Self::Sctp].into_iter().find(|it| u8::from(*it) == number).unwrap_or(Self::Other(number))
    }
}

impl From<Protocol> for u8 {
    fn from(protocol: Protocol) -> Self {
        match protocol {
            Protocol::Tcp => 6,
            Protocol::Udp => 17,
            Protocol::Sctp => 132,
            Protocol::Other(number) => number,
        }
    }
}

/// As the API spells them.
impl FromStr for Protocol {
    type Err = CompileError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "TCP" => Ok(Self::Tcp),
            "UDP" => Ok(Self::Udp),
            "SCTP" => Ok(Self::Sctp),
            _ => Err(CompileError::new("protocol", format!("{text:?} is not TCP, UDP or SCTP"))),
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp => f.pad("TCP"),
            Self::Udp => f.pad("UDP"),
            Self::Sctp => f.pad("SCTP"),
            Self::Other(1) => f.pad("ICMP"),
            Self::Other(58) => f.pad("ICMPv6"),
            Self::Other(number) => f.pad(&format!("protocol {number}")),
        }
    }
}
