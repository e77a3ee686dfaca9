//! The answer, as `-o json` gives it and as people read it.

use std::fmt::{self, Display, Formatter};
use std::net::IpAddr;

use serde::Serialize;
use tortie_policy::{Decision, Direction, End, Flow, World};

use super::question::Question;

#[derive(Serialize)]
pub struct Report {
    source: Party,
    destination: Party,
    port: u16,
    protocol: String,
    #[serde(flatten)]
    outcome: Outcome,
    /// Without the change that is being tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    before: Option<Outcome>,
}

#[derive(Serialize)]
#[serde(tag = "kind", content = "name", rename_all = "camelCase")]
enum Party {
    Pod(String),
    HostNetworkPod(String),
    Node(String),
    Outside(IpAddr),
}

#[derive(Serialize)]
pub struct Outcome {
    allowed: bool,
    flows: Vec<Verdict>,
}

#[derive(Serialize)]
struct Verdict {
    from: Option<IpAddr>,
    to: Option<IpAddr>,
    allowed: bool,
    egress: Side,
    ingress: Side,
}

#[derive(PartialEq, Serialize)]
#[serde(tag = "reason", rename_all = "camelCase")]
enum Side {
    NoPolicyApplies,
    SamePod,
    OwnNode,
    NotIsolated,
    Allowed { rules: Vec<Rule> },
    Denied { policies: Vec<String> },
}

#[derive(PartialEq, Serialize)]
struct Rule {
    policy: String,
    index: usize,
}

impl Report {
    pub fn new(question: &Question, outcome: Outcome, before: Option<Outcome>) -> Self {
        let Flow { source, destination, protocol, port } = &question.first;
        let (source, destination) = (source.into(), destination.into());
        Self { source, destination, port: *port, protocol: protocol.to_string(), outcome, before }
    }

    pub fn is_allowed(&self) -> bool {
        self.outcome.allowed
    }
}

impl Outcome {
    pub fn new(world: &World, question: &Question) -> Self {
        let judge = |flow: &Flow| {
            let explanation = world.explain(flow);
            let (from, to, allowed) = (flow.source.address(), flow.destination.address(), explanation.is_allowed());
            Verdict { from, to, allowed, egress: explanation.egress.into(), ingress: explanation.ingress.into() }
        };
        let flows: Vec<_> = question.flows().map(judge).collect();
        Self { allowed: flows.iter().all(|verdict| verdict.allowed), flows }
    }
}

impl From<&End> for Party {
    fn from(end: &End) -> Self {
        match end {
            End::Pod { pod, .. } if pod.host_network => Self::HostNetworkPod(pod.id.to_string()),
            End::Pod { pod, .. } => Self::Pod(pod.id.to_string()),
            End::Node { name, .. } => Self::Node(name.to_string()),
            End::Outside(address) => Self::Outside(*address),
        }
    }
}

impl From<Decision> for Side {
    fn from(decision: Decision) -> Self {
        match decision {
            Decision::NotAPod => Self::NoPolicyApplies,
            Decision::SamePod => Self::SamePod,
            Decision::OwnNode => Self::OwnNode,
            Decision::NotIsolated => Self::NotIsolated,
            Decision::Allowed { rules } => Self::Allowed {
                rules: rules.iter().map(|rule| Rule { policy: rule.policy.to_string(), index: rule.index }).collect(),
            },
            Decision::Denied { policies } => {
                Self::Denied { policies: policies.iter().map(ToString::to_string).collect() }
            }
        }
    }
}

impl Display for Party {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod(name) => f.write_str(name),
            Self::HostNetworkPod(name) => write!(f, "{name} (host network)"),
            Self::Node(name) => write!(f, "node {name}"),
            Self::Outside(address) => write!(f, "{address}"),
        }
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} -> {}, {} port {}", self.source, self.destination, self.protocol, self.port)?;
        let Some(before) = &self.before else { return self.write_outcome(f, "", &self.outcome) };
        self.write_outcome(f, " now", before)?;
        self.write_outcome(f, " with the change", &self.outcome)
    }
}

impl Report {
    /// The families are told apart only where they differ.
    fn write_outcome(&self, f: &mut Formatter<'_>, when: &str, outcome: &Outcome) -> fmt::Result {
        let alike = outcome.flows.chunk_by(|one, other| one.egress == other.egress && one.ingress == other.ingress);
        for verdict in alike.clone().filter_map(<[Verdict]>::first) {
            let family = match verdict.from.or(verdict.to).filter(|_| alike.clone().count() > 1) {
                Some(IpAddr::V4(_)) => " over IPv4",
                Some(IpAddr::V6(_)) => " over IPv6",
                None => "",
            };
            writeln!(f, "{}{family}{when}", if verdict.allowed { "Allowed" } else { "Denied" })?;
            writeln!(f, "  egress:  {}", verdict.egress.describe(Direction::Egress, &self.source))?;
            writeln!(f, "  ingress: {}", verdict.ingress.describe(Direction::Ingress, &self.destination))?;
        }
        Ok(())
    }
}

impl Side {
    fn describe(&self, direction: Direction, subject: &Party) -> String {
        match self {
            Self::NoPolicyApplies => format!("open, as policies do not apply to {subject}"),
            Self::SamePod => "open, as a pod always reaches itself".to_owned(),
            Self::OwnNode => "open, as a node always reaches its own pods".to_owned(),
            Self::NotIsolated => format!("open, as no policy isolates {subject}"),
            Self::Allowed { rules } => {
                let rules = rules.iter().map(|Rule { policy, index }| format!("{policy} spec.{direction}[{index}]"));
                format!("allowed by {}", rules.collect::<Vec<_>>().join(", "))
            }
            Self::Denied { policies } => {
                format!("denied, as {subject} is isolated by {} and no rule there matches", policies.join(", "))
            }
        }
    }
}
