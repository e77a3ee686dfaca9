//! Freeing what this node holds for nobody, before an ADD gives up for want of an address.

use std::slice;

use tokio::time::{Instant, sleep};
use tortie_attachments::{Folder, Loaded, Record, RecordName};
use tortie_bookkeeping::detach::{self, LINGER_PAUSE, LINGER_POLLS};
use tortie_bookkeeping::{Sweep, attachment_of};
use tortie_ipam::{Allocation, Error as IpamError, Holder, Release};

use super::sweep::{Depth, sweep};
use super::{Context, RELEASE_TIMEOUT};
use crate::agent;
use crate::cni::Attachment;
use crate::error::Result;
use crate::node::Node;
use crate::persona::Role;

pub(super) async fn make_room(context: &Context<'_>, holder: &Holder, shortage: &IpamError) -> Result<()> {
    if let IpamError::Taken { allocation: Some(taken), .. } = shortage {
        evict_older_sandbox(context, holder, taken).await?;
        detach::is_unrouted(context.node, taken.address, LINGER_POLLS).await?;
    }
    sweep(context, Some(&Attachment::of(holder)), Depth::Thorough).await;
    let deadline = Instant::now() + RELEASE_TIMEOUT;
    while is_agent_releasing(context.node)? && Instant::now() < deadline {
        sleep(LINGER_PAUSE).await;
    }
    free_orphaned_reserve(context, holder).await
}

/// A sweep passes over the releases that the agent has locked.
fn is_agent_releasing(node: &Node) -> Result<bool> {
    for name in node.state.list(Folder::Releases, &node.basics.network)? {
        if matches!(node.state.load(Folder::Releases, &name)?, Loaded::Whole(it) if it.reserved().next().is_some()) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// No agent hands out what an earlier one booked. So what was read before the agent was found stopped is nobody's,
/// unless it had been granted by then.
async fn free_orphaned_reserve(context: &Context<'_>, holder: &Holder) -> Result<()> {
    let (node, store) = (context.node, context.cluster.store()?);
    if !agent::has_stopped(&node.basics.state_dir).await {
        return Ok(());
    }
    let held = tortie_ipam::held_in_blocks_of(store, &holder.node).await?;
    if !agent::has_stopped(&node.basics.state_dir).await {
        return Ok(());
    }
    let (grants, mut orphans) = (node.state.grants()?, Vec::<Release>::new());
    for allocation in held.iter().filter(|it| it.is_reserve() && it.node() == Some(&holder.node)) {
        let release = allocation.release();
        let is_granted = grants.iter().flat_map(Record::reserved).any(|it| it.address == release.address);
        if !is_granted && !node.is_live(release.address).await? {
            orphans.push(release);
        }
    }
    if !orphans.is_empty() {
        log::info!("freeing {} addresses that a stopped agent has left in its reserve", orphans.len());
        tortie_ipam::release(store, &orphans).await?;
    }
    Ok(())
}

/// A pod's new sandbox takes its host link in any case. To hand a fixed address over, that must come first.
async fn evict_older_sandbox(context: &Context<'_>, holder: &Holder, taken: &Allocation) -> Result<()> {
    let (node, ours) = (context.node, Attachment::of(holder));
    let same_pod = holder.pod.is_some() && taken.pod() == holder.pod && taken.node() == Some(&holder.node);
    let older = attachment_of(taken).filter(|older| same_pod && older.interface == ours.interface);
    let Some(older) = older.filter(|_| node.basics.persona.role == Role::Interface) else { return Ok(()) };
    let guard = Sweep::new(node, Some(&ours))?;
    if taken.attempt() == Some(&holder.attempt) || !guard.try_lock(&RecordName::of(&older))? {
        return Ok(());
    }
    let namesake = node.netlink.link_named(&node.host_link_name(&ours, holder.pod.as_ref())).await?;
    if let Some(link) = namesake.filter(|link| link.alias != Some(tortie_attachments::alias(&ours))) {
        node.netlink.delete_link(&link).await?;
    }
    // One of ours has a record, and the sweep that follows finds it dead.
    if !node.is_live(taken.address).await? {
        tortie_ipam::release(context.cluster.store()?, slice::from_ref(&taken.release())).await?;
    }
    Ok(())
}
