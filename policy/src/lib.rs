//! What NetworkPolicy means, with no I/O.
//!
//! A [`World`] holds the cluster's pods, namespaces and policies, and explains any [`Flow`].
//! A [`Planner`] follows a world as it changes, and says what one node must enforce.

mod blocks;
mod claims;
mod compile;
mod explain;
mod intern;
mod labels;
mod objects;
mod plan;
mod policy;
mod report;
mod world;

pub use blocks::{AddressRange, Block};
pub use claims::{Evidence, NoRecords, Records};
pub use compile::CompileError;
pub use explain::{Decision, End, Explanation, Flow, RuleRef};
pub use labels::{Labels, Selector};
pub use objects::{Id, Name, NamedPort, Namespace, Pod};
pub use plan::{Attachment, Group, Guard, Layout, Link, Member, Planner, Update};
pub use policy::{Direction, Namespaces, Peer, PodPeer, Policy, Port, Protocol, Rule};
pub use report::{DropReason, DropReport, Party};
pub use world::World;
