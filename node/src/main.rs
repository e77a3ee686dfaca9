//! Tortie's node agent: routes, tunnels, NAT, policy and reclaiming. `docs/agent.md` describes it.

mod agent;
mod chores;
mod cluster;
mod error;
mod firewall;
mod host;
mod observe;
mod pods;
mod policy;
mod reserve;
mod retry;
mod routing;
mod settings;
mod startup;

use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};

use crate::agent::Agent;
use crate::cluster::Destination;
use crate::error::Error;
use crate::settings::{Command, Settings};

fn main() -> ExitCode {
    let settings: Settings = tortie_connect::parse_arguments();
    observe::start_logging(settings.log_level);
    let outcome = match settings.command {
        None => serve_wherever_the_datastore_is(settings),
        Some(Command::Uninstall) => block_on(uninstall(&settings)),
    };
    outcome.inspect_err(|error| log::error!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// A move is a restart within the process, which changes as little in the kernel as any other.
fn serve_wherever_the_datastore_is(settings: Settings) -> Result<(), Error> {
    let mut destination = block_on(serve(settings, None))?;
    while destination.is_some() {
        destination = block_on(serve(tortie_connect::parse_arguments(), destination))?;
    }
    Ok(())
}

/// Every task that `work` spawned ends with it, and closes its sockets.
fn block_on<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Error::io("start an event loop"))?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

/// Stopping undoes nothing: pods keep their network until the next agent takes over.
async fn serve(settings: Settings, destination: Option<Destination>) -> Result<Option<Destination>, Error> {
    // As a container's first process we are deaf to any signal that has no handler.
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::io("listen for signals"))?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::io("listen for signals"))?;
    let agent = Agent::new(settings, destination)?;
    log::info!("tortie-node {} is starting on {}", env!("CARGO_PKG_VERSION"), agent.name);
    tokio::select! {
        error = agent.run() => return Err(error),
        destination = cluster::wait_for_move(&agent) => return Ok(Some(destination)),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    log::info!("stopping; routes and rules stay in place");
    reserve::close(&agent).await;
    Ok(None)
}

/// Goes on after a failure, and returns the first.
async fn uninstall(settings: &Settings) -> Result<(), Error> {
    let outcomes = [
        policy::uninstall().await,
        firewall::uninstall().await,
        routing::uninstall().await,
        host::uninstall(settings),
        pods::uninstall(settings),
    ];
    outcomes.into_iter().collect()
}
