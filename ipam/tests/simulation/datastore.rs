//! A datastore in memory, which answers only when the scheduler says so.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use tokio::sync::oneshot;
use tortie_datastore::{Backend, Change, Detail, Entry, Error, Key, Page, Revision, Scope, Write};

/// Short, so that lists change between their pages.
const PAGE_SIZE: usize = 4;

pub enum Ask {
    Get(Key),
    List(Scope, Option<String>),
    Commit(Vec<Write>),
}

pub enum Answer {
    Entry(Option<Entry>),
    Page(Page),
    Revisions(Vec<Revision>),
}

pub type Reply = oneshot::Sender<Result<Answer, Error>>;

pub struct Request {
    pub ask: Ask,
    /// Closed once the caller has died or given up. A write may land all the same.
    pub reply: Reply,
}

#[derive(Clone)]
pub struct Client {
    pub requests: Arc<Mutex<Vec<Request>>>,
    /// Like etcd. Otherwise each write is a request of its own, as with Kubernetes.
    pub atomic: bool,
}

impl Client {
    async fn ask(&self, ask: Ask) -> Result<Answer, Error> {
        let (reply, answer) = oneshot::channel();
        self.requests.lock().unwrap().push(Request { ask, reply });
        answer.await.unwrap_or_else(|_| Err(Error::Unavailable("no answer".into())))
    }
}

#[async_trait]
impl Backend for Client {
    async fn get(&self, key: &Key) -> Result<Option<Entry>, Error> {
        let Answer::Entry(entry) = self.ask(Ask::Get(key.clone())).await? else { unreachable!() };
        Ok(entry)
    }

    async fn list(&self, scope: &Scope, _: Detail, from: Option<&str>) -> Result<Page, Error> {
        let Answer::Page(page) = self.ask(Ask::List(scope.clone(), from.map(str::to_owned))).await? else {
            unreachable!()
        };
        Ok(page)
    }

    async fn commit(&self, writes: &[Write]) -> Result<Vec<Revision>, Error> {
        let mut revisions = Vec::new();
        for part in writes.chunks(if self.atomic { writes.len() } else { 1 }) {
            let Answer::Revisions(more) = self.ask(Ask::Commit(part.to_vec())).await? else { unreachable!() };
            revisions.extend(more);
        }
        Ok(revisions)
    }
}

#[derive(Default)]
pub struct Objects {
    /// Each object's versions since it was created, the current one last.
    versions: BTreeMap<Key, Vec<Entry>>,
    clock: u64,
    /// As in Kubernetes.
    pub skips_unchanged: bool,
    pub ignores_revisions: bool,
}

impl Objects {
    pub fn get(&self, key: &Key) -> Option<&Entry> {
        self.versions.get(key)?.last()
    }

    pub fn older(&self, key: &Key) -> Option<&Entry> {
        self.versions.get(key)?.iter().nth_back(1)
    }

    pub fn all<'a>(&'a self, scope: &'a Scope) -> impl Iterator<Item = &'a Entry> {
        self.versions.iter().filter(|(key, _)| scope.contains(key)).filter_map(|(_, versions)| versions.last())
    }

    pub fn serve(&mut self, ask: &Ask) -> Result<Answer, Error> {
        match ask {
            Ask::Get(key) => Ok(Answer::Entry(self.get(key).cloned())),
            Ask::List(scope, from) => Ok(Answer::Page(self.page(scope, from.as_deref()))),
            Ask::Commit(writes) => self.commit(writes).map(Answer::Revisions),
        }
    }

    fn page(&self, scope: &Scope, from: Option<&str>) -> Page {
        let by_name: BTreeMap<String, &Entry> = self.all(scope).map(|entry| (entry.key.to_string(), entry)).collect();
        let mut rest = by_name.range(from.unwrap_or_default().to_owned()..);
        let entries = rest.by_ref().take(PAGE_SIZE).map(|(_, entry)| (*entry).clone()).collect();
        Page { entries, next: rest.next().map(|(name, _)| name.clone()) }
    }

    pub fn commit(&mut self, writes: &[Write]) -> Result<Vec<Revision>, Error> {
        for write in writes {
            let current = self.get(&write.key).map(|entry| &entry.revision);
            let holds = match &write.change {
                Change::Create(_) => current.is_none(),
                Change::Update(_, read) | Change::Delete(read) => current == Some(read) || self.ignores_revisions,
            };
            if !holds {
                return Err(Error::Conflict(write.key.clone()));
            }
        }
        self.clock += 1;
        Ok(writes.iter().map(|write| self.apply(write)).collect())
    }

    fn apply(&mut self, write: &Write) -> Revision {
        let revision = Revision::new(self.clock);
        let (Change::Create(value) | Change::Update(value, _)) = &write.change else {
            self.versions.remove(&write.key);
            return revision;
        };
        if let Some(same) = self.get(&write.key).filter(|entry| self.skips_unchanged && entry.value == *value) {
            return same.revision.clone();
        }
        let entry = Entry { key: write.key.clone(), value: value.clone(), revision: revision.clone() };
        self.versions.entry(write.key.clone()).or_default().push(entry);
        revision
    }
}
