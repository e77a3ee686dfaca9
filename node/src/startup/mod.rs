//! The node's place in the cluster: the default pools, what it publishes of itself, and its condition.

mod condition;
mod options;
mod pools;
mod publication;
mod register;

use std::convert::Infallible;

pub use options::Options;

use crate::agent::Agent;
use crate::error::Error;
use crate::host;

pub async fn run(agent: &Agent) -> Result<Infallible, Error> {
    agent.settings.pools.check()?;
    host::publish_node_name(&agent.settings, &agent.name)?;
    host::keep_network_manager_off(&agent.settings).unwrap_or_else(|error| log::warn!("{error}"));
    tokio::select! {
        stopped = pools::run(agent) => stopped,
        never = register::run(agent) => Ok(never),
        never = condition::run(agent) => Ok(never),
    }
}
