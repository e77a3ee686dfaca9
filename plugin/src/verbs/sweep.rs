//! Reclaiming in passing: dead sandboxes whose DEL never came, and releases that had to wait.

use std::time::{Duration, Instant};

use tortie_attachments::{Attachment, Entry, Folder, Loaded, RecordName};
use tortie_bookkeeping::{Finding, Settlement, Sweep, Urgency, detach};

use super::rebuild::rebuild;
use super::settle::{release_delegated, settle};
use super::{Context, stand_in};
use crate::call::{CALL_TIMEOUT, within};
use crate::delegate::Subject;
use crate::error::Result;

/// A quick sweep stops at this many live attachments, so that its cost does not grow with the pods on the node.
const LIVE_SAMPLE: usize = 3;
const QUICK_REPLAY_BUDGET: Duration = Duration::from_secs(2);
/// A batch that has begun gets this long, in case a delegate hangs.
const QUICK_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Depth {
    Quick,
    Thorough,
}

/// Failures are only warned of: they are no fault of the pod whose call this is.
pub(super) async fn sweep(context: &Context<'_>, own: Option<&Attachment>, depth: Depth) {
    let work = async {
        let sweep = Sweep::new(context.node, own)?;
        retire_dead(context, &sweep, depth).await?;
        replay(context, &sweep, depth).await
    };
    let limit = if depth == Depth::Quick { QUICK_LIMIT } else { CALL_TIMEOUT };
    within(limit, work).await.unwrap_or_else(|error| log::warn!("some releases stay queued: {error}"));
}

pub(super) async fn retire_dead(context: &Context<'_>, sweep: &Sweep<'_>, depth: Depth) -> Result<()> {
    let node = context.node;
    let mut names = node.state.list(Folder::Attachments, &node.basics.network)?;
    names.retain(|name| !sweep.is_own(name));
    fastrand::shuffle(&mut names);
    let mut live = 0;
    for name in &names {
        let retired = retire_if_dead(context, sweep, name).await.inspect_err(|error| log::warn!("{error}"));
        sweep.unlock()?;
        live += usize::from(!retired.unwrap_or(false));
        if depth == Depth::Quick && live == LIVE_SAMPLE {
            break;
        }
    }
    Ok(())
}

async fn retire_if_dead(context: &Context<'_>, sweep: &Sweep<'_>, name: &RecordName) -> Result<bool> {
    let record = match sweep.examine(name).await? {
        Finding::Dead(record) => *record,
        Finding::Damaged => match rebuild(context, name).await? {
            Some(record) if detach::is_dead(context.node, &record).await? => record,
            rebuilt => return Ok(rebuilt.is_none()),
        },
        Finding::Spared => return Ok(false),
    };
    let retired = sweep.retire(record).await?;
    log::info!("reclaiming {}, whose sandbox is gone", retired.record.attachment());
    Ok(true)
}

/// Returns the first failure, after trying the rest.
pub(super) async fn replay(context: &Context<'_>, sweep: &Sweep<'_>, depth: Depth) -> Result<()> {
    let (node, started) = (context.node, Instant::now());
    let mut names = node.state.list(Folder::Releases, &node.basics.network)?;
    // So that a few that always fail cannot use up every call's time.
    fastrand::shuffle(&mut names);
    let mut outcome = Ok(());
    for batch in names.chunks(Settlement::BATCH) {
        let mut entries = Vec::new();
        for name in batch {
            match take_up(context, sweep, name).await {
                Ok(entry) => entries.extend(entry),
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        if !entries.is_empty() {
            outcome = outcome.and(settle(context, &mut entries, Urgency::InPassing).await);
        }
        sweep.unlock()?;
        if started.elapsed() > QUICK_REPLAY_BUDGET && (depth == Depth::Quick || outcome.is_err()) {
            break;
        }
    }
    outcome
}

/// Locks a queued release, and does its delegate's part.
async fn take_up(context: &Context<'_>, sweep: &Sweep<'_>, name: &RecordName) -> Result<Option<Entry>> {
    let Context { node, document, .. } = context;
    let record = match (sweep.take_up(name)?, name.attachment(&node.basics.network)) {
        (Loaded::Whole(record), _) => *record,
        (Loaded::Damaged, Some(attachment)) => stand_in(node, document, &attachment, None)?,
        (Loaded::Damaged, None) => {
            node.state.discard(Folder::Releases, name);
            return Ok(None);
        }
        (Loaded::Missing | Loaded::Newer, _) => return Ok(None),
    };
    // A delegate frees by container and interface, and cannot tell this ADD from a later one.
    if node.successor(&record)?.is_none() {
        release_delegated(node, document, &record, Subject::Other(&record.attachment())).await?;
    }
    Ok(Some(node.state.queued(name, record)))
}
