//! Addresses that are booked to this node ahead of its pods, so that an ADD waits for no server. `docs/reserve.md`
//! gives the rules.

mod booking;
mod grants;
mod habits;
mod lookahead;
mod outlook;
mod plan;
mod serve;
mod stock;
mod stocking;
mod workloads;

use std::convert::Infallible;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

pub use self::grants::Grants;
pub use self::serve::answer;
use crate::agent::Agent;
use crate::error::Error;
use crate::observe::{Labels, Metrics};

/// A stopping agent must not wait long for a datastore that is down. The next one does what is left.
const CLOSING_TIME: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
#[group(id = "reserve")]
#[command(next_help_heading = "Pods")]
pub struct Options {
    /// How many addresses of a pool to keep ready, beyond those for pods that are about to start; 0 keeps none at all
    #[arg(
        long = "reserve",
        id = "reserve_size",
        env = "TORTIE_RESERVE",
        value_name = "ADDRESSES",
        default_value_t = 16
    )]
    #[arg(value_parser = clap::value_parser!(u16).range(..=512))]
    size: u16,
}

pub struct Reserve {
    size: usize,
    stock: stock::Stock,
    habits: std::cell::RefCell<habits::Habits>,
    outlook: outlook::Outlook,
    workloads: workloads::Workloads,
    lookahead: lookahead::Lookahead,
    pub grants: Grants,
    /// Held while the node's blocks are written, so that the agent does not race itself.
    turn: Mutex<()>,
    /// Told whenever something has changed that an ADD may be waiting for.
    progress: watch::Sender<()>,
    orders: Family<Labels, Counter>,
}

impl Reserve {
    pub fn new(options: &Options, metrics: &Metrics) -> Self {
        Self {
            size: options.size.into(),
            stock: stock::Stock::new(metrics),
            habits: Default::default(),
            outlook: Default::default(),
            workloads: Default::default(),
            lookahead: Default::default(),
            grants: Grants::new(metrics),
            turn: Mutex::default(),
            progress: watch::Sender::default(),
            orders: metrics.register("reserve_orders", "ADDs that asked the reserve, by outcome", Family::default()),
        }
    }
}

pub async fn run(agent: &Agent) -> Infallible {
    grants::load(agent).await;
    let tasks = [
        outlook::run(agent).boxed_local(),
        workloads::follow(agent).boxed_local(),
        lookahead::run(agent).boxed_local(),
        stocking::run(agent).boxed_local(),
        booking::run(agent).boxed_local(),
    ];
    FuturesUnordered::from_iter(tasks).select_next_some().await
}

/// Books what has been handed out, and gives the rest back. No ADD may be served any more.
pub async fn close(agent: &Agent) {
    let grants = &agent.reserve.grants;
    if !grants.is_loaded.get() {
        return;
    }
    // Their connections have closed, and their records tell the rest.
    grants.all().iter().for_each(|grant| grant.is_in_call.set(false));
    let work = async {
        let granted = grants.reserved();
        let (booked, returned) = tokio::join!(booking::catch_up(agent), stocking::give_all_back(agent, &granted));
        booked.map(drop).map_err(Error::from).and(returned)
    };
    match timeout(CLOSING_TIME, work).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => log::warn!("the reserve is left for the next agent: {error}"),
        Err(_) => log::warn!("the reserve is left for the next agent, as the datastore is slow to answer"),
    }
}
