//! Giving back what nobody uses, and watching the pools' headroom. `docs/ipam.md` has the rules.
//!
//! Each agent gives back its own empty blocks. The rest is done by whichever agent holds the lease. That only saves
//! work: two at once would be safe, since every write is a compare-and-swap.

mod departures;
mod headroom;
mod leader;
mod lease;
mod lease_place;
mod quarantine;
mod reclaim;
mod surplus;
mod tally;

use std::convert::Infallible;
use std::time::Duration;

use clap::builder::TypedValueParser;
use tokio::time::{Instant, sleep_until};
use tortie_connect::DatastoreType;

use self::departures::Departures;
use self::tally::Tally;
use crate::agent::Agent;
use crate::error::Error;

#[derive(Debug, clap::Args)]
#[group(id = "chores")]
#[command(next_help_heading = "Reclaiming")]
pub struct Options {
    /// How long a deleted node keeps its addresses, in case it comes back
    #[arg(long = "node-quarantine-seconds", env = "TORTIE_NODE_QUARANTINE_SECONDS", value_name = "SECONDS")]
    #[arg(default_value = "900", value_parser = seconds())]
    pub quarantine: Duration,
    /// How long a spare block stays empty before it is given back; keep it above the addresses' cooldown
    #[arg(long = "empty-block-seconds", env = "TORTIE_EMPTY_BLOCK_SECONDS", value_name = "SECONDS")]
    #[arg(default_value = "600", value_parser = seconds())]
    empty_block: Duration,
    /// How long the agent that does the cluster's chores may be silent before another takes over
    #[arg(long = "lease-seconds", env = "TORTIE_LEASE_SECONDS", value_name = "SECONDS")]
    #[arg(default_value = "60", value_parser = seconds())]
    lease: Duration,
    /// The namespace of that agent's Lease
    #[arg(long, env = "POD_NAMESPACE", value_name = "NAME", default_value = "kube-system")]
    pod_namespace: String,
}

fn seconds() -> impl TypedValueParser<Value = Duration> {
    clap::value_parser!(u64).range(1..=365 * 24 * 3600).map(Duration::from_secs)
}

/// What the chores share.
struct Chores<'a> {
    agent: &'a Agent,
    options: &'a Options,
    /// Whether the datastore has Nodes of its own, apart from Kubernetes'.
    on_etcd: bool,
    departures: Departures,
    tally: Tally,
}

pub async fn run(agent: &Agent) -> Result<Infallible, Error> {
    let chores = Chores {
        agent,
        options: &agent.settings.chores,
        on_etcd: agent.settings.connection.datastore() == DatastoreType::Etcd,
        departures: Departures::default(),
        tally: Tally::new(&agent.metrics),
    };
    tokio::select! {
        never = departures::follow(&chores) => Ok(never),
        never = surplus::run(&chores) => Ok(never),
        never = lease::take_turns(&chores) => Ok(never),
    }
}

/// With no time given, it never returns.
async fn wake_at(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}
