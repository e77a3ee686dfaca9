//! `cni-conformance` on Tortie, on the reference plugins and on Calico's. Each must give the results in the manual.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic fails the test")]

mod manual;
mod peers;
mod suite;
mod tortie;
