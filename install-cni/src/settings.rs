//! Flags and environment variables. Those that only fill a placeholder are in `config::placeholders`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Parser, Subcommand};
use jiff::SignedDuration;

#[derive(Debug, Parser)]
#[command(name = "install-cni", version, about)]
pub struct Settings {
    #[command(subcommand)]
    pub command: Option<Command>,

    /// The host's CNI binary folder, as mounted here
    #[arg(long, global = true, default_value = "/host/opt/cni/bin")]
    pub bin_dir: PathBuf,
    /// A second folder to install the binaries in, if it exists
    #[arg(long, global = true, default_value = "/host/secondary-bin-dir")]
    pub secondary_bin_dir: PathBuf,
    /// The host's CNI config folder, as mounted here
    #[arg(long, global = true, default_value = "/host/etc/cni/net.d")]
    pub conf_dir: PathBuf,
    /// Where the binaries come from [default: this program's folder]
    #[arg(long, global = true)]
    pub source_dir: Option<PathBuf>,
    /// Holds the pod's token, ca.crt and namespace
    #[arg(long, global = true, default_value = "/var/run/secrets/kubernetes.io/serviceaccount")]
    pub service_account_dir: PathBuf,

    /// Other folders in which the runtime finds plugins, separated by colons; never written to
    #[arg(long, env = "CNI_SEARCH_DIRS", value_name = "CNI_SEARCH_DIRS", value_delimiter = ':')]
    search_dirs: Vec<String>,
    /// The config folder as the host sees it
    #[arg(long, env = "CNI_NET_DIR", value_name = "CNI_NET_DIR", default_value = "/etc/cni/net.d")]
    #[arg(value_parser = absolute_folder)]
    pub net_dir: String,
    /// The config's mode, in octal
    #[arg(long, env = "TEST_FILE_PERMISSION", value_name = "TEST_FILE_PERMISSION", default_value = "0600")]
    #[arg(value_parser = mode, hide = true)]
    pub conf_mode: u32,
    /// Holds the etcd TLS files
    #[arg(long, env = "TLS_ASSETS_DIR", value_name = "TLS_ASSETS_DIR", default_value = "/calico-secrets")]
    pub tls_dir: PathBuf,
    /// Binaries to leave out, separated by commas
    #[arg(long, env = "SKIP_CNI_BINARIES", value_name = "SKIP_CNI_BINARIES", value_delimiter = ',')]
    skip_binaries: Vec<String>,
    /// Whether to replace binaries that are there already
    #[arg(long, env = "UPDATE_CNI_BINARIES", value_name = "UPDATE_CNI_BINARIES", default_value = "true")]
    #[arg(action = ArgAction::Set, value_parser = boolean)]
    pub update_binaries: bool,
    /// Whether to create missing CRDs and the default pool first
    #[arg(long, env = "PREPARE_DATASTORE", value_name = "PREPARE_DATASTORE", default_value = "false")]
    #[arg(action = ArgAction::Set, value_parser = boolean)]
    pub prepare_datastore: bool,
    /// Whether that includes the pool, which is the node agent's to create where one runs
    #[arg(long, env = "CREATE_POOLS", value_name = "CREATE_POOLS", default_value = "true")]
    #[arg(action = ArgAction::Set, value_parser = boolean)]
    pub create_pools: bool,
    /// The file in which flannel gives its MTU
    #[arg(long, env = "FLANNEL_SUBNET_FILE", value_name = "FLANNEL_SUBNET_FILE")]
    #[arg(default_value = "/run/flannel/subnet.env")]
    pub flannel_subnet_file: PathBuf,
    /// Whether to stay and keep the install current
    #[arg(long, env = "SLEEP", value_name = "SLEEP", default_value = "true")]
    #[arg(action = ArgAction::Set, value_parser = boolean)]
    pub sleep: bool,
    /// The time between the sidecar's passes
    #[arg(long, env = "CHECK_INTERVAL", value_name = "CHECK_INTERVAL", default_value = "10s", value_parser = duration)]
    pub check_interval: Duration,
    /// The life to ask for the plugin's token [default: 24h as a sidecar, else ten years]
    #[arg(long, env = "CNI_TOKEN_LIFETIME", value_name = "CNI_TOKEN_LIFETIME", value_parser = duration)]
    token_lifetime: Option<Duration>,
    /// The age at which the token is renewed, if that is under a third of its life
    #[arg(long, env = "CNI_TOKEN_REFRESH_INTERVAL", value_name = "CNI_TOKEN_REFRESH_INTERVAL")]
    #[arg(value_parser = duration)]
    pub token_refresh_interval: Option<Duration>,
    /// Where the sidecar leaves its state for `install-cni ready`
    #[arg(long, global = true, env = "STATUS_FILE", value_name = "STATUS_FILE")]
    pub status_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Subcommand)]
pub enum Command {
    /// Remove what was installed, and restore what it replaced
    Uninstall,
    /// Exit 0 if the sidecar's last pass was recent and went well
    Ready,
    /// Wait for a signal: the main container of a pod whose work is all in init containers
    Idle,
}

impl Settings {
    pub fn search_dirs(&self) -> impl Iterator<Item = PathBuf> {
        self.search_dirs.iter().map(|dir| dir.trim()).filter(|dir| !dir.is_empty()).map(PathBuf::from)
    }

    pub fn skips(&self, binary: &str) -> bool {
        self.skip_binaries.iter().any(|skipped| skipped.trim() == binary)
    }

    /// With nobody staying to renew it, the token has to outlast the node.
    pub fn token_lifetime(&self) -> Duration {
        self.token_lifetime.unwrap_or(Duration::from_hours(if self.sleep { 24 } else { 24 * 3650 }))
    }
}

/// A variable's value without the space around it. Empty means unset.
pub fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?;
    Some(clean(&value.to_string_lossy()).to_owned()).filter(|value| !value.is_empty())
}

/// Drops what editors and shells leave around a value.
pub fn clean(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}

pub fn boolean(text: &str) -> Result<bool, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "t" | "true" => Ok(true),
        "0" | "f" | "false" => Ok(false),
        _ => Err("write true or false"),
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.trim().parse::<SignedDuration>().ok().and_then(|signed| Duration::try_from(signed).ok());
    // The upper limit is the API server's for a token's life.
    let sane = Duration::from_millis(1)..=Duration::from_secs(u32::MAX.into());
    parsed.filter(|duration| sane.contains(duration)).ok_or("write a positive duration such as 30s or 1h30m")
}

fn mode(text: &str) -> Result<u32, &'static str> {
    u32::from_str_radix(text.trim(), 8).ok().filter(|mode| *mode <= 0o777).ok_or("write an octal mode such as 0600")
}

fn absolute_folder(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    text.starts_with('/').then(|| text.trim_end_matches('/').to_owned()).ok_or("write an absolute path")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_go_writes_them() {
        assert_eq!(duration("1h30m"), Ok(Duration::from_mins(90)));
        assert_eq!(duration(" 250ms\n"), Ok(Duration::from_millis(250)));
        for bad in ["", "0s", "-1h", "10", "soon", "99999999h"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }
}
