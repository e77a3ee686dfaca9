//! SIGKILL before each step in turn, of the agent and of the calls that it serves.

use std::sync::mpsc;
use std::thread;

use nix::sys::signal::Signal;
use tortie_tests::tracer::{Then, interrupt, kill_at_step, steps};
use tortie_tests::*;

use super::*;

on_shared_stores!(the_agent_killed_at_any_step_loses_and_repeats_nothing);

/// A pod's address is booked to it or to the reserve at every moment.
#[track_caller]
fn assert_held(site: &Site, running: &[(&Pod, IpAddr)]) {
    let held = site.objects().holdings();
    for (pod, address) in running {
        let handle = held.iter().find(|it| it.address == *address).map(|it| it.handle.as_str());
        assert!(
            handle.is_some_and(|it| it == "tortie-reserve-node-a" || it.ends_with(&pod.container_id)),
            "{address}: {held:?}"
        );
    }
}

fn the_agent_killed_at_any_step_loses_and_repeats_nothing(datastore: Datastore) {
    let site = &Site::new(datastore);
    put_pool(site, "10.244.0.0/22");
    let (node, config, mut kills) = (&site.node, &site.config(json!({})), 0);
    let mut agent = stocked_agent(site, config, &[]);
    let [kept, brief, later] = ["kept", "brief", "later"].map(|name| site.pod(name));
    for step in steps(if datastore == Datastore::Etcd { 13 } else { 29 }) {
        println!("the agent is killed before step {step}");
        let (pid, (attached, is_attached)) = (agent.pid(), mpsc::channel());
        let (is_killed, address) = thread::scope(|scope| {
            let tracer = scope.spawn(move || kill_at_step(pid, step, || attached.send(()).unwrap()));
            is_attached.recv().unwrap();
            let [address, _] = [&kept, &brief].map(|pod| node.add(config, pod).ip());
            node.del(config, &brief).ok();
            wait_until("the agent's writes", || {
                tracer.is_finished() || (grants(node) == 0 && node.records().len() == 2)
            });
            // Giving the reserve back has steps too.
            let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid.cast_signed()), Signal::SIGTERM);
            (tracer.join().unwrap(), address)
        });
        assert_held(site, &[(&kept, address)]);
        let other = node.add(config, &later).ip();
        assert_ne!(other, address);

        // Every other time, the DEL comes before the next agent.
        let mut running = vec![(&later, other), (&kept, address)];
        if kills % 2 == 1 {
            node.del(config, running.pop().unwrap().0).ok();
        }
        agent = start_agent(site, &[]);
        wait_until_reconciled(site, &running);
        wait_until_stocked(site, &agent, 1);
        assert_held(site, &running);
        assert_eq!(agent.metric("tortie_rebooked_addresses_total", &[]), Some(0.0));
        running.iter().for_each(|(pod, _)| drop(node.del(config, pod).ok()));
        wait_until_reconciled(site, &[]);
        wait_until("the records to go", || node.records().is_empty());
        if !is_killed {
            break;
        }
        kills += 1;
    }
    println!("total on {datastore:?}: {kills} kills of the agent");
    assert!(kills >= 2);
}

#[test]
fn an_add_or_a_del_killed_at_any_step_leaves_nothing_in_the_reserves_hands() {
    let site = &Site::new(Datastore::Etcd);
    put_pool(site, "10.244.0.0/22");
    let (node, config) = (&site.node, &site.config(json!({})));
    let agent = stocked_agent(site, config, &[]);
    for (verb, stride) in [("ADD", 4), ("DEL", 2)] {
        for (round, step) in steps(stride).enumerate() {
            println!("{verb} is killed before step {step}");
            let (pod, served) = (site.pod("victim"), orders(&agent, "served"));
            if verb == "DEL" {
                node.add(config, &pod).ok();
            }
            let has_ended = interrupt(node, &node.call(verb, config).pod(&pod), step, || Then::Kill).status.success();
            // Every other time, no DEL comes.
            if round % 2 == 0 {
                node.del(config, &pod).ok();
            }
            pod.destroy();
            wait_until("the records to go", || node.records().is_empty());
            wait_until_reconciled(site, &[]);
            wait_until_stocked(site, &agent, 1);
            if has_ended {
                assert!(round > 1 && orders(&agent, "served") == served + 1);
                break;
            }
        }
    }
    assert_eq!(node.pod_links(), [""; 0]);
}
