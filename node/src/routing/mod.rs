//! Routes and tunnels between nodes.

mod detect;
mod entries;
mod kernel;
mod layout;
mod ledger;
mod locate;
mod options;
mod router;
mod table;
mod upkeep;

use std::convert::Infallible;

pub use layout::{Layout, RoutedPool, Tunnel, TunnelKind};
pub use options::Options;
use tokio::sync::watch;
pub use upkeep::uninstall;

use crate::agent::Agent;
use crate::error::Error;

/// What the routing task has worked out, for the others.
#[derive(Default)]
pub struct Routing {
    layout: watch::Sender<Option<Layout>>,
    /// Why pods cannot be routed, or nothing if they can. Absent until the first attempt.
    outcome: watch::Sender<Option<Result<(), String>>>,
    pools_are_settled: watch::Sender<bool>,
}

impl Routing {
    /// This node's addresses and tunnels, told before the tunnels are made. Absent until the view has synced, and for
    /// good where the agent does not route.
    pub fn layout(&self) -> watch::Receiver<Option<Layout>> {
        self.layout.subscribe()
    }

    pub fn outcome(&self) -> watch::Receiver<Option<Result<(), String>>> {
        self.outcome.subscribe()
    }

    /// The default pools are in the view, if there are to be any, so the pods' MTU can be worked out.
    pub fn settle_pools(&self) {
        self.pools_are_settled.send_replace(true);
    }
}

pub async fn run(agent: &Agent) -> Result<Infallible, Error> {
    if agent.settings.routing.is_enabled() { router::run(agent).await } else { std::future::pending().await }
}
