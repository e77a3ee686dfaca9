//! Names in the table. Each follows from what it holds, so a restarted agent finds them as it would make them.

use std::fmt::Debug;

use ring::digest::{SHA256, digest};
use tortie_nftables::Family;
use tortie_policy::{Direction, Group, Id};

/// Leaves room in the kernel's 255 bytes for the names that are made from a policy's.
const LONGEST_READABLE: usize = 180;
const DIGEST_BYTES: usize = 12;

pub const LINKS: &str = "links";
pub const SPOOFED_DROPS: &str = "dropped-spoofed";

fn hashed(value: &impl Debug) -> String {
    let hash = digest(&SHA256, format!("{value:?}").as_bytes());
    hash.as_ref().iter().take(DIGEST_BYTES).map(|byte| format!("{byte:02x}")).collect()
}

pub fn of_family(name: &str, family: Family) -> String {
    format!("{name}-{}", if family == Family::V4 { "v4" } else { "v6" })
}

/// Each link with each of its addresses.
pub fn addresses(family: Family) -> String {
    of_family("addresses", family)
}

/// Addresses at which another program's tunnels may end.
pub fn nodes(family: Family) -> String {
    of_family("nodes", family)
}

/// The map from a link to its guard.
pub fn guards(direction: Direction) -> String {
    format!("{direction}-guards")
}

/// Counts each link's drops.
pub fn drops(direction: Direction) -> String {
    format!("dropped-{direction}")
}

pub fn unknown_drops(direction: Direction) -> String {
    format!("unknown-{direction}")
}

/// The chain of all the pods that just these policies select.
pub fn guard(direction: Direction, policies: &[Id]) -> String {
    format!("{direction}-guard-{}", hashed(&policies))
}

pub fn policy(direction: Direction, id: &Id) -> String {
    let is_plain = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
    if is_plain(&id.namespace) && is_plain(&id.name) && id.namespace.len() + id.name.len() <= LONGEST_READABLE {
        format!("{direction}/{id}")
    } else {
        format!("{direction}/{}/_", hashed(id))
    }
}

pub fn group(group: &Group, family: Family) -> String {
    let kind = if matches!(group, Group::Pods(_)) { "pods" } else { "ports" };
    of_family(&format!("{kind}-{}", hashed(group)), family)
}

pub fn is_group(name: &str) -> bool {
    name.starts_with("pods-") || name.starts_with("ports-")
}
