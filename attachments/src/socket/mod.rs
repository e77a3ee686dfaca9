//! The agent's two sockets in `state_dir`: requests on a stream, and the outcomes of CNI calls as datagrams.
//!
//! A connection carries one request and its reply, each a line of JSON with a `version`. A [`ReserveRequest`] may
//! take more lines.

mod connection;
mod listener;
mod message;
mod path;
mod report;
mod reserve;

pub use connection::{Connection, SocketError};
pub use listener::Listener;
pub use message::{Description, Request};
pub use report::CallReport;
pub use reserve::{Offer, Order, PodFacts, ReserveRequest};
