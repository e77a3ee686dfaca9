//! The time and memory that `ipam show` and `ipam check` take at 50,000 addresses on etcd.

use serde_json::json;
use tortie_tests::bench::{Crowd, Report, Samples, tortiectl};
use tortie_tests::{Datastore, Site, memory, wait_until};

const CROWD: Crowd = Crowd::packed(500);
const MOST_SECONDS: f64 = 5.0;
const MOST_MIB: f64 = 100.0;
const RUNS: usize = 5;

pub fn measure(report: &mut Report) {
    println!("\n{} addresses in etcd, and as many pods on {} nodes in Kubernetes", CROWD.addresses, CROWD.nodes);
    let site = &Site::in_kubernetes(Datastore::Etcd);
    CROWD.book(site);
    CROWD.create_pods(site);
    wait_until("the API server to have every pod", || {
        let outcome = tortiectl(site, "ipam check --settle 0 --output=json").run();
        outcome.status.success() && ["addresses", "pods"].iter().all(|it| outcome.ok()[it] == json!(CROWD.addresses))
    });
    for command in ["ipam show", "ipam check"] {
        let call = tortiectl(site, command);
        let time = |_| {
            let outcome = call.run();
            assert!(outcome.status.success(), "{}", outcome.stderr);
            outcome.elapsed.as_secs_f64()
        };
        let seconds = (0..RUNS).map(time).collect::<Samples>().median();
        let mib = memory::peak_kib(site.hub(), &call) as f64 / 1024.0;
        let (figure, target) = (format!("{seconds:.2} s, {mib:.1} MiB"), format!("{MOST_SECONDS} s, {MOST_MIB} MiB"));
        report.judge(command, &figure, &target, seconds <= MOST_SECONDS && mib <= MOST_MIB);
    }
}
