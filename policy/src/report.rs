//! A dropped packet, as the agent tells it to those who follow drops.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::{Direction, Protocol};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DropReport {
    /// Milliseconds since 1970.
    pub time_ms: i64,
    /// Seen from the pod behind `link`: it is the source of egress and the destination of ingress.
    pub direction: Direction,
    pub reason: DropReason,
    /// The packet was let through, as the agent only audits.
    pub audit: bool,
    pub link: String,
    pub protocol: Protocol,
    pub source: Party,
    pub destination: Party,
    /// The policies that isolate the pod in this direction, as `namespace/name`.
    pub policies: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DropReason {
    /// No rule allows it.
    Policy,
    /// The pod sent from an address that is not its own.
    Spoofed,
    /// The link belongs to no pod that the agent knows.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Party {
    pub address: IpAddr,
    pub port: Option<u16>,
    /// As `namespace/name`. For a spoofed packet, the pod that really sent it.
    pub pod: Option<String>,
}

impl fmt::Display for DropReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Policy => "policy",
            Self::Spoofed => "spoofed",
            Self::Unknown => "unknown",
        })
    }
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = self.port.map_or(self.address.to_string(), |port| SocketAddr::new(self.address, port).to_string());
        match &self.pod {
            Some(pod) => write!(f, "{} ({place})", pod.escape_debug()),
            None => f.write_str(&place),
        }
    }
}

impl fmt::Display for DropReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { direction, protocol, source, destination, .. } = self;
        let action = if self.audit { "would drop" } else { "dropped" };
        write!(f, "{action} {protocol} {source} -> {destination}: ")?;
        match self.reason {
            DropReason::Policy if self.policies.is_empty() => write!(f, "it belongs to no tracked connection"),
            DropReason::Policy => {
                write!(f, "no {direction} rule allows it in {}", self.policies.join(", ").escape_debug())
            }
            DropReason::Spoofed => write!(f, "the source address is not the sender's"),
            DropReason::Unknown => write!(f, "link {} belongs to no known pod", self.link.escape_debug()),
        }
    }
}
