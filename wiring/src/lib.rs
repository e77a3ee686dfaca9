//! The pod's interface in the kernel.

mod bridge;
mod error;
mod link;
mod mac;
mod mtu;
mod netlink;
mod route;
mod sandbox;
mod succession;
mod sysctl;
mod veth;

pub use error::Error;
pub use link::Link;
pub use mac::Mac;
pub use mtu::{FAR_AWAY, uplink_mtu};
pub use netlink::{Netlink, os_error};
pub use sandbox::Sandbox;
pub use succession::{ROUTE_METRIC, ROUTE_PROTOCOL};
pub use veth::{HOST_MAC, Veth, gateway_for};
