//! The network configs. Calico's sorts ahead of ours, so it serves until it is set aside.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::Value;
use tortie_conflist::{Brand, Network, is_config_name};

use crate::error::{Error, Result};
use crate::kernel::failed;
use crate::migrate::RETIRED;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

struct Config {
    path: PathBuf,
    /// Absent if it does not parse.
    network: Option<Network>,
}

impl Config {
    fn of(&self, brand: Brand) -> Option<&Network> {
        self.network.as_ref().filter(|network| network.chain().contains(brand.name()))
    }
}

/// In the order in which a runtime tries them.
fn files(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).map_err(failed(format!("list {folder:?}")))?.flatten();
    let mut paths: Vec<_> =
        entries.filter(|it| is_wanted(&it.file_name().to_string_lossy())).map(|it| it.path()).collect();
    paths.retain(|path| !path.is_dir());
    paths.sort();
    Ok(paths)
}

fn configs(folder: &Path) -> Result<Vec<Config>> {
    let read = |path: PathBuf| {
        let text = fs::read(&path).map_err(failed(format!("read {path:?}")))?;
        Ok(Config { network: Network::parse(&String::from_utf8_lossy(&text)).ok(), path })
    };
    files(folder, is_config_name)?.into_iter().map(read).collect()
}

fn in_the_way(config: &Config) -> Error {
    let path = &config.path;
    Error::Refused(format!("the runtime would use {path:?}, not Tortie's config; remove it, or use --rollback"))
}

/// Refuses a node whose pods come through something else, such as Multus.
pub fn check(folder: &Path) -> Result<()> {
    match configs(folder)?.first() {
        Some(first) if first.of(Brand::Calico).or(first.of(Brand::Tortie)).is_none() => Err(in_the_way(first)),
        _ => Ok(()),
    }
}

/// What was chained to Calico's plugin is first chained to ours, so that it still gets its pods' DELs.
pub fn retire(folder: &Path) -> Result<()> {
    let (calicos, others): (Vec<_>, Vec<_>) =
        configs(folder)?.into_iter().partition(|it| it.of(Brand::Calico).is_some());
    let first = others.first().ok_or_else(|| Error::Refused(format!("Tortie's config is not in {folder:?}")))?;
    let ours = first.of(Brand::Tortie).ok_or_else(|| in_the_way(first))?;
    if let Some(theirs) = calicos.first().and_then(|config| config.network.as_ref()) {
        if name_of(theirs) != name_of(ours) {
            let name = name_of(theirs);
            return Err(Error::Refused(format!("Calico's network is named {name}, unlike Tortie's; use --rollback")));
        }
        let boot_id = fs::read_to_string(BOOT_ID).map_err(failed(format!("read {BOOT_ID}")))?;
        let mut joined = ours.clone();
        joined.keep_chained(theirs, &["portmap".to_owned()].into());
        joined.keep_portmap(theirs, boot_id.trim());
        replace(&first.path, &joined.text()).map_err(failed(format!("write {:?}", first.path)))?;
    }
    calicos.iter().try_for_each(|Config { path, .. }| {
        fs::rename(path, format!("{}{RETIRED}", path.display())).map_err(failed(format!("set {path:?} aside")))
    })
}

pub fn restore(folder: &Path) -> Result<()> {
    for aside in files(folder, |name| name.ends_with(RETIRED))? {
        let path = aside.with_extension("");
        let restored = if path.exists() { fs::remove_file(&aside) } else { fs::rename(&aside, &path) };
        restored.map_err(failed(format!("restore {path:?}")))?;
    }
    Ok(())
}

fn name_of(network: &Network) -> Value {
    serde_json::from_str::<Value>(&network.text()).unwrap_or_default()["name"].clone()
}

fn replace(path: &Path, text: &str) -> io::Result<()> {
    let draft = path.with_extension("draft");
    let mut file = File::create(&draft)?;
    file.set_permissions(fs::metadata(path)?.permissions())?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path)
}
