//! What an ADD makes sure of on the node, before it asks for an address.

use tortie_attachments::{ContainerLocks, Folder, Loaded, Record, RecordName};
use tortie_bookkeeping::detach::{self, LINGER_PAUSE, LINGER_POLLS, Presence};

use super::Add;
use crate::error::{Error, Result};
use crate::{agent, felix};

impl Add<'_> {
    /// The container is locked until the result is dropped.
    pub(super) async fn preflight(&self) -> Result<ContainerLocks> {
        let locks = ContainerLocks::open(&self.node.basics.state_dir)?;
        locks.lock(&RecordName::of(&self.target.attachment)).await?;
        self.refuse_second_add().await?;
        felix::pass_gates(&self.config.felix, felix::GATE_TIMEOUT).await?;
        Ok(locks)
    }

    pub(super) async fn mtu(&self) -> Result<u32> {
        if self.sandbox.is_some() { self.node.mtu(&self.config.interface, agent::START_PATIENCE).await } else { Ok(0) }
    }

    /// What a dead or killed ADD of the same attachment left is queued for release instead.
    async fn refuse_second_add(&self) -> Result<()> {
        let (node, attachment) = (self.node, &self.target.attachment);
        let attached = || Error::AlreadyAttached(format!("{attachment} already exists; DEL it before adding it again"));
        match node.state.load(Folder::Attachments, &RecordName::of(attachment))? {
            Loaded::Whole(older) if older.finished && !self.dies_shortly(&older).await? => return Err(attached()),
            Loaded::Whole(older) => {
                detach::remove_link(node, &older, self.sandbox.as_ref()).await?;
                node.state.enqueue(*older);
            }
            Loaded::Newer => return Err(attached()),
            Loaded::Missing | Loaded::Damaged => {}
        }
        match &self.sandbox {
            Some(sandbox) if sandbox.netlink.link_named(&attachment.interface).await?.is_some() => {
                Err(Error::AlreadyAttached(format!(
                    "the container already has an interface {}; DEL it first, or use another CNI_IFNAME",
                    attachment.interface
                )))
            }
            _ => Ok(()),
        }
    }

    async fn dies_shortly(&self, older: &Record) -> Result<bool> {
        let node = self.node;
        for _ in 0..LINGER_POLLS {
            if detach::is_dead(node, older).await? {
                return Ok(true);
            }
            let Some(sandbox) = &self.sandbox else { break };
            let is_here = sandbox.netlink.link_named(&older.holder.interface).await?.is_some();
            if is_here || matches!(detach::host_link(node, older).await?, Presence::Unknowable) {
                break;
            }
            tokio::time::sleep(LINGER_PAUSE).await;
        }
        Ok(false)
    }
}
