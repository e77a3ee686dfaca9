//! The agent's notes of what it has handed out of its reserve, and has yet to book to the pod.
//!
//! A grant is a record, written before the ADD hears of its addresses. It is the agent's alone, so the agent can clear
//! up after a write that a DEL has overtaken, even if it is killed in between.

use std::io::Write;
use std::path::PathBuf;

use crate::dir::{file_names, load, options, remove, with_parent};
use crate::error::{Error, Result};
use crate::{Entry, Loaded, Record, RecordName, StateDir};

impl StateDir {
    fn grants_folder(&self) -> PathBuf {
        self.root().join("grants")
    }

    /// The entry for a grant, whether or not it is written yet.
    pub fn granted(&self, record: Record) -> Entry {
        Entry { path: self.grants_folder().join(RecordName::queued(&record).0), record, is_queued: true }
    }

    pub fn grant(&self, record: &Record) -> Result<()> {
        let path = self.grants_folder().join(RecordName::queued(record).0);
        let file = with_parent(&path, || options().write(true).truncate(true).open(&path));
        let written = file.and_then(|mut file| file.write_all(&record.to_line()?));
        written.inspect_err(|_| remove(&path)).map_err(Error::io("write", &path))
    }

    pub fn grants(&self) -> Result<Vec<Record>> {
        let loaded = self.load_grants()?.into_iter();
        Ok(loaded
            .filter_map(|(_, loaded)| if let Loaded::Whole(record) = loaded { Some(*record) } else { None })
            .collect())
    }

    /// For the agent alone. A grant that was cut short was never told to its ADD.
    pub fn discard_damaged_grants(&self) -> Result<()> {
        self.load_grants()?.iter().filter(|(_, loaded)| *loaded == Loaded::Damaged).for_each(|(path, _)| remove(path));
        Ok(())
    }

    fn load_grants(&self) -> Result<Vec<(PathBuf, Loaded)>> {
        let folder = self.grants_folder();
        let paths = file_names(&folder)?.into_iter().map(|name| folder.join(name));
        paths.map(|path| load(&path).map(|loaded| (path, loaded))).collect()
    }
}
