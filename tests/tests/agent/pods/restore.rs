use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tortie_tests::*;

use super::{pooled, start_agent, wait_for_event, wait_for_metric, wait_until_booked};

fn endpoints(site: &Site) -> Vec<Value> {
    let essence = |endpoint: Value| json!([endpoint["metadata"]["labels"], endpoint["spec"]]);
    site.objects().list(Kind::Endpoint).into_values().map(essence).collect()
}

/// `gone` is in the backup and has been deleted since; `heir` has its address; `late` is in a block that the backup lacks.
fn live_pods_are_booked_again(site: &Site, lose_endpoints: impl Fn(), has_endpoints: impl Fn() -> bool) {
    let (node, config) = (&site.node, pooled(site));
    let mut agent = start_agent(site, node);
    let [steady, gone, forgotten] = ["steady", "gone", "forgotten"].map(|name| site.pod(name));
    let [steady_address, reused, _] = [&steady, &gone, &forgotten].map(|pod| node.add(&config, pod).ip());
    let backup = site.objects().backup();
    for pod in [&gone, &forgotten] {
        node.del(&config, pod).ok();
    }
    let [heir, late] =
        ["heir", "late"].map(|name| site.pod_on(node, name, json!({"metadata": {"labels": {"app": name}}})));
    let add_at = |pod: &Pod, address: &str| node.call("ADD", &config).pod(pod).cni_arg(&format!("IP={address}")).run();
    let added = [add_at(&heir, &reused.to_string()), add_at(&late, "10.244.0.200")];
    let handles = site.objects().list(Kind::Handle).into_keys().collect::<Vec<String>>();
    let published = (site.datastore == Datastore::Etcd).then(|| endpoints(site));

    // A real restore happens in one step.
    agent.signal(Signal::SIGSTOP);
    site.objects().restore(&backup);
    lose_endpoints();
    assert!(!has_endpoints());
    agent.signal(Signal::SIGCONT);

    wait_until_booked(site, &[steady_address, reused, added[1].ip()]);
    wait_until("the handles to be back", || site.objects().list(Kind::Handle).into_keys().eq(handles.iter().cloned()));
    wait_until("the endpoints to be back", has_endpoints);
    published.inspect(|published| assert_eq!(endpoints(site), *published));
    assert_eq!(site.objects().list(Kind::Affinity).len(), 2);
    wait_for_metric(&agent, "tortie_rebooked_addresses_total", &[], 2);
    wait_for_event(site, "AddressRebooked", reused);
    for (pod, outcome) in [&heir, &late].into_iter().zip(&added) {
        node.check(&config, pod, &outcome.ok()).ok();
        assert!(steady.pings(outcome.ip()));
    }
    drop(agent);
    for pod in [&steady, &heir, &late] {
        node.del(&config, pod).ok();
    }
    site.assert_clean();
}

#[test]
fn live_pods_are_booked_again_on_etcd() {
    let site = Site::in_kubernetes(Datastore::Etcd);
    let lose = || site.etcd().delete_prefix("/calico/resources/v3/projectcalico.org/workloadendpoints/");
    live_pods_are_booked_again(&site, lose, || endpoints(&site).len() == 3);
}

#[test]
fn live_pods_are_booked_again_on_kubernetes() {
    let site = Site::new(Datastore::Kubernetes);
    let path = "/api/v1/namespaces/default/pods/late";
    let get = || site.api().must("GET", path, &Value::Null);
    let lose = || drop(site.api().must("PUT", path, &merged(&get(), json!({"metadata": {"annotations": null}}))));
    live_pods_are_booked_again(&site, lose, || {
        get()["metadata"]["annotations"]["cni.projectcalico.org/podIP"] == "10.244.0.200/32"
    });
}

#[test]
fn a_pod_whose_address_has_gone_to_another_node_is_cut_off_once_the_datastore_is_unlocked() {
    let site = Site::in_kubernetes(Datastore::Etcd);
    let (node, other, config) = (&site.node, site.add_node("node-b"), pooled(&site));
    let (backup, [loser, spared]) = (site.objects().backup(), ["loser", "spared"].map(|name| site.pod(name)));
    let [contested, spared_address] = [&loser, &spared].map(|pod| node.add(&config, pod).ip());
    site.objects().restore(&backup);
    let winner = site.pod_on(&other, "winner", json!({}));
    assert_eq!(other.add(&config, &winner).ip(), contested);

    site.objects().set_datastore_ready(false);
    let variables = [("TORTIE_ROUTING", "false"), ("TORTIE_POLICY", "off")];
    let agent = Agent::start(node, site.agent_command(node, &variables));
    wait_until("the agent to see the lock", || agent.log().contains("reclaiming must wait: the datastore is locked"));
    assert_eq!((site.objects().booked(), node.pod_links().len()), (vec![contested], 2));
    site.objects().set_datastore_ready(true);

    wait_until_booked(&site, &[contested, spared_address]);
    wait_for_event(&site, "AddressConflict", contested);
    assert_eq!(agent.metric("tortie_address_conflicts_total", &[]), Some(1.0));
    assert!(agent.log().contains("default/winner"), "{}", agent.log());
    assert_eq!((loser.links(), node.pod_links().len()), (Vec::new(), 1));
    node.del(&config, &loser).ok();
    let holders: Vec<Value> =
        site.objects().allocations().into_iter().map(|found| found.owner["pod"].clone()).collect();
    assert_eq!(holders, ["winner", "spared"]);
}

#[test]
fn after_etcd_is_restored_to_before_the_first_pod_the_tunnel_takes_no_pods_address() {
    let site = Site::new(Datastore::Etcd);
    let node = &site.node;
    site.objects().put_pool("pool", json!({"cidr": "10.244.0.0/24", "vxlanMode": "Always"}));
    let (backup, config) = (site.etcd().backup(), site.config(json!({})));
    let pods = [node.sandbox(), node.sandbox()];
    let added = pods.each_ref().map(|pod| node.add(&config, pod));
    let agent = site.agent(node, &[]);
    let published = endpoints(&site);

    site.etcd().restore(&backup);
    assert!(pods[0].pings(added[1].ip()));
    wait_for_metric(&agent, "tortie_rebooked_addresses_total", &[], 2);
    wait_until("the tunnel's address and the endpoints", || {
        site.objects().booked().len() == 3 && endpoints(&site) == published
    });
    assert_eq!(site.objects().list(Kind::Profile).len(), 1);
    assert_eq!(agent.metric("tortie_address_conflicts_total", &[]), Some(0.0));
    for (pod, outcome) in pods.iter().zip(&added) {
        node.check(&config, pod, &outcome.ok()).ok();
    }
}
