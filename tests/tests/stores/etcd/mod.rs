//! etcd's keys, transactions and settings.

mod failover;
mod security;
mod srv;
mod watch;

use std::time::Duration;

use serde_json::json;
use tortie_datastore::etcd::EtcdBackend;
use tortie_datastore::model::Block;
use tortie_datastore::{Detail, Error, EtcdSettings, Key, Scope, Store, Write};
use tortie_tests::{Etcd, Host, run};

use crate::fixtures::*;

fn settings(endpoints: &[impl ToString]) -> EtcdSettings {
    let mut settings = EtcdSettings::default();
    settings.endpoints = endpoints.iter().map(ToString::to_string).collect();
    settings
}

fn open(settings: &EtcdSettings, timeout: Duration) -> Store {
    Store::new(EtcdBackend::new(settings, timeout).unwrap())
}

fn with_etcd(test: impl AsyncFnOnce(&Store, &Etcd) + Send) {
    let host = Host::new("etcd");
    let etcd = Etcd::start(&host);
    host.block_on(async || test(&open(&settings(&etcd.endpoints()), PATIENT), &etcd).await);
}

pub fn with_store(test: impl AsyncFnOnce(&Store) + Send) {
    with_etcd(async |store, _| test(store).await);
}

#[test]
fn keys_are_calicos() {
    with_etcd(async |store, etcd| {
        let (ipam, resources) = ("/calico/ipam/v2", "/calico/resources/v3/projectcalico.org");
        let endpoint = Key::Endpoint { namespace: "shop".into(), name: "a-k8s-web-eth0".into() };
        let (keys, paths): (Vec<_>, Vec<_>) = [
            (block_key("10.48.3.8/29"), format!("{ipam}/assignment/ipv4/block/10.48.3.8-29")),
            (block_key("fd00:48::40/122"), format!("{ipam}/assignment/ipv6/block/fd00:48::40-122")),
            (Key::IpamConfig, format!("{ipam}/config")),
            (handle_key("Pods.c0ffee"), format!("{ipam}/handle/Pods.c0ffee")),
            (affinity_key("node-a", "10.48.3.8/29"), format!("{ipam}/host/node-a/ipv4/block/10.48.3.8-29")),
            (Key::ClusterInformation, format!("{resources}/clusterinformations/default")),
            (Key::Pool("a".into()), format!("{resources}/ippools/a")),
            (Key::Reservation("a".into()), format!("{resources}/ipreservations/a")),
            (Key::Node("a".into()), format!("{resources}/nodes/a")),
            (Key::Profile("a".into()), format!("{resources}/profiles/a")),
            (endpoint.clone(), format!("{resources}/workloadendpoints/shop/a-k8s-web-eth0")),
        ]
        .into_iter()
        .unzip();
        store.commit(&keys.into_iter().map(|key| raw_create(key, &json!({}))).collect::<Vec<_>>()).await.unwrap();
        assert_eq!(etcd.list("/").into_keys().collect::<Vec<_>>(), paths);
        assert_eq!(keys_in(store, Scope::Endpoints, Detail::Keys).await, [endpoint]);
    });
}

#[test]
fn a_commit_that_conflicts_changes_nothing() {
    with_store(async |store| {
        create_handle(store, "b").await.unwrap();
        let writes = ["a", "b"].map(|id| Write::create(handle_key(id), &handle(2)));
        assert_conflict(store.commit(&writes).await, &handle_key("b"));
        assert_eq!(keys_in(store, Scope::Handles, Detail::Keys).await, [handle_key("b")]);
    });
}

#[test]
fn a_list_survives_compaction_between_its_pages() {
    with_etcd(async |store, etcd| {
        let keys = create_blocks(store, 40).await;
        let mut scan = store.scan(Scope::Blocks, Detail::Values);
        let first = scan.next_page().await.unwrap().unwrap();
        let latest = create_handle(store, "later").await.unwrap();
        run(etcd.etcdctl().args(["compact", "--physical", &latest.version]));
        let rest = scan.next_page().await.unwrap().unwrap();
        assert_eq!((first.len(), rest.len()), (32, keys.len() - 32));
    });
}

#[test]
fn a_stray_key_or_a_corrupt_value_does_not_hide_its_neighbours() {
    with_etcd(async |store, etcd| {
        create_blocks(store, 1).await;
        etcd.put("/calico/ipam/v2/assignment/ipv4/block/rubbish", "{}");
        etcd.put("/calico/ipam/v2/assignment/ipv4/block/10.0.0.0-30", "{not json");
        let entries = store.list(Scope::Blocks, Detail::Values).await.unwrap();
        assert_eq!(entries.iter().map(|entry| entry.parse::<Block>().is_ok()).collect::<Vec<_>>(), [false, true]);
    });
}

#[test]
fn a_value_over_the_servers_limit_is_rejected_and_not_retried() {
    with_store(async |store| {
        let write = raw_create(handle_key("big"), &json!({"filler": "x".repeat(1_600_000)}));
        assert_fails(commit_one(store, write).await, Error::Rejected, &["too large"]);
    });
}

#[test]
fn endpoints_work_as_people_type_them() {
    with_etcd(async |_, etcd| {
        let (address, port) = (etcd.address(0), etcd.address(0).port());
        let typed = [format!("{address}"), format!(" HTTP://localhost:{port}/ "), format!("http://me:p@ss@{address}")];
        for endpoint in typed.iter().chain([&format!("[::ffff:127.0.0.1]:{port}")]) {
            read_eight_at_once(&open(&settings(&["", endpoint]), PATIENT)).await;
        }
    });
}

#[test]
fn settings_that_cannot_work_are_refused_before_dialling() {
    let refused = |settings: &EtcdSettings, phrases: &[&str]| {
        assert_fails(EtcdBackend::new(settings, PATIENT), Error::Misconfigured, phrases)
    };
    refused(&settings(&[" "]), &["etcd_endpoints"]);
    for typed in ["::1:2379", "localhost:99999", "unix://etcd:0", "http://localhost:2379/v2", "http://", "a b:2379"] {
        refused(&settings(&[typed]), &[typed, "host:port"]);
    }
    let split_password = refused(&settings(&["http://me:hunter", "two@localhost:2379"]), &["number 1"]);
    assert!(!split_password.contains("hunter"), "{split_password}");

    let mut both = settings(&["localhost:2379"]);
    both.discovery_srv = Some("example.test".into());
    refused(&both, &["etcd_endpoints", "etcd_discovery_srv"]);
    both.endpoints.clear();
    both.discovery_srv = Some("https://example.test".into());
    refused(&both, &["not a domain name"]);
}
