//! `tortiectl` from outside. Its policy commands are tested with policy.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test's helper fails it")]
#![allow(dead_code, reason = "the tests that use the shared parts follow")]

mod running;
