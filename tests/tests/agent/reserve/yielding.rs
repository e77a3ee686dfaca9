//! A reserve is in nobody's way.

use std::collections::BTreeSet;

use tortie_tests::bench::tortiectl;
use tortie_tests::*;

use super::*;

on_shared_stores!(another_node_can_have_every_address_of_the_pool, a_deleted_nodes_reserve_is_reclaimed);

fn another_node_can_have_every_address_of_the_pool(datastore: Datastore) {
    let site = &Site::new(datastore);
    put_pool(site, "10.244.0.0/27");
    let config = &site.config(json!({"policy": null}));
    let (agent, first, other) = (start_agent(site, &[]), site.node.sandbox(), site.add_node("node-b"));
    let mut addresses = BTreeSet::from([site.node.add(config, &first).ip()]);
    wait_until_stocked(site, &agent, 1);
    addresses.extend((1..32).map(|_| other.add(config, &other.sandbox()).ip()));
    assert_eq!((addresses.len(), reserved(site)), (32, Vec::new()));
}

#[test]
fn a_pod_that_names_an_address_of_another_nodes_reserve_gets_it() {
    let site = &Site::new(Datastore::Etcd);
    put_pool(site, "10.244.0.0/24");
    let (config, other) = (&site.config(json!({})), site.add_node("node-b"));
    let (_agent, wanted) = (stocked_agent(site, config, &[]), reserved(site)[0]);
    assert_eq!(other.call("ADD", config).pod(&other.sandbox()).cni_arg(&format!("IP={wanted}")).run().ip(), wanted);
    assert_ne!(site.node.add(config, &site.node.sandbox()).ip(), wanted);
}

#[test]
fn the_plugin_frees_a_killed_agents_reserve_but_not_what_that_had_handed_out() {
    let site = &Site::new(Datastore::Etcd);
    put_pool(site, "10.244.0.0/24");
    let (node, config) = (&site.node, &site.config(json!({})));
    let agent = stocked_agent(site, config, &[]);
    site.etcd().stop();
    let given = node.add(config, &node.sandbox()).ip();
    drop(agent);
    site.etcd().restart();
    let wanted = reserved(site).into_iter().find(|it| *it != given).unwrap();
    assert_eq!(node.call("ADD", config).pod(&node.sandbox()).cni_arg(&format!("IP={wanted}")).run().ip(), wanted);
    assert_eq!(reserved(site), [given]);

    let release = Call::bare(node, binary("tortiectl")).env("ETCD_ENDPOINTS", site.etcd().endpoints().join(","));
    let refused = ["ipam", "release", "--yes", &given.to_string()].into_iter().fold(release, Call::arg).run();
    assert!(!refused.status.success() && refused.stderr.contains("has its link up"), "{refused:?}");
    assert_eq!(reserved(site), [given]);
}

#[test]
fn a_stopped_agent_gives_back_what_the_last_one_left_too() {
    let site = &Site::new(Datastore::Etcd);
    put_pool(site, "10.244.0.0/24");
    drop(stocked_agent(site, &site.config(json!({})), &[]));
    let mut agent = start_agent(site, &[]);
    agent.signal(nix::sys::signal::Signal::SIGTERM);
    wait_until("the agent to stop", || agent.exit_status().is_some());
    assert_eq!(reserved(site), Vec::<IpAddr>::new());
}

#[test]
fn after_a_reboot_the_plugin_frees_the_reserve_with_no_agent() {
    let site = &Site::new(Datastore::Etcd);
    put_pool(site, "10.244.0.0/24");
    let (node, config) = (&site.node, &site.config(json!({})));
    drop(stocked_agent(site, config, &[]));
    node.reboot();
    node.add(config, &node.sandbox()).ok();
    assert_eq!(reserved(site), Vec::<IpAddr>::new());
}

#[test]
fn an_address_that_is_released_just_after_a_pod_got_it_is_booked_again() {
    let site = &Site::new(Datastore::Etcd);
    put_pool(site, "10.244.0.0/24");
    let (node, config) = (&site.node, &site.config(json!({})));
    let (agent, pod) = (stocked_agent(site, config, &[]), node.sandbox());
    site.etcd().stop();
    let given = node.add(config, &pod).ip();
    drop(agent);
    site.etcd().restart();
    assert!(tortiectl(site, &format!("ipam release {given} --yes")).run().status.success());
    assert!(!reserved(site).contains(&given));
    let _agent = start_agent(site, &[]);
    wait_until_reconciled(site, &[(&pod, given)]);
}

#[test]
fn an_operator_can_see_a_reserve_release_from_it_and_delete_its_pool() {
    let site = &Site::new(Datastore::Etcd);
    put_pool(site, "10.244.0.0/24");
    let config = &site.config(json!({}));
    let agent = stocked_agent(site, config, &[]);
    let (held, next) = (stock(&agent), reserved(site)[0]);
    let ctl = |arguments: &str| {
        let outcome = tortiectl(site, arguments).run();
        assert!(outcome.status.success(), "{arguments}: {outcome:?}");
        outcome.stdout
    };
    assert!(ctl(&format!("ipam who {next}")).contains("the reserve on node-a"));
    ctl("ipam check --settle 0");
    ctl(&format!("ipam release {next} --yes"));
    wait_until("the address to leave the reserve", || stock(&agent) != held && reserved(site).len() == stock(&agent));
    let pod = site.node.sandbox();
    let address = site.node.add(config, &pod).ip();
    wait_until_reconciled(site, &[(&pod, address)]);
    assert_eq!(agent.metric("tortie_rebooked_addresses_total", &[]), Some(0.0));

    site.node.del(config, &pod).ok();
    wait_until_reconciled(site, &[]);
    ctl("pool delete pool --yes");
    assert_eq!(reserved(site), Vec::<IpAddr>::new());
}

fn a_deleted_nodes_reserve_is_reclaimed(datastore: Datastore) {
    let site = &Site::in_kubernetes(datastore);
    put_pool(site, "10.244.0.0/24");
    let _leader =
        site.agent(&site.add_node("node-b"), &[("TORTIE_NODE_QUARANTINE_SECONDS", "1"), ("TORTIE_RESERVE", "0")]);
    drop(stocked_agent(site, &site.config(json!({})), &[]));
    site.api().must("DELETE", "/api/v1/nodes/node-a", &Value::Null);
    wait_until("all of it to be freed", || {
        [Kind::Block, Kind::Handle].iter().all(|it| site.objects().list(*it).is_empty())
    });
}
