//! Each migration on a real cluster, under pings and pod churn, killed midway and resumed.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test's helper fails it")]

mod calico;
mod datastore;
mod flannel;
mod host_local;
mod rig;
mod uninstall;
