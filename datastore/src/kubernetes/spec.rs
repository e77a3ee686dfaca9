//! Between a custom resource's `spec` and the value that etcd would hold. Only the top level differs.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::names::{Kind, Target};
use crate::{ApiGroup, Key};

/// A JSON object whose values stay as they were written. That is exact, and a full block parsed into a tree would take
/// ten times the memory.
pub type Fields = BTreeMap<String, Box<RawValue>>;

/// Each field that etcd spells otherwise, and its name in the spec.
pub fn renamed(kind: Kind) -> &'static [(&'static str, &'static str)] {
    match kind {
        Kind::Block => &[("affinity_claim_time", "affinityClaimTime")],
        Kind::Config => &[("strict_affinity", "strictAffinity"), ("auto_allocate_blocks", "autoAllocateBlocks")],
        _ => &[],
    }
}

pub fn text(fields: &Fields, name: &str) -> Option<String> {
    serde_json::from_str(fields.get(name)?.get()).ok()
}

pub fn set(fields: &mut Fields, name: &str, value: impl Serialize) -> serde_json::Result<()> {
    fields.insert(name.to_owned(), to_raw_value(&value)?);
    Ok(())
}

fn set_if_absent(fields: &mut Fields, name: &str, json: &str) -> serde_json::Result<()> {
    if !fields.contains_key(name) {
        fields.insert(name.to_owned(), RawValue::from_string(json.to_owned())?);
    }
    Ok(())
}

fn rename(fields: &mut Fields, from: &str, to: &str) {
    if let Some(value) = fields.remove(from) {
        fields.insert(to.to_owned(), value);
    }
}

pub fn is_flagged_deleted(spec: &Fields) -> bool {
    spec.get("deleted").is_some_and(|flag| matches!(flag.get(), "true" | "\"true\""))
}

pub fn to_value(kind: Kind, mut spec: Fields) -> serde_json::Result<Vec<u8>> {
    for (in_etcd, in_spec) in renamed(kind) {
        rename(&mut spec, in_spec, in_etcd);
    }
    // What etcd keeps in the key, or not at all.
    let implied: &[&str] = match kind {
        Kind::Block => &["strictAffinity"],
        Kind::Affinity => &["node", "cidr", "type"],
        Kind::Handle => &["handleID"],
        _ => &[],
    };
    spec.retain(|name, _| !implied.contains(&name.as_str()));
    if kind == Kind::Affinity {
        set(&mut spec, "deleted", false)?;
    }
    serde_json::to_vec(&spec)
}

/// Fills in what Calico's schemas require.
pub fn from_value(target: &Target<'_>, group: ApiGroup, value: &[u8]) -> serde_json::Result<Fields> {
    let mut spec: Fields = serde_json::from_slice(value)?;
    spec.retain(|_, value| value.get() != "null");
    for (in_etcd, in_spec) in renamed(target.kind) {
        rename(&mut spec, in_etcd, in_spec);
    }
    let required: &[(&str, &str)] = match target.kind {
        Kind::Block => {
            &[("allocations", "[]"), ("unallocated", "[]"), ("attributes", "[]"), ("strictAffinity", "false")]
        }
        Kind::Config => &[("strictAffinity", "false"), ("autoAllocateBlocks", "false")],
        Kind::Affinity => &[("state", "\"confirmed\"")],
        Kind::Handle => &[("block", "{}")],
        _ => &[],
    };
    required.iter().try_for_each(|(name, json)| set_if_absent(&mut spec, name, json))?;
    match target.key {
        Key::Handle(id) => set(&mut spec, "handleID", id)?,
        Key::Affinity { node, block } => {
            set(&mut spec, "node", node)?;
            set(&mut spec, "cidr", block)?;
            set(&mut spec, "type", "host")?;
            let deleted = is_flagged_deleted(&spec);
            match group {
                ApiGroup::V1 => set(&mut spec, "deleted", deleted.to_string())?,
                ApiGroup::V3 => set(&mut spec, "deleted", deleted)?,
            }
        }
        _ => {}
    }
    Ok(spec)
}
