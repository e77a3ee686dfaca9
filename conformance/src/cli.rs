//! The command line.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, value_parser};
use serde_json::{Map, Value};

use crate::bench::BenchArgs;
use crate::report::Format;

const EXIT_CODES: &str = "\
Exit codes:
  0  no MUST check failed
  1  a MUST check failed, or with --strict any check
  2  the run could not be made: bad arguments, configuration or privileges
  3  nothing failed, but some checks could not be judged";

#[derive(Parser)]
#[command(name = "cni-conformance", version, about)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the checks against the plugins of a network configuration
    #[command(after_help = EXIT_CODES)]
    Run(Box<RunArgs>),
    /// Time the ADD and DEL of several network configurations, side by side
    Bench(Box<BenchArgs>),
    /// List the checks, each with its level and its section of the specification
    List,
}

#[derive(Args)]
pub struct RunArgs {
    /// Run only these checks or groups, such as `del.repeated` or `gc`
    #[arg(long, value_name = "CHECKS", value_delimiter = ',')]
    pub only: Vec<String>,
    /// Leave out these checks or groups
    #[arg(long, value_name = "CHECKS", value_delimiter = ',')]
    pub skip: Vec<String>,
    /// How to write the report
    #[arg(long, value_enum, default_value_t = Format::Table)]
    pub format: Format,
    /// Write the report to this file instead of standard output
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Exit with 1 when a SHOULD check fails, too
    #[arg(long)]
    pub strict: bool,
    #[command(flatten)]
    pub plugin: PluginArgs,
    #[command(flatten)]
    pub host: HostArgs,
}

#[derive(Args)]
#[command(next_help_heading = "The plugin")]
pub struct PluginArgs {
    /// The network configuration: a .conf or a .conflist
    #[arg(long, value_name = "FILE")]
    pub config: PathBuf,
    /// A folder of plugin binaries; may be repeated
    #[arg(long, value_name = "DIR", required = true)]
    pub plugin_dir: Vec<PathBuf>,
    /// How long one call of a plugin may take before it is killed
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = value_parser!(u64).range(1..=3600))]
    pub timeout: u64,
    /// How many pods the parallel checks handle at once
    #[arg(long, value_name = "PODS", default_value_t = 16, value_parser = value_parser!(u16).range(2..=256))]
    pub parallel: u16,
    /// CNI_ARGS for every pod, as KEY=VALUE pairs between semicolons
    #[arg(long, value_name = "PAIRS", value_delimiter = ';', value_parser = parse_cni_arg)]
    pub cni_args: Vec<String>,
    /// Kubernetes pods that exist, to be named in CNI_ARGS as a kubelet's runtime does; at least four
    #[arg(long, value_name = "NAMESPACE/NAME", value_delimiter = ',', value_parser = parse_pod)]
    pub pods: Vec<PodName>,
    /// Capability arguments, from which each plugin's runtimeConfig is derived
    #[arg(long, value_name = "JSON", value_parser = parse_object)]
    pub capability_args: Option<Map<String, Value>>,
    /// A variable for the plugins, which otherwise inherit only PATH; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_variable)]
    pub env: Vec<(String, String)>,
}

#[derive(Args)]
#[command(next_help_heading = "The host that the plugin sees")]
pub struct HostArgs {
    /// Let the plugin reach this TCP address, such as its datastore; a bare port means 127.0.0.1
    #[arg(long, value_name = "[IP:]PORT", value_delimiter = ',', value_parser = parse_forward)]
    pub forward: Vec<SocketAddr>,
    /// Let the plugin read and write this real file, socket or folder; may be repeated
    #[arg(long, value_name = "PATH")]
    pub share: Vec<PathBuf>,
    /// Use the current network namespace as the host; the plugin will change its links and routes
    #[arg(long, conflicts_with = "forward")]
    pub current_netns: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
}

pub fn parse_pod(text: &str) -> Result<PodName, &'static str> {
    let is_name = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
    match text.trim().split_once('/') {
        Some((namespace, name)) if is_name(namespace) && is_name(name) => {
            Ok(PodName { namespace: namespace.to_owned(), name: name.to_owned() })
        }
        _ => Err("write a pod as NAMESPACE/NAME, such as default/web-0"),
    }
}

/// An empty pair, as after a closing semicolon, is kept here and dropped when the pairs are joined.
fn parse_cni_arg(text: &str) -> Result<String, &'static str> {
    match text.trim().split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok(format!("{}={}", key.trim_end(), value.trim_start())),
        None if text.trim().is_empty() => Ok(String::new()),
        _ => Err("write KEY=VALUE pairs between semicolons, such as 'FOO=BAR;ABC=123'"),
    }
}

pub fn parse_variable(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some(("CNI_COMMAND" | "CNI_CONTAINERID" | "CNI_NETNS" | "CNI_IFNAME" | "CNI_ARGS" | "CNI_PATH", _)) => {
            Err("the suite sets this variable; see --cni-args and --plugin-dir")
        }
        Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), value.to_owned())),
        _ => Err("write NAME=VALUE"),
    }
}

fn parse_object(text: &str) -> Result<Map<String, Value>, String> {
    serde_json::from_str(text).map_err(|error| format!("write a JSON object ({error})"))
}

fn parse_forward(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim();
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>();
    port.map(|port| (Ipv4Addr::LOCALHOST, port).into())
        .or_else(|_| text.parse::<SocketAddr>())
        .ok()
        .filter(|address| address.port() != 0 && !address.ip().is_unspecified() && !address.ip().is_multicast())
        .ok_or("write a port, or a server's IP address and port, such as 2379, 192.0.2.5:6443 or [::1]:2379")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_port_is_forwarded_on_loopback() {
        for text in ["2379", " 2379 ", "localhost:2379", "127.0.0.1:2379"] {
            assert_eq!(parse_forward(text).unwrap().to_string(), "127.0.0.1:2379");
        }
    }

    #[test]
    fn a_forward_that_names_no_single_server_is_refused() {
        for text in ["", "0", "65536", "0.0.0.0:80", "etcd:2379", "http://127.0.0.1:2379"] {
            assert!(parse_forward(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_pod_name_cannot_smuggle_in_another_cni_arg() {
        assert!(parse_pod("default/web;IP=10.0.0.1").is_err());
        assert_eq!(parse_pod(" default/web-0").unwrap().name, "web-0");
    }

    #[test]
    fn spaces_around_a_cni_arg_are_dropped() {
        assert_eq!(parse_cni_arg(" FOO = BAR ").unwrap(), "FOO=BAR");
        assert!(parse_cni_arg("FOO").is_err());
    }
}
