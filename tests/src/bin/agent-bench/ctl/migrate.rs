//! How long `tortiectl migrate datastore` keeps new pods waiting, in a cluster of 10,000 addresses.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;
use tortie_tests::bench::{Crowd, Report, Samples, tortiectl};
use tortie_tests::{Datastore, SteadyPing};

use crate::rig::{Mode, Rig};

const CROWD: Crowd = Crowd::packed(100);
const LONGEST_WAIT: f64 = 10.0;
const BETWEEN_PODS: Duration = Duration::from_millis(200);

pub fn measure(report: &mut Report) {
    println!(
        "\nMoving {} addresses on {} nodes, while two more nodes start and stop pods",
        CROWD.addresses, CROWD.nodes
    );
    let rig = Rig::new(Datastore::Etcd, Mode::Vxlan);
    CROWD.book(&rig.site);
    let ping = SteadyPing::start(&rig.members[0].node, &rig.members[0].pod, rig.members[1].address);
    for (to, title) in [("kubernetes", "To Kubernetes"), ("etcdv3", "Back to an etcd that was emptied")] {
        if to == "etcdv3" {
            rig.site.etcd().delete_prefix("/calico/ipam/");
        }
        let (is_done, started) = (AtomicBool::new(false), Instant::now());
        let (result, waits) = thread::scope(|scope| {
            let churns = [0, 1].map(|member| {
                let (rig, is_done) = (&rig, &is_done);
                scope.spawn(move || churn(rig, member, is_done))
            });
            let output = tortiectl(&rig.site, &format!("migrate datastore --yes --output=json --to {to}")).run();
            is_done.store(true, Relaxed);
            (output, churns.into_iter().flat_map(|churn| churn.join().unwrap()).collect::<Samples>())
        });
        assert!(result.status.success(), "{}", result.stderr);
        let locked = result.ok()["lockedSeconds"].as_f64().unwrap();
        let figure = format!(
            "slowest ADD {:.1} s; locked {locked:.1} s of {:.0} s",
            waits.worst(),
            started.elapsed().as_secs_f64()
        );
        report.judge(title, &figure, &format!("at most {LONGEST_WAIT} s"), waits.worst().max(locked) <= LONGEST_WAIT);
    }
    let outage = ping.longest_outage();
    report.judge("Pings lost, longest run", &format!("{} ms", outage.as_millis()), "none", outage.is_zero());
}

/// The seconds that each ADD took. The last begins after the move.
fn churn(rig: &Rig, member: usize, is_done: &AtomicBool) -> Vec<f64> {
    let (node, mut waits) = (&rig.members[member].node, Vec::new());
    let pod = rig.site.pod_on(node, &format!("churn-{member}"), json!({}));
    loop {
        let (is_last, added) = (is_done.load(Relaxed), node.add(&rig.config, &pod));
        added.ok();
        waits.push(added.elapsed.as_secs_f64());
        node.del(&rig.config, &pod).ok();
        if is_last {
            return waits;
        }
        thread::sleep(BETWEEN_PODS);
    }
}
