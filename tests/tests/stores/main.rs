//! The backends, against real files, a real etcd and a real API server.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

mod contract;
mod etcd;
mod fixtures;
mod kubernetes;
mod local;
mod old_certificate;
mod provisioning;
mod watching;
