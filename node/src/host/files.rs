//! The files that the agent keeps on the host.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::error::Error;
use crate::settings::Settings;

const NETWORK_MANAGER_FOLDER: &str = "etc/NetworkManager/conf.d";
/// A section of its own adds to the operator's settings, where `unmanaged-devices` would replace them.
const NETWORK_MANAGER_CONFIG: &str = "\
# Written by tortie-node, which manages these links itself.
[device-tortie]
match-device=interface-name:cali*;interface-name:*.tortie
managed=0
";

/// The name that the plugin would arrive at.
pub fn node_name(settings: &Settings) -> Result<String, Error> {
    let in_file = |path: PathBuf| {
        let text = fs::read_to_string(path).ok()?;
        Some(text.trim_start_matches('\u{feff}').trim().to_owned()).filter(|name| !name.is_empty())
    };
    let name = settings
        .nodename
        .clone()
        .or_else(|| in_file(settings.state_dir.join("nodename")))
        .or_else(|| in_file(settings.host_root.join("var/lib/calico/nodename")))
        .unwrap_or_else(|| nix::unistd::gethostname().unwrap_or_default().to_string_lossy().trim().to_lowercase());
    tortie_attachments::check_node_name(&name, "NODENAME").map_err(Error::Refused)?;
    Ok(name)
}

pub fn publish_node_name(settings: &Settings, name: &str) -> Result<(), Error> {
    keep(&settings.state_dir.join("nodename"), name).map(drop)
}

pub fn publish_mtu(settings: &Settings, mtu: u32) -> Result<(), Error> {
    if keep(&settings.state_dir.join("mtu"), &mtu.to_string())? {
        log::info!("new pods get an MTU of {mtu}");
    }
    Ok(())
}

/// Does nothing on a host without NetworkManager's folder.
pub fn keep_network_manager_off(settings: &Settings) -> Result<(), Error> {
    let folder = settings.host_root.join(NETWORK_MANAGER_FOLDER);
    if folder.is_dir() && keep(&folder.join("tortie.conf"), NETWORK_MANAGER_CONFIG)? {
        log::info!(
            "wrote /{NETWORK_MANAGER_FOLDER}/tortie.conf; where NetworkManager runs, `nmcli general reload` applies it"
        );
    }
    Ok(())
}

pub fn uninstall(settings: &Settings) -> Result<(), Error> {
    let network_manager = settings.host_root.join(NETWORK_MANAGER_FOLDER).join("tortie.conf");
    let remove = |path: PathBuf| match fs::remove_file(&path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::io(format!("remove {path:?}"))(error)),
        _ => Ok(()),
    };
    [settings.state_dir.join("mtu"), settings.state_dir.join("nodename"), network_manager]
        .map(remove)
        .into_iter()
        .collect()
}

/// Replaces a file in one step, unless it is right already. Returns whether it did.
fn keep(path: &Path, content: &str) -> Result<bool, Error> {
    if fs::read(path).is_ok_and(|found| found == content.as_bytes()) {
        return Ok(false);
    }
    let draft = path.with_extension("draft");
    let write = || {
        DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
        let mut file = File::create(&draft)?;
        file.write_all(content.as_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&draft))).map_err(Error::io(format!("write {path:?}")))?;
    Ok(true)
}
