//! Objects to store, and assertions on what comes back.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::join_all;
use ipnetwork::IpNetwork;
use serde_json::{Value, json};
use tortie_datastore::model::{Block, Handle, Pool, PoolSpec};
use tortie_datastore::{Change, Detail, Error, Key, Revision, Scope, Store, Write};

/// For calls that should succeed, however busy the machine is.
pub const PATIENT: Duration = Duration::from_secs(60);
/// For calls that should time out.
pub const BRIEF: Duration = Duration::from_secs(2);
/// Too large for a float to hold.
pub const SEQUENCE: u64 = 1_772_618_700_000_000_001;

pub fn cidr(text: &str) -> IpNetwork {
    text.parse().unwrap()
}

pub fn block_key(text: &str) -> Key {
    Key::Block(cidr(text))
}

pub fn affinity_key(node: &str, block: &str) -> Key {
    Key::Affinity { node: node.to_owned(), block: cidr(block) }
}

pub fn handle_key(id: &str) -> Key {
    Key::Handle(id.to_owned())
}

/// A block of four addresses, the first of them taken.
pub fn block(cidr: &str) -> Block {
    serde_json::from_value(json!({
        "cidr": cidr, "affinity": "host:node-a", "affinity_claim_time": "2026-03-04T10:05:00Z",
        "allocations": [0, null, null, null], "unallocated": [1, 2, 3],
        "attributes": [{"handle_id": "pods.c0ffee", "secondary": {"node": "node-a"}}],
        "sequenceNumber": SEQUENCE, "sequenceNumberForAllocation": {"0": SEQUENCE - 2},
    }))
    .unwrap()
}

pub fn handle(count: u64) -> Handle {
    Handle { block: [("10.0.0.0/30".to_owned(), count)].into(), ..Handle::default() }
}

pub fn pool(name: &str) -> Pool {
    Pool::new(name, PoolSpec { cidr: "10.0.0.0/16".to_owned(), ..PoolSpec::default() })
}

pub fn raw_create(key: Key, value: &Value) -> Write {
    Write { key, change: Change::Create(value.to_string().into_bytes()) }
}

pub fn delete(key: Key, revision: Revision) -> Write {
    Write { key, change: Change::Delete(revision) }
}

pub async fn commit_one(store: &Store, write: Write) -> Result<Revision, Error> {
    store.commit(&[write]).await.map(|mut revisions| revisions.remove(0))
}

pub async fn create_handle(store: &Store, id: &str) -> Result<Revision, Error> {
    commit_one(store, Write::create(handle_key(id), &handle(1))).await
}

/// Creates `count` blocks, and returns their keys in order.
pub async fn create_blocks(store: &Store, count: usize) -> Vec<Key> {
    let cidrs: Vec<_> = (0..count).map(|n| format!("10.1.{}.{}/30", n / 64, n % 64 * 4)).collect();
    let writes: Vec<_> = cidrs.iter().map(|cidr| Write::create(block_key(cidr), &block(cidr))).collect();
    for outcome in join_all(writes.chunks(32).map(|batch| store.commit(batch))).await {
        outcome.unwrap();
    }
    writes.into_iter().map(|write| write.key).collect()
}

pub async fn json_at(store: &Store, key: &Key) -> Value {
    serde_json::from_slice(&store.entry(key).await.unwrap().expect("the object").value).unwrap()
}

/// The keys of a list, sorted.
pub async fn keys_in(store: &Store, scope: Scope, detail: Detail) -> Vec<Key> {
    let mut keys: Vec<_> = store.list(scope, detail).await.unwrap().into_iter().map(|entry| entry.key).collect();
    keys.sort();
    keys
}

/// The same for the list that a claim of a block reads.
pub async fn blocks_by_name(store: &Store, seen: Option<&Revision>) -> Vec<Key> {
    let mut keys: Vec<_> = store.block_cidrs(seen).await.unwrap().into_iter().map(Key::Block).collect();
    keys.sort();
    keys
}

/// Adds one to a handle's count by compare-and-swap.
pub async fn increment(store: &Store, key: &Key) {
    loop {
        let mut stored = store.get::<Handle>(key).await.unwrap().unwrap();
        stored.value.block.values_mut().for_each(|count| *count += 1);
        match store.commit(&[stored.update()]).await {
            Err(Error::Conflict(_)) => {}
            outcome => return drop(outcome.unwrap()),
        }
    }
}

/// Reads as a plugin's first round does.
pub async fn read_eight_at_once(store: &Store) {
    let keys: Vec<_> = (0..8).map(|n| handle_key(&format!("absent-{n}"))).collect();
    for outcome in join_all(keys.iter().map(|key| store.entry(key))).await {
        assert_eq!(outcome.unwrap(), None);
    }
}

#[track_caller]
pub fn assert_conflict<T: Debug>(outcome: Result<T, Error>, key: &Key) {
    assert!(matches!(&outcome, Err(Error::Conflict(found)) if found == key), "wanted a conflict on {key}: {outcome:?}");
}

/// Checks an error's variant and wording, and returns its message.
#[track_caller]
pub fn assert_fails<T>(outcome: Result<T, Error>, variant: fn(String) -> Error, phrases: &[&str]) -> String {
    let Err(error) = outcome else { panic!("wanted an error that says {phrases:?}") };
    assert_eq!(std::mem::discriminant(&error), std::mem::discriminant(&variant(String::new())), "{error:?}");
    let message = error.to_string();
    assert!(phrases.iter().all(|phrase| message.contains(phrase)), "wanted {phrases:?} in: {message}");
    message
}

/// How many TCP connections to `server` this thread's host has made, counting those that have just closed.
pub fn connections_to(server: SocketAddr) -> usize {
    let port = format!(":{:04X}", server.port());
    let table = std::fs::read_to_string("/proc/thread-self/net/tcp").unwrap();
    let rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    rows.filter(|row| row[2].ends_with(&port)).map(|row| row[1].to_owned()).collect::<BTreeSet<_>>().len()
}
