//! etcd v3, under Calico's keys. An object's revision is its key's `mod_revision`.

mod cluster;
mod dialer;
mod endpoints;
mod fault;
mod foreign;
mod keys;
mod nearby;
mod reads;
mod session;
mod srv;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use data_encoding::HEXLOWER;
use etcd_client::{Compare, CompareOp, GetOptions, KeyValue, Txn, TxnOp, TxnOpResponse, TxnResponse};
use futures_util::stream::BoxStream;
use ipnetwork::IpNetwork;

use self::cluster::Cluster;
pub use self::foreign::ForeignKey;
use self::reads::Reads;
use self::watch::PrefixFeed;
use crate::watch::feed;
use crate::{Backend, Change, Detail, Entry, Error, EtcdSettings, Event, Key, Page, Revision, Scope, Write, limits};

/// The `mod_revision` that etcd compares for a key that does not exist.
const ABSENT: i64 = 0;

/// An etcd cluster, reached through one of its endpoints at a time.
pub struct EtcdBackend {
    cluster: Arc<Cluster>,
    reads: Reads,
}

impl EtcdBackend {
    /// Checks the settings and reads the TLS files, but does not dial. `timeout` bounds each call, failover included.
    pub fn new(settings: &EtcdSettings, timeout: Duration) -> Result<Self, Error> {
        Ok(Self { cluster: Arc::new(Cluster::new(settings, timeout)?), reads: Reads::default() })
    }
}

#[async_trait]
impl Backend for EtcdBackend {
    async fn get(&self, key: &Key) -> Result<Option<Entry>, Error> {
        let mut reply = self.reads.get(&self.cluster, keys::path_of(key).into_bytes(), None).await?;
        Ok(reply.take_kvs().pop().map(|pair| entry(key.clone(), pair)))
    }

    /// Each page reads the latest revision from where the last one ended, so compaction cannot break a list.
    async fn list(&self, scope: &Scope, detail: Detail, from: Option<&str>) -> Result<Page, Error> {
        let prefix = keys::prefix_of(scope);
        let start = match from {
            Some(from) => HEXLOWER.decode(from.as_bytes()).map_err(|_| not_ours("page position"))?,
            None => prefix.clone().into_bytes(),
        };
        let size = i64::try_from(limits::page_size(scope, detail)).unwrap_or(i64::MAX);
        let range = GetOptions::new().with_range(keys::end_of(&prefix)).with_limit(size);
        let range = if detail == Detail::Keys { range.with_keys_only() } else { range };
        let mut reply = self.reads.get(&self.cluster, start, Some(range)).await?;

        let last = reply.kvs().last().filter(|_| reply.more());
        let next = last.map(|pair| HEXLOWER.encode(&[pair.key(), b"\0"].concat()));
        let entries = reply
            .take_kvs()
            .into_iter()
            .filter_map(|pair| Some(entry(keys::key_of_pair(scope, &prefix, &pair)?, pair)));
        Ok(Page { entries: entries.collect(), next })
    }

    async fn commit(&self, writes: &[Write]) -> Result<Vec<Revision>, Error> {
        limits::check_batch(writes)?;
        let expected = writes.iter().map(expected_revision).collect::<Result<Vec<_>, _>>()?;
        let txn = &transaction(writes, &expected);
        let reply = self.cluster.call(|mut kv| async move { kv.txn(txn.clone()).await }).await?;
        if !reply.succeeded() {
            let index = first_mismatch(&reply, &expected).unwrap_or_default();
            return Err(writes
                .get(index)
                .map_or_else(|| not_ours("reply"), |write| Error::Conflict(write.key.clone())));
        }
        let revision = reply.header().ok_or_else(|| not_ours("reply"))?.revision();
        Ok(vec![Revision::new(revision); writes.len()])
    }

    fn reads_windows(&self) -> bool {
        true
    }

    async fn blocks_in(&self, window: IpNetwork) -> Result<Option<Vec<IpNetwork>>, Error> {
        self.read_blocks_in(window).await
    }

    fn watch(&self, scope: Scope) -> BoxStream<'static, Event<Key, Entry>> {
        feed::watch(PrefixFeed::new(self.cluster.clone(), scope))
    }
}

fn entry(key: Key, pair: KeyValue) -> Entry {
    Entry { key, revision: Revision::new(pair.mod_revision()), value: pair.into_key_value().1 }
}

fn expected_revision(write: &Write) -> Result<i64, Error> {
    match &write.change {
        Change::Create(_) => Ok(ABSENT),
        Change::Update(_, revision) | Change::Delete(revision) => {
            revision.version.parse().ok().filter(|version| *version > ABSENT).ok_or_else(|| not_ours("revision"))
        }
    }
}

/// If a condition fails, the same transaction reads each key's revision, to tell which.
fn transaction(writes: &[Write], expected: &[i64]) -> Txn {
    let (mut conditions, mut changes, mut reads) = (Vec::new(), Vec::new(), Vec::new());
    for (write, revision) in writes.iter().zip(expected) {
        let path = keys::path_of(&write.key);
        conditions.push(Compare::mod_revision(path.as_str(), CompareOp::Equal, *revision));
        reads.push(TxnOp::get(path.as_str(), Some(GetOptions::new().with_keys_only())));
        changes.push(match &write.change {
            Change::Create(value) | Change::Update(value, _) => TxnOp::put(path, value.as_slice(), None),
            Change::Delete(_) => TxnOp::delete(path, None),
        });
    }
    Txn::new().when(conditions).and_then(changes).or_else(reads)
}

fn first_mismatch(reply: &TxnResponse, expected: &[i64]) -> Option<usize> {
    reply.op_responses().iter().zip(expected).position(|(read, expected)| match read {
        TxnOpResponse::Get(read) => read.kvs().first().map_or(ABSENT, KeyValue::mod_revision) != *expected,
        _ => false,
    })
}

fn not_ours(what: &str) -> Error {
    Error::Rejected(format!("the {what} did not come from etcd; read from the same store again"))
}
