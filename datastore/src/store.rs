use std::sync::Arc;

use futures_util::stream::BoxStream;
use ipnetwork::IpNetwork;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Backend, Change, Detail, Entry, Error, Event, Key, Revision, Scope, Write};

/// A value that can be stored.
pub trait Object: Serialize + DeserializeOwned {
    /// Checks what parsing alone cannot, so that the rest of the code can trust the value.
    fn validate(&self, _key: &Key) -> Result<(), String> {
        Ok(())
    }

    fn decode(bytes: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(bytes)
    }
}

/// An object, with the revision that a later write to it depends on.
#[derive(Clone, Debug, PartialEq)]
pub struct Stored<T> {
    pub key: Key,
    pub value: T,
    pub revision: Revision,
}

impl<T: Object> Stored<T> {
    /// Writes `value` as it is now, provided that nobody wrote since it was read.
    pub fn update(&self) -> Write {
        Write { key: self.key.clone(), change: Change::Update(encode(&self.value), self.revision.clone()) }
    }

    pub fn delete(&self) -> Write {
        Write { key: self.key.clone(), change: Change::Delete(self.revision.clone()) }
    }
}

impl Write {
    pub fn create(key: Key, value: &impl Object) -> Self {
        Self { key, change: Change::Create(encode(value)) }
    }

    /// Puts `value` in place of whatever was read at `revision`, or creates it if nothing was.
    pub fn replace(key: Key, value: &impl Object, revision: Option<Revision>) -> Self {
        match revision {
            Some(revision) => Self { key, change: Change::Update(encode(value), revision) },
            None => Self::create(key, value),
        }
    }
}

impl Entry {
    pub fn parse<T: Object>(&self) -> Result<Stored<T>, Error> {
        let corrupt = |cause: String| Error::Corrupt { key: self.key.clone(), cause };
        let value = T::decode(&self.value).map_err(|error| corrupt(error.to_string()))?;
        value.validate(&self.key).map_err(corrupt)?;
        Ok(Stored { key: self.key.clone(), value, revision: self.revision.clone() })
    }
}

#[expect(clippy::expect_used, reason = "the model has string keys and no fallible serializer")]
fn encode(value: &impl Object) -> Vec<u8> {
    serde_json::to_vec(value).expect("stored objects are plain JSON")
}

/// A datastore. Cloning it shares the connection.
#[derive(Clone)]
pub struct Store {
    backend: Arc<dyn Backend>,
}

impl Store {
    /// Well inside etcd's default limit of 128 operations a transaction.
    pub const MAX_WRITES: usize = 64;

    pub fn new(backend: impl Backend + 'static) -> Self {
        Self { backend: Arc::new(backend) }
    }

    pub async fn get<T: Object>(&self, key: &Key) -> Result<Option<Stored<T>>, Error> {
        self.entry(key).await?.as_ref().map(Entry::parse).transpose()
    }

    /// Reads an object without parsing it, for callers that can replace a corrupt one.
    pub async fn entry(&self, key: &Key) -> Result<Option<Entry>, Error> {
        self.backend.get(key).await
    }

    /// Reads a whole list. Entries are left unparsed so that one corrupt object does not hide the others.
    pub async fn list(&self, scope: Scope, detail: Detail) -> Result<Vec<Entry>, Error> {
        let mut scan = self.scan(scope, detail);
        let mut entries = Vec::new();
        while let Some(page) = scan.next_page().await? {
            entries.extend(page);
        }
        Ok(entries)
    }

    /// Reads a list a page at a time.
    pub fn scan(&self, scope: Scope, detail: Detail) -> Scan<'_> {
        Scan { store: self, scope, detail, from: None, finished: false }
    }

    /// Every block that exists, by the cheapest list that the datastore has. Given the revision of a block, it may miss
    /// what was written after that.
    pub async fn block_cidrs(&self, seen: Option<&Revision>) -> Result<Vec<IpNetwork>, Error> {
        let (mut cidrs, mut next) = self.backend.block_cidrs(seen, None).await?;
        while let Some(from) = next {
            let page = self.backend.block_cidrs(seen, Some(&from)).await?;
            cidrs.extend(page.0);
            next = page.1;
        }
        Ok(cidrs)
    }

    /// See [`Backend::reads_windows`].
    pub fn reads_windows(&self) -> bool {
        self.backend.reads_windows()
    }

    /// See [`Backend::blocks_in`].
    pub async fn blocks_in(&self, window: IpNetwork) -> Result<Option<Vec<IpNetwork>>, Error> {
        self.backend.blocks_in(window).await
    }

    /// Lists a scope and then follows it, for as long as the stream is kept. The stream never ends: after a failure it
    /// resumes, or lists again if the server has forgotten or lost the changes since.
    pub fn watch(&self, scope: Scope) -> BoxStream<'static, Event<Key, Entry>> {
        self.backend.watch(scope)
    }

    /// See [`Backend::commit`].
    pub async fn commit(&self, writes: &[Write]) -> Result<Vec<Revision>, Error> {
        if writes.is_empty() { Ok(Vec::new()) } else { self.backend.commit(writes).await }
    }
}

pub struct Scan<'a> {
    store: &'a Store,
    scope: Scope,
    detail: Detail,
    from: Option<String>,
    finished: bool,
}

impl Scan<'_> {
    pub async fn next_page(&mut self) -> Result<Option<Vec<Entry>>, Error> {
        if self.finished {
            return Ok(None);
        }
        let page = self.store.backend.list(&self.scope, self.detail, self.from.as_deref()).await?;
        self.finished = page.next.is_none();
        self.from = page.next;
        Ok(Some(page.entries))
    }
}
