//! The flags and variables by which a program finds its datastore and its cluster. They have Calico's names.

mod connection;
mod ranges;
mod token;
mod variables;

pub use connection::{Connection, DatastoreType};
pub use ranges::{configured_pod_ranges, parse_range, service_ranges};
pub use token::Token;
pub use variables::{parse_arguments, parse_switch};
