//! GC frees all that is dead, and nothing else.

use crate::scene::*;

on_stores!(
    after_many_cycles_that_skip_one_del_in_ten_gc_leaves_one_allocation_per_sandbox_and_family,
    gc_of_a_healthy_node_frees_nothing_however_its_addresses_are_spelt,
);
on_stores!([etcd, kubernetes]: gc_of_one_network_spares_other_networks_and_nodes);

fn after_many_cycles_that_skip_one_del_in_ten_gc_leaves_one_allocation_per_sandbox_and_family(store: Datastore) {
    let cycles = if full_run() || store == Datastore::Local { 1000 } else { 100 };
    let scene = Scene::new(store);
    let (node, config) = (&scene.node, &scene.config);
    let live: Vec<_> = (0..5).map(|number| scene.start(&format!("live-{number}"))).collect();
    // Removing a link is mostly waiting for the kernel, so several at once take no longer than one.
    at_once(&[(); 5], |()| {
        let mut sandbox = node.sandbox();
        for cycle in 0..cycles / 5 {
            let pod = sandbox.with_id(&format!("{}-{cycle}", sandbox.container_id));
            node.add(config, &pod).ok();
            if cycle % 10 != 9 {
                node.del(config, &pod).ok();
                continue;
            }
            // Half of the skipped sandboxes linger, so that no sweep can take them and GC must.
            if cycle % 20 != 19 {
                pod.destroy();
            }
            sandbox = node.sandbox();
        }
    });
    assert!(scene.objects().booked().len() >= 2 * (live.len() + cycles / 20));
    node.gc(config, &live.iter().map(|running| &running.pod).collect::<Vec<_>>()).ok();
    scene.assert_only(&live.iter().collect::<Vec<_>>());
    live.iter().for_each(Running::assert_untouched);
}

fn gc_of_a_healthy_node_frees_nothing_however_its_addresses_are_spelt(store: Datastore) {
    let scene = Scene::new(store);
    let (node, respelt) = (&scene.node, scene.with(ranges(["10.244.0.77/24", "FD00:0244:0:0:0:0:0:0/64"])));
    let spellings =
        ["FD00:244::A", "fd00:0244:0000:0000:0000:0000:0000:000b", "fd00:244::0.0.0.12", "fd00:244:0::0:d/64"];
    let mut live = vec![scene.start("plain")];
    for (number, spelling) in spellings.iter().enumerate() {
        let fixed = json!({"runtimeConfig": {"ips": [format!("10.244.0.{}", 10 + number), spelling]}});
        live.push(Running::add(node, &merged(&respelt, fixed), &scene.pod(&format!("fixed-{number}"))));
    }
    scene.objects().edit_block(BLOCKS[1], |block| block["cidr"] = json!("FD00:0244:0000::0/122"));
    let (pods, blocks): (Vec<_>, _) = (live.iter().map(|it| &it.pod).collect(), scene.objects().list(Kind::Block));

    for config in [&scene.config, &respelt] {
        node.gc(config, &pods).ok();
    }
    scene.assert_only(&live.iter().collect::<Vec<_>>());
    // With no records, the runtime's list is all that speaks for them.
    live.iter().for_each(Running::lose_record);
    node.gc(&respelt, &pods).ok();
    assert_eq!(scene.objects().list(Kind::Block), blocks);
    live.iter().for_each(Running::assert_untouched);
}

fn gc_of_one_network_spares_other_networks_and_nodes(store: Datastore) {
    let scene = Scene::with_one_block(store);
    let (node, other_node) = (&scene.node, scene.add_node("node-b"));
    let longer_name = scene.with(json!({"name": "pods.extra"}));
    for records_are_lost in [false, true] {
        let ours = Running::add(node, &scene.config, &node.sandbox().with_id("c1"));
        // Its handle, pods.extra.c1, is also that of the first of those that must stay.
        let lookalike = Running::add(node, &scene.config, &node.sandbox().with_id("extra.c1"));
        let spared = [
            Running::add(node, &longer_name, &ours.pod.interface("eth1")),
            Running::add(&other_node, &scene.config, &other_node.sandbox().with_id("c1")),
        ];
        if records_are_lost {
            [&ours, &lookalike].into_iter().chain(&spared).for_each(Running::lose_record);
        }
        node.gc(&scene.config, &[]).ok();
        scene.assert_booked(&spared.each_ref());
        assert_eq!(node.pod_links(), [spared[0].link()]);
        for running in &spared {
            running.assert_untouched();
            running.del().ok();
        }
        scene.assert_only(&[]);
    }
}
