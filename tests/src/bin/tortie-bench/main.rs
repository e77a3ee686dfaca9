//! Times whole plugin calls beside the reference ptp and host-local, and judges the ratios: `make bench`.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a failed call must end the benchmark")]

mod measure;
mod report;

use std::process::ExitCode;

use serde_json::json;
use tortie_tests::{Datastore, Site, binary, scratch};

use measure::{BURST, BURSTS, Contender, SINGLES};
use report::Row;

const MEMORY_TARGET_MIB: f64 = 10.0;

/// A store, and the most that our time on it may be, as a multiple of the reference's.
struct Goal {
    name: &'static str,
    datastore: Datastore,
    add: f64,
    burst: f64,
}

/// Kubernetes is last because its server stays running.
const GOALS: [Goal; 3] = [
    Goal { name: "local", datastore: Datastore::Local, add: 0.33, burst: 0.5 },
    Goal { name: "etcd", datastore: Datastore::Etcd, add: 0.6, burst: 1.0 },
    Goal { name: "kubernetes", datastore: Datastore::Kubernetes, add: 2.0, burst: 3.0 },
];

fn main() -> ExitCode {
    let chosen: Vec<String> = std::env::args().skip(1).collect();
    if let Some(unknown) = chosen.iter().find(|name| GOALS.iter().all(|goal| goal.name != *name)) {
        eprintln!("{unknown:?} is not a store. Usage: tortie-bench [local] [etcd] [kubernetes]");
        return ExitCode::from(2);
    }
    let disk = nix::sys::statfs::statfs(scratch("probe").path()).unwrap();
    if disk.filesystem_type() == nix::sys::statfs::TMPFS_MAGIC {
        eprintln!(
            "The scratch folder is in memory, which hides the cost of writing. Set TORTIE_TEST_DIR to a folder on a disk."
        );
        return ExitCode::from(2);
    }
    println!("{} on {} cores", binary("tortie").display(), std::thread::available_parallelism().unwrap());
    println!("Single calls are the median of {SINGLES}, and bursts of {BURSTS}, taking turns with ptp + host-local.");

    let mut missed = 0;
    for goal in GOALS.iter().filter(|goal| chosen.is_empty() || chosen.iter().any(|name| name == goal.name)) {
        let rows = measure_on(goal);
        print!("\n{}", report::table(goal.name, &rows));
        missed += rows.iter().filter(|row| row.met() == Some(false)).count();
    }
    println!("\nTargets missed: {missed}");
    if missed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn measure_on(goal: &Goal) -> Vec<Row> {
    let site = Site::new(goal.datastore);
    let ours = site.config(json!({"cniVersion": "1.0.0", "ipam": {"subnet": "10.244.0.0/16"}}));
    let reference = json!({
        "cniVersion": "1.0.0", "name": "pods", "type": "ptp",
        "ipam": {"type": "host-local", "subnet": "10.245.0.0/16", "routes": [{"dst": "0.0.0.0/0"}]},
    });
    let pair =
        [Contender::new(&site, site.node.clone(), ours), Contender::new(&site, site.add_node("node-b"), reference)];

    // First, so that the calls that create the pool and claim a block count too.
    let peak = pair[0].peak_memory_mib();
    let (add, del) = measure::singles(&pair);
    let (adds, dels) = measure::bursts(&pair);
    site.assert_clean();
    vec![
        Row::time("ADD", add, Some(goal.add)),
        Row::time("DEL", del, None),
        Row::time(&format!("{BURST} ADDs at once"), adds, Some(goal.burst)),
        Row::time(&format!("{BURST} DELs at once"), dels, None),
        Row::memory(peak, MEMORY_TARGET_MIB),
    ]
}
