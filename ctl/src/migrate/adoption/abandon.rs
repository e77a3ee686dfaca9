//! For an uninstall after a migration: takes away what would be in the next plugin's way.

use std::fs;
use std::path::Path;

use tortie_attachments::{Folder, Loaded, Record};
use tortie_bookkeeping::{DEFAULT_LINK_PREFIX, Machine, detach};
use tortie_conflist::is_config_name;

use super::old_config::{USUAL_DATA_DIR, original_name};
use super::on_node::Root;
use super::reservations::Reservations;
use super::{NETWORK, on_file, on_this_node};
use crate::error::Result;
use crate::migrate::RETIRED;

/// The config that stood aside would now be the first, so it goes before host-local may give out addresses again.
pub async fn abandon(root: &Path, state_dir: &Path) -> Result<()> {
    let entries = |folder| fs::read_dir(Root(root).join(folder)).into_iter().flatten().flatten().map(|it| it.path());
    for path in entries("/etc/cni/net.d") {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if let Some(original) = original_name(&name).filter(|original| is_config_name(original)) {
            fs::rename(&path, path.with_file_name(format!("{original}{RETIRED}"))).map_err(on_file("rename", &path))?;
        }
    }
    for folder in entries(USUAL_DATA_DIR).filter(|folder| Reservations::is_fenced(folder)) {
        let (reservations, running) = (Reservations::lock(folder)?, running_records(state_dir).await?);
        reservations.hold_for(&running)?;
        reservations.lower_fence()?;
    }
    Ok(())
}

async fn running_records(state_dir: &Path) -> Result<Vec<Record>> {
    let (machine, mut running) = (Machine::open(state_dir, DEFAULT_LINK_PREFIX).map_err(on_this_node)?, Vec::new());
    for name in machine.state.list(Folder::Attachments, NETWORK).map_err(on_this_node)? {
        if let Loaded::Whole(record) = machine.state.load(Folder::Attachments, &name).map_err(on_this_node)?
            && !detach::is_dead(&machine, &record).await.map_err(on_this_node)?
        {
            running.push(*record);
        }
    }
    Ok(running)
}
