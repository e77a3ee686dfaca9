//! The layer against the kernel, with `nft` as the witness. Each test's thread has a network namespace of its own.

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a panic is how a helper fails a test")]

mod changes;
mod flows;
mod listing;

use std::net::IpAddr;
use std::process::Command;

use ipnetwork::IpNetwork;
use nix::sched::{CloneFlags, unshare};

fn isolate() {
    unshare(CloneFlags::CLONE_NEWNET).expect("run these tests as root, or through scripts/unshare-root.sh");
    sh("ip link set lo up");
}

#[track_caller]
fn sh(line: &str) -> String {
    let output = Command::new("sh").arg("-ec").arg(format!("PATH=$PATH:/usr/sbin:/sbin; {line}")).output().unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && complaints.is_empty(), "{line}: {}: {complaints}", output.status);
    String::from_utf8(output.stdout).unwrap()
}

fn is_host_root() -> bool {
    sh("cat /proc/self/uid_map").contains("4294967295")
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn net(text: &str) -> IpNetwork {
    text.parse().unwrap()
}

/// Each chain, set and counter of a table as `nft` prints it, in no order of the kernel's.
fn listed(table: &str) -> Vec<String> {
    let text = sh(&format!("nft --stateless list table inet {table}"));
    let body = text.split_once('\n').unwrap().1;
    let tidy = |block: &str| {
        let block = block.split_whitespace().collect::<Vec<_>>().join(" ");
        let Some((head, elements)) = block.split_once("elements = { ") else { return block };
        let mut elements: Vec<_> = elements.trim_end_matches(" }").split(", ").collect();
        elements.sort_unstable();
        format!("{head}: {}", elements.join(", "))
    };
    let mut blocks: Vec<_> = body.split("\n\t}\n").map(tidy).filter(|block| block != "}").collect();
    blocks.sort();
    blocks
}
