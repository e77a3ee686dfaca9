//! NetworkPolicy in the kernel, with the real API server, agent and plugin, and `tortiectl` beside them.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a panic is how a test's helper fails it")]

mod ctl;
mod enforced;
mod generated;
mod naive;
mod probes;
