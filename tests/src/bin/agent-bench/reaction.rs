//! How soon traffic flows, after a node joins and after something is broken.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use serde_json::json;
use tortie_tests::Echo;
use tortie_tests::bench::{Report, Samples};

use crate::rig::{ECHO_PORT, Rig, wait_for_echo};

const TRIES: usize = 5;

/// From starting the agent on a node that has never had one, through its first ADD, to that pod's answer to another node.
pub fn measure_new_nodes(rig: &Rig, report: &mut Report) {
    let join = |number| {
        let node = rig.site.add_node(&format!("new-{number}"));
        let pod = rig.site.pod_on(&node, &format!("new-{number}"), json!({}));
        let started = Instant::now();
        let member = rig.join(node, pod);
        wait_for_echo(&rig.members[0].pod, member.address);
        started.elapsed().as_secs_f64()
    };
    judge(report, "A new node's pod answers", &(0..TRIES).map(join).collect(), 1.0);
}

/// From starting the command that does the damage, to an answer that needs what it removed.
pub fn measure_repairs(rig: &Rig, report: &mut Report) {
    let (client, remote) = (&rig.members[0], rig.members[1].address);
    // It has no route to pods, so its answer needs NAT.
    let outside = rig.site.hub();
    let _echo = outside.enter(|| Echo::start(ECHO_PORT));
    for (what, damage, target) in [
        ("A flushed ruleset is back", "nft flush ruleset", IpAddr::from(outside.address())),
        ("Flushed routes are back", "ip route flush protocol 116", remote),
        ("A deleted tunnel is back", "ip link delete vxlan.tortie", remote),
    ] {
        let repair = |_| {
            // The repair before this one must have ended.
            std::thread::sleep(Duration::from_millis(500));
            wait_for_echo(&client.pod, target);
            let started = Instant::now();
            client.node.run(damage);
            wait_for_echo(&client.pod, target);
            started.elapsed().as_secs_f64()
        };
        let samples = (0..TRIES).map(repair).collect();
        judge(report, what, &samples, 5.0);
    }
}

fn judge(report: &mut Report, what: &str, seconds: &Samples, most: f64) {
    let figure = format!("median {:.0} ms, worst of {TRIES} {:.0} ms", seconds.median() * 1e3, seconds.worst() * 1e3);
    report.judge(what, &figure, &format!("within {most} s"), seconds.worst() <= most);
}
