//! The blocks that this boot's ADDs last took addresses from. It is only a hint, so any fault reads as no hint.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::time::SystemTime;

use ipnetwork::IpNetwork;
use serde::{Deserialize, Serialize};
use tortie_ipam::RecentBlock;

use crate::StateDir;
use crate::dir::options;

/// Enough for a few networks of two families.
const MOST_KEPT: usize = 8;

#[derive(Serialize, Deserialize)]
struct Recent {
    boot_id: String,
    blocks: Vec<RecentBlock>,
}

impl StateDir {
    fn recent_path(&self) -> PathBuf {
        self.root().join("recent-blocks")
    }

    /// The latest first.
    pub fn recent_blocks(&self, boot_id: &str) -> Vec<RecentBlock> {
        let recent = fs::read(self.recent_path()).ok().and_then(|bytes| serde_json::from_slice::<Recent>(&bytes).ok());
        recent.filter(|recent| recent.boot_id == boot_id).map(|recent| recent.blocks).unwrap_or_default()
    }

    /// Writes only when an ADD has moved on to another block.
    pub fn note_blocks(&self, boot_id: &str, before: &[RecentBlock], used: &[IpNetwork]) {
        if before.iter().map(|recent| &recent.cidr).take(used.len()).eq(used) {
            return;
        }
        let latest = used.iter().map(|cidr| RecentBlock { cidr: *cidr, since: SystemTime::now() });
        let others = before.iter().filter(|recent| !used.contains(&recent.cidr)).copied();
        let recent = Recent { boot_id: boot_id.to_owned(), blocks: latest.chain(others).take(MOST_KEPT).collect() };
        let write =
            || options().write(true).truncate(true).open(self.recent_path())?.write_all(&serde_json::to_vec(&recent)?);
        write().unwrap_or_else(|error| log::debug!("cannot write {:?}: {error}", self.recent_path()));
    }
}
