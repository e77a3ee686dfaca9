//! The files in `state_dir`.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::{Attachment, Loaded, Record, RecordName};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Folder {
    Attachments,
    /// Records whose interface is gone, and whose addresses the datastore has yet to take back.
    Releases,
}

/// A record that is no longer attached, and the file that keeps it until it is settled.
#[derive(Debug)]
pub struct Entry {
    pub record: Record,
    pub(crate) path: PathBuf,
    /// Whether a later call will find it if this one cannot finish it.
    pub is_queued: bool,
}

/// The file of an ADD in flight.
pub struct Journal {
    file: File,
    path: PathBuf,
}

#[derive(Clone, Debug)]
pub struct StateDir {
    root: PathBuf,
}

impl StateDir {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn folder(&self, folder: Folder) -> PathBuf {
        self.root.join(if folder == Folder::Attachments { "attachments" } else { "releases" })
    }

    /// For a reader that must watch them before any ADD has made them.
    pub fn create_folders(&self) -> Result<()> {
        let create = |path: PathBuf| create_folder(&path).map_err(Error::io("create", &path));
        [Folder::Attachments, Folder::Releases].map(|folder| self.folder(folder)).into_iter().try_for_each(create)
    }

    fn path(&self, folder: Folder, name: &RecordName) -> PathBuf {
        self.folder(folder).join(&name.0)
    }

    fn address_path(&self, address: IpAddr) -> PathBuf {
        self.root.join("addresses").join(address.to_string())
    }

    pub fn load(&self, folder: Folder, name: &RecordName) -> Result<Loaded> {
        load(&self.path(folder, name))
    }

    pub fn attached(&self, attachment: &Attachment) -> Result<Option<Record>> {
        Ok(match self.load(Folder::Attachments, &RecordName::of(attachment))? {
            Loaded::Whole(record) => Some(*record),
            _ => None,
        })
    }

    pub fn list(&self, folder: Folder, network: &str) -> Result<Vec<RecordName>> {
        Ok(self.list_all(folder)?.into_iter().filter(|name| name.is_on(network)).collect())
    }

    /// The records of every network.
    pub fn list_all(&self, folder: Folder) -> Result<Vec<RecordName>> {
        Ok(file_names(&self.folder(folder))?.into_iter().map(RecordName).collect())
    }

    /// Whether an attachment has been detached, and its release is queued.
    pub fn is_only_queued(&self, attachment: &Attachment) -> Result<bool> {
        let name = RecordName::of(attachment);
        let is_its = |queued: &RecordName| queued.0.rsplit_once(':').is_some_and(|(whose, _)| whose == name.0);
        Ok(self.load(Folder::Attachments, &name)? == Loaded::Missing
            && self.list(Folder::Releases, &attachment.network)?.iter().any(is_its))
    }

    /// Starts an attachment's record, in place of any damaged one.
    pub fn begin(&self, record: &Record) -> Result<Journal> {
        let path = self.path(Folder::Attachments, &RecordName::of(&record.attachment()));
        let file = with_parent(&path, || options().write(true).truncate(true).open(&path));
        let journal = Journal { file: file.map_err(Error::io("create", &path))?, path };
        journal.append(record).inspect_err(|_| drop(fs::remove_file(&journal.path)))?;
        Ok(journal)
    }

    /// Notes who has each address, so that one look tells whether it is live.
    pub fn index(&self, record: &Record) -> Result<()> {
        let target = index_target(&RecordName::of(&record.attachment()));
        for path in record.addresses.iter().map(|address| self.address_path(*address)) {
            let created = with_parent(&path, || symlink(&target, &path)).or_else(|error| match error.kind() {
                io::ErrorKind::AlreadyExists => fs::remove_file(&path).and_then(|()| symlink(&target, &path)),
                _ => Err(error),
            });
            created.map_err(Error::io("create", &path))?;
        }
        Ok(())
    }

    /// The attachment that has this address.
    pub fn holder_of(&self, address: IpAddr) -> Result<Option<Record>> {
        Ok(match load(&self.address_path(address))? {
            Loaded::Whole(record) if record.addresses.contains(&address) => Some(*record),
            _ => None,
        })
    }

    /// Moves a record from the attachments to the queue of releases. A disk that refuses does not stop the release.
    pub fn enqueue(&self, mut record: Record) -> Entry {
        let name = RecordName::of(&record.attachment());
        self.unindex(&name, Some(&record).filter(|record| record.finished && !record.is_stand_in()));
        let (from, to) =
            (self.path(Folder::Attachments, &name), self.path(Folder::Releases, &RecordName::queued(&record)));
        // Stand-ins for one attachment share a file, and an earlier one may have been cut short in mid-release.
        if let Ok(Loaded::Whole(earlier)) = load(&to)
            && record.is_stand_in()
        {
            record.releases.extend(earlier.releases);
        }
        // A rename needs no free space. A stand-in has no file, or a damaged one, and must be written.
        let moved = with_parent(&to, || fs::rename(&from, &to));
        let mut entry = Entry { record, path: to, is_queued: true };
        let written = if moved.is_err() || entry.record.is_stand_in() { entry.save() } else { Ok(()) };
        if let (Err(_), Err(error)) = (moved, written) {
            log::warn!("{error}");
            entry.finish();
            entry = Entry { record: entry.record, path: from, is_queued: false };
        }
        entry
    }

    pub fn queued(&self, name: &RecordName, record: Record) -> Entry {
        Entry { record, path: self.path(Folder::Releases, name), is_queued: true }
    }

    /// Removes a file that can no longer say what it was for.
    pub fn discard(&self, folder: Folder, name: &RecordName) {
        if folder == Folder::Attachments {
            self.unindex(name, None);
        }
        remove(&self.path(folder, name));
    }

    /// Without a record that is known to be whole, every index entry is looked at.
    fn unindex(&self, name: &RecordName, whole: Option<&Record>) {
        let folder = self.root.join("addresses");
        let paths: Vec<PathBuf> = match whole {
            Some(record) => record.addresses.iter().map(|address| self.address_path(*address)).collect(),
            None => file_names(&folder).unwrap_or_default().into_iter().map(|address| folder.join(address)).collect(),
        };
        let target = index_target(name);
        paths
            .iter()
            .filter(|path| fs::read_link(path).is_ok_and(|found| found == target))
            .for_each(|path| remove(path));
    }

    /// Fails if an ADD could not write its record.
    pub fn check_writable(&self) -> Result<()> {
        let path = self.root.join(format!("probe.{}", std::process::id()));
        let written = with_parent(&path, || fs::write(&path, "probe"));
        remove(&path);
        written.map_err(Error::io("write in", &self.root))
    }
}

impl Journal {
    pub fn append(&self, record: &Record) -> Result<()> {
        append(&self.file, record).map_err(Error::io("write", &self.path))
    }

    /// Makes the record outlast a power cut.
    pub fn sync(&self) -> Result<()> {
        let folder = self.path.parent().unwrap_or(&self.path);
        self.file.sync_data().and_then(|()| File::open(folder)?.sync_all()).map_err(Error::io("sync", &self.path))
    }
}

impl Entry {
    pub fn save(&self) -> Result<()> {
        let file = with_parent(&self.path, || options().append(true).open(&self.path));
        // The newline ends any torn line before this one.
        let written = file.and_then(|mut file| file.write_all(b"\n").and_then(|()| append(&file, &self.record)));
        written.map_err(Error::io("write", &self.path))
    }

    pub fn finish(&self) {
        remove(&self.path);
    }

    pub fn is_finished(&self) -> bool {
        !self.path.exists()
    }
}

fn index_target(name: &RecordName) -> PathBuf {
    Path::new("../attachments").join(&name.0)
}

fn append(mut file: &File, record: &Record) -> io::Result<()> {
    file.write_all(&record.to_line()?)
}

pub(crate) fn load(path: &Path) -> Result<Loaded> {
    match fs::read(path) {
        Ok(bytes) => Ok(Record::from_lines(&bytes)),
        Err(error) if is_absent(&error) => Ok(Loaded::Missing),
        Err(error) => Err(Error::io("read", path)(error)),
    }
}

pub(crate) fn file_names(folder: &Path) -> Result<Vec<String>> {
    match fs::read_dir(folder) {
        Ok(entries) => Ok(entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect()),
        Err(error) if is_absent(&error) => Ok(Vec::new()),
        Err(error) => Err(Error::io("list", folder)(error)),
    }
}

pub(crate) fn remove(path: &Path) {
    match fs::remove_file(path) {
        Err(error) if !is_absent(&error) => log::warn!("{}", Error::io("remove", path)(error)),
        _ => {}
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

pub(crate) fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.create(true).mode(0o600);
    options
}

fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Makes the folder only when it turns out to be missing, which it is once in a node's life.
pub(crate) fn with_parent<T>(path: &Path, attempt: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match (attempt(), path.parent()) {
        (Err(error), Some(parent)) if error.kind() == io::ErrorKind::NotFound => {
            create_folder(parent)?;
            attempt()
        }
        (outcome, _) => outcome,
    }
}
