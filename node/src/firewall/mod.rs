//! NAT, host ports and the tunnel filter. `docs/firewall.md` describes them.

mod forwarding;
mod host_ports;
mod meters;
mod network;
mod rules;
mod stale;

use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use ipnetwork::IpNetwork;
use tortie_attachments::Record;
use tortie_nftables::Keeper;
use tortie_nftables::conntrack::Filter;

use self::host_ports::Admissions;
use self::meters::Meters;
use crate::agent::Agent;
use crate::error::Error;
use crate::observe::Metrics;
use crate::settings::Settings;

/// Keeps a quarrel with another program from taking a whole core.
const REPAIR_PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug, clap::Args)]
#[group(id = "firewall")]
#[command(next_help_heading = "Firewall")]
pub struct Options {
    /// Others that may send tunnel packets, besides the nodes [default: FelixConfiguration's externalNodesList]
    #[arg(long, env = "TORTIE_TUNNEL_PEERS", value_name = "CIDR", value_delimiter = ',', value_parser = parse_peer)]
    tunnel_peers: Vec<IpNetwork>,
}

fn parse_peer(text: &str) -> Result<IpNetwork, &'static str> {
    tortie_ipam::parse_cidr(text).ok_or("give addresses or CIDRs, such as 192.0.2.7,198.51.100.0/24")
}

pub struct Firewall {
    admissions: Admissions,
    meters: Meters,
}

impl Firewall {
    pub fn new(_settings: &Settings, metrics: &Metrics) -> Result<Self, Error> {
        Ok(Self { admissions: Admissions::default(), meters: Meters::new(metrics) })
    }

    /// Returns once the pod's hostPorts are in force, and conntrack has forgotten the last owners of its addresses and
    /// ports. The record must be among the live ones already.
    pub async fn admit(&self, _agent: &Agent, record: &Record) -> Result<(), Error> {
        self.admissions.request(record).await
    }

    /// Has conntrack forget the last owners of addresses that no pod has.
    pub async fn forget_flows(&self, agent: &Agent, addresses: Vec<IpAddr>) -> Result<(), Error> {
        stale::clear(agent, addresses.into_iter().map(Filter::Address).collect(), |_, _| true).await
    }
}

pub async fn run(agent: &Agent) -> Result<Infallible, Error> {
    if !agent.settings.routing.is_enabled() {
        // This node may have routed for itself before.
        if let Err(error) = remove_table(network::TABLE).and(forwarding::uninstall()) {
            log::warn!("{error}");
        }
        return host_ports::run(agent).await;
    }
    tokio::select! {
        ended = host_ports::run(agent) => ended,
        ended = network::run(agent) => ended,
        ended = forwarding::keep_open(agent) => ended,
        ended = forwarding::report_obstacles(agent) => ended,
    }
}

/// Removes both tables, and our rules in iptables. Goes on after a failure, and returns the first.
pub async fn uninstall() -> Result<(), Error> {
    [remove_table(network::TABLE), remove_table(host_ports::TABLE), forwarding::uninstall()].into_iter().collect()
}

fn remove_table(name: &str) -> Result<(), Error> {
    Ok(Keeper::open(name)?.remove()?)
}
