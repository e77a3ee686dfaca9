//! A tree of files that are replaced whole or not at all.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write as _};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};

/// The one temporary file. Only the lock's holder writes it, so a killed writer's is replaced by the next one's.
const STAGING: &str = ".staging";

/// What a power cut may do to a write that has returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// The file may be old, missing or torn.
    None,
    /// Nothing.
    Full,
}

pub struct Tree {
    pub root: PathBuf,
}

impl Tree {
    pub fn read(&self, path: &str) -> io::Result<Option<Vec<u8>>> {
        absent_as_none(fs::read(self.root.join(path)))
    }

    /// Adds the path of each file under `folder`, at any depth.
    pub fn walk(&self, folder: &str, paths: &mut Vec<String>) -> io::Result<()> {
        let Some(children) = absent_as_none(fs::read_dir(self.root.join(folder)))? else { return Ok(()) };
        for child in children {
            let Some(child) = absent_as_none(child)? else { break };
            let path = format!("{folder}/{}", child.file_name().to_string_lossy());
            match absent_as_none(child.file_type())? {
                Some(kind) if kind.is_dir() => self.walk(&path, paths)?,
                Some(_) => paths.push(path),
                None => {}
            }
        }
        Ok(())
    }

    pub fn replace(&self, path: &str, content: &[u8], durability: Durability) -> io::Result<()> {
        let (staging, target) = (self.root.join(STAGING), self.root.join(path));
        let mut file = create_anew(&staging)?;
        file.write_all(content)?;
        if durability == Durability::Full {
            file.sync_data()?;
        } else if renameat_with(CWD, &staging, CWD, &target, RenameFlags::EXCHANGE).is_ok() {
            // ext4 would answer a rename over the old file by writing the new one out.
            return fs::remove_file(&staging);
        }
        let folder = folder_of(&target);
        if absent_as_none(fs::rename(&staging, &target))?.is_none() {
            create_folders(folder)?;
            fs::rename(&staging, &target)?;
            if durability == Durability::Full {
                // Every level, as a write that needed no sync may have made some of them.
                return folder.ancestors().take_while(|up| up.starts_with(&self.root)).try_for_each(sync_folder);
            }
        }
        if durability == Durability::Full { sync_folder(folder) } else { Ok(()) }
    }

    /// Removes a file, and the folders below `keep` that this leaves empty.
    pub fn remove(&self, path: &str, keep: &str, durability: Durability) -> io::Result<()> {
        let (target, keep) = (self.root.join(path), self.root.join(keep));
        fs::remove_file(&target)?;
        if durability == Durability::Full {
            sync_folder(folder_of(&target))?;
        }
        let _ = target.ancestors().skip(1).take_while(|folder| *folder != keep).try_for_each(fs::remove_dir);
        Ok(())
    }

    pub fn create_root(&self) -> io::Result<()> {
        create_folders(&self.root)?;
        let root = std::path::absolute(&self.root)?;
        // The store's folder and the state folder above it may both be new.
        root.ancestors().skip(1).take(2).try_for_each(sync_folder)
    }
}

/// Never truncates: after a power cut, a leftover name could still be linked to a live object's data.
fn create_anew(path: &Path) -> io::Result<File> {
    let create = || File::options().write(true).create_new(true).mode(0o600).open(path);
    match create() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => fs::remove_file(path).and_then(|()| create()),
        outcome => outcome,
    }
}

fn create_folders(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn absent_as_none<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
