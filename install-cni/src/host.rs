//! The host's CNI folders, locked against other installers.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{AccessFlags, access};

use crate::config::Brand;
use crate::error::Error;
use crate::folder::Folder;
use crate::settings::Settings;

pub struct Host {
    pub conf: Folder,
    /// The folders that get the binaries: one or two.
    pub bins: Vec<Folder>,
}

impl Host {
    pub async fn lock(settings: &Settings) -> Result<Self, Error> {
        let bin_dirs = bin_dirs(&settings.bin_dir, &settings.secondary_bin_dir);
        let identify = |dir: &Path| identity(dir).ok_or_else(|| Error::NotMounted(dir.to_owned()));
        let conf_identity = identify(&settings.conf_dir)?;
        let conf = Folder::lock(&settings.conf_dir).await?;
        let mut bins = Vec::new();
        for dir in bin_dirs {
            if identify(dir)? == conf_identity {
                return Err(Error::SameFolder(dir.to_owned()));
            }
            bins.push(Folder::lock(dir).await?);
        }
        Ok(Self { conf, bins })
    }

    pub fn uninstall(mut self) -> Result<(), Error> {
        // Calico's installer has run since we did, so its config and credentials are in use, and newer than our copies.
        if self.bins.iter().any(|folder| folder.has_lost("calico")) {
            let is_calicos = |name: &&str| match self.conf.network(name) {
                Some(network) => network.brand() == Some(Brand::Calico),
                None => !name.starts_with("tortie"),
            };
            let names: Vec<_> =
                self.conf.recorded().map(|(name, _)| name).filter(is_calicos).map(str::to_owned).collect();
            names.iter().try_for_each(|name| self.conf.hand_over(name))?;
        }
        self.conf.uninstall()?;
        self.bins.into_iter().try_for_each(Folder::uninstall)
    }
}

/// The secondary folder is for hosts whose primary one may be read-only, so either is enough.
fn bin_dirs<'a>(primary: &'a Path, secondary: &'a Path) -> Vec<&'a Path> {
    let writable = |dir: &Path| dir.is_dir() && access(dir, AccessFlags::W_OK).is_ok();
    match (writable(primary), writable(secondary)) {
        (true, true) if identity(primary) != identity(secondary) => vec![primary, secondary],
        (false, true) => vec![secondary],
        _ => vec![primary],
    }
}

fn identity(dir: &Path) -> Option<(u64, u64)> {
    dir.metadata().ok().filter(|metadata| metadata.is_dir()).map(|metadata| (metadata.dev(), metadata.ino()))
}
