//! Records that are cut short, and other things that are no evidence of a pod's death.

use std::fs;

use crate::scene::*;

on_stores!([local, etcd]:
    a_pod_whose_record_is_cut_short_keeps_its_addresses_until_its_del,
    a_dead_sandbox_whose_record_is_cut_short_is_reclaimed_by_the_next_add,
);

/// Each takes a record's lines, and gives what is left of them.
const DAMAGE: [fn(&[&str]) -> String; 6] = [
    |_| String::new(),
    |lines| lines[0][..40].to_owned(),
    |lines| lines[0].to_owned(),
    |lines| lines[..2].concat() + &lines[2][..40],
    |lines| lines.concat().trim_end().trim_end_matches('}').to_owned(),
    |lines| "\0".repeat(lines.concat().len()),
];

fn damage_file(node: &Node, path: &str, damage: fn(&[&str]) -> String) {
    let text = node.read(path);
    let left = damage(&text.split_inclusive('\n').collect::<Vec<_>>());
    println!("left of the record: {:?}", left.trim_end_matches('\0'));
    node.write(path, left);
}

fn a_pod_whose_record_is_cut_short_keeps_its_addresses_until_its_del(store: Datastore) {
    let scene = Scene::new(store);
    let (node, bystander) = (&scene.node, scene.start("bystander"));
    for damage in DAMAGE {
        let web = scene.start("web");
        damage_file(node, &web.record(), damage);
        let next = scene.start("next");
        node.gc(&scene.config, &[&bystander.pod, &web.pod, &next.pod]).ok();
        scene.assert_booked(&[&bystander, &web, &next]);
        web.assert_reachable();
        web.del().ok();
        next.del().ok();
        scene.assert_only(&[&bystander]);
    }
}

fn a_dead_sandbox_whose_record_is_cut_short_is_reclaimed_by_the_next_add(store: Datastore) {
    let scene = Scene::new(store);
    for damage in DAMAGE {
        let dead = scene.start("dead");
        damage_file(&scene.node, &dead.record(), damage);
        dead.pod.destroy();
        let next = scene.start("next");
        scene.assert_only(&[&next]);
        next.del().ok();
    }
}

#[test]
fn gc_frees_a_borrowed_address_whose_record_is_cut_short() {
    let scene = Scene::with_one_block(Datastore::Etcd);
    let lender = scene.start_on(&scene.add_node("node-b"), "lender");
    for damage in DAMAGE {
        let dead = scene.start("dead");
        damage_file(&scene.node, &dead.record(), damage);
        dead.pod.destroy();
        scene.node.gc(&scene.config, &[]).ok();
        scene.assert_only(&[&lender]);
    }
}

#[test]
fn a_queued_release_that_is_cut_short_is_still_carried_out() {
    let scene = Scene::new(Datastore::Etcd);
    let (node, bystander) = (&scene.node, scene.start("bystander"));
    for damage in DAMAGE {
        let leaving = scene.start("leaving");
        scene.objects().set_datastore_ready(false);
        leaving.del().ok();
        scene.objects().set_datastore_ready(true);
        let queued = node.records().into_iter().find(|name| name.starts_with("releases/")).expect("a queued release");
        damage_file(node, &format!("{}/{queued}", Node::STATE_DIR), damage);
        node.gc(&scene.config, &[&bystander.pod]).ok();
        scene.assert_only(&[&bystander]);
    }
}

#[test]
fn a_record_that_cannot_be_read_stops_no_other_pods_release() {
    let scene = Scene::new(Datastore::Local);
    let (node, unreadable, dead) = (&scene.node, scene.start("unreadable"), scene.start("dead"));
    fs::remove_file(node.path(unreadable.record())).unwrap();
    fs::create_dir(node.path(unreadable.record())).unwrap();
    dead.pod.destroy();
    let collected = node.gc(&scene.config, &[&unreadable.pod]);
    assert!((collected.stdout + &collected.stderr).contains(&unreadable.record()), "the file is not named");
    scene.assert_booked(&[&unreadable]);
}

#[test]
fn a_host_link_that_is_down_relabelled_or_renamed_is_not_taken_for_gone() {
    let scene = Scene::new(Datastore::Local);
    for change in ["down", "alias mine", "down name renamed"] {
        let web = scene.start("web");
        scene.node.run(&format!("ip link set {} {change}", web.link()));
        scene.node.gc(&scene.config, &[&web.pod]).ok();
        scene.assert_booked(&[&web]);
        web.del().ok();
        scene.assert_only(&[]);
    }
}

#[test]
fn a_sweep_from_a_namespace_that_cannot_see_the_links_frees_nothing() {
    let scene = Scene::new(Datastore::Local);
    let web = scene.start("web");
    let plugin = plugin_dir().join("tortie");
    let gc = gc_call(&scene.node, &scene.config, &[&web.pod]);
    gc.program(tool("unshare")).arg("--net").arg(plugin.to_str().unwrap()).run().ok();
    scene.assert_only(&[&web]);
}
