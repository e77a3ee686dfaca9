//! SIGKILL, at random moments and before each step in turn.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use tortie_tests::tracer::{Then, interrupt, outcome_of, steps};

use crate::scene::*;
use crate::victim::{Recovery, Verb, Victim};

on_stores!(
    kills_at_random_moments_leave_nothing,
    an_add_killed_at_any_step_leaves_nothing,
    an_add_killed_while_it_claims_blocks_leaves_nothing,
    a_del_killed_at_any_step_leaves_nothing,
    a_del_with_no_record_killed_at_any_step_leaves_nothing,
    a_gc_killed_at_any_step_leaves_nothing,
);
on_stores!([local, etcd]:
    an_add_killed_while_it_takes_over_from_an_older_sandbox_leaves_nothing,
    an_add_killed_as_another_plugins_ipam_leaves_nothing,
);

fn kills_at_random_moments_leave_nothing(store: Datastore) {
    kill_at_random(&Scene::new(store), if full_run() { 1000 } else { 24 });
}

#[test]
fn kills_at_random_moments_leave_nothing_of_kubernetes_pods_on_etcd() {
    kill_at_random(&Scene::on(Site::in_kubernetes(Datastore::Etcd)), if full_run() { 150 } else { 3 });
}

fn kill_at_random(scene: &Scene, kills: usize) {
    let (bystander, mut random) = (scene.start("bystander"), seeded());
    for verb in [Verb::Add, Verb::Del, Verb::Gc] {
        let wanted = kills.div_ceil(3);
        let (mut sent, mut landed, mut midway, mut duration) = (0, 0, 0, Duration::ZERO);
        // A kill counts only if the call was still running, and a quarter must find it past its first change.
        while landed < wanted || midway < wanted.div_ceil(4) {
            assert!(sent < 5 * wanted + 50, "of {sent} kills of {verb:?}, {landed} landed, {midway} of them midway");
            if sent % 10 == 0 {
                duration = measure(scene, &bystander, verb);
            }
            let victim = Victim::stage(scene, &bystander, verb, random.bool());
            let (delay, recovery) = (duration.mul_f64(random.f64()), *random.choice(verb.recoveries()).unwrap());
            println!("{verb:?} killed after {delay:?} of {duration:?}, then {recovery:?}");
            let before = footprint(&scene.node);
            let killed = was_killed(&kill_after(&victim.call, delay));
            sent += 1;
            landed += usize::from(killed);
            midway += usize::from(killed && footprint(&scene.node) != before);
            victim.recover(recovery);
        }
        println!("total on {:?}, {verb:?}: {sent} sent, {landed} landed, {midway} midway", scene.datastore);
        bystander.assert_untouched();
    }
}

fn measure(scene: &Scene, bystander: &Running, verb: Verb) -> Duration {
    let victim = Victim::stage(scene, bystander, verb, true);
    let outcome = outcome_of(victim.call.spawn(), Instant::now());
    outcome.ok();
    victim.recover(Recovery::Del);
    outcome.elapsed
}

fn kill_after(call: &Call, delay: Duration) -> Outcome {
    let (mut child, start) = (call.spawn(), Instant::now());
    thread::sleep(delay);
    child.kill().unwrap();
    outcome_of(child, start)
}

/// A call that was not killed must have succeeded.
fn was_killed(outcome: &Outcome) -> bool {
    let killed = outcome.status.signal() == Some(nix::libc::SIGKILL);
    if !killed {
        outcome.ok();
    }
    killed
}

fn footprint(node: &Node) -> Vec<String> {
    sorted([node.pod_links(), node.records()].concat())
}

fn an_add_killed_at_any_step_leaves_nothing(store: Datastore) {
    kill_at_each_step(&Scene::new(store), Verb::Add, 1);
}

fn an_add_killed_while_it_claims_blocks_leaves_nothing(store: Datastore) {
    let scene = Scene::new(store);
    kill_at_each_step(&scene, Verb::FirstAdd, 4);
    let (blocks, affinities) = (scene.objects().specs(Kind::Block), scene.objects().list(Kind::Affinity));
    assert!(blocks.iter().all(|block| block["affinity"] == "host:node-a"));
    assert!(blocks.len() <= affinities.len(), "a block has no affinity, so its node will not find it again");
}

fn an_add_killed_while_it_takes_over_from_an_older_sandbox_leaves_nothing(store: Datastore) {
    kill_at_each_step(&Scene::new(store), Verb::Takeover, 5);
}

fn an_add_killed_as_another_plugins_ipam_leaves_nothing(store: Datastore) {
    kill_at_each_step(&Scene::new(store), Verb::IpamAdd, 2);
}

fn a_del_killed_at_any_step_leaves_nothing(store: Datastore) {
    kill_at_each_step(&Scene::new(store), Verb::Del, 1);
}

fn a_del_with_no_record_killed_at_any_step_leaves_nothing(store: Datastore) {
    kill_at_each_step(&Scene::new(store), Verb::DelWithoutRecord, 1);
}

fn a_gc_killed_at_any_step_leaves_nothing(store: Datastore) {
    kill_at_each_step(&Scene::new(store), Verb::Gc, 3);
}

/// The recoveries take turns. Unless the run is full, slower stores skip more steps.
fn kill_at_each_step(scene: &Scene, verb: Verb, stride: usize) {
    let slowness = match scene.datastore {
        Datastore::Local => 1,
        Datastore::Etcd => 5,
        Datastore::Kubernetes => 9,
    };
    let (bystander, mut random, mut kills) = (scene.start("bystander"), seeded(), 0);
    let recoveries = verb.recoveries().iter().cycle().skip(random.usize(..12));
    for (step, recovery) in steps(stride * slowness).zip(recoveries) {
        println!("{verb:?} killed before step {step}, then {recovery:?}");
        let victim = Victim::stage(scene, &bystander, verb, true);
        let killed = was_killed(&interrupt(&scene.node, &victim.call, step, || Then::Kill));
        victim.recover(*recovery);
        if !killed {
            assert!(step >= 5 && kills > 0, "only {step} steps were seen");
            break;
        }
        kills += 1;
    }
    println!("total on {:?}, {verb:?}: {kills} kills at steps", scene.datastore);
    bystander.assert_untouched();
}

#[test]
fn a_delegate_does_not_outlive_its_killed_add_to_book_an_address_after_the_del() {
    let (node, folder) = (Node::new(Host::new("node-a")), scratch("delegate"));
    let script = "#!/bin/sh\n[ $CNI_COMMAND = ADD ] || exit 0\necho $$ >/run/pid.new\nmv /run/pid.new /run/pid\n\
                  while [ -e /run/pid ]; do sleep 0.05; done\n";
    write_executable(&folder.path().join("slow-ipam"), script);
    let config = json!({"cniVersion": "1.1.0", "name": "pods", "type": "tortie", "ipam": {"type": "slow-ipam"}});
    let call = |verb| node.call(verb, &config).env("CNI_PATH", folder.path());
    let pod = node.sandbox();

    let mut adding = call("ADD").pod(&pod).spawn();
    let pid = wait_for("the delegate to start", || fs::read_to_string(node.path("/run/pid")).ok());
    adding.kill().unwrap();
    adding.wait().unwrap();
    call("DEL").pod(&pod).run().ok();

    // A process that has ended has no program, whether or not it has been reaped.
    wait_until("the delegate to end", || !Path::new(&format!("/proc/{}/exe", pid.trim())).exists());
    node.assert_clean();
}
