//! Keeps the datastore in step with a node's attachments: what the plugin and the agent both do.
//!
//! An attachment is found dead, its link is removed and its record queued ([`Sweep`]); then its endpoint is withdrawn
//! and its addresses are released ([`Settlement`]).

pub mod detach;
mod endpoint;
mod error;
mod ledger;
mod machine;
pub mod objects;
mod publish;
mod settle;
mod sweep;

pub use endpoint::{ANNOTATION_PREFIX, Publication, key as endpoint_key};
pub use error::Error;
pub use ledger::Ledger;
pub use machine::{DEFAULT_LINK_PREFIX, Machine, attachment_of, boot_id};
pub use publish::Published;
pub use settle::{NodeName, Settlement, Urgency};
pub use sweep::{Finding, Sweep};
