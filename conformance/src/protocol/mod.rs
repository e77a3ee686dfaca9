//! The runtime's side of the CNI protocol.

mod call;
mod network;
mod result;
mod runtime;
mod shape;
mod traced;
mod version;

pub use call::{Call, Cost, Reply, Verb};
pub use network::{Network, PluginConfig};
pub use result::AddResult;
pub use runtime::{Pod, Runtime};
pub use shape::shape_faults;
pub use version::Version;
