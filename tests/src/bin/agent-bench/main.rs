//! Measures the node agent and `tortiectl` against their targets: `make bench-agent`.

#![allow(clippy::panic, clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

mod by_hand;
mod ctl;
mod footprint;
mod policy;
mod reaction;
mod rig;
mod throughput;

use std::process::ExitCode;

use tortie_tests::bench::{Report, chosen_parts};
use tortie_tests::{Datastore, binary};

use crate::rig::{Mode, Rig};

const PARTS: [&str; 6] = ["throughput", "etcd", "kubernetes", "migrate", "policy", "ipam"];

fn main() -> ExitCode {
    let chosen = chosen_parts(&PARTS);
    let is_chosen = |part: &str| chosen.contains(&part);
    println!("{} on {} cores", binary("tortie-node").display(), std::thread::available_parallelism().unwrap());

    let mut report = Report::default();
    if is_chosen("throughput") {
        println!("\n{}", throughput::method());
        for mode in [Mode::Direct, Mode::Vxlan] {
            throughput::measure(&Rig::new(Datastore::Kubernetes, mode), &mut report);
        }
    }
    for (name, datastore) in [("etcd", Datastore::Etcd), ("kubernetes", Datastore::Kubernetes)] {
        if is_chosen(name) {
            println!("\nOn {name}, with VXLAN, NAT and policy on, and no NetworkPolicy");
            let rig = Rig::new(datastore, Mode::Vxlan);
            reaction::measure_repairs(&rig, &mut report);
            reaction::measure_new_nodes(&rig, &mut report);
            footprint::measure(&rig, &mut report);
        }
    }
    if is_chosen("migrate") {
        ctl::migrate::measure(&mut report);
    }
    // Last, since they leave the API server full.
    if is_chosen("policy") {
        policy::measure(&mut report);
    }
    if is_chosen("ipam") {
        ctl::ipam::measure(&mut report);
    }
    println!("\nTargets missed: {}", report.missed());
    if report.missed() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
