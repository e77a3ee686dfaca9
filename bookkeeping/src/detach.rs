//! Finding an attachment's link, and removing it. An address is released only after this.

use std::net::IpAddr;
use std::time::Duration;

use tortie_attachments::{self as attachments, Record};
use tortie_wiring::{Link, Sandbox};

use crate::Machine;
use crate::error::Result;

/// The kernel takes a moment to remove the links of a namespace that has just been deleted.
pub const LINGER_POLLS: u32 = 25;
pub const LINGER_PAUSE: Duration = Duration::from_millis(20);

pub enum Presence {
    Ours(Link),
    /// A link has the name, and nothing says whose it is.
    Unlabelled,
    /// There is none, or it is a newer sandbox's.
    Gone,
    /// Another plugin made the interface, or made it where we cannot see.
    Unknowable,
}

pub async fn host_link(node: &Machine, record: &Record) -> Result<Presence> {
    let Some(recorded) = record.host_link.as_ref() else { return Ok(Presence::Unknowable) };
    let same_boot = record.holder.boot_id == node.boot_id;
    let is_named_ours = |link: &Link| link.alias == Some(attachments::alias(&record.attachment()));
    let namesake = node.netlink.link_named(&recorded.name).await?;
    if let Some(link) = namesake.clone().filter(is_named_ours) {
        return Ok(Presence::Ours(link));
    }
    Ok(match recorded.index {
        _ if same_boot && recorded.netns != node.netns => Presence::Unknowable,
        // The kernel does not reuse an index, so this finds a link whose name or alias someone has changed.
        Some(index) if same_boot => {
            let is_ours = |link: &Link| is_named_ours(link) || (link.name == recorded.name && !is_labelled(link));
            node.netlink.link_at(index).await?.filter(is_ours).map_or(Presence::Gone, Presence::Ours)
        }
        None if namesake.is_some_and(|link| !is_labelled(&link)) => Presence::Unlabelled,
        _ => Presence::Gone,
    })
}

fn is_labelled(link: &Link) -> bool {
    link.alias.as_deref().is_some_and(attachments::is_our_alias)
}

/// Whether the container has this interface from another network. The endpoint, which names no network, is then that one's.
pub(crate) async fn is_on_another_network(node: &Machine, record: &Record) -> Result<bool> {
    let Some(recorded) = &record.host_link else { return Ok(false) };
    let alias = node.netlink.link_named(&recorded.name).await?.and_then(|link| link.alias);
    Ok(alias.is_some_and(|alias| attachments::is_alias_on_another_network(&alias, &record.attachment())))
}

/// Whether there is evidence that an attachment is dead. It counts only while its container's lock is held.
pub async fn is_dead(node: &Machine, record: &Record) -> Result<bool> {
    Ok(record.holder.boot_id != node.boot_id || matches!(host_link(node, record).await?, Presence::Gone))
}

/// Whether the node has no route to a pod at this address, now or within `polls` pauses.
pub async fn is_unrouted(node: &Machine, address: IpAddr, polls: u32) -> Result<bool> {
    for _ in 0..polls {
        if node.netlink.link_holding(address).await?.is_none() {
            return Ok(true);
        }
        tokio::time::sleep(LINGER_PAUSE).await;
    }
    Ok(node.netlink.link_holding(address).await?.is_none())
}

pub async fn remove_link(node: &Machine, record: &Record, sandbox: Option<&Sandbox>) -> Result<()> {
    if record.host_link.is_none() {
        return Ok(());
    }
    match (host_link(node, record).await?, sandbox) {
        (Presence::Ours(link), _) => node.netlink.delete_link(&link).await?,
        (_, Some(sandbox)) => remove_from_inside(node, record, sandbox).await?,
        (_, None) => {}
    }
    if let Some(sandbox) = sandbox.filter(|_| !record.attachment().is_primary()) {
        for address in &record.addresses {
            sandbox.netlink.delete_source_rule(*address).await?;
        }
    }
    Ok(())
}

/// For a link that Calico made, that a kill left without its alias, or that is not where its name would put it.
async fn remove_from_inside(node: &Machine, record: &Record, sandbox: &Sandbox) -> Result<()> {
    let inner = sandbox.netlink.link_named(&record.holder.interface).await?.filter(|link| link.is_veth);
    let Some((inner, peer)) = inner.and_then(|link| link.peer.map(|peer| (link, peer))) else { return Ok(()) };
    let Some(outer) = node.netlink.link_at(peer).await?.filter(|outer| outer.peer == Some(inner.index)) else {
        return Ok(());
    };
    let is_ours = if is_labelled(&outer) {
        outer.alias == Some(attachments::alias(&record.attachment()))
    } else {
        // The delegate is about to free this container's address, so whichever plugin's link has it must go.
        outer.name.starts_with(&node.link_prefix) || (record.is_stand_in() && record.delegate.is_some())
    };
    if is_ours { Ok(sandbox.netlink.delete_link(&inner).await?) } else { Ok(()) }
}
