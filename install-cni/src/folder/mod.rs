//! One of the host's folders: whose each file is, and all-or-nothing changes to ours.

mod content;
mod record;
mod transaction;

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use content::{Content, Digests, Fingerprint};
pub use record::Claim;
use record::Record;
pub use transaction::Transaction;

use crate::config::Network;
use crate::error::{Error, FileContext};
use crate::report;

/// Endings of our hidden files. Runtimes read neither as a config.
const STAGED: &str = ".tortie-new";
const SET_ASIDE: &str = ".before-tortie";

const LOCK_PATIENCE: Duration = Duration::from_mins(1);

/// Holds the folder's lock until dropped.
pub struct Folder {
    path: PathBuf,
    handle: File,
    record: Record,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Occupant {
    None,
    Ours(Fingerprint),
    Foreign(Fingerprint),
}

impl Folder {
    /// Locks the folder itself, so that no lock file is left behind.
    pub async fn lock(path: &Path) -> Result<Self, Error> {
        let handle = File::open(path).doing("open", path)?;
        let started = Instant::now();
        while let Err(error) = handle.try_lock() {
            match error {
                TryLockError::Error(cause) => return Err(cause).doing("lock", path),
                TryLockError::WouldBlock if started.elapsed() > LOCK_PATIENCE => {
                    return Err(Error::Locked(path.into()));
                }
                TryLockError::WouldBlock => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
        let folder = Self { path: path.to_owned(), handle, record: Record::read(path)? };
        folder.tidy();
        Ok(folder)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn template_chain(&self) -> &BTreeSet<String> {
        &self.record.template_chain
    }

    pub fn recorded(&self) -> impl Iterator<Item = (&str, Claim)> {
        self.record.files.iter().map(|(name, entry)| (name.as_str(), entry.claim))
    }

    pub fn names(&self) -> Result<BTreeSet<String>, Error> {
        let entries = fs::read_dir(&self.path).doing("list", &self.path)?.flatten();
        let files = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_dir()));
        Ok(files.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect())
    }

    /// `None` if the file is missing or is no config.
    pub fn network(&self, name: &str) -> Option<Network> {
        Network::parse(&fs::read_to_string(self.path.join(name)).ok()?).ok()
    }

    pub fn occupant(&self, name: &str, digests: &mut Digests) -> Result<Occupant, Error> {
        let Some(found) = digests.of_path(&self.path.join(name))? else { return Ok(Occupant::None) };
        let ours = self.record.files.get(name).filter(|entry| !entry.digests.is_empty()).is_some_and(|entry| {
            let unchanged = entry.digests.contains(&found.digest);
            // An uninstall that was killed may have put the original back without saying so.
            let restored = entry.set_aside && !exists(&self.hidden(name, SET_ASIDE));
            match entry.claim {
                Claim::Content => unchanged,
                Claim::Name => !restored,
                Claim::Config => !restored && (unchanged || self.network(name).is_none_or(|it| it.brand().is_some())),
            }
        });
        Ok(if ours { Occupant::Ours(found) } else { Occupant::Foreign(found) })
    }

    /// Whether we installed a file of this name, and have neither removed it nor given it up.
    pub fn claims(&self, name: &str) -> bool {
        self.record.files.get(name).is_some_and(|entry| !entry.digests.is_empty())
    }

    /// Whether a file that we installed has since been replaced by someone else's.
    pub fn has_lost(&self, name: &str) -> bool {
        let occupant = || self.occupant(name, &mut Digests::default());
        self.claims(name) && matches!(occupant(), Ok(Occupant::Foreign(_)))
    }

    /// Makes a file someone else's, and drops the older one that it replaced.
    pub fn hand_over(&mut self, name: &str) -> Result<(), Error> {
        self.record.files.remove(name);
        remove(&self.hidden(name, SET_ASIDE))
    }

    pub fn save_record(&self) -> Result<(), Error> {
        let (staged, path) = (self.hidden("record", STAGED), self.path.join(record::FILE));
        Content::secret(self.record.to_bytes()).create(&staged).doing("write", &path)?;
        fs::rename(&staged, &path).doing("write", &path)?;
        self.sync()
    }

    /// Configs go first and links before their target, so that the runtime never lacks what a config names.
    pub fn uninstall(self) -> Result<(), Error> {
        let mut names: Vec<_> = self.recorded().collect();
        names.sort_by_key(|(name, claim)| (*claim != Claim::Config, *name == "tortie"));
        for (name, _) in names {
            self.take_out(name)?;
        }
        self.remove_if_empty(self.record.folders.iter());
        self.sync()?;
        remove(&self.path.join(record::FILE))?;
        self.sync()
    }

    fn take_out(&self, name: &str) -> Result<(), Error> {
        let (path, original) = (self.path.join(name), self.hidden(name, SET_ASIDE));
        match self.occupant(name, &mut Digests::default())? {
            Occupant::Foreign(_) => report::line(format_args!("left {}, which is no longer ours", path.display())),
            _ if exists(&original) => {
                path.parent().map_or(Ok(()), fs::create_dir_all).doing("restore", &path)?;
                fs::rename(&original, &path).doing("restore", &path)?;
                report::line(format_args!("restored {}", path.display()));
            }
            Occupant::Ours(_) => {
                remove(&path)?;
                report::line(format_args!("removed {}", path.display()));
            }
            Occupant::None => {}
        }
        // Renaming one link of a file onto another leaves both.
        remove(&original)
    }

    /// Clears away what a killed run left. What cannot go now does no harm.
    fn tidy(&self) {
        for hidden in self.names().unwrap_or_default() {
            let spare_link =
                hidden.strip_prefix('.').and_then(|name| name.strip_suffix(SET_ASIDE)).is_some_and(|name| {
                    let name = name.replace('%', "/");
                    !self.record.files.contains_key(&name) && same_file(&self.path.join(name), &self.path.join(&hidden))
                });
            if spare_link || (hidden.starts_with('.') && hidden.ends_with(STAGED)) {
                let _ = fs::remove_file(self.path.join(hidden));
            }
        }
    }

    fn remove_if_empty<'a>(&self, folders: impl Iterator<Item = &'a String>) {
        for folder in folders {
            let _ = fs::remove_dir(self.path.join(folder));
        }
    }

    /// Beside the file, because containerd misses a config that is moved in from another folder.
    fn hidden(&self, name: &str, ending: &str) -> PathBuf {
        self.path.join(format!(".{}{ending}", name.replace('/', "%")))
    }

    fn sync(&self) -> Result<(), Error> {
        self.handle.sync_all().doing("sync", &self.path)
    }
}

/// True of a link too, wherever it points.
pub fn exists(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok()
}

fn same_file(a: &Path, b: &Path) -> bool {
    let identity = |path| fs::symlink_metadata(path).ok().map(|metadata| (metadata.dev(), metadata.ino()));
    identity(a).is_some() && identity(a) == identity(b)
}

fn remove(path: &Path) -> Result<(), Error> {
    // On a read-only disk even removing a missing file is an error.
    if exists(path) { fs::remove_file(path).doing("remove", path) } else { Ok(()) }
}
