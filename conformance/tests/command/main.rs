//! The command as a user meets it: its input, its reports, and what it keeps from the machine that it runs on.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic fails the test")]

mod bench;
mod calls;
mod input;
mod isolation;
mod machine;
mod reports;
