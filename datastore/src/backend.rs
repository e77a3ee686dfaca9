use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::{self, BoxStream, StreamExt};
use ipnetwork::IpNetwork;
use serde_json::Value;

use crate::{Error, Event, Key, Scope};

/// The state of an object when it was read or written. Only the backend that made it can interpret it.
#[derive(Clone, Debug, PartialEq)]
pub struct Revision {
    pub version: String,
    /// What the backend stores around the value, such as Kubernetes metadata, and must hand back on a write.
    pub envelope: Option<Arc<Value>>,
}

impl Revision {
    pub fn new(version: impl ToString) -> Self {
        Self { version: version.to_string(), envelope: None }
    }
}

/// A stored object, not yet parsed.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: Key,
    /// JSON in Calico's etcd format, unless the object is corrupt. Empty in a list of [`Detail::Keys`].
    pub value: Vec<u8>,
    pub revision: Revision,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Keys,
    Values,
}

/// One part of a list, small enough to hold in memory at any cluster size.
#[derive(Clone, Debug, Default)]
pub struct Page {
    pub entries: Vec<Entry>,
    /// Where the next page starts, if there is one.
    pub next: Option<String>,
}

/// A conditional change to one object.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub key: Key,
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// The object must not exist.
    Create(Vec<u8>),
    /// The object must exist at this revision.
    Update(Vec<u8>, Revision),
    /// The object must exist at this revision.
    Delete(Revision),
}

/// A place that keeps objects. Every call ends within the time-out that the backend was opened with.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Reads the current state of one object: never a cached one.
    async fn get(&self, key: &Key) -> Result<Option<Entry>, Error>;

    /// Reads one page of a list, in a stable order. An object that exists throughout is on exactly one page.
    async fn list(&self, scope: &Scope, detail: Detail, from: Option<&str>) -> Result<Page, Error>;

    /// Applies at most [`crate::Store::MAX_WRITES`] writes to distinct keys, in order, and stops at the first whose
    /// condition fails, with [`Error::Conflict`]. Returns each write's new revision (a delete's means nothing).
    ///
    /// etcd applies all or none. Elsewhere an error or a crash can leave any prefix applied, so callers order their
    /// writes so that every prefix is safe. Rewriting an object unchanged need not change its revision.
    async fn commit(&self, writes: &[Write]) -> Result<Vec<Revision>, Error>;

    /// One page of the blocks that exist, and where the next starts: a list of their keys, for which no revision is read.
    /// Given the revision of a block, it may miss what was written after that.
    async fn block_cidrs(
        &self,
        _seen: Option<&Revision>,
        from: Option<&str>,
    ) -> Result<(Vec<IpNetwork>, Option<String>), Error> {
        let Page { entries, next } = self.list(&Scope::Blocks, Detail::Keys, from).await?;
        let cidr = |entry: Entry| if let Key::Block(cidr) = entry.key { Some(cidr) } else { None };
        Ok((entries.into_iter().filter_map(cidr).collect(), next))
    }

    /// Whether [`Self::blocks_in`] is worth asking.
    fn reads_windows(&self) -> bool {
        false
    }

    /// The blocks that start in a window of up to 4,096 addresses. `None` if it would take a list of all to tell.
    async fn blocks_in(&self, _window: IpNetwork) -> Result<Option<Vec<IpNetwork>>, Error> {
        Ok(None)
    }

    /// See [`crate::Store::watch`].
    fn watch(&self, _scope: Scope) -> BoxStream<'static, Event<Key, Entry>> {
        let refusal = Error::Misconfigured("this datastore cannot be watched; use etcdv3 or kubernetes".to_owned());
        stream::iter([Event::Interrupted(refusal)]).chain(stream::pending()).boxed()
    }
}
