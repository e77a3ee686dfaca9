//! The harness: isolated hosts, real datastores, and a runtime's side of the CNI protocol.
//!
//! Start from [`Site`], or from a [`Host`] and the servers that you need. Everything is safe to use from parallel
//! tests, panics when it cannot do its job, and ends when it is dropped or the process dies.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a harness fails a test")]

mod agent;
mod authority;
pub mod bench;
mod call;
pub mod cluster;
mod daemon;
mod each_store;
mod etcd;
pub mod felix;
pub mod flannel;
mod host;
mod inspect;
mod installer;
mod json;
mod kubernetes;
mod lan;
pub mod memory;
mod network;
mod node;
mod objects;
mod pod;
pub mod probe;
mod programs;
mod proxy;
mod scratch;
mod site;
mod snapshot;
mod timing;
pub mod tracer;
mod traffic;

pub use agent::Agent;
pub use authority::{Authority, Identity};
pub use call::{Call, Outcome};
pub use daemon::Daemon;
pub use etcd::{Etcd, EtcdOptions, EtcdTls};
pub use host::Host;
pub use inspect::Inspect;
pub use installer::Installer;
pub use json::merged;
pub use kubernetes::{ApiServer, Session, SharedApiServer, User};
pub use lan::Lan;
pub use network::{Network, Subnet, addresses_of};
pub use node::Node;
pub use objects::{Allocation, Backup, Kind, Objects};
pub use pod::Pod;
pub use programs::{
    binary, full_run, kill_at_line, output_with_input, plugin_dir, reference_plugins, run, run_with_input, search_path,
    tool, workspace, write_executable,
};
pub use proxy::{Fault, Proxy};
pub use scratch::scratch;
pub use site::{Datastore, Site};
pub use snapshot::snapshot;
pub use timing::{at_once, wait_for, wait_until};
pub use traffic::{Echo, SteadyPing};
