//! host-local's folder: a file for each address, and `last_reserved_ip.N` for each range.
//!
//! host-local fails an ADD if it cannot write the first range's file, and its DEL does not need that. So a folder in
//! that file's place is a fence, which also stops a call that the runtime has started already.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tortie_attachments::Record;

use super::on_file;
use crate::error::Result;

const FENCE: &str = "last_reserved_ip.0";
/// Keeps that file's content meanwhile.
const KEPT: &str = "last_reserved_ip.before-tortie";
/// Once this exists, every running pod has a record of ours.
const ADOPTED: &str = "adopted-by-tortie";

pub struct Reservation {
    pub address: IpAddr,
    pub container_id: String,
    pub made: SystemTime,
}

/// host-local waits while this is held.
pub struct Reservations {
    folder: PathBuf,
    _lock: File,
}

impl Reservations {
    pub fn lock(folder: PathBuf) -> Result<Self> {
        let path = folder.join("lock");
        let file = fs::create_dir_all(&folder).and_then(|()| File::options().append(true).create(true).open(&path));
        let lock = file.and_then(|file| file.lock().map(|()| file)).map_err(on_file("lock", &path))?;
        Ok(Self { folder, _lock: lock })
    }

    pub fn list(&self) -> Result<Vec<Reservation>> {
        let read = |path: &Path| {
            let address = path.file_name()?.to_str()?.parse().ok()?;
            let container_id = fs::read_to_string(path).ok()?.split_whitespace().next().unwrap_or_default().to_owned();
            Some(Reservation { address, container_id, made: fs::metadata(path).ok()?.modified().ok()? })
        };
        let files = fs::read_dir(&self.folder).map_err(on_file("list", &self.folder))?;
        Ok(files.flatten().filter_map(|file| read(&file.path())).collect())
    }

    /// Returns since when it has stood.
    pub fn raise_fence(&self) -> Result<SystemTime> {
        let fence = self.folder.join(FENCE);
        let raise = || {
            if fence.is_file() {
                fs::rename(&fence, self.folder.join(KEPT))?;
            }
            fs::create_dir_all(&fence)?;
            fs::metadata(&fence)?.modified()
        };
        raise().map_err(on_file("create", &fence))
    }

    pub fn lower_fence(&self) -> Result<()> {
        let (fence, kept) = (self.folder.join(FENCE), self.folder.join(KEPT));
        remove(&self.folder.join(ADOPTED))?;
        if fence.is_dir() {
            fs::remove_dir(&fence).map_err(on_file("remove", &fence))?;
        }
        if kept.exists() { fs::rename(&kept, &fence).map_err(on_file("rename", &kept)) } else { Ok(()) }
    }

    pub fn mark_adopted(&self) -> Result<()> {
        self.write(ADOPTED, "1")
    }

    pub fn is_adopted(&self) -> bool {
        self.folder.join(ADOPTED).exists()
    }

    pub fn is_fenced(folder: &Path) -> bool {
        folder.join(FENCE).is_dir()
    }

    /// Reserves the running pods' addresses. Only after a full adoption are all the others known to be free.
    pub fn hold_for(&self, running: &[Record]) -> Result<()> {
        let is_in_use = |it: &Reservation| running.iter().any(|record| record.addresses.contains(&it.address));
        for stale in self.list()?.iter().filter(|it| self.is_adopted() && !is_in_use(it)) {
            remove(&self.folder.join(stale.address.to_string()))?;
        }
        for Record { holder, addresses, .. } in running {
            let owner = format!("{}\r\n{}", holder.container_id, holder.interface);
            addresses.iter().try_for_each(|address| self.write(&address.to_string(), &owner))?;
        }
        Ok(())
    }

    /// Makes host-local go on from behind this address, in a range of its family.
    pub fn skip_past(&self, address: IpAddr, range: usize) -> Result<()> {
        let name = if range == 0 { KEPT.to_owned() } else { format!("last_reserved_ip.{range}") };
        let last = fs::read_to_string(self.folder.join(&name)).ok().and_then(|text| text.parse::<IpAddr>().ok());
        let is_behind = last.is_none_or(|last| last.is_ipv6() == address.is_ipv6() && last < address);
        if is_behind { self.write(&name, &address.to_string()) } else { Ok(()) }
    }

    fn write(&self, name: &str, content: &str) -> Result<()> {
        let path = self.folder.join(name);
        fs::write(&path, content).map_err(on_file("write", &path))
    }
}

pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(on_file("remove", path)(error)),
        _ => Ok(()),
    }
}
