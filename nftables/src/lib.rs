//! nftables and conntrack over netlink, with no `nft` program.
//!
//! Describe a [`Table`] and give it to a [`Keeper`], which makes the kernel match it in atomic batches.

mod batch;
pub mod conntrack;
mod element;
mod error;
mod expression;
pub mod foreign;
mod found;
mod journal;
mod keeper;
mod message;
mod monitor;
mod packet_log;
mod plan;
mod rule;
mod socket;
mod table;
mod uapi;
mod value;

pub use conntrack::Tuple;
pub use error::Error;
pub use found::Count;
pub use keeper::Keeper;
pub use monitor::Monitor;
pub use packet_log::{Logged, PacketLog};
pub use rule::{CtState, CtStatus, Direction, Rule, Test, Verdict};
pub use table::{Base, Chain, Change, Data, DataKind, Hook, Key, Set, Shape, Table};
pub use value::{Family, Field, Kind, Protocol, Value};
