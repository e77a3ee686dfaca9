//! `tortiectl` from outside. Its policy commands are tested with policy.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test's helper fails it")]

mod backup;
mod doctor;
mod ipam;
mod migrate_calico;
mod migrate_datastore;
mod migrate_flannel;
mod migrate_host_local;
mod pods;
mod pool;
mod running;
mod terminal;
mod uninstall;
