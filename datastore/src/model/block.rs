use std::collections::BTreeMap;

use ipnetwork::IpNetwork;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Labels, Unknown, null_as_empty};
use crate::{Key, Object};

/// A slice of a pool, and who holds each of its addresses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Block {
    /// The block's addresses. Ordinal n is the first address plus n.
    #[schemars(with = "String")]
    pub cidr: IpNetwork,
    /// `host:` and the name of the node that owns the block.
    #[serde(default)]
    pub affinity: Option<String>,
    /// When the owner claimed the block.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub affinity_claim_time: Option<String>,
    /// One slot for each address: an index into `attributes`, or null when the address is free.
    #[serde(deserialize_with = "null_as_empty")]
    pub allocations: Vec<Option<usize>>,
    /// The free ordinals, next to be used first.
    #[serde(default, deserialize_with = "null_as_empty")]
    pub unallocated: Vec<usize>,
    /// The holders of the allocated addresses.
    #[serde(default, deserialize_with = "null_as_empty")]
    pub attributes: Vec<Owner>,
    /// Grows by one with each write.
    #[serde(default, rename = "sequenceNumber")]
    pub sequence_number: u64,
    /// For each allocated ordinal, the sequence number at which it was handed out.
    #[serde(default, rename = "sequenceNumberForAllocation", deserialize_with = "null_as_empty")]
    pub stamps: BTreeMap<String, u64>,
    /// Set by a writer that is about to delete the block.
    #[serde(default)]
    pub deleted: bool,
    #[serde(flatten)]
    pub other: Unknown,
}

/// The holder of one or more addresses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Owner {
    /// The handle that the addresses can be found by.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handle_id: Option<String>,
    /// What is known of the holder, such as its node and pod.
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "Labels::is_empty")]
    pub secondary: Labels,
    #[serde(flatten)]
    pub other: Unknown,
}

impl Owner {
    /// The handle id, without the carriage return and trailer that some old writers left on it.
    pub fn handle(&self) -> Option<&str> {
        self.handle_id.as_deref().and_then(|id| id.split('\r').next())
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.secondary.get(name).map(String::as_str)
    }
}

impl Object for Block {
    fn validate(&self, key: &Key) -> Result<(), String> {
        if *key != Key::Block(self.cidr) || self.cidr.ip() != self.cidr.network() {
            return Err(format!("its cidr is {}", self.cidr));
        }
        let host_bits = if self.cidr.is_ipv4() { 32 } else { 128 } - u32::from(self.cidr.prefix());
        if 1_usize.checked_shl(host_bits) != Some(self.allocations.len()) {
            return Err(format!("it has {} allocation slots", self.allocations.len()));
        }
        if let Some(index) = self.allocations.iter().flatten().find(|index| **index >= self.attributes.len()) {
            return Err(format!("an allocation refers to attribute {index}, which is missing"));
        }
        let mut taken: Vec<bool> = self.allocations.iter().map(Option::is_some).collect();
        for &ordinal in &self.unallocated {
            match taken.get_mut(ordinal) {
                Some(slot) if !*slot => *slot = true,
                _ => return Err(format!("ordinal {ordinal} is listed as free, but is taken or out of range")),
            }
        }
        Ok(())
    }
}
