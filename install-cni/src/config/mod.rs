//! From a template to the network config that a runtime will read. Nothing here touches the host.

mod placeholders;
mod template;

pub use placeholders::Facts;
pub use template::Template;
pub use tortie_conflist::{Brand, ConfigError, Network, is_config_name, is_our_plugin};
