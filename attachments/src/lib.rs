//! What Tortie keeps in a node's `state_dir`, and how the plugin speaks to the agent there.
//! `docs/architecture.md` gives the formats.

mod datastore;
mod dir;
mod error;
mod freed;
mod grants;
mod inheritance;
mod lock;
mod names;
mod port;
mod recent;
mod record;
pub mod socket;

pub use datastore::Datastore;
pub use dir::{Entry, Folder, Journal, StateDir};
pub use error::Error;
pub use inheritance::{Inheritance, InheritedContainer};
pub use lock::{ContainerLocks, Turn};
pub use names::{Attachment, alias, check_node_name, host_link_name, is_alias_on_another_network, is_our_alias};
pub use port::{PortMapping, Protocol};
pub use record::{EndpointFacts, HostLink, Loaded, Record, RecordName};
