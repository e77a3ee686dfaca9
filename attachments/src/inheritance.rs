//! What a migration took over from another plugin, and the agent removes when that plugin's last pod has gone.

use std::path::PathBuf;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::StateDir;
use crate::dir::with_parent;
use crate::error::{Error, Result};

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inheritance {
    version: u32,
    /// A reboot takes all of it.
    pub boot_id: String,
    /// The other plugin's name for the network.
    pub network: String,
    pub bridge: Option<String>,
    pub is_flannel: bool,
    pub containers: Vec<InheritedContainer>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InheritedContainer {
    pub id: String,
    /// portmap or `ipMasq` has made iptables chains for it.
    pub has_rules: bool,
}

impl Inheritance {
    pub fn new(boot_id: String, network: String) -> Self {
        Self { version: FORMAT_VERSION, boot_id, network, bridge: None, is_flannel: false, containers: Vec::new() }
    }
}

impl StateDir {
    fn inheritance_path(&self) -> PathBuf {
        self.root().join("inheritance")
    }

    /// One of a later format, or that a power cut has emptied, counts as none.
    pub fn inheritance(&self) -> Result<Option<Inheritance>> {
        let path = self.inheritance_path();
        match fs::read(&path) {
            Ok(bytes) => {
                Ok(serde_json::from_slice(&bytes).ok().filter(|it: &Inheritance| it.version == FORMAT_VERSION))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::io("read", &path)(error)),
        }
    }

    pub fn set_inheritance(&self, inheritance: Option<&Inheritance>) -> Result<()> {
        let path = self.inheritance_path();
        let draft = path.with_extension("new");
        match inheritance {
            Some(inheritance) => with_parent(&draft, || fs::write(&draft, serde_json::to_vec(inheritance)?))
                .and_then(|()| fs::rename(&draft, &path)),
            None if path.exists() => fs::remove_file(&path),
            None => Ok(()),
        }
        .map_err(Error::io("write", &path))
    }
}
