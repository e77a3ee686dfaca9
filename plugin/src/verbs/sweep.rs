//! Reclaiming in passing: dead sandboxes whose DEL never came, and releases that had to wait.

use std::time::{Duration, Instant};

use tortie_attachments::{ContainerLocks, Entry, Folder, Loaded, RecordName};

use super::rebuild::rebuild;
use super::settle::{Urgency, release_delegated, settle, successor};
use super::{Context, detach, stand_in};
use crate::call::{CALL_TIMEOUT, within};
use crate::cni::Attachment;
use crate::delegate::Subject;
use crate::error::Result;

/// A quick sweep stops at this many live attachments, so that its cost does not grow with the pods on the node.
const LIVE_SAMPLE: usize = 3;
const QUICK_REPLAY_BUDGET: Duration = Duration::from_secs(2);
/// A batch that has begun gets this long, in case a delegate hangs.
const QUICK_LIMIT: Duration = Duration::from_secs(10);
const BATCH: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Depth {
    Quick,
    Thorough,
}

pub(super) struct Sweep<'a> {
    context: &'a Context<'a>,
    /// The call's own attachment, whose container it has locked already.
    own: Option<RecordName>,
    locks: ContainerLocks,
}

/// Failures are only warned of: they are no fault of the pod whose call this is.
pub(super) async fn sweep(context: &Context<'_>, own: Option<&Attachment>, depth: Depth) {
    let work = async {
        let sweep = Sweep::new(context, own)?;
        sweep.retire_dead(depth).await?;
        sweep.replay(depth).await
    };
    let limit = if depth == Depth::Quick { QUICK_LIMIT } else { CALL_TIMEOUT };
    within(limit, work).await.unwrap_or_else(|error| log::warn!("some releases stay queued: {error}"));
}

impl<'a> Sweep<'a> {
    pub fn new(context: &'a Context<'a>, own: Option<&Attachment>) -> Result<Self> {
        Ok(Self { context, own: own.map(RecordName::of), locks: ContainerLocks::open(&context.node.basics.state_dir)? })
    }

    /// Fails if another call is working on that container.
    pub fn try_lock(&self, name: &RecordName) -> Result<bool> {
        Ok(self.own.as_ref().is_some_and(|own| own.container() == name.container()) || self.locks.try_lock(name)?)
    }

    /// A container's DEL should wait for the sweep only while the sweep is doing that DEL's work.
    pub fn unlock(&self) -> Result<()> {
        Ok(self.locks.unlock_all()?)
    }

    pub async fn retire_dead(&self, depth: Depth) -> Result<()> {
        let node = self.context.node;
        let mut names = node.state.list(Folder::Attachments, &node.basics.network)?;
        names.retain(|name| self.own.as_ref() != Some(name));
        fastrand::shuffle(&mut names);
        let mut live = 0;
        for name in &names {
            let retired = self.retire_if_dead(name).await.inspect_err(|error| log::warn!("{error}"));
            self.unlock()?;
            live += usize::from(!retired.unwrap_or(false));
            if depth == Depth::Quick && live == LIVE_SAMPLE {
                break;
            }
        }
        Ok(())
    }

    async fn retire_if_dead(&self, name: &RecordName) -> Result<bool> {
        // An ADD in flight looks dead too. So look, lock only if it seems dead, and look again.
        if self.look(name).await?.is_none() || !self.try_lock(name)? {
            return Ok(false);
        }
        let node = self.context.node;
        let record = match self.look(name).await? {
            Some(Loaded::Whole(record)) => *record,
            Some(_) => match rebuild(self.context, name).await? {
                Some(record) if detach::is_dead(node, &record).await? => record,
                rebuilt => return Ok(rebuilt.is_none()),
            },
            None => return Ok(false),
        };
        detach::remove_link(node, &record, None).await?;
        log::info!("reclaiming {}, whose sandbox is gone", record.attachment());
        node.state.enqueue(record);
        Ok(true)
    }

    /// Returns what the file holds if it is damaged, or a record of something dead.
    async fn look(&self, name: &RecordName) -> Result<Option<Loaded>> {
        let loaded = self.context.node.state.load(Folder::Attachments, name)?;
        let done_for = match &loaded {
            Loaded::Whole(record) => detach::is_dead(self.context.node, record).await?,
            Loaded::Damaged => true,
            Loaded::Missing | Loaded::Newer => false,
        };
        Ok(done_for.then_some(loaded))
    }

    /// Returns the first failure, after trying the rest.
    pub async fn replay(&self, depth: Depth) -> Result<()> {
        let (node, started) = (self.context.node, Instant::now());
        let mut names = node.state.list(Folder::Releases, &node.basics.network)?;
        // So that a few that always fail cannot use up every call's time.
        fastrand::shuffle(&mut names);
        let mut outcome = Ok(());
        for batch in names.chunks(BATCH) {
            let mut entries = Vec::new();
            for name in batch {
                match self.take_up(name).await {
                    Ok(entry) => entries.extend(entry),
                    Err(error) => outcome = outcome.and(Err(error)),
                }
            }
            if !entries.is_empty() {
                outcome = outcome.and(settle(self.context, &mut entries, Urgency::InPassing).await);
            }
            self.unlock()?;
            if started.elapsed() > QUICK_REPLAY_BUDGET && (depth == Depth::Quick || outcome.is_err()) {
                break;
            }
        }
        outcome
    }

    /// Locks a queued release, and does its delegate's part.
    async fn take_up(&self, name: &RecordName) -> Result<Option<Entry>> {
        let (node, document) = (self.context.node, self.context.document);
        if !self.try_lock(name)? {
            return Ok(None);
        }
        let record = match (node.state.load(Folder::Releases, name)?, name.attachment(&node.basics.network)) {
            (Loaded::Whole(record), _) => *record,
            (Loaded::Damaged, Some(attachment)) => stand_in(node, document, &attachment, None)?,
            (Loaded::Damaged, None) => {
                node.state.discard(Folder::Releases, name);
                return Ok(None);
            }
            (Loaded::Missing | Loaded::Newer, _) => return Ok(None),
        };
        // A delegate frees by container and interface, and cannot tell this ADD from a later one.
        if successor(node, &record)?.is_none() {
            release_delegated(node, document, &record, Subject::Other(&record.attachment())).await?;
        }
        Ok(Some(node.state.queued(name, record)))
    }
}
