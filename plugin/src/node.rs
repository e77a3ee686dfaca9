//! The node that a call runs on: its kernel, its state, and what it knows of itself.

use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tortie_bookkeeping::{Machine, NodeName};

use crate::agent::START_PAUSE;
use crate::config::{Basics, InterfaceConfig, MTU_RANGE, NodeConfig, read_text_file};
use crate::error::{Error, Result};

const DEFAULT_MTU: u32 = 1500;

pub struct Node {
    pub basics: Basics,
    machine: Machine,
}

impl Deref for Node {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}

impl Node {
    pub fn open(basics: Basics) -> Result<Self> {
        Ok(Self { machine: Machine::open(&basics.state_dir, &basics.link_prefix)?, basics })
    }

    /// With `patient`, a required name file that is missing is an error rather than a reason to guess.
    pub fn name(&self, config: &NodeConfig, patient: bool) -> Result<NodeName> {
        let mut given = config.name.clone();
        if given.is_none() {
            let paths = config.name_file.clone().map_or_else(|| self.basics.agent_files("nodename"), |path| vec![path]);
            given = first_text(&paths)?.map(|(_, name)| name);
            if given.is_none() && config.name_file_required && patient {
                return Err(Error::TryLater(format!(
                    "the node name file {:?} is missing or empty; start the node agent, or set nodename or nodename_file_optional",
                    paths[0]
                )));
            }
        }
        let mut name = match given.or_else(|| config.old_style_name.clone()) {
            Some(text) => NodeName { text, is_guess: false },
            None => {
                let host_name = nix::unistd::gethostname().unwrap_or_default();
                NodeName { text: host_name.to_string_lossy().trim().to_lowercase(), is_guess: true }
            }
        };
        for note in &config.moves {
            name.text = note.name_there(&name.text).to_owned();
        }
        tortie_attachments::check_node_name(&name.text, "nodename").map_err(Error::Config)?;
        Ok(name)
    }

    /// Waits up to `patience` for a required MTU file.
    pub async fn mtu(&self, config: &InterfaceConfig, patience: Duration) -> Result<u32> {
        if let (Some(mtu), false) = (config.mtu, config.require_mtu_file) {
            return Ok(mtu);
        }
        // A file that calico-node has left behind says nothing of our agent's tunnels.
        let is_ours_alone = config.require_mtu_file && config.expects_our_agent;
        let paths =
            if is_ours_alone { vec![self.basics.state_dir.join("mtu")] } else { self.basics.agent_files("mtu") };
        let deadline = Instant::now() + patience;
        let mut found = first_text(&paths)?;
        while found.is_none() && config.require_mtu_file && Instant::now() < deadline {
            sleep(START_PAUSE).await;
            found = first_text(&paths)?;
        }
        if found.is_none() && config.require_mtu_file {
            let fix = "start the node agent, or turn require_mtu_file off";
            let places: Vec<String> = paths.iter().map(|path| format!("{path:?}")).collect();
            return Err(Error::TryLater(format!("there is no MTU file at {}; {fix}", places.join(" or "))));
        }
        match (config.mtu, found.filter(|(_, text)| text != "0")) {
            (Some(mtu), _) => Ok(mtu),
            (None, Some((path, text))) => {
                let (least, most) = MTU_RANGE;
                let unusable =
                    || Error::Config(format!("{path:?} holds no MTU from {least} to {most}; correct or remove it"));
                text.parse().ok().filter(|mtu| (least..=most).contains(mtu)).ok_or_else(unusable)
            }
            (None, None) => Ok(tortie_wiring::uplink_mtu(&self.netlink).await?.unwrap_or(DEFAULT_MTU).min(MTU_RANGE.1)),
        }
    }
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
