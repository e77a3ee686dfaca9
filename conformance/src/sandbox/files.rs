//! What a plugin sees of the file system: all of it read-only, with private places for its state.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::mounts::{self, Held};
use super::{SCRATCH, TEMP_DIR, Written};
use crate::protocol::Runtime;

/// These start empty, so that a plugin cannot take the real node's records for its own.
const STATE_FOLDERS: [&str; 4] = ["/run", "/var/run", "/var/lib", LOGS];
const LOGS: &str = "/var/log";
const KERNEL_FOLDERS: [&str; 3] = ["/proc", "/sys", "/dev"];
/// These belong to the network namespace, unlike the other sysctls.
const NETWORK_SYSCTLS: &str = "/proc/sys/net";
/// A larger file is a log or a database, not a credential.
const MAX_COPIED_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Files {
    emptied: BTreeSet<PathBuf>,
    /// Other folders that the configuration names: their content shows, and changes are private.
    overlaid: BTreeSet<PathBuf>,
    /// Files in emptied folders that the configuration names, such as a kubeconfig.
    copied: BTreeSet<PathBuf>,
    /// Binaries, which show wherever they are.
    programs: BTreeSet<PathBuf>,
    shared: BTreeSet<PathBuf>,
}

impl Files {
    pub fn plan(runtime: &Runtime, shared: &[PathBuf]) -> anyhow::Result<Self> {
        let share = |path: &PathBuf| path.canonicalize().with_context(|| format!("cannot share {path:?}"));
        let mut files = Self {
            emptied: STATE_FOLDERS.iter().filter_map(|folder| fs::canonicalize(folder).ok()).collect(),
            shared: shared.iter().map(share).collect::<Result<_, _>>()?,
            ..Self::default()
        };
        let entries = runtime.plugin_dirs.iter().flat_map(fs::read_dir).flatten().flatten();
        for binary in entries.map(|entry| entry.path()).filter(|path| path.is_file()) {
            // It may be a link to a file elsewhere.
            files.programs.extend(binary.canonicalize());
            files.programs.insert(binary);
        }
        files.programs.extend(std::env::current_exe());
        let named = runtime.network.strings().into_iter().chain(runtime.env.values().map(String::as_str));
        named.map(Path::new).filter(|path| path.is_absolute()).for_each(|path| files.provide_for(path));
        files.overlaid = outermost(&files.overlaid);
        Ok(files)
    }

    /// Only a plugin knows whether a path in its configuration is input or state, so both uses are provided for.
    fn provide_for(&mut self, path: &Path) {
        let Some(nearest) = path.ancestors().find_map(|ancestor| ancestor.canonicalize().ok()) else { return };
        let Ok(metadata) = nearest.metadata() else { return };
        if is_under(&nearest, &self.shared) || is_under(&nearest, KERNEL_FOLDERS) {
            return;
        }
        if is_under(&nearest, &self.emptied) {
            if metadata.is_file() && metadata.len() <= MAX_COPIED_BYTES && !nearest.starts_with(LOGS) {
                self.copied.insert(nearest);
            }
        } else if metadata.is_dir() && nearest.parent().is_some() {
            self.overlaid.insert(nearest);
        }
    }

    /// Applies the plan to the calling thread's mount namespace, which must be its own.
    pub fn isolate(&self) -> anyhow::Result<Vec<Written>> {
        mounts::stop_propagation().context("cannot make the mounts private")?;
        let (copied, programs, shared) = (hold(&self.copied)?, hold(&self.programs)?, hold(&self.shared)?);
        mounts::make_all_read_only().context("cannot make the file system read-only; this takes Linux 5.12")?;
        let sysctls = Path::new(NETWORK_SYSCTLS);
        (Held::open(sysctls).and_then(|held| held.bind_to(sysctls)).and_then(|()| mounts::make_writable(sysctls)))
            .context("cannot make the network's sysctls writable")?;

        let written = self.cover()?;
        for (path, held) in copied {
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::copy(held.path(), path)
                .with_context(|| format!("cannot copy {path:?}, which the configuration names"))?;
        }
        for (path, held) in programs.iter().filter(|(path, _)| path.symlink_metadata().is_err()) {
            held.bind_to(path).with_context(|| format!("cannot keep {path:?} visible"))?;
        }
        for (path, held) in shared {
            held.bind_to(path).with_context(|| format!("cannot share {path:?}"))?;
            // What is read-only on the real host may have to stay so.
            let _ = mounts::make_writable(path);
        }
        Ok(written)
    }

    fn cover(&self) -> anyhow::Result<Vec<Written>> {
        let empty = |folder: &Path| {
            mounts::cover_with_empty_folder(folder).with_context(|| format!("cannot mount a tmpfs on {folder:?}"))
        };
        // The overlays keep their changes in /run, and one on /var would hide the folders emptied before it.
        let (run, others): (Vec<_>, Vec<_>) =
            self.emptied.iter().partition(|folder| Path::new(SCRATCH).starts_with(folder));
        run.into_iter().try_for_each(|folder| empty(folder))?;
        fs::create_dir_all(TEMP_DIR).with_context(|| format!("cannot make {TEMP_DIR}"))?;
        let mut written = Vec::new();
        for (index, folder) in self.overlaid.iter().enumerate() {
            let changes = PathBuf::from(format!("{SCRATCH}/changes-{index}"));
            mounts::cover_with_overlay(folder, &changes).with_context(|| {
                format!(
                    "cannot make a private overlay of {folder:?}; name a path under /var/lib instead, or --share it"
                )
            })?;
            written.push(Written { stored_in: changes, seen_as: folder.clone() });
        }
        others.into_iter().try_for_each(|folder| empty(folder))?;
        let state = self.emptied.iter().filter(|folder| !folder.starts_with(LOGS));
        written.extend(state.map(|folder| Written { stored_in: folder.clone(), seen_as: folder.clone() }));
        Ok(written)
    }
}

fn hold(paths: &BTreeSet<PathBuf>) -> anyhow::Result<Vec<(&PathBuf, Held)>> {
    paths.iter().map(|path| Ok((path, Held::open(path).with_context(|| format!("cannot open {path:?}"))?))).collect()
}

fn is_under(path: &Path, folders: impl IntoIterator<Item = impl AsRef<Path>>) -> bool {
    folders.into_iter().any(|folder| path.starts_with(folder))
}

fn outermost(paths: &BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
    paths.iter().filter(|path| !path.ancestors().skip(1).any(|above| paths.contains(above))).cloned().collect()
}
