//! What a network config makes the plugin rely on, for `tortiectl doctor`.

use std::path::PathBuf;

use crate::cli::own_entries_in;
use crate::config::{DatastoreConfig, Document, NodeConfig};

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Setup {
    pub state_dir: PathBuf,
    pub datastore: DatastoreConfig,
    pub node: NodeConfig,
    /// Where a name that the config does not give is looked for, best first.
    pub name_files: Vec<PathBuf>,
    pub mtu: Option<u32>,
    /// The same for the MTU.
    pub mtu_files: Vec<PathBuf>,
    /// The config asks for something that only our own agent does.
    pub expects_agent: bool,
    pub uses_pod_cidr: bool,
}

impl Setup {
    /// Of the config's first entry that is ours, read with no variables. The error is the plugin's own message.
    pub fn parse(config: &[u8]) -> Result<Self, String> {
        let entries = Document::read(config).and_then(|document| own_entries_in(&document, &|_| None));
        let first = entries.map_err(|error| error.to_string())?.into_iter().next();
        let (basics, config) = first.ok_or("no plugin in it is Tortie's; set a type to tortie")?;
        Ok(Self {
            name_files: config.node.name_file.clone().map_or_else(|| basics.agent_files("nodename"), |path| vec![path]),
            mtu: config.interface.mtu,
            mtu_files: basics.agent_files("mtu"),
            expects_agent: config.requires_agent || config.interface.expects_our_agent,
            uses_pod_cidr: config.ipam.uses_pod_cidr(),
            state_dir: basics.state_dir,
            datastore: config.datastore,
            node: config.node,
        })
    }
}
