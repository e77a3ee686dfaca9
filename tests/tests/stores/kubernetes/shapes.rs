//! What we leave on the server for Calico to read, and what we make of what it leaves.

use serde_json::{Value, json};
use tortie_datastore::model::{Affinity, Block, IpamConfig, Node, Pool};
use tortie_datastore::{Detail, Error, Key, Scope, Write};
use tortie_tests::{ApiServer, merged};

use super::{V1, with_server};
use crate::fixtures::*;

/// Calico's hash of `node-a`.
const NODE_HASH: &str = "PY3TQE2E3XMTETLM2MJO3UITKPFB27YUJ4T4E5XGPEJON3SM4QAA";

fn put(server: &ApiServer, kind: &str, plural: &str, object: Value) {
    server.apply(
        &format!("{V1}/{plural}"),
        &merged(&json!({"apiVersion": "crd.projectcalico.org/v1", "kind": kind}), object),
    );
}

fn put_affinity(server: &ApiServer, name: &str, spec: Value) {
    let defaults = json!({"node": "node-a", "cidr": "10.0.0.0/30", "state": "confirmed", "deleted": "false"});
    put(
        server,
        "BlockAffinity",
        "blockaffinities",
        json!({"metadata": {"name": name}, "spec": merged(&defaults, spec)}),
    );
}

fn exists(server: &ApiServer, path: &str) -> bool {
    server.request("GET", path, &Value::Null).0 == 200
}

#[test]
fn objects_have_calicos_names_labels_and_fields() {
    with_server(async |store, server| {
        let empty = json!({"cidr": "fd00:48::/127", "affinity": null, "affinity_claim_time": "2026-03-04T10:05:00Z",
            "allocations": [null, null], "unallocated": [0, 1], "attributes": null, "sequenceNumber": SEQUENCE});
        let writes = [
            raw_create(block_key("fd00:48::/127"), &empty),
            Write::create(affinity_key("node-a", "10.48.3.8/29"), &Affinity::default()),
            Write::create(handle_key("Pods.C0FFEE"), &handle(1)),
            Write::create(Key::IpamConfig, &IpamConfig::default()),
        ];
        store.commit(&writes).await.unwrap();
        let spec = |path: &str| server.get(&format!("{V1}/{path}"))["spec"].take();
        let block = json!({"cidr": "fd00:48::/127", "affinityClaimTime": "2026-03-04T10:05:00Z", "strictAffinity": false,
            "allocations": [null, null], "unallocated": [0, 1], "attributes": [], "sequenceNumber": SEQUENCE});
        assert_eq!(spec("ipamblocks/fd00-48---127"), block);
        let handle = json!({"handleID": "Pods.C0FFEE", "block": {"10.0.0.0/30": 1}, "deleted": false});
        assert_eq!(spec("ipamhandles/pods.c0ffee"), handle);
        assert_eq!(spec("ipamconfigs/default"), json!({"strictAffinity": false, "autoAllocateBlocks": true}));

        let affinity = server.get(&format!("{V1}/blockaffinities/node-a-10-48-3-8-29"));
        let spec =
            json!({"state": "confirmed", "node": "node-a", "type": "host", "cidr": "10.48.3.8/29", "deleted": "false"});
        let labels = json!({"projectcalico.org/affinity-type": "host", "projectcalico.org/ip-version": "4",
            "projectcalico.org/hostname-hash": NODE_HASH});
        assert_eq!((&affinity["spec"], &affinity["metadata"]["labels"]), (&spec, &labels));
    });
}

#[test]
fn a_long_affinity_name_is_shortened_as_calico_does_it() {
    with_server(async |store, server| {
        let key = affinity_key(&"n".repeat(250), "10.0.0.0/30");
        commit_one(store, Write::create(key, &Affinity::default())).await.unwrap();
        assert!(exists(server, &format!("{V1}/blockaffinities/{}-10-0-0-0-30-3f25d78e3f1", "n".repeat(228))));
    });
}

#[test]
fn handles_that_differ_only_in_case_are_never_mistaken_for_each_other() {
    with_server(async |store, _| {
        create_handle(store, "Pods.a").await.unwrap();
        assert_eq!(store.entry(&handle_key("pods.a")).await.unwrap(), None);
        assert_fails(create_handle(store, "pods.a").await, Error::Rejected, &["pods.a", "case"]);
    });
}

#[test]
fn foreign_metadata_and_status_survive_a_rewrite_of_a_block() {
    with_server(async |store, server| {
        let (key, path) = (create_blocks(store, 1).await.remove(0), format!("{V1}/ipamblocks/10-1-0-0-30"));
        let metadata = json!({"labels": {"team": "a"}, "annotations": {"note": "b"}, "finalizers": ["example.com/c"]});
        let mut expected = server.must("PATCH", &path, &json!({"metadata": metadata, "status": {"seen": true}}));

        let mut stored = store.get::<Block>(&key).await.unwrap().unwrap();
        for _ in 0..2 {
            stored.value.sequence_number += 1;
            stored.revision = commit_one(store, stored.update()).await.unwrap();
        }
        let found = server.get(&path);
        server.must("PATCH", &path, &json!({"metadata": {"finalizers": null}}));
        let server_set = json!({"managedFields": null, "generation": found["metadata"]["generation"],
            "resourceVersion": found["metadata"]["resourceVersion"]});
        expected = merged(&expected, json!({"metadata": server_set, "spec": {"sequenceNumber": SEQUENCE + 2}}));
        assert_eq!(found, expected);
    });
}

#[test]
fn a_pool_shows_its_conditions_and_calicos_labels_and_keeps_the_rest() {
    with_server(async |store, server| {
        let (key, path) = (Key::Pool("a".into()), format!("{V1}/ippools/a"));
        let annotations = json!({"projectcalico.org/metadata": r#"{"labels":{"zone":"calico"}}"#, "note": "kept"});
        let metadata = json!({"name": "a", "labels": {"zone": "plain", "team": "a"}, "annotations": annotations});
        put(server, "IPPool", "ippools", json!({"metadata": metadata, "spec": {"cidr": "10.0.0.0/16", "novel": 1}}));
        let status = json!({"conditions": [{"type": "Allocatable", "status": "False"}]});
        server.must("PATCH", &format!("{path}/status"), &json!({"status": status}));

        let mut stored = store.get::<Pool>(&key).await.unwrap().unwrap();
        assert_eq!(json!(stored.value.metadata.labels), json!({"zone": "calico", "team": "a"}));
        assert_eq!(stored.value.other["status"], status);
        stored.value.spec.disabled = true;
        stored.value.metadata.labels = [("zone".to_owned(), "ours".to_owned())].into();
        commit_one(store, stored.update()).await.unwrap();

        assert_eq!(json_at(store, &key).await["metadata"]["labels"], json!({"zone": "ours"}));
        let found = server.get(&path);
        assert_eq!(found["spec"], json!({"cidr": "10.0.0.0/16", "novel": 1, "disabled": true}));
        assert_eq!((&found["status"], &found["metadata"]["annotations"]["note"]), (&status, &json!("kept")));
    });
}

#[test]
fn an_object_flagged_as_deleted_is_gone_and_is_never_revived() {
    with_server(async |store, server| {
        let handles = (Scope::Handles, "ipamhandles/a", json!(true));
        let affinities =
            (Scope::Affinities { node: "node-a".into() }, "blockaffinities/node-a-10-0-0-0-30", json!("true"));
        for (create, (scope, path, flag)) in [
            (Write::create(handle_key("a"), &handle(1)), handles),
            (Write::create(affinity_key("node-a", "10.0.0.0/30"), &Affinity::default()), affinities),
            (
                Write::create(block_key("10.0.0.0/30"), &block("10.0.0.0/30")),
                (Scope::Blocks, "ipamblocks/10-0-0-0-30", json!(true)),
            ),
        ] {
            let (key, path) = (&create.key, format!("{V1}/{path}"));
            let flag = || server.must("PATCH", &path, &json!({"spec": {"deleted": flag}}))["metadata"]["uid"].take();
            let revision = commit_one(store, create.clone()).await.unwrap();
            let first_uid = flag();
            assert_eq!(keys_in(store, scope, Detail::Values).await, []);
            assert_conflict(commit_one(store, delete(key.clone(), revision)).await, key);

            commit_one(store, create.clone()).await.unwrap();
            assert_ne!(flag(), first_uid);
            assert_eq!(store.entry(key).await.unwrap(), None);
            assert!(!exists(server, &path), "{path}");
        }
    });
}

#[test]
fn a_block_that_only_a_finalizer_keeps_is_gone() {
    with_server(async |store, server| {
        let (key, path) = (create_blocks(store, 1).await.remove(0), format!("{V1}/ipamblocks/10-1-0-0-30"));
        server.must("PATCH", &path, &json!({"metadata": {"finalizers": ["example.com/hold"]}}));
        commit_one(store, store.get::<Block>(&key).await.unwrap().unwrap().delete()).await.unwrap();
        let (read, created) =
            (store.entry(&key).await, commit_one(store, Write::create(key, &block("10.1.0.0/30"))).await);
        server.must("PATCH", &path, &json!({"metadata": {"finalizers": null}}));
        assert_eq!(read.unwrap(), None);
        assert_fails(created, Error::Unavailable, &["finalizers", "10-1-0-0-30"]);
    });
}

#[test]
fn an_older_calicos_affinities_are_found_and_labelled_by_their_own_node_alone() {
    with_server(async |store, server| {
        put_affinity(server, "node-a-10-0-0-0-30", json!({}));
        put_affinity(server, "node-a-10-0-0-4-30", json!({"cidr": "10.0.0.4/30"}));
        put_affinity(server, "node-a-10-0-0-8-30", json!({"cidr": "10.0.0.8/30", "type": "virtual"}));
        put_affinity(server, "node-b-10-0-0-12-30", json!({"cidr": "10.0.0.12/30", "node": "node-b"}));
        let list = || store.list(Scope::Affinities { node: "node-a".into() }, Detail::Values);
        let (first, rival) = tokio::join!(list(), list());
        let own = ["10.0.0.0/30", "10.0.0.4/30"].map(|block| affinity_key("node-a", block));
        for entries in [first.as_ref().unwrap(), rival.as_ref().unwrap()] {
            assert_eq!(entries.iter().map(|entry| entry.key.clone()).collect::<Vec<_>>(), own);
        }
        let labelled = server.list(&format!("{V1}/blockaffinities?labelSelector=projectcalico.org/hostname-hash"));
        let hashes: Vec<_> =
            labelled.iter().map(|found| &found["metadata"]["labels"]["projectcalico.org/hostname-hash"]).collect();
        assert_eq!(hashes, [NODE_HASH; 2]);
        commit_one(store, first.unwrap()[0].parse::<Affinity>().unwrap().delete()).await.unwrap();
    });
}

#[test]
fn a_node_has_calicos_labels_overlaid_by_its_own_and_cannot_be_deleted() {
    with_server(async |store, server| {
        let key = Key::Node("node-a".into());
        let put_node = |calico_labels: &str| {
            let annotations = json!({"projectcalico.org/labels": calico_labels});
            let metadata = json!({"name": "node-a", "labels": {"rack": "k8s"}, "annotations": annotations});
            server.apply("/api/v1/nodes", &json!({"metadata": metadata}));
        };
        put_node(r#"{"rack":"calico","row":"7"}"#);
        let node = store.get::<Node>(&key).await.unwrap().unwrap();
        assert_eq!(json!(node.value.metadata.labels), json!({"rack": "k8s", "row": "7"}));
        assert_eq!(node.value.spec.orch_refs[0].node_name, "node-a");
        assert_fails(commit_one(store, node.delete()).await, Error::Rejected, &["node-a"]);
        put_node("rack=1");
        assert!(matches!(store.entry(&key).await, Err(Error::Corrupt { .. })));
    });
}
