//! DEL: remove the link, queue the release, and hand it to the agent or settle it if the datastore allows.

use std::time::Duration;

use tokio::time::timeout;
use tortie_attachments::{ContainerLocks, Record, RecordName};
use tortie_bookkeeping::{Sweep, detach};
use tortie_wiring::Sandbox;

use super::settle::{release, release_delegated};
use super::sweep::{Depth, replay};
use super::{Context, RELEASE_TIMEOUT, stand_in};
use crate::call::{Target, within};
use crate::config::Document;
use crate::delegate::Subject;
use crate::error::{Error, Result};
use crate::node::Node;

/// How long DEL waits for a call that has begun its work, and may be stuck on the datastore.
const LOCK_PATIENCE: Duration = Duration::from_millis(700);

pub async fn del(node: &Node, document: &Document, target: &Target) -> Result<()> {
    // Where the lock file cannot be opened, no ADD can be in flight.
    let locks = ContainerLocks::open(&node.basics.state_dir).inspect_err(|error| log::warn!("{error}")).ok();
    if let Some(locks) = &locks {
        while timeout(LOCK_PATIENCE, locks.lock(&RecordName::of(&target.attachment))).await.ok().transpose()?.is_none()
        {
            if node.state.is_only_queued(&target.attachment)? {
                log::info!("the link is gone, and another call is releasing the addresses");
                return Ok(());
            }
        }
    }
    let record = record_of(node, document, target)?;
    let sandbox =
        target.netns.as_deref().and_then(|path| Sandbox::open(path).inspect_err(|error| log::debug!("{error}")).ok());
    detach::remove_link(node, &record, sandbox.as_ref()).await?;

    let mut entry = node.state.enqueue(record);
    release_delegated(node, document, &entry.record, Subject::Inherited).await?;
    match release(node, document, &mut entry).await {
        Ok(Some(context)) if locks.is_some() => replay_others(&context, target).await,
        Ok(_) => {}
        Err(error) if entry.is_queued => log::warn!("the release is queued for a later call: {error}"),
        // Succeeding now would lose the address for good.
        Err(error) => {
            return Err(Error::TryLater(format!(
                "the address can be neither released ({error}) nor queued in state_dir; mend either"
            )));
        }
    }
    Ok(())
}

fn record_of(node: &Node, document: &Document, target: &Target) -> Result<Record> {
    if let Some(record) =
        node.state.attached(&target.attachment).inspect_err(|error| log::warn!("{error}")).ok().flatten()
    {
        return Ok(record);
    }
    let mut record = stand_in(node, document, &target.attachment, target.args.pod.clone())?;
    record.endpoint_namespace = target.args.test_namespace.clone();
    Ok(record)
}

/// The datastore has just answered, so this is a good moment for what earlier calls had to leave.
async fn replay_others(context: &Context<'_>, target: &Target) {
    let work = async { replay(context, &Sweep::new(context.node, Some(&target.attachment))?, Depth::Quick).await };
    within(RELEASE_TIMEOUT, work).await.unwrap_or_else(|error| log::warn!("some releases stay queued: {error}"));
}
