//! The image and the manifests on a real cluster.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a panic is how a test's helper fails it")]

mod calico;
mod helm;
mod lifecycle;

use std::collections::BTreeMap;

use tortie_tests::cluster::Machine;
use tortie_tests::snapshot;

const POOL: &str = "10.244.0.0/16";

fn cni_folders(node: &Machine) -> [BTreeMap<String, String>; 2] {
    ["/opt/cni", "/etc/cni"].map(|folder| snapshot(&node.path(folder)))
}
