//! The plugin, seen from outside: as a runtime calls it, and as the kernel and the datastore are left.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

mod annotations;
mod as_ipam;
mod blocks;
mod calico;
mod chaining;
mod check;
mod command_line;
mod config;
mod cooldown;
mod credentials;
mod delegation;
mod delete;
mod endpoints;
mod environment;
mod failed_add;
mod fixed;
mod fixtures;
mod harness;
mod logging;
mod mtu;
mod node_name;
mod outages;
mod pools;
mod protocol;
mod ranges;
mod reclaiming;
mod status;
mod waits;
mod wiring;
