//! One call is frozen before each of its steps in turn, while others run on the same node.

use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use tortie_tests::tracer::{Then, interrupt, steps};

use crate::scene::*;

on_stores!(
    an_allocation_made_after_gc_took_its_snapshot_survives,
    an_add_in_flight_is_not_taken_for_dead,
    a_late_del_frees_nothing_of_the_pods_next_sandbox,
);

/// Runs `rival` while `call` is frozen, or returns nothing if the call has no such step.
fn race<T: Send>(node: &Node, call: &Call, step: usize, rival: impl FnOnce() -> T + Send) -> (Outcome, Option<T>) {
    println!("frozen before step {step}");
    thread::scope(|scope| {
        let mut running = None;
        let outcome = interrupt(node, call, step, || {
            let (alive, ended) = mpsc::channel::<()>();
            running = Some(scope.spawn(move || (rival(), drop(alive)).0));
            // The rival may be waiting for a lock that the frozen call holds. Either order must come out right.
            let _ = ended.recv_timeout(Duration::from_millis(300));
            Then::Resume
        });
        (outcome, running.map(|thread| thread.join().unwrap()))
    })
}

fn stride(store: Datastore) -> usize {
    match store {
        Datastore::Local => 4,
        Datastore::Etcd => 10,
        Datastore::Kubernetes => 20,
    }
}

/// Safety is not to rest on the node's lock, so a rival does without it.
fn unlocked(scene: &Scene) -> Value {
    scene.with(json!({"ipam_lock_file": "/run/another.lock"}))
}

fn an_allocation_made_after_gc_took_its_snapshot_survives(store: Datastore) {
    let scene = Scene::new(store);
    let (node, bystander) = (&scene.node, scene.start("bystander"));
    for (done, step) in steps(stride(store)).enumerate() {
        let unlisted = scene.start("web");
        // The new sandbox has the name of the one being collected, and so its link name and endpoint.
        let pod = scene.pod("web");
        let gc = gc_call(node, &scene.config, &[&bystander.pod]);
        let (collected, newcomer) = race(node, &gc, step, || Running::add(node, &unlocked(&scene), &pod));
        collected.ok();
        let Some(newcomer) = newcomer else { return assert!(done > 0 && step >= 10) };
        scene.assert_only(&[&bystander, &newcomer]);
        newcomer.assert_untouched();
        newcomer.del().ok();
        unlisted.pod.destroy();
    }
}

fn an_add_in_flight_is_not_taken_for_dead(store: Datastore) {
    let scene = Scene::new(store);
    let (node, config, bystander) = (&scene.node, unlocked(&scene), scene.start("bystander"));
    for (done, step) in steps(stride(store)).enumerate() {
        let (pod, other) = (scene.pod("web"), node.sandbox());
        let record = node.path(Running { pod: pod.clone(), ..bystander.clone() }.record());
        let (added, rival) = race(node, &node.call("ADD", &scene.config).pod(&pod), step, || {
            // A GC that starts after an ADD's last change must list it. One that overlaps it need not.
            let is_done = fs::read_to_string(&record).is_ok_and(|text| text.contains(r#""finished":true"#));
            let valid = if is_done { vec![&bystander.pod, &pod] } else { vec![&bystander.pod] };
            node.gc(&config, &valid).ok();
            Running::add(node, &config, &other)
        });
        let Some(rival) = rival else { return assert!(done > 0 && step >= 10) };
        let running = Running::from_outcome(node, &scene.config, &pod, &added);
        scene.assert_only(&[&bystander, &running, &rival]);
        running.del().ok();
        rival.del().ok();
    }
}

fn a_late_del_frees_nothing_of_the_pods_next_sandbox(store: Datastore) {
    let scene = Scene::new(store);
    let (node, bystander) = (&scene.node, scene.start("bystander"));
    for (done, step) in steps(stride(store) / 2).enumerate() {
        let (old, pod) = (scene.start("web"), scene.pod("web"));
        let del = node.call("DEL", &scene.config).pod(&old.pod);
        let (deleted, new) = race(node, &del, step, || Running::add(node, &unlocked(&scene), &pod));
        deleted.ok();
        let Some(new) = new else { return assert!(done > 0 && step >= 10) };
        // A DEL that was frozen past its deadline has left its release queued.
        node.gc(&scene.config, &[&bystander.pod, &pod]).ok();
        scene.assert_only(&[&bystander, &new]);
        new.assert_untouched();
        if store == Datastore::Kubernetes {
            let annotations = &scene.api().get("/api/v1/namespaces/default/pods/web")["metadata"]["annotations"];
            assert_eq!(annotations["cni.projectcalico.org/podIP"], format!("{}/32", new.addresses[0]));
        }
        new.del().ok();
    }
}
