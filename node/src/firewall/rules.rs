//! What the rules of all the firewall's parts share.

use tortie_nftables::{Family, Value};
pub use tortie_topology::POD_LINK_PREFIX;

/// Before conntrack.
pub const RAW: i32 = -300;
/// Where the kernel rewrites destinations, and where kube-proxy's rules for that run.
pub const DNAT: i32 = -100;
pub const SNAT: i32 = 100;
/// The first NAT rule that matches decides, and kube-proxy's must: a Service outranks a hostPort, and the rule that
/// masquerades its packets also clears its mark, which would otherwise be copied to the tunnel's outer packet.
pub const AFTER_KUBE_PROXY: i32 = 10;

pub fn pod_links() -> Value {
    Value::NamePrefix(POD_LINK_PREFIX.to_owned())
}

/// The name of a set or chain that each family has its own of.
pub fn named(stem: &str, family: Family) -> String {
    format!("{stem}-{}", if family == Family::V4 { "v4" } else { "v6" })
}
