//! NetworkPolicy, enforced in a table of its own. `docs/policy.md` describes it.

mod admit;
mod arrivals;
mod calico;
mod drops;
mod enforcer;
mod feed;
mod flows;
mod follow;
mod inherited;
mod ipvs;
mod local;
mod metrics;
mod options;
mod reports;
mod table;

use std::cell::{Cell, RefCell};
use std::convert::Infallible;

use tokio::sync::{Semaphore, broadcast, watch};
use tortie_nftables::Keeper;
use tortie_policy::DropReport;

pub use self::admit::Surroundings;
use self::enforcer::Enforcer;
use self::metrics::PolicyMetrics;
use self::options::Mode;
pub use self::options::Options;
use crate::agent::Agent;
use crate::error::Error;
use crate::observe::Metrics;
use crate::settings::Settings;

/// How many reports a slow follower of drops may fall behind before it misses some.
const DROP_BACKLOG: usize = 256;
/// Bounds the replies that a burst of ADDs holds in memory.
const CONCURRENT_READS: usize = 4;

pub struct Policy {
    mode: Mode,
    /// Absent while policy is off. Never borrowed across an `await`.
    enforcer: RefCell<Option<Enforcer>>,
    /// Told whenever the enforcer has dealt with some news.
    progress: watch::Sender<()>,
    arrivals: arrivals::Arrivals,
    suspects: flows::Suspects,
    reads: Semaphore,
    drops: broadcast::Sender<DropReport>,
    metrics: PolicyMetrics,
    /// How many of Calico's own there are, once they have been listed.
    pub calico_policies: Cell<Option<usize>>,
}

impl Policy {
    pub fn new(settings: &Settings, has_api: bool, metrics: &Metrics) -> Result<Self, Error> {
        let mode = settings.policy.mode(has_api)?;
        if mode == Mode::Enforce {
            ipvs::check()?;
        }
        Ok(Self {
            mode,
            enforcer: RefCell::default(),
            progress: watch::Sender::default(),
            arrivals: arrivals::Arrivals::default(),
            suspects: flows::Suspects::default(),
            reads: Semaphore::new(CONCURRENT_READS),
            drops: broadcast::Sender::new(DROP_BACKLOG),
            metrics: PolicyMetrics::register(metrics),
            calico_policies: Cell::default(),
        })
    }

    /// Drops from now on, as many as the rate limits let through.
    pub fn drops(&self) -> broadcast::Receiver<DropReport> {
        self.drops.subscribe()
    }

    pub fn is_off(&self) -> bool {
        self.mode == Mode::Off
    }

    fn with_enforcer<T>(&self, work: impl FnOnce(&mut Enforcer) -> T) -> Option<T> {
        self.enforcer.borrow_mut().as_mut().map(work)
    }
}

pub async fn run(agent: &Agent) -> Result<Infallible, Error> {
    let Some(api) = agent.api.as_ref().filter(|_| !agent.policy.is_off()) else {
        log::info!("policy is off: NetworkPolicy is not enforced on this node");
        uninstall().await.unwrap_or_else(|error| log::warn!("cannot remove any earlier policy rules: {error}"));
        return std::future::pending().await;
    };
    tokio::select! {
        outcome = follow::run(agent, api) => outcome,
        never = drops::run(agent) => Ok(never),
        never = flows::run(agent) => Ok(never),
        never = calico::run(agent) => Ok(never),
        never = ipvs::run(agent) => Ok(never),
    }
}

pub async fn uninstall() -> Result<(), Error> {
    Ok(Keeper::open(table::NAME)?.remove()?)
}
