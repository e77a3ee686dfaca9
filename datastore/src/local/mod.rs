//! The embedded store: one JSON file for each object, laid out like etcd's keys.
//!
//! Writers take a lock and replace files by renaming, so readers need no lock.

mod files;
mod lock;
mod names;
mod recovery;

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use data_encoding::HEXLOWER;
use ring::digest::{SHA256, digest};

use self::files::{Durability, Tree};
use self::lock::Lock;
use self::recovery::LastWriter;
use crate::layout::Location;
use crate::{Backend, Change, Detail, Entry, Error, Key, Page, Revision, Scope, Write, limits, text};

const FORMAT: u32 = 1;
const FORMAT_FILE: &str = "format";
const LOCK_FILE: &str = "lock";
/// Keeps a whole path inside the kernel's 4,096 bytes.
const LONGEST_PATH: usize = 3500;

/// A store in one folder, for any number of processes on one host.
pub struct LocalBackend {
    tree: Tree,
    timeout: Duration,
    /// The format is ours, and this boot has tidied up after the last.
    is_ready: AtomicBool,
}

impl LocalBackend {
    /// Touches nothing: the folder is made by the first write. `timeout` is how long a commit waits behind one writer
    /// that makes no progress; time in a moving queue does not count.
    pub fn new(dir: &Path, timeout: Duration) -> Self {
        Self { tree: Tree { root: dir.to_owned() }, timeout, is_ready: AtomicBool::new(false) }
    }

    fn failure(&self, action: &str, path: &str, error: &io::Error) -> Error {
        let fix = match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space there",
            _ => "check that state_dir is a folder that this user can read and write",
        };
        Error::Io(format!("cannot {action} {:?}: {error}; {fix}", self.tree.root.join(path)))
    }

    /// Refuses a store that this release cannot read. Returns whether the store has its marker yet.
    fn check_format(&self) -> Result<bool, Error> {
        let marker = self.tree.read(FORMAT_FILE).map_err(|error| self.failure("read", FORMAT_FILE, &error))?;
        let Some(marker) = marker else { return Ok(false) };
        let path = self.tree.root.join(FORMAT_FILE);
        match String::from_utf8_lossy(text::without_bom(&marker)).trim().parse::<u32>() {
            Ok(FORMAT) => Ok(true),
            Ok(newer) if newer > FORMAT => Err(Error::Misconfigured(format!(
                "{path:?} says that the store has format {newer}, and this release knows format {FORMAT}; upgrade Tortie"
            ))),
            _ => Err(Error::Misconfigured(format!("{path:?} holds no format number; restore it (ours is {FORMAT})"))),
        }
    }

    async fn ready_to_read(&self) -> Result<(), Error> {
        if self.is_ready.load(Ordering::Relaxed) || !self.check_format()? {
            return Ok(());
        }
        match recovery::last_writer(&self.tree).map_err(|error| self.failure("read", "boot", &error))? {
            LastWriter::EarlierBoot => self.lock_for_writing().await.map(drop),
            LastWriter::ThisBoot => {
                self.is_ready.store(true, Ordering::Relaxed);
                Ok(())
            }
            LastWriter::Nobody => Ok(()),
        }
    }

    async fn lock_for_writing(&self) -> Result<Lock, Error> {
        let lock = self.lock().await?;
        let is_marked = self.check_format()?;
        if !is_marked {
            let marked = self.tree.replace(FORMAT_FILE, format!("{FORMAT}\n").as_bytes(), Durability::Full);
            marked.map_err(|error| self.failure("write", FORMAT_FILE, &error))?;
        }
        if !is_marked || !self.is_ready.load(Ordering::Relaxed) {
            recovery::begin_boot(&self.tree).map_err(|error| self.failure("write", "boot", &error))?;
            self.is_ready.store(true, Ordering::Relaxed);
        }
        Ok(lock)
    }

    fn read(&self, key: &Key) -> Result<Option<Entry>, Error> {
        let path = names::path_of(&Location::of_key(key));
        if path.len() > LONGEST_PATH {
            return Ok(None);
        }
        let content = self.tree.read(&path).map_err(|error| self.failure("read", &path, &error))?;
        // A power cut leaves an unsynced file empty, or on some file systems full of zeros.
        let content = content.filter(|bytes| !(dies_with_the_boot(key) && bytes.iter().all(|byte| *byte == 0)));
        Ok(content.map(|bytes| Entry {
            key: key.clone(),
            revision: revision_of(&bytes),
            value: text::without_bom(&bytes).to_vec(),
        }))
    }

    async fn lock(&self) -> Result<Lock, Error> {
        let path = self.tree.root.join(LOCK_FILE);
        let mut outcome = Lock::acquire(&path, self.timeout).await;
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            self.tree.create_root().map_err(|error| self.failure("create", "", &error))?;
            outcome = Lock::acquire(&path, self.timeout).await;
        }
        outcome.map_err(|error| self.failure("lock", LOCK_FILE, &error))?.ok_or_else(|| {
            Error::Unavailable(format!(
                "one process has held {path:?} for {:?}; find it with lslocks and end it, or check the disk",
                self.timeout
            ))
        })
    }

    fn check(&self, write: &Write) -> Result<(), Error> {
        if names::path_of(&Location::of_key(&write.key)).len() > LONGEST_PATH {
            let start = text::one_line(&write.key.to_string());
            return Err(Error::Rejected(format!(
                "{start}… needs a path of over {LONGEST_PATH} bytes; shorten its name"
            )));
        }
        let expected = match &write.change {
            Change::Create(_) => None,
            Change::Update(_, revision) | Change::Delete(revision) => Some(revision),
        };
        let found = self.read(&write.key)?.map(|entry| entry.revision);
        if found.as_ref() == expected { Ok(()) } else { Err(Error::Conflict(write.key.clone())) }
    }

    fn apply(&self, write: &Write) -> Result<Revision, Error> {
        let location = Location::of_key(&write.key);
        let path = names::path_of(&location);
        let outcome = match &write.change {
            Change::Create(value) | Change::Update(value, _) => {
                self.tree.replace(&path, value, durability(write)).map(|()| revision_of(value))
            }
            Change::Delete(revision) => {
                self.tree.remove(&path, location.folder, durability(write)).map(|()| revision.clone())
            }
        };
        outcome.map_err(|error| self.failure("write", &path, &error))
    }
}

#[async_trait]
impl Backend for LocalBackend {
    async fn get(&self, key: &Key) -> Result<Option<Entry>, Error> {
        self.ready_to_read().await?;
        self.read(key)
    }

    async fn list(&self, scope: &Scope, detail: Detail, from: Option<&str>) -> Result<Page, Error> {
        self.ready_to_read().await?;
        let folder = names::path_of(&Location::of_scope(scope));
        let mut paths = Vec::new();
        if folder.len() <= LONGEST_PATH {
            self.tree.walk(&folder, &mut paths).map_err(|error| self.failure("list", &folder, &error))?;
        }
        paths.retain(|path| from.is_none_or(|from| path.as_str() >= from));
        paths.sort_unstable();
        // A file that is renamed over during the walk can be seen twice.
        paths.dedup();

        let size = limits::page_size(scope, detail);
        let mut entries = Vec::new();
        for key in paths.iter().take(size).filter_map(|path| names::key_at(scope, &folder, path)) {
            entries.extend(self.read(&key)?.map(|entry| match detail {
                Detail::Keys => Entry { value: Vec::new(), ..entry },
                Detail::Values => entry,
            }));
        }
        Ok(Page { entries, next: paths.into_iter().nth(size) })
    }

    async fn commit(&self, writes: &[Write]) -> Result<Vec<Revision>, Error> {
        limits::check_batch(writes)?;
        let _lock = self.lock_for_writing().await?;
        writes.iter().try_for_each(|write| self.check(write))?;
        writes.iter().map(|write| self.apply(write)).collect()
    }
}

fn revision_of(content: &[u8]) -> Revision {
    Revision::new(HEXLOWER.encode(&digest(&SHA256, content).as_ref()[..16]))
}

fn dies_with_the_boot(key: &Key) -> bool {
    matches!(key, Key::Handle(_) | Key::Endpoint { .. })
}

fn durability(write: &Write) -> Durability {
    match (&write.key, &write.change) {
        (key, _) if dies_with_the_boot(key) => Durability::None,
        // An older block differs only in pods that the power cut ended, and a torn one is removed.
        (Key::Block(_), Change::Update(..)) => Durability::None,
        _ => Durability::Full,
    }
}
