//! DEL always finishes, and removes only what is its own.

use crate::fixtures::*;

on_each_store!(
    del_succeeds_when_repeated_and_whatever_has_gone,
    a_late_del_of_the_old_sandbox_spares_the_new_one,
    del_of_one_interface_leaves_the_other_booked,
);

fn del_succeeds_when_repeated_and_whatever_has_gone(store: Datastore) {
    let site = Site::in_kubernetes(store);
    let (node, objects) = (&site.node, site.objects());
    let config = site.dual_stack(json!({"nodename_file": "/run/name"}));
    let losses: [&dyn Fn(&Pod); 6] = [
        &|_| {},
        &Pod::destroy,
        &|pod| drop(pod.sh("ip link delete eth0")),
        &|_| drop(site.api().must("DELETE", "/api/v1/namespaces/default/pods/web?gracePeriodSeconds=0", &Value::Null)),
        &|_| drop(node.run("rm /run/name")),
        &|_| {
            if store != Datastore::Kubernetes {
                objects.delete(Kind::Endpoint, "default/node--a-k8s-web-eth0");
            }
        },
    ];
    for lose in losses {
        node.write("/run/name", "node-a");
        let pod = site.pod("web");
        node.add(&config, &pod).ok();
        lose(&pod);
        node.del(&config, &pod).ok();
        site.assert_clean();
        node.del(&config, &pod).ok();
    }
}

#[test]
fn del_needs_neither_the_netns_path_nor_the_pods_name() {
    let site = Site::new(Datastore::Etcd);
    let (config, pod) = (site.ipv4(json!({})), site.pod("web"));
    site.node.add(&config, &pod).ok();
    site.node.call("DEL", &config).pod(&pod).without("CNI_NETNS").without("CNI_ARGS").run().ok();
    site.assert_clean();
}

#[test]
fn del_of_a_container_that_was_never_added_succeeds() {
    let site = Site::new(Datastore::Local);
    site.node.del(&site.ipv4(json!({})), &site.pod("web")).ok();
    site.assert_clean();
}

fn a_late_del_of_the_old_sandbox_spares_the_new_one(store: Datastore) {
    let site = Site::in_kubernetes(store);
    let (node, config) = (&site.node, site.ipv4(json!({})));
    let (old, new) = (site.pod("web-0"), site.pod("web-0"));
    node.add(&config, &old).ok();
    let added = node.add(&config, &new);
    node.del(&config, &old).ok();

    node.check(&config, &new, &added.ok()).ok();
    assert!(node.pings(added.ip()));
    assert_eq!(site.objects().booked(), added.ips());
    let address = format!("{}/32", added.ip());
    assert_eq!(
        site.annotations("web-0"),
        json!({"podIP": address, "podIPs": address, "containerID": new.container_id})
    );
    if store != Datastore::Kubernetes {
        assert_eq!(site.objects().specs(Kind::Endpoint)[0]["containerID"], new.container_id);
    }
    node.del(&config, &new).ok();
    site.assert_clean();
}

fn del_of_one_interface_leaves_the_other_booked(store: Datastore) {
    let site = Site::in_kubernetes(store);
    let (node, config, eth0) = (&site.node, site.ipv4(json!({})), site.pod("web"));
    let eth1 = eth0.interface("eth1");
    let added = node.add(&config, &eth0);
    node.add(&config, &eth1).ok();
    for _ in 0..2 {
        node.del(&config, &eth1).ok();
        assert_eq!(site.objects().booked(), added.ips());
    }
    assert_eq!(site.annotations("web")["podIP"], format!("{}/32", added.ip()));
    node.check(&config, &eth0, &added.ok()).ok();
    node.del(&config, &eth0).ok();
    site.assert_clean();
}

#[test]
fn a_pod_added_at_0_3_1_is_deleted_with_a_1_0_0_config_for_another_subnet() {
    let site = Site::new(Datastore::Local);
    let pod = site.pod("web");
    let old_result = site.node.add(&site.ipv4(json!({"cniVersion": "0.3.1"})), &pod).ok();
    let newer = json!({"cniVersion": "1.0.0", "prevResult": old_result, "ipam": {"subnet": "10.9.0.0/24"}});
    site.node.del(&site.ipv4(newer), &pod).ok();
    site.assert_clean();
}

#[test]
fn del_of_a_pod_that_another_plugin_added_succeeds_and_spares_ours() {
    let site = Site::new(Datastore::Local);
    let (config, theirs) = (site.ipv4(json!({})), site.pod("theirs"));
    let ptp = json!({"cniVersion": "0.3.1", "name": "pods", "type": "ptp", "ipam": {"type": "host-local", "subnet": "10.9.0.0/24"}});
    let their_result = site.node.add(&ptp, &theirs).ok();
    let ours = site.add(&config, "ours").ip();
    site.node.del(&merged(&config, json!({"prevResult": their_result})), &theirs).ok();
    assert_eq!(site.objects().booked(), [ours]);
    assert!(site.node.pings(ours));
}

#[test]
fn del_leaves_alone_a_netns_that_another_container_now_has() {
    let site = Site::new(Datastore::Local);
    let (config, new) = (site.ipv4(json!({})), site.node.sandbox());
    let old = new.with_id("old");
    site.node.add(&config, &old).ok();
    site.node.del(&config, &old).ok();
    let address = site.node.add(&config, &new).ip();
    site.node.del(&config, &old).ok();
    assert!(site.node.pings(address));
}

#[test]
fn del_frees_the_address_after_the_state_folder_was_lost() {
    let site = Site::new(Datastore::Etcd);
    let (config, pod) = (site.dual_stack(json!({})), site.pod("web"));
    site.node.add(&config, &pod).ok();
    site.node.run("rm -r /var/lib/tortie");
    site.node.del(&config, &pod).ok();
    site.assert_clean();
}

#[test]
fn the_del_after_a_failed_add_on_a_second_network_leaves_the_first_ones_endpoint() {
    let site = Site::new(Datastore::Local);
    let (pod, other) = (site.pod("web"), site.ipv4(json!({"name": "other"})));
    let address = site.node.add(&site.ipv4(json!({})), &pod).ip();
    site.node.add(&other, &pod).fails(100, &["eth0"]);
    site.node.del(&other, &pod).ok();
    assert_eq!(site.objects().specs(Kind::Endpoint).len(), 1);
    assert!(site.node.pings(address));
}
