//! STATUS says whether an ADD could succeed.

use crate::fixtures::*;

on_each_store!(status_follows_the_pools_and_the_datastores_lock);

fn status_follows_the_pools_and_the_datastores_lock(store: Datastore) {
    let site = Site::new(store);
    let (node, config) = (&site.node, site.config(json!({"datastore_timeout_seconds": 3})));
    node.status(&config).fails(50, &["pool"]);
    site.objects().put_pool("tiny", json!({"cidr": "10.1.0.0/31", "blockSize": 31}));
    assert_eq!(node.status(&config).ok(), Value::Null);
    assert_eq!(site.objects().list(Kind::Block).len(), 0);

    let pod = site.pod("a");
    node.add(&config, &pod).ok();
    site.add(&config, "b").ok();
    node.status(&config).fails(50, &["tiny"]);
    node.del(&config, &pod).ok();
    node.status(&config).ok();

    site.objects().set_datastore_ready(false);
    node.status(&config).fails(50, &["datastoreReady"]);
}

#[test]
fn status_is_50_while_a_required_file_is_missing() {
    let site = Site::new(Datastore::Local);
    for (patch, path, content) in [
        (json!({"require_mtu_file": true}), "/var/lib/tortie/mtu", "1400"),
        (json!({"nodename_file": "/run/name"}), "/run/name", "node-a"),
    ] {
        let config = site.ipv4(patch);
        site.node.status(&config).fails(50, &[path]);
        site.node.write(path, content);
        site.node.status(&config).ok();
    }
}

#[test]
fn a_pool_full_of_the_last_boots_pods_does_not_keep_the_node_unready() {
    let site = Site::new(Datastore::Local);
    site.objects().put_pool("tiny", json!({"cidr": "10.1.0.0/32", "blockSize": 32}));
    let config = site.config(json!({}));
    site.add(&config, "a").ok();
    site.node.reboot();
    site.node.status(&config).ok();
    site.add(&config, "b").ok();
}

#[test]
fn status_is_50_for_a_config_that_every_add_would_fail_on() {
    let site = Site::new(Datastore::Local);
    for (patch, cause) in [
        (json!({"ipam": {"resolvConf": "/run/missing"}}), "/run/missing"),
        (json!({"mtu": 1200}), "1280"),
        (json!({"policy": {"type": "k8s"}}), "kubeconfig"),
    ] {
        site.node.status(&site.dual_stack(patch)).fails(50, &[cause]);
    }
}
