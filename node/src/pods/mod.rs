//! This node's pods: the mirror of their records, the socket that the plugin calls, and reclaiming what they leave.

mod audit;
mod calls;
mod inheritance;
mod links;
mod mirror;
mod orphans;
mod ownership;
mod reclaims;
mod restore;
mod server;
mod suspicion;
mod sweep;

use std::cell::{Cell, RefCell};
use std::convert::Infallible;

use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::{Notify, watch};
use tortie_attachments::socket::Listener;
use tortie_attachments::{Datastore, Record};
use tortie_bookkeeping::{DEFAULT_LINK_PREFIX, Machine};

pub use mirror::{AFTER_CALL, Live};
pub use restore::{republish, unless_outage};
pub use server::{admit_ports, reload};

use crate::agent::Agent;
use crate::error::Error;
use crate::observe::Metrics;
use crate::settings::Settings;

#[derive(Debug, clap::Args)]
#[group(id = "pods")]
#[command(next_help_heading = "Pods")]
pub struct Options {
    /// How long an address must have had no record, link or route before it is freed. An ADD may take 100
    #[arg(long, env = "TORTIE_ORPHAN_GRACE_SECONDS", value_name = "SECONDS", default_value_t = 120)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    orphan_grace_seconds: u32,
}

pub struct Pods {
    pub machine: Machine,
    ownership: RefCell<ownership::Ownership>,
    mirror: mirror::Mirror,
    /// Taken before any task starts, so that a second agent changes nothing.
    listener: Cell<Option<Listener>>,
    calls: calls::Calls,
    reclaims: reclaims::Reclaims,
    /// An ADD has ended unfinished.
    add_abandoned: Notify,
    link_gone: Notify,
    audit_called_for: Notify,
    queue_changed: Notify,
    /// Something has been deleted from `state_dir` itself.
    state_disturbed: Notify,
}

impl Pods {
    pub fn new(settings: &Settings, datastore: Datastore, metrics: &Metrics) -> Result<Self, Error> {
        Ok(Self {
            listener: Cell::new(Some(server::listen(&settings.state_dir)?)),
            machine: Machine::open(&settings.state_dir, DEFAULT_LINK_PREFIX)?,
            ownership: RefCell::new(ownership::Ownership::new(datastore)),
            mirror: mirror::Mirror::new(metrics),
            calls: calls::Calls::new(metrics),
            reclaims: reclaims::Reclaims::new(metrics),
            add_abandoned: Notify::new(),
            link_gone: Notify::new(),
            audit_called_for: Notify::new(),
            queue_changed: Notify::new(),
            state_disturbed: Notify::new(),
        })
    }

    /// Holds `None` until the records have first been read.
    pub fn subscribe(&self) -> watch::Receiver<Option<Live>> {
        self.mirror.subscribe()
    }

    pub fn live(&self) -> Option<Live> {
        self.mirror.live()
    }

    /// Whether a record is in the agent's datastore.
    pub fn covers(&self, record: &Record) -> bool {
        self.ownership.borrow().covers(record)
    }

    pub fn call_for_audit(&self) {
        self.audit_called_for.notify_one();
    }
}

pub async fn run(agent: &Agent) -> Result<Infallible, Error> {
    let tasks = [
        mirror::follow(agent).boxed_local(),
        server::serve(agent).boxed_local(),
        sweep::run(agent).boxed_local(),
        audit::run(agent).boxed_local(),
        inheritance::run(agent).boxed_local(),
    ];
    FuturesUnordered::from_iter(tasks).select_next_some().await
}

/// The records stay: they are the plugin's, and its DELs need them.
pub fn uninstall(settings: &Settings) -> Result<(), Error> {
    if settings.state_dir.exists() {
        server::listen(&settings.state_dir)?.remove()?;
    }
    Ok(())
}
