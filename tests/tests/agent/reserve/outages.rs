use tortie_tests::*;

use super::*;

fn impatient(site: &Site) -> Value {
    put_pool(site, "10.244.0.0/24");
    site.config(json!({"datastore_timeout_seconds": 1}))
}

on_shared_stores!(known_pods_start_with_every_server_down_and_are_written_afterwards);

fn known_pods_start_with_every_server_down_and_are_written_afterwards(datastore: Datastore) {
    let site = &Site::in_kubernetes(datastore);
    let (node, config) = (&site.node, &merged(&impatient(site), json!({"require_agent": true})));
    let agent = stocked_agent(site, config, &[]);
    let [web, closed, brief] =
        ["web", "closed", "brief"].map(|name| site.pod_on(node, name, json!({"metadata": {"labels": {"app": name}}})));
    let policy = json!({"metadata": {"name": "closed"}, "spec": {"podSelector": {"matchLabels": {"app": "closed"}}}});
    site.api().apply("/apis/networking.k8s.io/v1/namespaces/default/networkpolicies", &policy);
    wait_until_stocked(site, &agent, SIZE / 2 + 3);
    wait_until("the agent to have the policy", || agent.metric("tortie_policy_objects", &["policies"]) == Some(1.0));

    site.api().stop();
    if datastore == Datastore::Etcd {
        site.etcd().stop();
    }
    let addresses = [&web, &closed, &brief].map(|pod| node.add(config, pod).ip());
    assert!(closed.pings(addresses[0]) && !web.pings(addresses[1]), "policy is in force");
    node.del(config, &brief).ok();
    node.add(config, &node.sandbox().named("default", "stranger")).fails(11, &[]);
    assert_eq!(orders(&agent, "unknown_pod"), 1);

    if datastore == Datastore::Etcd {
        site.etcd().restart();
    }
    site.api().restart();
    wait_until_reconciled(site, &[(&web, addresses[0]), (&closed, addresses[1])]);
}

#[test]
fn pods_start_until_the_reserve_is_empty_and_a_del_cancels_the_write() {
    let site = &Site::new(Datastore::Etcd);
    let (node, config) = (&site.node, &impatient(site));
    let agent = stocked_agent(site, config, &[]);
    site.etcd().stop();
    let pods: Vec<Pod> = (0..stock(&agent)).map(|_| node.sandbox()).collect();
    let running: Vec<_> = pods.iter().map(|pod| (pod, node.add(config, pod).ip())).collect();
    node.add(config, &node.sandbox()).fails(11, &["etcd"]);
    node.del(config, &pods[0]).ok();
    wait_until("the write to be cancelled", || grants(node) == pods.len() - 1);

    site.etcd().restart();
    wait_until_reconciled(site, &running[1..]);
    wait_until_written(&agent);
    let etcdctl = |arguments: &str| run(site.etcd().etcdctl().args(arguments.split(' ')));
    let newest =
        serde_json::from_str::<Value>(&etcdctl("get / --write-out=json")).unwrap()["header"]["revision"].as_u64();
    let history: String =
        (1..=newest.unwrap()).map(|it| etcdctl(&format!("get --prefix /calico --rev={it}"))).collect();
    assert!(history.contains(&pods[1].container_id) && !history.contains(&pods[0].container_id));
}

#[test]
fn a_node_that_is_cut_off_stops_before_its_quarantine_could_end() {
    let site = &Site::new(Datastore::Etcd);
    let (node, config) = (&site.node, &impatient(site));
    let agent = stocked_agent(site, config, &[("TORTIE_NODE_QUARANTINE_SECONDS", "6")]);
    site.etcd().stop();
    std::thread::sleep(std::time::Duration::from_secs(3));
    node.add(config, &node.sandbox()).fails(11, &[]);
    assert!(orders(&agent, "closed") == 1 && stock(&agent) > 0);

    site.etcd().restart();
    let served = orders(&agent, "served");
    wait_until("the reserve to open again", || {
        node.add(config, &node.sandbox()).status.success() && orders(&agent, "served") > served
    });
}

#[test]
fn a_restarted_agent_books_what_the_last_one_handed_out_and_returns_only_the_rest() {
    let site = &Site::new(Datastore::Etcd);
    let (node, config) = (&site.node, &impatient(site));
    let agent = stocked_agent(site, config, &[]);
    let old = site.objects().reserved();
    site.etcd().stop();
    let [recorded, unrecorded] = [node.sandbox(), node.sandbox()];
    let addresses = [&recorded, &unrecorded].map(|pod| node.add(config, pod).ip());
    drop(agent);
    node.run(&format!("rm /var/lib/tortie/attachments/*:{}:eth0", unrecorded.container_id));

    site.etcd().restart();
    let _agent = start_agent(site, &[]);
    wait_until("both pods to be booked", || site.objects().booked() == addresses);
    wait_until("the old reserve to go", || site.objects().reserved().iter().all(|it| !old.contains(it)));
    for pod in [&recorded, &unrecorded] {
        node.del(config, pod).ok();
    }
    wait_until_reconciled(site, &[]);
}

#[test]
fn a_node_that_has_etcd_and_has_lost_the_api_server_is_cut_off_too() {
    let site = &Site::in_kubernetes(Datastore::Etcd);
    let (node, config) = (&site.node, &impatient(site));
    let agent = stocked_agent(site, config, &[("TORTIE_NODE_QUARANTINE_SECONDS", "4")]);
    site.api().stop();
    wait_until("the reserve to close", || {
        node.add(config, &node.sandbox().named("default", "stranger")).fails(11, &[]);
        orders(&agent, "closed") > 0
    });
    site.api().restart();
}

#[test]
fn an_agent_does_not_spin_while_it_cannot_free_what_the_last_one_left() {
    let site = &Site::new(Datastore::Etcd);
    drop(stocked_agent(site, &impatient(site), &[]));
    let agent = start_agent(site, &[]);
    wait_until("a new stock", || stock(&agent) > 0);
    site.objects().set_datastore_ready(false);
    let before = bench::cpu_time(&agent);
    std::thread::sleep(std::time::Duration::from_secs(3));
    assert!((bench::cpu_time(&agent) - before).as_secs_f64() < 0.5);
}

#[test]
fn a_del_does_not_wait_for_the_agent_to_release_a_grant_that_has_no_record() {
    let site = &Site::new(Datastore::Etcd);
    let (node, config) = (&site.node, &impatient(site));
    let (agent, pod) = (stocked_agent(site, config, &[]), node.sandbox());
    site.etcd().stop();
    node.add(config, &pod).ok();
    drop(agent);
    node.run(&format!("rm /var/lib/tortie/attachments/* && ip link delete {}", node.pod_links()[0]));
    let _agent = Agent::start(node, site.agent_command(node, &[]));
    wait_until("the release to be queued", || node.records().iter().any(|it| it.contains("releases")));
    let deleted = node.del(config, &pod);
    deleted.ok();
    assert!(deleted.elapsed.as_secs() < 3, "{deleted:?}");
    site.etcd().restart();
    wait_until_reconciled(site, &[]);
}
