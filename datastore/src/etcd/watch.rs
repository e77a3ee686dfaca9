//! Following one prefix.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use async_trait::async_trait;
use etcd_client::{EventType, GetOptions, GetResponse, KeyValue, WatchOptions, WatchResponse, WatchStream};

use super::cluster::Cluster;
use super::session::Session;
use super::{keys, not_ours};
use crate::watch::feed::{Break, Events, Feed};
use crate::{Detail, Entry, Error, Event, Key, Revision, Scope, limits, text};

/// etcd cuts a backlog into replies of about 2 MB, perhaps within a revision, and its client does not tell us when it has.
/// One of this size is taken for such a fragment.
const MAYBE_FRAGMENT: usize = 256 << 10;

pub struct PrefixFeed {
    cluster: Arc<Cluster>,
    scope: Scope,
    prefix: String,
    position: Position,
}

/// Where we are in etcd's history, and enough of it to tell that history from the one that follows a restore.
#[derive(Default)]
struct Position {
    revision: i64,
    cluster_id: u64,
    /// The latest revision that the cluster is known to have reached.
    high_water: i64,
    keys: i64,
    latest_put: Option<Witness>,
    /// Some changes of `revision` may be yet to come.
    is_partial: bool,
}

#[derive(PartialEq)]
struct Witness {
    path: Vec<u8>,
    revision: i64,
    value_hash: u64,
}

impl Witness {
    fn of(pair: &KeyValue) -> Self {
        let mut hasher = DefaultHasher::new();
        pair.value().hash(&mut hasher);
        Self { path: pair.key().to_vec(), revision: pair.mod_revision(), value_hash: hasher.finish() }
    }
}

impl PrefixFeed {
    pub fn new(cluster: Arc<Cluster>, scope: Scope) -> Self {
        Self { cluster, prefix: keys::prefix_of(&scope), scope, position: Position::default() }
    }

    async fn get(&self, path: &[u8], options: GetOptions) -> Result<GetResponse, Error> {
        let options = &options;
        self.cluster.call(|mut kv| async move { kv.get(path, Some(options.clone())).await }).await
    }

    fn range(&self) -> GetOptions {
        GetOptions::new().with_range(keys::end_of(&self.prefix))
    }

    /// Whether the past, as etcd now tells it, is the one that we saw.
    async fn history_holds(&self) -> Result<bool, Error> {
        let Position { revision, cluster_id, high_water, keys, latest_put, .. } = &self.position;
        let counted = self.get(self.prefix.as_bytes(), self.range().with_count_only().with_revision(*revision)).await;
        let counted = match counted {
            // The revision is compacted, or yet to come.
            Err(Error::Rejected(_)) => return Ok(false),
            outcome => outcome?,
        };
        let header = counted.header().ok_or_else(|| not_ours("reply"))?;
        if header.cluster_id() != *cluster_id || header.revision() < *high_water || counted.count() != *keys {
            return Ok(false);
        }
        let Some(witness) = latest_put else { return Ok(true) };
        let found = self.get(&witness.path, GetOptions::new().with_revision(*revision)).await?;
        Ok(found.kvs().first().map(Witness::of).as_ref() == Some(witness))
    }

    fn put(&mut self, pair: &KeyValue) -> Option<Event<Key, Entry>> {
        if self.position.latest_put.as_ref().is_none_or(|latest| latest.revision < pair.mod_revision()) {
            self.position.latest_put = Some(Witness::of(pair));
        }
        let key = keys::key_of_pair(&self.scope, &self.prefix, pair)?;
        let entry =
            Entry { key: key.clone(), value: pair.value().to_vec(), revision: Revision::new(pair.mod_revision()) };
        Some(Event::Put(key, entry))
    }

    fn advance(&mut self, reply: &WatchResponse) -> Events<Self> {
        if let Some(header) = reply.header().filter(|_| reply.events().is_empty()) {
            self.position.revision = self.position.revision.max(header.revision());
        }
        let sizes =
            reply.events().iter().filter_map(|event| event.kv()).map(|pair| pair.key().len() + pair.value().len());
        self.position.is_partial = sizes.sum::<usize>() >= MAYBE_FRAGMENT;
        let change = |event: &etcd_client::Event| {
            let pair = event.kv()?;
            self.position.revision = pair.mod_revision();
            if event.event_type() == EventType::Put {
                self.position.keys += i64::from(pair.version() == 1);
                return self.put(pair);
            }
            self.position.keys -= 1;
            self.position.latest_put.take_if(|latest| latest.path == pair.key());
            keys::key_of_pair(&self.scope, &self.prefix, pair).map(Event::Delete)
        };
        reply.events().iter().filter_map(change).collect()
    }
}

#[async_trait]
impl Feed for PrefixFeed {
    type Key = Key;
    type Value = Entry;
    type Bookmark = Vec<u8>;
    type Changes = (Arc<Session>, WatchStream);

    async fn page(&mut self, from: Option<Vec<u8>>) -> Result<(Events<Self>, Option<Vec<u8>>), Error> {
        let size = i64::try_from(limits::page_size(&self.scope, Detail::Values)).unwrap_or(i64::MAX);
        let range = self.range().with_limit(size);
        let reply = match &from {
            Some(from) => self.get(from, range.with_revision(self.position.revision)).await?,
            None => self.get(self.prefix.as_bytes(), range).await?,
        };
        if from.is_none() {
            let header = reply.header().ok_or_else(|| not_ours("reply"))?;
            let (revision, cluster_id) = (header.revision(), header.cluster_id());
            self.position = Position { revision, cluster_id, high_water: revision, ..Position::default() };
        }
        self.position.keys += reply.kvs().len() as i64;
        let next = reply.kvs().last().filter(|_| reply.more()).map(|pair| [pair.key(), b"\0"].concat());
        Ok((reply.kvs().iter().filter_map(|pair| self.put(pair)).collect(), next))
    }

    async fn open(&mut self, doubtful: bool) -> Result<Self::Changes, Break> {
        if self.position.is_partial || (doubtful && !self.history_holds().await?) {
            return Err(Break::Lost);
        }
        let options = WatchOptions::new()
            .with_range(keys::end_of(&self.prefix))
            .with_start_revision(self.position.revision + 1)
            .with_fragment()
            .with_progress_notify();
        let (session, stream, first) = self.cluster.watch(&self.prefix, options).await?;
        check(&session, &first)?;
        Ok((session, stream))
    }

    async fn next(&mut self, (session, stream): &mut Self::Changes) -> Result<Events<Self>, Break> {
        let outcome = self.cluster.next_on(session, stream).await;
        self.position.high_water = self.position.high_water.max(session.latest_revision());
        let reply = outcome?;
        check(session, &reply)?;
        Ok(self.advance(&reply))
    }
}

fn check(session: &Session, reply: &WatchResponse) -> Result<(), Break> {
    if reply.compact_revision() > 0 {
        Err(Break::Lost)
    } else if reply.canceled() {
        let said = text::one_line(reply.cancel_reason());
        Err(Error::Unavailable(format!("etcd at {} ended a watch ({said}); check the user's rights", session.url))
            .into())
    } else {
        Ok(())
    }
}
