//! Sets up hosts, servers and agents for `cni-conformance bench`, and judges its figures: `make bench`.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a failed call must end the benchmark")]

mod calls;
mod chart;
mod field;
mod load;
mod running;
mod scale;

use std::process::ExitCode;

use tortie_tests::bench::{Report, chosen_parts};
use tortie_tests::{Datastore, binary, scratch, workspace};

const PARTS: [&str; 7] = ["local", "etcd", "kubernetes", "scale-etcd", "scale-kubernetes", "load", "running"];

fn main() -> ExitCode {
    let chosen = chosen_parts(&PARTS);
    let disk = nix::sys::statfs::statfs(scratch("probe").path()).unwrap();
    if disk.filesystem_type() == nix::sys::statfs::TMPFS_MAGIC {
        eprintln!(
            "The scratch folder is in memory, which hides the cost of writing. Set TORTIE_TEST_DIR to a folder on a disk."
        );
        return ExitCode::from(2);
    }
    println!("{} on {} cores", binary("tortie").display(), std::thread::available_parallelism().unwrap());
    let (report, mut charted) = (&mut Report::default(), Vec::new());
    for part in chosen {
        println!("\n== {part}");
        match part {
            "local" => calls::measure_local(report),
            "etcd" => charted.push(("On etcd", calls::measure_shared(Datastore::Etcd, report))),
            "kubernetes" => charted.push(("On Kubernetes", calls::measure_shared(Datastore::Kubernetes, report))),
            "scale-etcd" => scale::measure(Datastore::Etcd, report),
            "scale-kubernetes" => scale::measure(Datastore::Kubernetes, report),
            "load" => [Datastore::Etcd, Datastore::Kubernetes].into_iter().for_each(|it| load::measure(it, report)),
            _ => running::measure(report),
        }
    }
    if !charted.is_empty() {
        std::fs::write(workspace().join("dist/performance.svg"), chart::draw(&charted)).unwrap();
        println!("\nThe chart is in dist/performance.svg");
    }
    println!("\nTargets missed: {}", report.missed());
    if report.missed() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
