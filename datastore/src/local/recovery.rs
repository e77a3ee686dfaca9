//! Tidying up after a power cut, once in each boot.
//!
//! Each pod rewrites a block, and syncing it would be the slowest step of an ADD. So a power cut may tear one. All that
//! it held ended with the cut, and it is removed. Within a boot nothing tears a file, so a bad block is then corrupt.

use std::io;

use serde::de::IgnoredAny;

use super::files::{Durability, Tree};
use super::names;
use crate::Scope;
use crate::layout::Location;

const BOOT_FILE: &str = "boot";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// Which boot last wrote to the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LastWriter {
    Nobody,
    EarlierBoot,
    ThisBoot,
}

pub fn last_writer(tree: &Tree) -> io::Result<LastWriter> {
    Ok(match tree.read(BOOT_FILE)? {
        None => LastWriter::Nobody,
        Some(boot) if boot == std::fs::read(BOOT_ID)? => LastWriter::ThisBoot,
        Some(_) => LastWriter::EarlierBoot,
    })
}

/// Call it under the writers' lock, before this boot's first write.
pub fn begin_boot(tree: &Tree) -> io::Result<()> {
    match last_writer(tree)? {
        LastWriter::ThisBoot => return Ok(()),
        LastWriter::EarlierBoot => remove_torn_blocks(tree)?,
        LastWriter::Nobody => {}
    }
    tree.replace(BOOT_FILE, &std::fs::read(BOOT_ID)?, Durability::Full)
}

fn remove_torn_blocks(tree: &Tree) -> io::Result<()> {
    let (blocks, mut paths) = (Location::of_scope(&Scope::Blocks), Vec::new());
    let folder = names::path_of(&blocks);
    tree.walk(&folder, &mut paths)?;
    for path in paths {
        let Some(key) = names::key_at(&Scope::Blocks, &folder, &path) else { continue };
        let content = tree.read(&path)?.unwrap_or_default();
        if serde_json::from_slice::<IgnoredAny>(crate::text::without_bom(&content)).is_err() {
            log::warn!("{key} was torn when the host last went down, and has been removed");
            tree.remove(&path, blocks.folder, Durability::Full)?;
        }
    }
    Ok(())
}
