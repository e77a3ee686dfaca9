//! A watch, with its mirror and a record of its turning points.

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tortie_datastore::{Detail, Entry, Event, Key, Mirror, Scope, Store, Write};

use crate::fixtures::*;

pub struct Watcher<K, V> {
    events: BoxStream<'static, Event<K, V>>,
    pub mirror: Mirror<K, V>,
    /// How many lists it has completed.
    pub lists: usize,
    pub complaints: Vec<String>,
}

impl<K: Ord + Clone, V: PartialEq> Watcher<K, V> {
    pub fn new(events: BoxStream<'static, Event<K, V>>) -> Self {
        Self { events, mirror: Mirror::new(), lists: 0, complaints: Vec::new() }
    }

    pub async fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        let deadline = tokio::time::Instant::now() + PATIENT;
        while !holds(self) {
            let Ok(event) = tokio::time::timeout_at(deadline, self.events.next()).await else {
                panic!("gave up waiting for {what}, after {} lists and {:#?}", self.lists, self.complaints)
            };
            let event = event.expect("a watch never ends");
            match &event {
                Event::Listed => self.lists += 1,
                Event::Interrupted(error) => self.complaints.push(error.to_string()),
                _ => {}
            }
            self.mirror.apply(event);
        }
    }

    pub fn is_current(&self) -> bool {
        self.mirror.stale_since().is_none()
    }

    pub async fn until_current(&mut self) {
        self.until("the watch to be current", Self::is_current).await;
    }

    pub async fn until_stale(&mut self) {
        self.until("the watch to notice", |watcher| !watcher.is_current()).await;
    }
}

impl Watcher<Key, Entry> {
    /// Waits until the mirror is exactly what a list gives.
    pub async fn catch_up(&mut self, store: &Store, scope: Scope) {
        let listed = store.list(scope, Detail::Values).await.unwrap();
        self.until("the mirror to equal the list", |watcher| {
            let is_mirrored =
                |entry: &Entry| watcher.mirror.get(&entry.key).is_some_and(|ours| ours.value == entry.value);
            watcher.is_current() && watcher.mirror.len() == listed.len() && listed.iter().all(is_mirrored)
        })
        .await;
    }
}

/// Creates, changes and deletes handles at random.
pub async fn churn(store: &Store, seed: u64, steps: usize) {
    let mut rng = fastrand::Rng::with_seed(seed);
    for _ in 0..steps {
        let key = handle_key(&format!("churn-{}", rng.u8(..8)));
        let write = match store.entry(&key).await.unwrap() {
            Some(entry) if rng.u8(..3) == 0 => delete(key, entry.revision),
            entry => Write::replace(key, &handle(rng.u64(1..1 << 40)), entry.map(|entry| entry.revision)),
        };
        commit_one(store, write).await.unwrap();
    }
}

/// What both shared backends promise of a watch while nothing is wrong.
pub async fn follows_every_change(store: &Store) {
    let keys = create_blocks(store, 70).await;
    let mut blocks = Watcher::new(store.watch(Scope::Blocks));
    blocks.until_current().await;
    assert!(blocks.mirror.keys().eq(&keys));

    let mut handles = Watcher::new(store.watch(Scope::Handles));
    tokio::join!(handles.until_current(), churn(store, 1, 60));
    handles.catch_up(store, Scope::Handles).await;
    assert_eq!((handles.lists, handles.complaints), (1, vec![]));

    let seen = blocks.mirror[&keys[0]].clone();
    commit_one(store, delete(seen.key, seen.revision)).await.unwrap();
    blocks.until("the deletion", |watcher| watcher.mirror.keys().eq(&keys[1..])).await;
}

#[test]
fn a_mirror_reports_only_real_changes_and_keeps_its_view_through_a_broken_list() {
    let mut mirror = Mirror::new();
    let mut apply = |events: Vec<Event<u8, char>>| {
        let changed: Vec<u8> = events.into_iter().flat_map(|event| mirror.apply(event)).collect();
        (changed, mirror.is_synced(), mirror.stale_since().is_some())
    };
    assert_eq!(apply(vec![Event::Listing, Event::Put(1, 'a'), Event::Put(2, 'b')]), (vec![1, 2], false, true));
    assert_eq!(apply(vec![Event::Listed, Event::Put(1, 'a'), Event::Delete(9)]), (vec![], true, false));
    assert_eq!(apply(vec![Event::Listing, Event::Put(1, 'a'), Event::Listing]), (vec![], true, true));
    assert_eq!(apply(vec![Event::Put(2, 'b'), Event::Listed]), (vec![1], true, false));
    assert_eq!(apply(vec![Event::Put(2, 'c').filter_map(|_, _| None)]), (vec![2], true, false));
}
