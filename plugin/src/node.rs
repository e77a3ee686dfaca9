//! The node that a call runs on: its kernel, its state, and what it knows of itself.

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use tortie_attachments::StateDir;
use tortie_ipam::PodName;

use crate::cni::Attachment;
use crate::config::{Basics, InterfaceConfig, MTU_RANGE, NodeConfig, read_text_file};
use crate::error::{Error, Result};
use crate::kernel::{self, Netlink};
use crate::persona::Dialect;

const DEFAULT_MTU: u32 = 1500;
const MAX_NODE_NAME_LENGTH: usize = 253;

pub struct Node {
    pub basics: Basics,
    pub state: StateDir,
    pub netlink: Netlink,
    pub boot_id: String,
    pub netns: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeName {
    pub text: String,
    /// It is only the host name, for want of anything better.
    pub is_guess: bool,
}

impl Node {
    pub fn open(basics: Basics) -> Result<Self> {
        Ok(Self {
            state: StateDir::new(&basics.state_dir),
            netlink: Netlink::open()?,
            boot_id: boot_id()?,
            netns: kernel::own_netns()?,
            basics,
        })
    }

    pub fn host_link_name(&self, attachment: &Attachment, pod: Option<&PodName>) -> String {
        kernel::host_link_name(&self.basics.link_prefix, attachment, pod)
    }

    /// The records know of interfaces that other plugins made for us; the routes, of pods that Calico added.
    pub async fn is_live(&self, address: IpAddr) -> Result<bool> {
        let recorded = self.state.holder_of(address)?.is_some_and(|record| record.holder.boot_id == self.boot_id);
        Ok(recorded || self.netlink.link_holding(address).await?.is_some())
    }

    /// With `patient`, a required name file that is missing is an error rather than a reason to guess.
    pub fn name(&self, config: &NodeConfig, patient: bool) -> Result<NodeName> {
        let mut given = config.name.clone();
        if given.is_none() {
            let paths = config.name_file.clone().map_or_else(|| self.agent_files("nodename"), |path| vec![path]);
            given = first_text(&paths)?.map(|(_, name)| name);
            if given.is_none() && config.name_file_required && patient {
                return Err(Error::TryLater(format!(
                    "the node name file {:?} is missing or empty; start the node agent, or set nodename or nodename_file_optional",
                    paths[0]
                )));
            }
        }
        let name = match given.or_else(|| config.old_style_name.clone()) {
            Some(text) => NodeName { text, is_guess: false },
            None => {
                let host_name = nix::unistd::gethostname().unwrap_or_default();
                NodeName { text: host_name.to_string_lossy().trim().to_lowercase(), is_guess: true }
            }
        };
        let plain = name.text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
        if plain && (1..=MAX_NODE_NAME_LENGTH).contains(&name.text.len()) && !name.text.starts_with('.') {
            return Ok(name);
        }
        let shown: String = name.text.chars().take(MAX_NODE_NAME_LENGTH).collect();
        Err(Error::Config(format!(
            "{shown:?} cannot be a node's name; set nodename to at most 253 letters, digits and _ . -"
        )))
    }

    pub async fn mtu(&self, config: &InterfaceConfig) -> Result<u32> {
        if let (Some(mtu), false) = (config.mtu, config.require_mtu_file) {
            return Ok(mtu);
        }
        let paths = self.agent_files("mtu");
        let found = first_text(&paths)?;
        if found.is_none() && config.require_mtu_file {
            let fix = "start the node agent, or turn require_mtu_file off";
            return Err(Error::TryLater(format!("there is no MTU file at {:?} or {:?}; {fix}", paths[0], paths[1])));
        }
        match (config.mtu, found.filter(|(_, text)| text != "0")) {
            (Some(mtu), _) => Ok(mtu),
            (None, Some((path, text))) => {
                let (least, most) = MTU_RANGE;
                let unusable =
                    || Error::Config(format!("{path:?} holds no MTU from {least} to {most}; correct or remove it"));
                text.parse().ok().filter(|mtu| (least..=most).contains(mtu)).ok_or_else(unusable)
            }
            (None, None) => Ok(kernel::uplink_mtu(&self.netlink).await?.unwrap_or(DEFAULT_MTU).min(MTU_RANGE.1)),
        }
    }

    /// Where a node agent or the installer leaves a fact, best first.
    fn agent_files(&self, name: &str) -> Vec<PathBuf> {
        let (ours, calicos) = (self.basics.state_dir.join(name), Path::new("/var/lib/calico").join(name));
        if self.basics.persona.dialect == Dialect::Calico { vec![calicos, ours] } else { vec![ours, calicos] }
    }
}

pub fn boot_id() -> Result<String> {
    let path = Path::new("/proc/sys/kernel/random/boot_id");
    read_text_file(path).map_err(Error::io("read", path))
}

fn first_text(paths: &[PathBuf]) -> Result<Option<(&Path, String)>> {
    for path in paths {
        match read_text_file(path) {
            Ok(text) if text.is_empty() => {}
            Ok(text) => return Ok(Some((path, text))),
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {}
            Err(error) => return Err(Error::io("read", path)(error)),
        }
    }
    Ok(None)
}
