//! `migrate datastore` with the real plugin and agent, whose configs are never changed.

mod in_flight;
mod kills;
mod refusals;

use std::net::IpAddr;

use serde_json::{Value, json};
use tortie_tests::{Datastore, Kind, Node, Objects, Pod, Site};

use crate::pods::{start_pod, stop_pod};
use crate::running::{Ran, ctl};

const TO_KUBERNETES: &str = "migrate datastore --to kubernetes --yes";
const ROLLBACK: &str = "migrate datastore --rollback --yes";

/// On etcd, with a VXLAN pool.
fn site() -> Site {
    let site = Site::in_kubernetes(Datastore::Etcd);
    site.objects()
        .put_pool("pods", json!({"cidr": "10.244.0.0/16", "blockSize": 28, "vxlanMode": "Always", "future": 1}));
    site
}

fn in_kubernetes(site: &Site) -> Objects<'_> {
    Objects::Kubernetes(site.api())
}

/// Absent until a move has touched the store.
fn is_open(objects: &Objects) -> Option<bool> {
    objects.specs(Kind::ClusterInformation).first().map(|spec| spec["datastoreReady"] == true)
}

fn pod_addresses(objects: &Objects) -> Vec<IpAddr> {
    objects.allocations().into_iter().filter(|it| it.owner["pod"].is_string()).map(|it| it.address).collect()
}

fn migrate(site: &Site, flags: &str) -> Ran {
    ctl(site, &format!("migrate datastore {flags}"))
}

/// Puts etcd in a state that lasts too briefly for a kill to be sure of it.
fn edit_lock_in_etcd(site: &Site, old: &str, new: &str) {
    let (key, information) = site.objects().list(Kind::ClusterInformation).pop_first().unwrap();
    assert!(information.to_string().contains(old), "{information}");
    site.etcd().put(&key, information.to_string().replace(old, new));
}
