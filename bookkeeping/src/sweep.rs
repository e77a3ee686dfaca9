//! Retiring the attachments of sandboxes that died without a DEL.

use tortie_attachments::{Attachment, ContainerLocks, Entry, Folder, Loaded, Record, RecordName};

use crate::error::Result;
use crate::{Machine, detach};

pub struct Sweep<'a> {
    node: &'a Machine,
    /// A call's own attachment, whose container it has locked already.
    own: Option<RecordName>,
    locks: ContainerLocks,
}

/// What a look at one attachment found. Unless it is spared, its container is now locked.
pub enum Finding {
    Dead(Box<Record>),
    Damaged,
    Spared,
}

impl<'a> Sweep<'a> {
    pub fn new(node: &'a Machine, own: Option<&Attachment>) -> Result<Self> {
        Ok(Self { node, own: own.map(RecordName::of), locks: ContainerLocks::open(node.state.root())? })
    }

    pub fn is_own(&self, name: &RecordName) -> bool {
        self.own.as_ref() == Some(name)
    }

    /// Fails if a call is working on that container.
    pub fn try_lock(&self, name: &RecordName) -> Result<bool> {
        Ok(self.own.as_ref().is_some_and(|own| own.container() == name.container()) || self.locks.try_lock(name)?)
    }

    /// A container's DEL should wait for the sweep only while the sweep is doing that DEL's work.
    pub fn unlock(&self) -> Result<()> {
        Ok(self.locks.unlock_all()?)
    }

    pub async fn examine(&self, name: &RecordName) -> Result<Finding> {
        // An ADD in flight looks dead too. So look, lock only if it seems dead, and look again.
        if matches!(self.look(name).await?, Finding::Spared) || !self.try_lock(name)? {
            return Ok(Finding::Spared);
        }
        self.look(name).await
    }

    async fn look(&self, name: &RecordName) -> Result<Finding> {
        Ok(match self.node.state.load(Folder::Attachments, name)? {
            Loaded::Whole(record) if detach::is_dead(self.node, &record).await? => Finding::Dead(record),
            Loaded::Damaged => Finding::Damaged,
            Loaded::Whole(_) | Loaded::Missing | Loaded::Newer => Finding::Spared,
        })
    }

    /// Removes a locked attachment's link, and queues its release.
    pub async fn retire(&self, record: Record) -> Result<Entry> {
        detach::remove_link(self.node, &record, None).await?;
        Ok(self.node.state.enqueue(record))
    }

    /// Locks a queued release, and reads it. One that a call is working on counts as missing.
    pub fn take_up(&self, name: &RecordName) -> Result<Loaded> {
        Ok(if self.try_lock(name)? { self.node.state.load(Folder::Releases, name)? } else { Loaded::Missing })
    }
}
