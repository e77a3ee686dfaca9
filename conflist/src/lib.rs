//! A network config as a container runtime reads it: the plugins that it runs, and whether they are ours.

mod brand;
mod error;
mod network;

pub use brand::{Brand, is_our_plugin};
pub use error::ConfigError;
pub use network::{Network, is_config_name};

/// The file in which install-cni lists what it has put in a folder.
pub const INSTALL_RECORD: &str = ".tortie-installed";
