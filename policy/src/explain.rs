//! The verdict for one flow, and the policy and rule behind it.

use std::net::IpAddr;
use std::sync::Arc;

use crate::{Direction, Id, Name, Peer, Pod, Port, Protocol, Records, Rule, World};

/// One end of a flow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    /// With no address, as before it starts, no `ipBlock` matches it. On the host's network it counts as its node, and
    /// once finished as an outside address.
    Pod {
        pod: Arc<Pod>,
        address: Option<IpAddr>,
    },
    Node {
        name: Name,
        address: Option<IpAddr>,
    },
    Outside(IpAddr),
}

/// A new connection, after any Service or hostPort has been translated to its pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flow {
    pub source: End,
    pub destination: End,
    pub protocol: Protocol,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Explanation {
    /// What the source's policies say.
    pub egress: Decision,
    /// What the destination's policies say.
    pub ingress: Decision,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// This end is a node, an outside address, or a pod that is finished or on the host's network.
    NotAPod,
    /// A pod always reaches itself.
    SamePod,
    /// A node always reaches its own pods.
    OwnNode,
    /// No policy selects the pod in this direction.
    NotIsolated,
    /// Every rule that allows it; there is at least one.
    Allowed { rules: Vec<RuleRef> },
    /// These policies isolate the pod, and none of their rules matches.
    Denied { policies: Vec<Id> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleRef {
    pub policy: Id,
    /// Its place in `spec.ingress` or `spec.egress`, from 0.
    pub index: usize,
}

impl Explanation {
    pub fn is_allowed(&self) -> bool {
        self.egress.is_allowed() && self.ingress.is_allowed()
    }
}

impl Decision {
    pub fn is_allowed(&self) -> bool {
        !matches!(self, Self::Denied { .. })
    }
}

impl End {
    pub fn address(&self) -> Option<IpAddr> {
        match self {
            Self::Pod { address, .. } | Self::Node { address, .. } => *address,
            Self::Outside(address) => Some(*address),
        }
    }

    fn selectable_pod(&self) -> Option<&Pod> {
        match self {
            Self::Pod { pod, .. } if pod.is_selectable() => Some(pod),
            _ => None,
        }
    }

    fn host(&self) -> Option<&Name> {
        match self {
            Self::Pod { pod, .. } if pod.host_network && !pod.node.is_empty() => Some(&pod.node),
            Self::Node { name, .. } => Some(name),
            _ => None,
        }
    }
}

impl World {
    /// The pod that owns an address, or else an outside address. A world knows nothing of nodes' addresses.
    pub fn end_at(&self, address: IpAddr, records: &dyn Records) -> End {
        let owned = |pod: &Arc<Pod>| End::Pod { pod: pod.clone(), address: Some(address) };
        self.owner(address, records).map_or(End::Outside(address), owned)
    }

    pub fn explain(&self, flow: &Flow) -> Explanation {
        Explanation {
            egress: self.decide(flow, Direction::Egress, &flow.source, &flow.destination),
            ingress: self.decide(flow, Direction::Ingress, &flow.destination, &flow.source),
        }
    }

    fn decide(&self, flow: &Flow, direction: Direction, subject: &End, other: &End) -> Decision {
        let Some(pod) = subject.selectable_pod() else { return Decision::NotAPod };
        if other.selectable_pod().is_some_and(|other| other.id == pod.id) {
            return Decision::SamePod;
        }
        if direction == Direction::Ingress && other.host() == Some(&pod.node) {
            return Decision::OwnNode;
        }
        let (mut policies, mut rules) = (Vec::new(), Vec::new());
        for policy in self.isolating(pod, direction) {
            let numbered = policy.rules(direction).unwrap_or_default().iter().enumerate();
            let allowing = numbered.filter(|(_, rule)| self.has_peer(rule, other) && has_port(rule, flow));
            rules.extend(allowing.map(|(index, _)| RuleRef { policy: policy.id.clone(), index }));
            policies.push(policy.id.clone());
        }
        match (policies.is_empty(), rules.is_empty()) {
            (true, _) => Decision::NotIsolated,
            (false, true) => Decision::Denied { policies },
            (false, false) => Decision::Allowed { rules },
        }
    }

    fn has_peer(&self, rule: &Rule, end: &End) -> bool {
        let matches = |peer: &Peer| match peer {
            Peer::Block(block) => end.address().is_some_and(|address| block.contains(address)),
            Peer::Pods(pods) => {
                end.selectable_pod().is_some_and(|pod| pods.matches(pod, self.namespace_labels(&pod.id.namespace)))
            }
        };
        rule.peers.is_empty() || rule.peers.iter().any(matches)
    }
}

fn has_port(rule: &Rule, flow: &Flow) -> bool {
    rule.has_port(flow.destination.selectable_pod(), flow.protocol, flow.port)
}

impl Rule {
    pub(crate) fn has_port(&self, destination: Option<&Pod>, used: Protocol, number: u16) -> bool {
        let matches = |port: &Port| match port {
            Port::Range { protocol, first, last } => *protocol == used && (*first..=*last).contains(&number),
            Port::Named { protocol, name } => {
                *protocol == used && destination.is_some_and(|pod| pod.ports_named(name, used).any(|it| it == number))
            }
        };
        self.ports.is_empty() || self.ports.iter().any(matches)
    }
}
