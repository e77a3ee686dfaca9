//! Each of a call's messages to the datastore in turn loses its reply, or arrives after the call is dead.

use std::time::Duration;

use crate::gate::{GRACE, Gate, Meddling};
use crate::scene::*;

on_stores!([etcd, kubernetes]:
    a_connection_that_breaks_before_any_reply_fails_no_call_and_leaks_nothing,
    a_write_that_arrives_after_the_del_books_nothing,
    a_release_that_arrives_late_frees_nothing_of_the_next_holder,
);

/// Runs a call until the gate holds one of its messages, and kills it. Returns false if it had fewer than that.
fn kill_when_held(gate: &Gate, call: &Call) -> bool {
    let mut child = call.spawn();
    wait_until("the call to reach the gate", || gate.has_meddled() || child.try_wait().unwrap().is_some());
    child.kill().unwrap();
    child.wait().unwrap();
    gate.has_meddled()
}

fn a_connection_that_breaks_before_any_reply_fails_no_call_and_leaks_nothing(store: Datastore) {
    let scene = Scene::new(store);
    let (node, bystander, pod) = (&scene.node, scene.start("bystander"), scene.pod("web"));
    for nth in 0.. {
        println!("cut at message {nth}");
        let [for_add, for_del] = [(); 2].map(|()| Gate::start(&scene, Meddling::Cut, nth));
        let running = Running::add(node, &for_add.config(&scene), &pod);
        scene.assert_only(&[&bystander, &running]);
        node.del(&for_del.config(&scene), &pod).ok();
        scene.assert_only(&[&bystander]);
        if !for_add.has_meddled() && !for_del.has_meddled() {
            return assert!(nth >= 3);
        }
    }
}

fn a_write_that_arrives_after_the_del_books_nothing(store: Datastore) {
    let scene = Scene::new(store);
    let (bystander, pod) = (scene.start("bystander"), scene.pod("web"));
    // A busy server may need longer to act on a message.
    let has_landed = [1, 4, 16, 64].into_iter().any(|times| delay_each_write(&scene, &bystander, &pod, GRACE * times));
    assert!(has_landed, "no late write landed");
}

/// Returns whether any of them landed.
fn delay_each_write(scene: &Scene, bystander: &Running, pod: &Pod, grace: Duration) -> bool {
    let (node, mut strays) = (&scene.node, 0);
    // etcd shuts a late handle out along with its block.
    let stray_kind = if scene.datastore == Datastore::Etcd { Kind::Endpoint } else { Kind::Handle };
    for nth in 0.. {
        println!("held from message {nth}");
        let gate = Gate::start(scene, Meddling::Hold, nth);
        let was_held = kill_when_held(&gate, &node.call("ADD", &gate.config(scene)).pod(pod));
        node.del(&scene.config, pod).ok();
        gate.deliver(grace);
        scene.assert_booked(&[bystander]);
        // One is the bystander's.
        let count_strays = || scene.objects().list(stray_kind).len() - 1;
        strays += count_strays();
        // A handle or an endpoint that did not exist cannot be shut out. It holds no address, and a DEL removes it.
        wait_until("a DEL to remove what landed", || {
            node.del(&scene.config, pod).ok();
            count_strays() == 0
        });
        scene.assert_only(&[bystander]);
        if !was_held {
            break;
        }
    }
    strays > 0
}

fn a_release_that_arrives_late_frees_nothing_of_the_next_holder(store: Datastore) {
    let mut scene = Scene::new(store);
    // The same container then gets the very address that the late release names.
    let only = json!({"subnet": SUBNETS[0], "rangeStart": "10.244.0.9", "rangeEnd": "10.244.0.9"});
    scene.config = scene.config(json!({"ipam": only}));
    let (node, pod) = (&scene.node, scene.pod("web"));
    Running::add(node, &scene.config, &pod);
    for nth in 0.. {
        println!("held from message {nth}");
        let gate = Gate::start(&scene, Meddling::Hold, nth);
        let was_held = kill_when_held(&gate, &node.call("DEL", &gate.config(&scene)).pod(&pod));
        let again = Running::add(node, &scene.config, &pod);
        gate.deliver(GRACE);
        scene.assert_only(&[&again]);
        if !was_held {
            return assert!(nth >= 3);
        }
    }
}
