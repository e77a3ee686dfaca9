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
mod retry;
mod routing;
mod settings;
mod startup;

use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};

use crate::agent::Agent;
use crate::error::Error;
use crate::settings::{Command, Settings};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let settings: Settings = tortie_connect::parse_arguments();
    observe::start_logging(settings.log_level);
    let outcome = match settings.command {
        None => serve(settings).await,
        Some(Command::Uninstall) => uninstall(&settings).await,
    };
    outcome.inspect_err(|error| log::error!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Stopping undoes nothing: pods keep their network until the next agent takes over.
async fn serve(settings: Settings) -> Result<(), Error> {
    // As a container's first process we are deaf to any signal that has no handler.
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::io("listen for signals"))?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::io("listen for signals"))?;
    let agent = Agent::new(settings)?;
    log::info!("tortie-node {} is starting on {}", env!("CARGO_PKG_VERSION"), agent.name);
    tokio::select! {
        error = agent.run() => return Err(error),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    log::info!("stopping; routes and rules stay in place");
    Ok(())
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
