//! What every backend promises. Each test here runs on all three.

use futures_util::future::join_all;
use serde_json::json;
use tortie_datastore::model::{Affinity, AffinityState, Block, ClusterInformation, Handle, IpamConfig, Pool};
use tortie_datastore::{Detail, Error, Key, Scope, Store, Write};

use crate::fixtures::*;

macro_rules! on_each_store {
    ($($test:ident),* $(,)?) => {
        on_each_store!(@on local: $($test)*);
        on_each_store!(@on etcd: $($test)*);
        on_each_store!(@on kubernetes: $($test)*);
    };
    (@on $store:ident: $($test:ident)*) => {
        mod $store {
            $(#[test]
            fn $test() {
                crate::$store::with_store(super::$test);
            })*
        }
    };
}

on_each_store!(
    an_empty_store_has_no_objects,
    each_kind_reads_back_as_it_was_written,
    a_write_needs_the_current_revision,
    a_missing_object_cannot_be_updated_or_deleted,
    a_commit_stops_at_its_first_conflict_and_names_it,
    an_oversized_or_repetitive_commit_is_refused_whole,
    unknown_fields_survive_a_rewrite,
    a_revision_from_any_list_can_be_written_to,
    a_node_lists_only_its_own_affinities,
    names_of_any_text_stay_apart,
    a_long_list_has_each_lasting_object_once,
    racing_writers_lose_no_update,
);

async fn an_empty_store_has_no_objects(store: &Store) {
    let endpoint = Key::Endpoint { namespace: "shop".into(), name: "web".into() };
    let named = [Key::Pool, Key::Reservation, Key::Node, Key::Profile, Key::Handle].map(|key| key("absent".into()));
    let others = [Key::ClusterInformation, Key::IpamConfig, block_key("fd00::/126"), affinity_key("a", "10.0.0.0/30")];
    for key in named.iter().chain(&others).chain([&endpoint]) {
        assert_eq!(store.entry(key).await.unwrap(), None, "{key}");
    }
    let affinities = Scope::Affinities { node: "a".into() };
    for scope in [Scope::Pools, Scope::Reservations, Scope::Blocks, Scope::Handles, Scope::Endpoints, affinities] {
        for detail in [Detail::Keys, Detail::Values] {
            assert_eq!(keys_in(store, scope.clone(), detail).await, [], "{scope:?}");
        }
    }
    assert_eq!(blocks_by_name(store, None).await, []);
}

pub async fn each_kind_reads_back_as_it_was_written(store: &Store) {
    let unowned = Block { affinity: None, affinity_claim_time: None, ..block("fd00:48::/126") };
    for block in [block("10.0.0.0/30"), block("fd00:48::40/126"), unowned] {
        let key = Key::Block(block.cidr);
        let revision = commit_one(store, Write::create(key.clone(), &block)).await.unwrap();
        let stored = store.get::<Block>(&key).await.unwrap().unwrap();
        assert_eq!((stored.value, stored.revision), (block, revision));
    }
    let blocks = ["10.0.0.0/30", "fd00:48::/126", "fd00:48::40/126"].map(block_key);
    assert_eq!(keys_in(store, Scope::Blocks, Detail::Keys).await, blocks);
    assert_eq!(blocks_by_name(store, None).await, blocks);

    let (owned, held) = (affinity_key("node-a", "10.0.0.0/30"), handle_key("Pods.C0FFEE"));
    let affinity = Affinity { state: AffinityState::PendingDeletion, ..Affinity::default() };
    let config = IpamConfig { strict_affinity: true, max_blocks_per_host: 3, ..IpamConfig::default() };
    let mut locked = ClusterInformation::new("default", Default::default());
    locked.spec.datastore_ready = Some(false);
    let writes = [
        Write::create(owned.clone(), &affinity),
        Write::create(held.clone(), &handle(2)),
        Write::create(Key::IpamConfig, &config),
        Write::create(Key::ClusterInformation, &locked),
        Write::create(Key::Pool("a".into()), &pool("a")),
    ];
    assert_eq!(store.commit(&writes).await.unwrap().len(), writes.len());
    assert_eq!(store.get::<Affinity>(&owned).await.unwrap().unwrap().value, affinity);
    assert_eq!(store.get::<Handle>(&held).await.unwrap().unwrap().value, handle(2));
    assert_eq!(store.get::<IpamConfig>(&Key::IpamConfig).await.unwrap().unwrap().value, config);
    assert_eq!(json_at(store, &Key::ClusterInformation).await["spec"], json!({"datastoreReady": false}));
    let listed = store.list(Scope::Pools, Detail::Values).await.unwrap().remove(0).parse::<Pool>().unwrap().value;
    assert_eq!((listed.kind.as_str(), listed.api_version.as_str()), ("IPPool", "projectcalico.org/v3"));
    assert_eq!((listed.metadata.name.as_str(), listed.spec.cidr.as_str()), ("a", "10.0.0.0/16"));
}

async fn a_write_needs_the_current_revision(store: &Store) {
    let key = handle_key("pods.a");
    let first = create_handle(store, "pods.a").await.unwrap();
    assert_conflict(create_handle(store, "pods.a").await, &key);

    let second = commit_one(store, Write::replace(key.clone(), &handle(2), Some(first.clone()))).await.unwrap();
    assert_conflict(commit_one(store, Write::replace(key.clone(), &handle(3), Some(first.clone()))).await, &key);
    assert_conflict(commit_one(store, delete(key.clone(), first)).await, &key);
    assert_eq!(store.get::<Handle>(&key).await.unwrap().unwrap().value, handle(2));

    commit_one(store, delete(key.clone(), second)).await.unwrap();
    assert_eq!(store.entry(&key).await.unwrap(), None);
}

async fn a_missing_object_cannot_be_updated_or_deleted(store: &Store) {
    let key = handle_key("pods.a");
    let old = create_handle(store, "pods.a").await.unwrap();
    commit_one(store, delete(key.clone(), old.clone())).await.unwrap();
    for successor in [None, Some(handle(7))] {
        if let Some(successor) = &successor {
            commit_one(store, Write::create(key.clone(), successor)).await.unwrap();
        }
        assert_conflict(commit_one(store, Write::replace(key.clone(), &handle(2), Some(old.clone()))).await, &key);
        assert_conflict(commit_one(store, delete(key.clone(), old.clone())).await, &key);
        assert_eq!(store.get::<Handle>(&key).await.unwrap().map(|stored| stored.value), successor);
    }
}

async fn a_commit_stops_at_its_first_conflict_and_names_it(store: &Store) {
    create_handle(store, "b").await.unwrap();
    create_handle(store, "d").await.unwrap();
    let writes = ["a", "b", "c", "d"].map(|id| Write::create(handle_key(id), &handle(2)));
    assert_conflict(store.commit(&writes).await, &handle_key("b"));
    assert_eq!(store.entry(&handle_key("c")).await.unwrap(), None);
    assert_eq!(store.get::<Handle>(&handle_key("b")).await.unwrap().unwrap().value, handle(1));
}

async fn an_oversized_or_repetitive_commit_is_refused_whole(store: &Store) {
    let create = |n: usize| Write::create(handle_key(&format!("h{n}")), &handle(1));
    let writes: Vec<_> = (0..=Store::MAX_WRITES).map(create).collect();
    assert_fails(store.commit(&writes).await, Error::Rejected, &["at most"]);
    assert_fails(store.commit(&[create(1), create(1)]).await, Error::Rejected, &["h1", "twice"]);
    assert_eq!(keys_in(store, Scope::Handles, Detail::Keys).await, []);
    assert_eq!(store.commit(&writes[1..]).await.unwrap().len(), Store::MAX_WRITES);
}

async fn unknown_fields_survive_a_rewrite(store: &Store) {
    let key = block_key("10.0.0.0/30");
    let mut written = json!(block("10.0.0.0/30"));
    written["fromTheFuture"] = json!({"deep": [SEQUENCE, "two"]});
    written["attributes"][0]["releasedAt"] = json!("2027-01-01T00:00:00Z");
    commit_one(store, raw_create(key.clone(), &written)).await.unwrap();

    let mut stored = store.get::<Block>(&key).await.unwrap().unwrap();
    stored.value.sequence_number += 2;
    commit_one(store, stored.update()).await.unwrap();
    written["sequenceNumber"] = json!(SEQUENCE + 2);
    assert_eq!(json_at(store, &key).await, written);
}

async fn a_revision_from_any_list_can_be_written_to(store: &Store) {
    let key = create_blocks(store, 1).await.remove(0);
    for (sequence_number, detail) in [(1, Detail::Keys), (2, Detail::Values)] {
        let listed = store.list(Scope::Blocks, detail).await.unwrap().remove(0);
        assert_eq!(listed.value.is_empty(), detail == Detail::Keys);
        let update =
            Write::replace(key.clone(), &Block { sequence_number, ..block("10.1.0.0/30") }, Some(listed.revision));
        commit_one(store, update.clone()).await.unwrap();
        assert_conflict(commit_one(store, update).await, &key);
    }
    let listed = store.list(Scope::Blocks, Detail::Keys).await.unwrap().remove(0);
    commit_one(store, delete(key.clone(), listed.revision)).await.unwrap();
    assert_eq!(store.entry(&key).await.unwrap(), None);
}

async fn a_node_lists_only_its_own_affinities(store: &Store) {
    let (long, longer) = ("n".repeat(252), "n".repeat(253));
    let nodes = ["node", "node-1", "node/ipv4", "node%2Fipv4", "NODE_1", "..", &long, &longer];
    let keys_of = |node| ["10.0.0.0/30", "fd00::/126"].map(|block| affinity_key(node, block));
    for node in nodes {
        store.commit(&keys_of(node).map(|key| Write::create(key, &Affinity::default()))).await.unwrap();
    }
    for node in nodes {
        for detail in [Detail::Keys, Detail::Values] {
            assert_eq!(keys_in(store, Scope::Affinities { node: node.into() }, detail).await, keys_of(node));
        }
    }
}

async fn names_of_any_text_stay_apart(store: &Store) {
    let (long, longer, wide) = ("x".repeat(240), "x".repeat(1000), "é.".repeat(200));
    let mut ids = vec!["", ".", "..", "../config", "a/b", "a%2Fb", "a_b", "a-b", "A_B", "a b?c#d", "%", "%+", "a\nb\0"];
    ids.extend(["a~", ".hidden", "-a", "网络.c0ffee", &long, &longer, &wide]);
    for (count, id) in (1..).zip(&ids) {
        commit_one(store, Write::create(handle_key(id), &handle(count))).await.unwrap();
    }
    let mut keys: Vec<_> = ids.iter().map(|id| handle_key(id)).collect();
    keys.sort();
    assert_eq!(keys_in(store, Scope::Handles, Detail::Keys).await, keys);
    for (count, id) in (1..).zip(&ids) {
        let stored = store.get::<Handle>(&handle_key(id)).await.unwrap().unwrap();
        assert_eq!(stored.value, handle(count), "{id:?}");
        commit_one(store, stored.delete()).await.unwrap();
    }
    assert_eq!(keys_in(store, Scope::Handles, Detail::Values).await, []);
}

async fn a_long_list_has_each_lasting_object_once(store: &Store) {
    let mut keys = create_blocks(store, 520).await;
    assert_eq!(keys_in(store, Scope::Blocks, Detail::Keys).await, keys);
    assert_eq!(blocks_by_name(store, None).await, keys);
    let latest = commit_one(store, Write::create(block_key("10.2.0.0/30"), &block("10.2.0.0/30"))).await.unwrap();
    keys.push(block_key("10.2.0.0/30"));
    assert_eq!(blocks_by_name(store, Some(&latest)).await, keys);

    let mut scan = store.scan(Scope::Blocks, Detail::Values);
    let mut seen = Vec::new();
    while let Some(page) = scan.next_page().await.unwrap() {
        assert!(page.len() <= 32);
        // The next page starts from this object, and must not depend on its still being there.
        if let Some(last) = page.last() {
            commit_one(store, last.parse::<Block>().unwrap().delete()).await.unwrap();
        }
        seen.extend(page.into_iter().map(|entry| entry.key));
    }
    seen.sort();
    assert_eq!(seen, keys);
}

async fn racing_writers_lose_no_update(store: &Store) {
    let created = join_all((0..8).map(|_| create_handle(store, "counter"))).await;
    assert_eq!(created.iter().filter(|outcome| outcome.is_ok()).count(), 1, "{created:?}");
    let key = handle_key("counter");
    join_all((0..12).map(|_| increment(store, &key))).await;
    assert_eq!(store.get::<Handle>(&key).await.unwrap().unwrap().value, handle(13));
}
