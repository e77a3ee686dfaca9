//! Changes to a folder. All that needs disk space is done under hidden names first; committing only renames.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use super::record::{self, Entry, Record};
use super::{Claim, Content, Digests, Folder, Occupant, SET_ASIDE, STAGED, exists, remove};
use crate::error::{Error, FileContext};
use crate::report;

/// Dropped without a commit, it leaves the folder as it was.
pub struct Transaction<'a> {
    folder: &'a Folder,
    next: Record,
    /// Foreign files to keep before their names are taken.
    set_aside: Vec<String>,
    steps: Vec<Step>,
    staged: Vec<PathBuf>,
    /// What each watched file held when it was read.
    watched: BTreeMap<String, Option<Vec<u8>>>,
}

enum Step {
    Put(String),
    Remove(String),
}

/// Names for staging the record as it stands during the change, and after it.
const RECORD_DURING: &str = "record-during";
const RECORD_AFTER: &str = "record-after";

impl<'a> Transaction<'a> {
    pub fn new(folder: &'a Folder) -> Self {
        Self {
            folder,
            next: folder.record.clone(),
            set_aside: Vec::new(),
            steps: Vec::new(),
            staged: Vec::new(),
            watched: BTreeMap::new(),
        }
    }

    pub fn folder(&self) -> &'a Folder {
        self.folder
    }

    pub fn changes_files(&self) -> bool {
        !self.steps.is_empty()
    }

    /// Where the file can be read or run before the commit, if it will be there after it.
    pub fn preview(&self, name: &str) -> Option<PathBuf> {
        let candidates = [self.folder.hidden(name, STAGED), self.folder.path.join(name)];
        candidates.into_iter().find(|path| exists(path))
    }

    pub fn is_ours(&self, name: &str) -> bool {
        self.next.files.contains_key(name)
    }

    pub fn set_template_chain(&mut self, chain: BTreeSet<String>) {
        self.next.template_chain = chain;
    }

    /// Has the commit stop short of replacing this file if it changes from now on. A mesh does not take our lock.
    pub fn watch(&mut self, name: &str) {
        self.watched.insert(name.to_owned(), fs::read(self.folder.path.join(name)).ok());
    }

    /// Files go in in the order of these calls. A foreign file in the way is set aside: that is the caller's decision.
    pub fn put(&mut self, name: &str, content: &Content, claim: Claim, digests: &mut Digests) -> Result<(), Error> {
        let (wanted, occupant) = (digests.of_content(content)?, self.folder.occupant(name, digests)?);
        let set_aside = self.make_room(name, &occupant)?;
        self.next.files.insert(name.to_owned(), Entry { claim, digests: [wanted.digest.clone()].into(), set_aside });
        if occupant == Occupant::Ours(wanted) {
            return Ok(());
        }
        if let Some((subfolder, _)) = name.split_once('/').filter(|(sub, _)| !exists(&self.folder.path.join(sub))) {
            self.next.folders.insert(subfolder.to_owned());
        }
        self.stage(name, content).doing("write", &self.folder.path.join(name))?;
        self.steps.push(Step::Put(name.to_owned()));
        Ok(())
    }

    /// Removes a file. A foreign one is set aside, and whatever was set aside stays so until uninstall.
    pub fn remove(&mut self, name: &str, digests: &mut Digests) -> Result<(), Error> {
        let occupant = self.folder.occupant(name, digests)?;
        if self.make_room(name, &occupant)? {
            let claim = self.next.files.get(name).map_or(Claim::Content, |entry| entry.claim);
            self.next.files.insert(name.to_owned(), Entry { claim, digests: BTreeSet::new(), set_aside: true });
        } else {
            self.next.files.remove(name);
        }
        if occupant != Occupant::None {
            self.steps.push(Step::Remove(name.to_owned()));
        }
        Ok(())
    }

    /// Gives up our claim to a file that someone else has replaced.
    pub fn disown(&mut self, name: &str) {
        match self.next.files.get_mut(name) {
            Some(entry) if entry.set_aside => entry.digests.clear(),
            _ => drop(self.next.files.remove(name)),
        }
    }

    /// Returns whether a file of this name is, or is about to be, set aside.
    fn make_room(&mut self, name: &str, occupant: &Occupant) -> Result<bool, Error> {
        if !matches!(occupant, Occupant::Foreign(_)) {
            return Ok(exists(&self.folder.hidden(name, SET_ASIDE)));
        }
        // A second link keeps the owner, mode and times, takes no space, and never leaves the name empty.
        let (path, link) = (self.folder.path.join(name), self.staged_link(name));
        self.staged.push(link.clone());
        fs::hard_link(&path, &link).doing("keep a copy of", &path)?;
        self.set_aside.push(name.to_owned());
        Ok(true)
    }

    fn staged_link(&self, name: &str) -> PathBuf {
        self.folder.hidden(name, &format!("{SET_ASIDE}{STAGED}"))
    }

    fn stage(&mut self, name: &str, content: &Content) -> std::io::Result<()> {
        let path = self.folder.hidden(name, STAGED);
        self.staged.push(path.clone());
        content.create(&path)
    }

    /// The last step that takes disk space.
    pub fn prepare(mut self) -> Result<Prepared<'a>, Error> {
        let in_use: BTreeSet<_> =
            self.next.files.keys().filter_map(|name| name.split_once('/')).map(|it| it.0).collect();
        self.next.folders.retain(|folder| in_use.contains(folder.as_str()));
        if self.changes_files() || self.next != self.folder.record {
            let during = self.folder.record.during_change_to(&self.next);
            for (name, record) in [(RECORD_DURING, during.to_bytes()), (RECORD_AFTER, self.next.to_bytes())] {
                self.stage(name, &Content::secret(record)).doing("write", &self.folder.path.join(record::FILE))?;
            }
        }
        Ok(Prepared(self))
    }

    fn apply(&self, step: &Step) -> Result<(), Error> {
        let (Step::Put(name) | Step::Remove(name)) = step;
        let path = self.folder.path.join(name);
        let parent = path.parent().unwrap_or(&self.folder.path);
        if self.watched.get(name).is_some_and(|seen| *seen != fs::read(&path).ok()) {
            return Err(Error::ChangedMeanwhile(path));
        }
        if let Step::Put(_) = step {
            DirBuilder::new().recursive(true).mode(0o700).create(parent).doing("create", parent)?;
            fs::rename(self.folder.hidden(name, STAGED), &path).doing("write", &path)?;
            report::line(format_args!("installed {}", path.display()));
        } else {
            remove(&path)?;
            report::line(format_args!("removed {}", path.display()));
        }
        // One at a time, so that after a power cut no config is there without what came before it.
        File::open(parent).and_then(|parent| parent.sync_all()).doing("sync", parent)
    }

    fn publish_record(&self, staged: &str) -> Result<(), Error> {
        let path = self.folder.path.join(record::FILE);
        self.folder.sync()?;
        fs::rename(self.folder.hidden(staged, STAGED), &path).doing("write", &path)?;
        self.folder.sync()
    }
}

pub struct Prepared<'a>(Transaction<'a>);

impl Prepared<'_> {
    /// The order matters to a run that is killed: an original is safe before the record claims its name, and the
    /// record claims a name before our file takes it.
    pub fn commit(self) -> Result<(), Error> {
        let Self(change) = &self;
        let folder = change.folder;
        if change.staged.is_empty() {
            return Ok(());
        }
        for name in &change.set_aside {
            let kept = folder.hidden(name, SET_ASIDE);
            fs::rename(change.staged_link(name), &kept).doing("write", &kept)?;
        }
        change.publish_record(RECORD_DURING)?;
        change.steps.iter().try_for_each(|step| change.apply(step))?;
        folder.remove_if_empty(folder.record.folders.difference(&change.next.folders));
        change.publish_record(RECORD_AFTER)
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        for path in &self.staged {
            let _ = fs::remove_file(path);
        }
    }
}
