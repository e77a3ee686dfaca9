//! Routes and tunnels between nodes.

mod detect;
mod kernel;
mod ledger;
mod locate;
mod options;
mod router;
mod table;
mod upkeep;

use std::convert::Infallible;

pub use options::Options;
use tokio::sync::watch;
pub use tortie_topology::{Layout, RoutedPool, Tunnel, TunnelKind};
pub use upkeep::uninstall;

use crate::agent::Agent;
use crate::error::Error;

/// What the routing task has worked out, for the others.
#[derive(Default)]
pub struct Routing {
    layout: watch::Sender<Option<Layout>>,
    /// Why pods cannot be routed, or nothing if they can. Absent until the first attempt.
    outcome: watch::Sender<Option<Result<(), String>>>,
    groundwork: watch::Sender<Groundwork>,
}

/// What starting up has settled, which routing cannot see for itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Groundwork {
    has_default_pools: bool,
    /// Tunnels for which no pool gives this node an address. They carry pods' traffic all the same.
    unaddressed: Vec<TunnelKind>,
    /// Why a tunnel lacks an address that it should have.
    problem: Option<String>,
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
        self.groundwork.send_modify(|groundwork| groundwork.has_default_pools = true);
    }

    /// Tells of the tunnels that have no address, and of what keeps one from getting it.
    pub fn settle_addresses(&self, unaddressed: Vec<TunnelKind>, problem: Option<String>) {
        let known = self.groundwork.borrow().clone();
        for kind in unaddressed.iter().filter(|kind| !known.unaddressed.contains(kind)) {
            log::warn!(
                "no pool gives {} an address here, so the node itself may not reach pods through it; one with that \
                 encapsulation would have to be enabled, select this node, and allow the use Tunnel",
                kind.link_name()
            );
        }
        self.groundwork.send_replace(Groundwork { unaddressed, problem, ..known });
    }
}

pub async fn run(agent: &Agent) -> Result<Infallible, Error> {
    if agent.settings.routing.is_enabled() { router::run(agent).await } else { std::future::pending().await }
}
