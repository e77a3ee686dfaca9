//! The name that a node books addresses under.

use crate::fixtures::*;

on_each_store!(a_pod_that_kubernetes_has_on_another_node_name_is_refused_with_both);

#[track_caller]
fn name_used(site: &Site, patch: Value) -> Value {
    let address = site
        .node
        .add(&site.ipv4(merged(&json!({"ipam": {"subnet": "10.1.0.0/16"}}), patch)), &site.node.sandbox())
        .ip();
    site.objects().allocations().into_iter().find(|held| held.address == address).unwrap().owner["node"].take()
}

#[test]
fn nodename_beats_the_files_which_beat_hostname_which_beats_the_hosts_name() {
    let site = Site::new(Datastore::Local);
    site.node.enter(|| nix::unistd::sethostname("Rack-7")).unwrap();
    assert_eq!(name_used(&site, json!({})), "rack-7");
    assert_eq!(name_used(&site, json!({"hostname": "old-key"})), "old-key");
    site.node.write("/var/lib/calico/nodename", "calicos-file\n");
    assert_eq!(name_used(&site, json!({"hostname": "old-key"})), "calicos-file");
    site.node.write("/var/lib/tortie/nodename", "\u{feff}our-file\r\n");
    assert_eq!(name_used(&site, json!({})), "our-file");
    assert_eq!(name_used(&site, json!({"type": "calico"})), "calicos-file");
    site.node.write("/run/name", "named-file");
    assert_eq!(name_used(&site, json!({"nodename_file": "/run/name"})), "named-file");
    assert_eq!(name_used(&site, json!({"nodename_file": "/run/name", "nodename": "key"})), "key");
}

#[test]
fn a_missing_name_file_is_awaited_unless_it_is_optional() {
    let site = Site::new(Datastore::Local);
    site.add(&site.ipv4(json!({"nodename_file": "/run/name"})), "web").fails(11, &["/run/name"]);
    site.add(&site.ipv4(json!({"nodename_file_optional": false})), "web").fails(11, &["nodename"]);
    site.assert_clean();
    assert_eq!(name_used(&site, json!({"nodename_file": "/run/name", "nodename_file_optional": true})), "node-a");
}

fn a_pod_that_kubernetes_has_on_another_node_name_is_refused_with_both(store: Datastore) {
    let site = Site::in_kubernetes(store);
    let pod = site.pod_on(&site.node, "web", json!({"spec": {"nodeName": "ip-10-0-0-7.internal"}}));
    let (_, message) = site.node.add(&site.ipv4(json!({"nodename": "ip-10-0-0-7"})), &pod).error();
    assert!(
        message.contains("ip-10-0-0-7.internal") && message.replace("ip-10-0-0-7.internal", "").contains("ip-10-0-0-7"),
        "{message}"
    );
    site.assert_clean();
    assert_eq!(site.objects().list(Kind::Affinity).len(), 0);
}

#[test]
fn on_etcd_the_names_may_differ_where_the_stored_node_links_them() {
    let site = Site::in_kubernetes(Datastore::Etcd);
    site.objects().put(Kind::Node, "short", json!({"orchRefs": [{"orchestrator": "k8s", "nodeName": "node-a"}]}));
    site.add(&site.ipv4(json!({"nodename": "short"})), "web").ok();
    assert_eq!(site.objects().allocations()[0].owner["node"], "short");
}
