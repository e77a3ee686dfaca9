use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Unknown, is_default, null_as_empty};
use crate::Object;

/// Cluster-wide IPAM settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IpamConfig {
    /// Forbids borrowing from other nodes' blocks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub strict_affinity: bool,
    /// Lets nodes claim blocks. Absent in a stored config, it means false.
    #[serde(default, skip_serializing_if = "is_default")]
    pub auto_allocate_blocks: bool,
    #[serde(default, rename = "maxBlocksPerHost", skip_serializing_if = "is_default")]
    pub max_blocks_per_host: usize,
    #[serde(flatten)]
    pub other: Unknown,
}

/// What applies while no config is stored.
impl Default for IpamConfig {
    fn default() -> Self {
        Self { strict_affinity: false, auto_allocate_blocks: true, max_blocks_per_host: 0, other: Unknown::new() }
    }
}

impl Object for IpamConfig {}

/// Lists a block under its node. The block's own `affinity` field is the authority.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Affinity {
    #[serde(default)]
    pub state: AffinityState,
    #[serde(default)]
    pub deleted: bool,
    #[serde(flatten)]
    pub other: Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AffinityState {
    Pending,
    #[default]
    #[serde(alias = "")]
    Confirmed,
    PendingDeletion,
}

impl Object for Affinity {
    fn decode(bytes: &[u8]) -> serde_json::Result<Self> {
        // The oldest affinities are bare keys.
        if bytes.is_empty() { Ok(Self::default()) } else { serde_json::from_slice(bytes) }
    }
}

/// Says which blocks hold a holder's addresses. A count may be too high, never too low.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Handle {
    #[serde(default, deserialize_with = "null_as_empty")]
    pub block: BTreeMap<String, u64>,
    #[serde(default)]
    pub deleted: bool,
    #[serde(flatten)]
    pub other: Unknown,
}

impl Object for Handle {}
