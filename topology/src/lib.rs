//! What the pools, blocks and nodes call for on one node. It does no I/O: the agent makes it so, and `tortiectl doctor`
//! looks whether it is.

mod entries;
mod facts;
pub mod forwarding;
mod layout;
mod mac;
mod overlap;
mod usage;

pub use entries::{Entry, Planner, Slot, Target};
pub use facts::{BlockFacts, Peer, Side, Tenant};
pub use layout::{Layout, RoutedPool, Tuning, Tunnel, TunnelKind, Uplink};
pub use mac::derived_mac;
pub use overlap::Taken;
use tortie_datastore::Key;
use tortie_wiring::Mac;
pub use usage::Usage;

/// How the host's end of each pod's link is named.
pub const POD_LINK_PREFIX: &str = tortie_bookkeeping::DEFAULT_LINK_PREFIX;

/// Calico's controller copies each Kubernetes policy into etcd. Those are enforced, from their originals.
pub fn is_copied_policy(key: &Key) -> bool {
    matches!(key, Key::CalicoNetworkPolicy { name, .. } if name.starts_with("knp.default."))
}
