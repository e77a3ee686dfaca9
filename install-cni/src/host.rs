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

    /// If Calico's installer has run since we did, its files are in use, and newer than our copies.
    pub fn yield_to_calico(&mut self) -> Result<(), Error> {
        if self.hand_over_calicos_conf_files()? {
            self.conf.save_record()?;
        }
        // Last, because the lost binary is how a run after a crash would know.
        for folder in self.bins.iter_mut().filter(|folder| folder.has_lost("calico")) {
            folder.hand_over("calico")?;
            folder.save_record()?;
        }
        Ok(())
    }

    /// Returns whether there were any.
    fn hand_over_calicos_conf_files(&mut self) -> Result<bool, Error> {
        if !self.bins.iter().any(|folder| folder.has_lost("calico")) {
            return Ok(false);
        }
        let is_calicos = |name: &&str| match self.conf.network(name) {
            Some(network) => network.brand() == Some(Brand::Calico),
            None => !name.contains("tortie"),
        };
        let claimed = self.conf.recorded().map(|(name, _)| name).filter(|name| self.conf.claims(name));
        let names: Vec<_> = claimed.filter(is_calicos).map(str::to_owned).collect();
        names.iter().try_for_each(|name| self.conf.hand_over(name))?;
        Ok(!names.is_empty())
    }

    pub fn has_tls_files(&self) -> bool {
        let is_tls = |name: &str| [Brand::Tortie, Brand::Calico].iter().any(|it| name.starts_with(&it.tls_file("")));
        self.conf.recorded().any(|(name, _)| is_tls(name) && self.conf.claims(name))
    }

    /// Writes no record, so that it works on a full disk.
    pub fn uninstall(mut self) -> Result<(), Error> {
        self.hand_over_calicos_conf_files()?;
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
