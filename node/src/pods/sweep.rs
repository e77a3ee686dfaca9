//! Retires the attachments of dead sandboxes. It needs no datastore: their releases join the queue.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;
use tortie_attachments::{Folder, RecordName};
use tortie_bookkeeping::{Error as BookkeepingError, Finding, Sweep};

use super::links::Deletions;
use super::reclaims::{Reason, tell_reclaimed};
use crate::agent::Agent;
use crate::error::Error;

/// For a sandbox whose container was locked when its link went.
const PERIOD: Duration = Duration::from_secs(60);
/// Folds a burst into one sweep, and lets a DEL that is on its way do its own work.
const DELAY: Duration = Duration::from_secs(1);

pub async fn run(agent: &Agent) -> Result<Infallible, Error> {
    let deletions = Deletions::open().map_err(Error::io("listen for links that go"))?;
    loop {
        sweep(agent).await.unwrap_or_else(|error| log::warn!("cannot look for dead sandboxes: {error}"));
        let was_heard = tokio::select! {
            heard = deletions.next() => heard.map(|()| true).map_err(Error::io("listen for links that go"))?,
            () = agent.pods.add_abandoned.notified() => false,
            () = sleep(PERIOD) => false,
        };
        sleep(DELAY).await;
        if deletions.take_backlog() || was_heard {
            agent.pods.link_gone.notify_one();
        }
    }
}

async fn sweep(agent: &Agent) -> Result<(), BookkeepingError> {
    let machine = &agent.pods.machine;
    let sweep = Sweep::new(machine, None)?;
    for name in machine.state.list_all(Folder::Attachments)? {
        retire_if_dead(agent, &sweep, &name).await.unwrap_or_else(|error| log::warn!("{error}"));
        sweep.unlock()?;
    }
    Ok(())
}

/// A damaged record is left to the plugin, which has the config to rebuild it from.
async fn retire_if_dead(agent: &Agent, sweep: &Sweep<'_>, name: &RecordName) -> Result<(), BookkeepingError> {
    let Finding::Dead(record) = sweep.examine(name).await? else { return Ok(()) };
    let is_of_this_boot = record.holder.boot_id == agent.pods.machine.boot_id;
    let retired = sweep.retire(*record).await?;
    tell_reclaimed(agent, &retired.record, if is_of_this_boot { Reason::DeadSandbox } else { Reason::EarlierBoot });
    Ok(())
}
