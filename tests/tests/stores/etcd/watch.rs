//! Watches through outages, compaction and restores.

use std::fs;

use tortie_datastore::{Entry, Key, Scope, Secret, Store};
use tortie_tests::{Authority, Etcd, EtcdOptions, Fault, Host, Proxy, run, scratch};

use super::{open, settings, with_etcd, with_store};
use crate::fixtures::*;
use crate::watching::{Watcher, churn, follows_every_change};

/// The watch goes through a proxy, and the store does not.
fn with_proxied_watch(test: impl AsyncFnOnce(&Store, &Etcd, &Proxy, &mut Watcher<Key, Entry>) + Send) {
    let host = Host::new("etcd");
    let etcd = Etcd::start(&host);
    let proxy = Proxy::start(&host, etcd.address(0));
    host.block_on(async || {
        let mut watcher = Watcher::new(open(&settings(&[proxy.address()]), BRIEF).watch(Scope::Handles));
        watcher.until_current().await;
        test(&open(&settings(&etcd.endpoints()), PATIENT), &etcd, &proxy, &mut watcher).await;
    });
}

#[test]
fn a_watch_lists_in_pages_and_follows_every_change() {
    with_store(follows_every_change);
}

#[test]
fn a_watch_resumes_after_an_outage_and_lists_again_only_after_compaction() {
    with_proxied_watch(async |store, etcd, proxy, watcher| {
        for (seed, compacts, lists) in [(1, false, 1), (2, false, 1), (3, true, 2), (4, false, 2)] {
            proxy.set(Fault::Refuse);
            watcher.until_stale().await;
            churn(store, seed, 20).await;
            if compacts {
                let latest = create_handle(store, "last").await.unwrap();
                run(etcd.etcdctl().args(["compact", "--physical", &latest.version]));
            }
            proxy.set(Fault::None);
            watcher.catch_up(store, Scope::Handles).await;
            assert_eq!(watcher.lists, lists, "round {seed}");
        }
    });
}

#[test]
fn a_backlog_that_comes_in_fragments_loses_nothing() {
    with_proxied_watch(async |store, _, proxy, watcher| {
        proxy.set(Fault::Refuse);
        watcher.until_stale().await;
        let bulky = serde_json::json!({"filler": "x".repeat(20_000)});
        for batch in 0..5 {
            let writes: Vec<_> = (0..60).map(|n| raw_create(handle_key(&format!("{batch}-{n}")), &bulky)).collect();
            store.commit(&writes).await.unwrap();
        }
        proxy.set(Fault::None);
        watcher.until("the first fragment", |watcher| !watcher.mirror.is_empty()).await;
        proxy.set(Fault::Refuse);
        watcher.until_stale().await;
        proxy.set(Fault::None);
        watcher.catch_up(store, Scope::Handles).await;
    });
}

#[test]
fn a_watch_notices_a_connection_that_has_gone_silent() {
    with_proxied_watch(async |store, _, proxy, watcher| {
        create_handle(store, "before").await.unwrap();
        watcher.catch_up(store, Scope::Handles).await;
        proxy.set(Fault::Silent);
        create_handle(store, "during").await.unwrap();
        watcher.until_stale().await;
        assert!(watcher.complaints[0].contains("no answer"), "{:?}", watcher.complaints);
        proxy.set(Fault::None);
        watcher.catch_up(store, Scope::Handles).await;
    });
}

#[test]
fn a_watch_lists_again_after_a_restore_even_if_the_revision_has_caught_up() {
    with_proxied_watch(async |store, etcd, proxy, watcher| {
        let key = handle_key("counted");
        create_handle(store, "counted").await.unwrap();
        let backup = etcd.backup();
        for writes_since in [0, 20] {
            for _ in 0..5 {
                increment(store, &key).await;
            }
            watcher.catch_up(store, Scope::Handles).await;
            proxy.set(Fault::Refuse);
            watcher.until_stale().await;
            etcd.restore(&backup);
            for n in 0..writes_since {
                etcd.put(&format!("/elsewhere/{n}"), "x");
            }
            proxy.set(Fault::None);
            watcher.catch_up(store, Scope::Handles).await;
        }
    });
}

#[test]
fn a_watch_moves_to_another_member_and_logs_in_there() {
    let host = Host::new("etcd");
    let etcd = Etcd::start_with(&host, EtcdOptions { members: 3, tls: false, password: true });
    let mut settings = settings(&etcd.endpoints());
    settings.user = Some((Etcd::USER.into(), Secret::new(Etcd::PASSWORD)));
    host.block_on(async || {
        let mut watcher = Watcher::new(open(&settings, PATIENT).watch(Scope::Handles));
        let store = open(&settings, PATIENT);
        for member in 0..2 {
            etcd.restart();
            create_handle(&store, &format!("before-{member}")).await.unwrap();
            watcher.catch_up(&store, Scope::Handles).await;
            etcd.stop_member(member);
            etcd.leader();
            etcd.put(&format!("/calico/ipam/v2/handle/after-{member}"), "{}");
            watcher.catch_up(&store, Scope::Handles).await;
        }
        assert_eq!((watcher.lists, watcher.mirror.len()), (1, 4));
    });
}

#[test]
fn a_watch_takes_up_tls_files_that_are_replaced() {
    let (host, dir) = (Host::new("etcd"), scratch("tls"));
    let etcd = Etcd::start_with(&host, EtcdOptions { members: 1, tls: true, password: false });
    let [ca, cert, key] = ["ca", "cert", "key"].map(|name| dir.path().join(name));
    let install = |authority: &Authority| {
        let identity = authority.client(Etcd::USER);
        for (from, to) in [(authority.ca_file(), &ca), (identity.cert_file, &cert), (identity.key_file, &key)] {
            fs::copy(from, to).unwrap();
        }
    };
    install(&Authority::new());
    let mut settings = settings(&etcd.endpoints());
    (settings.ca_file, settings.cert_file, settings.key_file) =
        (Some(ca.clone()), Some(cert.clone()), Some(key.clone()));
    host.block_on(async || {
        let mut watcher = Watcher::new(open(&settings, PATIENT).watch(Scope::Pools));
        watcher.until("a complaint", |watcher| watcher.complaints.iter().any(|text| text.contains("TLS"))).await;
        install(&etcd.tls().authority);
        watcher.until_current().await;
    });
}

#[test]
fn every_nodes_affinities_and_calicos_settings_are_listed() {
    with_etcd(async |store, etcd| {
        let resources = "/calico/resources/v3/projectcalico.org";
        let policy = Key::CalicoNetworkPolicy { namespace: "shop".into(), name: "default.a".into() };
        for (path, scope, key) in [
            (
                "/calico/ipam/v2/host/a/ipv4/block/10.0.0.0-26".to_owned(),
                Scope::AllAffinities,
                affinity_key("a", "10.0.0.0/26"),
            ),
            (format!("{resources}/nodes/a"), Scope::Nodes, Key::Node("a".into())),
            (
                format!("{resources}/felixconfigurations/node.a"),
                Scope::FelixConfigurations,
                Key::FelixConfiguration("node.a".into()),
            ),
            (format!("{resources}/networkpolicies/shop/default.a"), Scope::CalicoNetworkPolicies, policy),
        ] {
            etcd.put(&path, "{}");
            assert_eq!(keys_in(store, scope, tortie_datastore::Detail::Keys).await, [key]);
        }
    });
}
