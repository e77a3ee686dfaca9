//! What ADD and DEL ask of the agent's reserve. An agent that refuses, or knows of none, leaves the call to the plugin.

use std::collections::BTreeMap;

use ipnetwork::IpNetwork;
use serde::{Deserialize, Serialize};
use tortie_ipam::{Demand, Release};

use super::{Connection, SocketError};
use crate::Record;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
#[non_exhaustive]
pub enum ReserveRequest {
    /// The reply is an [`Offer`]. After addresses comes a verdict, once the pod's policy is in force. A pod with
    /// hostPorts then sends [`super::Request::Admit`] on the same connection.
    Take(Order),
    /// This record's link is gone and its release is queued. Succeeds if the agent will see to that.
    Settle { record: Record },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    /// It has no addresses yet. The caller holds its container's lock.
    pub record: Record,
    /// Empty if the caller needs the [`PodFacts`] to tell.
    pub demands: Vec<Demand>,
    /// The demands were made with those facts in hand.
    pub is_informed: bool,
    /// The config has a way to the API server, so the Pod and its Namespace count.
    pub reads_pod: bool,
    pub cooldown_seconds: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Offer {
    /// They may change the demands, so the caller is to order again.
    Facts(PodFacts),
    /// One for each demand.
    Addresses(Vec<Release>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodFacts {
    /// Only those that are for the plugin.
    pub pod_annotations: BTreeMap<String, String>,
    pub namespace_annotations: BTreeMap<String, String>,
    pub pod_cidrs: Vec<IpNetwork>,
}

#[derive(Serialize, Deserialize)]
struct Answer {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    offer: Option<Offer>,
}

impl Connection {
    pub async fn offer(&mut self, offer: Offer) -> Result<(), SocketError> {
        self.send(&Answer { error: None, offer: Some(offer) }).await
    }

    pub async fn receive_offer(&mut self) -> Result<Offer, SocketError> {
        let Answer { error, offer } = self.receive().await?.ok_or(SocketError::Closed)?;
        offer.ok_or_else(|| SocketError::Refused(error.unwrap_or_default()))
    }
}
