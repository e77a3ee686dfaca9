use serde_json::{Value, json};
use tortie_tests::*;

use super::{pooled, start_agent, wait_for_event, wait_for_metric, wait_until_booked};

const RECLAIMED: &str = "tortie_reclaimed_attachments_total";

fn lose_record(node: &Node, pod: &Pod) {
    node.run(&format!("rm /var/lib/tortie/attachments/*:{}:eth0", pod.container_id));
}

fn host_link(result: &Value) -> &str {
    result["interfaces"][0]["name"].as_str().unwrap()
}

fn queued(node: &Node) -> Vec<String> {
    let names = node.records().into_iter().filter_map(|record| Some(record.strip_prefix("releases/")?.to_owned()));
    let mut networks: Vec<String> = names.map(|name| name.split(':').next().unwrap().to_owned()).collect();
    networks.sort();
    networks
}

fn only_what_is_dead_is_reclaimed(datastore: Datastore) {
    let site = Site::in_kubernetes(datastore);
    let (node, config) = (&site.node, pooled(&site));
    let [before_boot, unrecorded_before_boot] = ["a", "b"].map(|name| site.pod(name));
    for pod in [&before_boot, &unrecorded_before_boot] {
        node.add(&config, pod).ok();
    }
    lose_record(node, &unrecorded_before_boot);
    node.reboot();
    let agent = start_agent(&site, node);
    wait_until_booked(&site, &[]);
    wait_for_metric(&agent, RECLAIMED, &[r#"reason="earlier_boot""#], 2);

    let [dead, orphan, down, unrecorded, bridged] = ["c", "d", "e", "f", "g"].map(|name| site.pod(name));
    let added = [&dead, &orphan, &down, &unrecorded].map(|pod| node.add(&config, pod));
    let bridged_address = node.add(&merged(&config, json!({"name": "other", "type": "tortie-ipam"})), &bridged).ip();
    node.run(&format!("ip link set {} down", host_link(&added[2].ok())));
    for pod in [&down, &unrecorded, &bridged, &orphan] {
        lose_record(node, pod);
    }
    orphan.destroy();
    dead.destroy();
    wait_until_booked(&site, &[added[2].ip(), added[3].ip(), bridged_address]);
    for (reason, outcome) in [("dead_sandbox", &added[0]), ("orphan", &added[1])] {
        wait_for_metric(&agent, RECLAIMED, &[&format!("reason={reason:?}")], 1);
        wait_for_event(&site, "AddressReclaimed", outcome.ip());
    }
    assert_eq!(agent.metric(RECLAIMED, &[]), Some(4.0));

    down.destroy();
    unrecorded.destroy();
    wait_until_booked(&site, &[bridged_address]);
    node.del(&merged(&config, json!({"name": "other", "type": "tortie-ipam"})), &bridged).ok();
    wait_until("the queue to empty", || queued(node).is_empty());
    site.assert_clean();
}

#[test]
fn only_what_is_dead_is_reclaimed_on_etcd() {
    only_what_is_dead_is_reclaimed(Datastore::Etcd);
}

#[test]
fn only_what_is_dead_is_reclaimed_on_kubernetes() {
    only_what_is_dead_is_reclaimed(Datastore::Kubernetes);
}

#[test]
fn a_pod_that_calico_added_keeps_its_address_for_as_long_as_it_has_its_link() {
    let site = Site::new(Datastore::Etcd);
    let (node, config) = (&site.node, merged(&pooled(&site), json!({"name": "k8s-pod-network"})));
    let [down, dead] = ["down", "dead"].map(|name| site.pod(name));
    let added = [&down, &dead].map(|pod| node.add(&config, pod));
    node.run(&format!("rm -r /var/lib/tortie; ip link set {} down alias ''", host_link(&added[0].ok())));
    site.objects().edit_block("10.244.0.0/26", |block| {
        for owner in block["attributes"].as_array_mut().unwrap() {
            owner["secondary"].as_object_mut().unwrap().remove("tortie/holder").unwrap();
        }
    });
    dead.destroy();
    let _agent = start_agent(&site, node);
    wait_until_booked(&site, &[added[0].ip()]);
    down.destroy();
    wait_until_booked(&site, &[]);
    wait_until("the queue to empty", || queued(node).is_empty());
    site.assert_clean();
}

#[test]
fn an_add_in_flight_is_left_alone_until_it_is_killed() {
    let site = Site::new(Datastore::Etcd);
    let (node, config) = (&site.node, pooled(&site));
    let (agent, proxy) = (start_agent(&site, node), Proxy::start(site.hub(), site.etcd().address(0)));
    let [dead, slow] = ["dead", "slow"].map(|name| site.pod(name));
    let dead_link = host_link(&node.add(&config, &dead).ok()).to_owned();
    proxy.set(Fault::SwallowRepliesFrom("/ipam/v2/handle/".to_owned()));
    let through_proxy = json!({"etcd_endpoints": proxy.address().to_string(), "datastore_timeout_seconds": 60});
    let mut add = node.call("ADD", &merged(&config, through_proxy)).pod(&slow).spawn();
    wait_until("its booking and its link", || site.objects().booked().len() == 2 && node.pod_links().len() == 2);
    let slow_address = site.objects().booked()[1];
    node.run(&format!("kill -STOP {}", add.id()));
    let slow_link = node.pod_links().into_iter().find(|link| *link != dead_link).unwrap();
    node.run(&format!("ip link del {slow_link}; ip link del {dead_link}"));
    wait_until_booked(&site, &[slow_address]);
    assert_eq!(agent.metric(RECLAIMED, &[]), Some(1.0));

    add.kill().unwrap();
    add.wait().unwrap();
    wait_until_booked(&site, &[]);
    wait_until("the queue to empty", || queued(node).is_empty());
    site.assert_clean();
}

#[test]
fn queued_releases_wait_for_the_datastore_to_return_and_to_be_unlocked() {
    let site = Site::new(Datastore::Etcd);
    let (node, config) = (&site.node, pooled(&site));
    let agent = start_agent(&site, node);
    let [deleted, unrecorded, dead] = ["a", "b", "c"].map(|name| site.pod(name));
    let addresses = [&deleted, &unrecorded, &dead].map(|pod| node.add(&config, pod).ip());

    site.etcd().stop();
    lose_record(node, &unrecorded);
    at_once(&[&deleted, &unrecorded], |pod| node.del(&config, pod).ok());
    assert_eq!(queued(node).len(), 2);
    site.etcd().restart();
    wait_until_booked(&site, &addresses[2..]);
    wait_for_metric(&agent, RECLAIMED, &[r#"reason="queued_release""#], 2);

    wait_for_metric(&agent, "tortie_queued_releases", &[], 0);
    site.objects().set_datastore_ready(false);
    dead.destroy();
    wait_for_metric(&agent, "tortie_queued_releases", &[], 1);
    wait_until("the agent to see the lock", || agent.log().contains("reclaiming must wait: the datastore is locked"));
    assert_eq!(site.objects().booked(), addresses[2..]);
    site.objects().set_datastore_ready(true);
    wait_until("the queue to empty", || queued(node).is_empty());
    site.assert_clean();
}

#[test]
fn a_record_is_settled_only_against_its_own_datastore() {
    let site = Site::new(Datastore::Etcd);
    let (node, config) = (&site.node, pooled(&site));
    let (other_etcd, alias) = (Etcd::start(site.hub()), Proxy::start(site.hub(), site.etcd().address(0)));
    let network = |name: &str, subnet: &str, store: Value| {
        merged(&merged(&config, store), json!({"name": name, "ipam": {"subnet": subnet}}))
    };
    let foreign = [
        network("elsewhere", "10.1.0.0/24", other_etcd.config()),
        network("local", "10.2.0.0/24", json!({"datastore_type": "local"})),
        network("outsourced", "10.3.0.0/24", json!({"ipam": {"type": "host-local"}})),
    ];
    let aliased = merged(&config, json!({"etcd_endpoints": alias.address().to_string()}));
    let agent = start_agent(&site, node);
    let pods = [&foreign[0], &foreign[1], &foreign[2], &aliased].map(|config| {
        let pod = node.sandbox();
        node.add(config, &pod).ok();
        pod
    });
    wait_for_metric(&agent, "tortie_attachments", &[], 4);
    pods.iter().for_each(Pod::destroy);
    wait_for_metric(&agent, RECLAIMED, &[], 4);
    wait_until_booked(&site, &[]);
    wait_for_metric(&agent, "tortie_queued_releases", &[], 3);
    assert_eq!(queued(node), ["elsewhere", "local", "outsourced"]);
    assert_eq!(agent.metric("tortie_rebooked_addresses_total", &[]), Some(0.0));

    for config in &foreign {
        node.del(config, &node.sandbox()).ok();
    }
    site.assert_clean();
    Objects::Etcd(&other_etcd).assert_nothing_booked();
}
