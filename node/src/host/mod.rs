//! The host around the pods: its sysctls, NetworkManager, and the files that the plugin reads.

mod files;
mod sysctl;

pub use files::{keep_network_manager_off, node_name, publish_mtu, publish_node_name, uninstall};
pub use sysctl::Sysctls;
