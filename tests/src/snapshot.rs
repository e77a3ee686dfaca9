//! The state of a folder, to compare with its state at another time.

use std::collections::BTreeMap;
use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Every file below `folder`, hidden ones too, with its mode and content or link target. Equal snapshots hold the same
/// files, not copies: the inode and the time of the last write are in them.
pub fn snapshot(folder: &Path) -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().flatten() {
        let (name, path, metadata) = (entry.file_name().display().to_string(), entry.path(), entry.metadata().unwrap());
        if metadata.is_dir() {
            files.extend(snapshot(&path).into_iter().map(|(inner, state)| (format!("{name}/{inner}"), state)));
            files.insert(name, "folder".to_owned());
            continue;
        }
        let content = fs::read_link(&path).map(|target| target.display().to_string()).unwrap_or_else(|_| {
            let mut hasher = DefaultHasher::new();
            hasher.write(&fs::read(&path).unwrap());
            format!("{:x}", hasher.finish())
        });
        let (mode, inode, time) = (metadata.mode(), metadata.ino(), metadata.mtime_nsec());
        files.insert(name, format!("{mode:o} {content} {inode} {time}"));
    }
    files
}
