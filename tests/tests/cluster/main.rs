//! The image and the manifests on a real cluster.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a panic is how a test's helper fails it")]

mod calico;
mod doctor;
mod helm;
mod lifecycle;
mod policy;
mod reach;
mod upsets;

use std::collections::BTreeMap;

use tortie_tests::cluster::{Machine, POD_RANGES};
use tortie_tests::{Inspect, snapshot};

const POOL: &str = POD_RANGES[0];

fn cni_folders(node: &Machine) -> [BTreeMap<String, String>; 2] {
    ["/opt/cni", "/etc/cni"].map(|folder| snapshot(&node.path(folder)))
}

/// The agent's links, routes and nftables tables.
fn agents_traces(node: &Machine) -> Vec<String> {
    let shown = node.sh("ip -brief link; ip -4 route; ip -6 route; nft list tables");
    shown.lines().filter(|line| line.contains("tortie") || line.contains("proto 116")).map(String::from).collect()
}
