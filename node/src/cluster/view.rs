use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Instant;

use ipnetwork::IpNetwork;
use serde::Deserialize;
use tortie_datastore::Mirror;
use tortie_datastore::kubernetes::ObjectName;
use tortie_datastore::model::{FelixConfigurationSpec, Labels};
use tortie_ipam::{Allocation, Family, Pool, Release, enclosing, parse_cidr};
use tortie_topology::Usage;

use super::{BlockFacts, Peer, Tenant};

/// A block has at most this many host bits.
const LARGEST_BLOCK_BITS: u8 = 12;

#[derive(Default)]
pub struct View {
    pub(super) pools: Mirror<String, Pool>,
    pub(super) blocks: Mirror<IpNetwork, BlockFacts>,
    pub(super) nodes: Mirror<String, Peer>,
    pub(super) felix: Mirror<String, FelixConfigurationSpec>,
    pub(super) kubernetes_node: Mirror<ObjectName, KubernetesNode>,
    /// The blocks that this node owns or keeps a reserve in, each with that reserve.
    pub(super) own_blocks: BTreeMap<IpNetwork, Vec<Allocation>>,
    /// Absent while the datastore has no Node for it.
    pub(super) own_labels: Option<Labels>,
    /// For each pool's CIDR, how many addresses are taken, and how many are in blocks.
    pub(super) totals: BTreeMap<IpNetwork, (f64, f64)>,
}

impl View {
    /// Whether the datastore's objects have all been listed once.
    pub fn is_synced(&self) -> bool {
        self.pools.is_synced() && self.blocks.is_synced() && self.nodes.is_synced() && self.felix.is_synced()
    }

    pub fn has_listed_nodes(&self) -> bool {
        self.nodes.is_synced()
    }

    /// Whether the blocks' watch is in touch with the datastore.
    pub fn has_current_blocks(&self) -> bool {
        self.blocks.is_synced() && self.blocks.stale_since().is_none()
    }

    /// Since when a watch of the datastore has been cut off, if one is.
    pub fn stale_since(&self) -> Option<Instant> {
        let each =
            [self.pools.stale_since(), self.blocks.stale_since(), self.nodes.stale_since(), self.felix.stale_since()];
        each.into_iter().flatten().min()
    }

    pub fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.pools.values()
    }

    /// The pools of routed pods: not those of load balancers, nor of another plugin's bridge or macvlan.
    pub fn pod_pools(&self) -> impl Iterator<Item = &Pool> {
        self.pools().filter(|pool| !pool.load_balancer_only && !pool.is_for_other_plugin())
    }

    pub fn blocks(&self) -> &BTreeMap<IpNetwork, BlockFacts> {
        &self.blocks
    }

    pub fn usage(&self, pool: &Pool) -> Usage {
        let (used, claimed) = self.totals.get(&pool.cidr).copied().unwrap_or_default();
        Usage::of_totals(&pool.name, pool.cidr, pool.block_size, used, claimed)
    }

    pub fn own_blocks(&self) -> &BTreeMap<IpNetwork, Vec<Allocation>> {
        &self.own_blocks
    }

    pub fn own_reserve(&self) -> impl Iterator<Item = &Allocation> {
        self.own_blocks.values().flatten()
    }

    /// That allocation, while it is in this node's reserve.
    pub fn reserved(&self, release: &Release) -> Option<&Allocation> {
        let held = self.own_blocks.get(&release.block)?.iter().find(|held| held.address == release.address)?;
        (held.attempt() == release.attempt.as_deref()).then_some(held)
    }

    /// As pools' selectors see them.
    pub fn own_labels(&self) -> &Labels {
        static NONE: Labels = Labels::new();
        self.own_labels.as_ref().unwrap_or(&NONE)
    }

    /// By the names that the datastore knows them by.
    pub fn nodes(&self) -> &BTreeMap<String, Peer> {
        &self.nodes
    }

    pub fn block_holding(&self, address: IpAddr) -> Option<(IpNetwork, &BlockFacts)> {
        let bits = Family::of(address).bits();
        let mut candidates = (bits - LARGEST_BLOCK_BITS..=bits).filter_map(|prefix| enclosing(address, prefix));
        candidates.find_map(|cidr| Some((cidr, self.blocks.get(&cidr)?)))
    }

    /// Whether the IPAM has booked the address for this tenant.
    pub fn books(&self, address: IpAddr, tenant: Tenant<'_>) -> bool {
        self.block_holding(address).is_some_and(|(_, block)| block.books(address, tenant))
    }

    /// A FelixConfiguration setting, as it applies to a node.
    pub fn felix<T>(&self, node: &str, setting: impl Fn(&FelixConfigurationSpec) -> Option<T>) -> Option<T> {
        [&format!("node.{node}"), "default"].into_iter().find_map(|name| setting(self.felix.get(name)?))
    }

    /// This node's own object. Absent until it is read, with no Kubernetes, and after it is deleted.
    pub fn kubernetes_node(&self) -> Option<&KubernetesNode> {
        self.kubernetes_node.values().next()
    }

    pub fn kubernetes_node_stale_since(&self) -> Option<Instant> {
        self.kubernetes_node.stale_since()
    }

    pub fn has_looked_for_kubernetes_node(&self) -> bool {
        self.kubernetes_node.is_synced()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct KubernetesNode {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Metadata {
    labels: Labels,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Status {
    addresses: Vec<Address>,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Address {
    r#type: String,
    address: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    message: String,
}

impl KubernetesNode {
    pub fn labels(&self) -> &Labels {
        &self.metadata.labels
    }

    pub fn pod_cidrs(&self) -> &[String] {
        &self.spec.pod_cidrs
    }

    pub fn internal_ips(&self) -> Vec<IpAddr> {
        let internal = self.status.addresses.iter().filter(|address| address.r#type == "InternalIP");
        internal.filter_map(|address| Some(parse_cidr(&address.address)?.ip())).collect()
    }

    /// A condition's status and message.
    pub fn condition(&self, kind: &str) -> Option<(&str, &str)> {
        let found = self.status.conditions.iter().find(|condition| condition.r#type == kind)?;
        Some((&found.status, &found.message))
    }
}
