//! The flags, and the variables that stand in for them.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Parser, Subcommand};
use log::LevelFilter;
use tortie_connect::{Connection, DatastoreType};

use crate::cluster::Destination;
use crate::{chores, firewall, pods, policy, reserve, routing, startup};

/// Tortie's node agent: routes between nodes, NAT, host ports, network policy, and reclaiming addresses.
#[derive(Debug, Parser)]
#[command(name = "tortie-node", version)]
pub struct Settings {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// This node's name [default: the plugin's nodename file, else the host name]
    #[arg(long, env = "NODENAME", value_name = "NAME")]
    pub nodename: Option<String>,
    /// The plugin's state_dir
    #[arg(long, env = "TORTIE_STATE_DIR", value_name = "FOLDER", default_value = "/var/lib/tortie", global = true)]
    pub state_dir: PathBuf,
    /// Where the host's proc/sys/net and etc/NetworkManager are mounted
    #[arg(long, env = "TORTIE_HOST_ROOT", value_name = "FOLDER", default_value = "/", global = true)]
    pub host_root: PathBuf,
    /// Where /livez, /readyz and /metrics are served
    #[arg(long, env = "TORTIE_LISTEN", value_name = "ADDRESS:PORT", default_value = "127.0.0.1:9641")]
    pub listen: SocketAddr,
    /// error, warn, info or debug
    #[arg(long, env = "TORTIE_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: LevelFilter,
    #[command(flatten)]
    pub connection: Connection,
    #[command(flatten)]
    pub routing: routing::Options,
    #[command(flatten)]
    pub pools: startup::Options,
    #[command(flatten)]
    pub pods: pods::Options,
    #[command(flatten)]
    pub reserve: reserve::Options,
    #[command(flatten)]
    pub firewall: firewall::Options,
    #[command(flatten)]
    pub policy: policy::Options,
    #[command(flatten)]
    pub chores: chores::Options,
}

impl Settings {
    /// As if they had named the datastore that a migration has led to.
    pub fn redirect(&mut self, Destination { etcd, name }: &Destination) {
        let connection = &mut self.connection;
        connection.datastore_type = Some(if etcd.is_some() { DatastoreType::Etcd } else { DatastoreType::Kubernetes });
        connection.etcd_endpoints = etcd.as_ref().map(|etcd| etcd.endpoints.join(",")).filter(|list| !list.is_empty());
        connection.etcd_discovery_srv = etcd.as_ref().and_then(|etcd| etcd.discovery_srv.clone());
        self.nodename = Some(name.clone());
    }
}

#[derive(Clone, Copy, Debug, Subcommand)]
pub enum Command {
    /// Remove the agent's rules, routes, tunnels and files from this node
    Uninstall,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_two_flags_clash() {
        super::Settings::command().debug_assert();
    }
}
