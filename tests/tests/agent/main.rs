//! `tortie-node` with the real plugin, kernel and datastores, and no kubelet.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

mod routed;

mod chores;
mod firewall;
mod host;
mod pods;
mod repair;
mod reserve;
mod routing;
mod startup;
