//! A `state_dir` that is full or read-only.

use crate::scene::*;

on_stores!([local, etcd]: an_add_that_runs_out_of_space_at_any_point_leaves_nothing, del_succeeds_on_a_full_disk);

/// A small file system at `state_dir`.
struct Disk(Node);

impl Disk {
    fn mount(node: &Node) -> Self {
        node.run("mkdir -p /var/lib/tortie; mount -t tmpfs -o size=512k,nr_inodes=128 disk /var/lib/tortie");
        Self(node.clone())
    }

    fn leave_pages(&self, pages: usize) {
        let fill = "cat /dev/zero >/var/lib/tortie/filler.0 2>/dev/null || true";
        self.0.run(&format!("{fill}; truncate -s -$(({pages} * $(getconf PAGESIZE))) /var/lib/tortie/filler.0"));
    }

    fn leave_inodes(&self, inodes: usize) {
        let fill = "n=0; while true >/var/lib/tortie/filler.$n; do n=$((n + 1)); done 2>/dev/null";
        self.0.run(&format!("{fill}; for n in $(seq {inodes}); do rm /var/lib/tortie/filler.$n; done"));
    }

    fn free(&self) {
        self.0.run("rm /var/lib/tortie/filler.*");
    }

    /// Copies its files to the folder that it covers, where the harness looks, and then checks the scene.
    #[track_caller]
    fn assert_only(&self, scene: &Scene, live: &[&Running]) {
        let covered = self.0.path(Node::STATE_DIR).display().to_string();
        self.0.run(&format!("find {covered} -mindepth 1 -delete; cp -a /var/lib/tortie/. {covered}"));
        scene.assert_only(live);
    }
}

fn an_add_that_runs_out_of_space_at_any_point_leaves_nothing(store: Datastore) {
    let scene = Scene::new(store);
    let (node, disk) = (&scene.node, Disk::mount(&scene.node));
    let (bystander, pod) = (scene.start("bystander"), scene.pod("web"));
    for leave in [Disk::leave_pages, Disk::leave_inodes] {
        for room in 0.. {
            leave(&disk, room);
            let added = node.add(&scene.config, &pod);
            if !added.status.success() {
                added.fails(5, &["/var/lib/tortie", "space"]);
                assert_eq!(node.pod_links(), [bystander.link()]);
            }
            disk.free();
            node.del(&scene.config, &pod).ok();
            disk.assert_only(&scene, &[&bystander]);
            if added.status.success() {
                assert!(room > 0, "an ADD needs room for its record");
                break;
            }
        }
    }
    bystander.assert_untouched();
}

fn del_succeeds_on_a_full_disk(store: Datastore) {
    for leave in [Disk::leave_pages, Disk::leave_inodes] {
        let scene = Scene::new(store);
        let (node, disk) = (&scene.node, Disk::mount(&scene.node));
        let (bystander, leaving) = (scene.start("bystander"), scene.start("leaving"));
        leave(&disk, 0);
        node.status(&scene.config).fails(50, &["/var/lib/tortie"]);
        leaving.del().ok();
        assert_eq!(node.pod_links(), [bystander.link()]);
        if store != Datastore::Local {
            scene.assert_booked(&[&bystander]);
        }
        disk.free();
        disk.assert_only(&scene, &[&bystander, &scene.start("next")]);
    }
}

fn set_read_only(node: &Node) {
    node.run("mount --bind /var/lib/tortie /var/lib/tortie; mount -o remount,bind,ro /var/lib/tortie");
}

#[test]
fn a_read_only_disk_stops_add_but_not_del() {
    let scene = Scene::new(Datastore::Etcd);
    let (node, bystander, leaving) = (&scene.node, scene.start("bystander"), scene.start("leaving"));
    set_read_only(node);
    node.add(&scene.config, &scene.pod("refused")).fails(5, &["/var/lib/tortie"]);
    node.status(&scene.config).fails(50, &["/var/lib/tortie"]);
    leaving.del().ok();
    leaving.del().ok();
    scene.assert_booked(&[&bystander]);
    bystander.assert_untouched();

    node.run("umount /var/lib/tortie");
    scene.assert_only(&[&bystander, &scene.start("next")]);
}

#[test]
fn a_del_that_can_neither_release_nor_queue_removes_the_link_and_asks_to_be_retried() {
    let scene = Scene::new(Datastore::Local);
    let (node, bystander, leaving) = (&scene.node, scene.start("bystander"), scene.start("leaving"));
    set_read_only(node);
    leaving.del().fails(11, &["state_dir"]);
    assert_eq!(node.pod_links(), [bystander.link()]);
    bystander.assert_untouched();

    node.run("umount /var/lib/tortie");
    leaving.del().ok();
    scene.assert_only(&[&bystander]);
}
