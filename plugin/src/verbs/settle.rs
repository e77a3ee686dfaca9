//! Finishing with detached records, as far as that depends on the config.

use std::slice;

use futures_util::join;
use tortie_attachments::{Entry, Record};
use tortie_bookkeeping::{Settlement, Urgency};

use super::{Context, RELEASE_TIMEOUT, configured_delegate};
use crate::agent;
use crate::cni::Command;
use crate::config::{Document, IpamPlugin};
use crate::delegate::{Delegate, Subject};
use crate::error::Result;
use crate::node::Node;

pub(super) async fn release_delegated(
    node: &Node,
    document: &Document,
    record: &Record,
    subject: Subject<'_>,
) -> Result<()> {
    let Some(ipam) = &record.delegate else { return Ok(()) };
    let outcome = Delegate::new(document, Some(ipam))?.forward(Command::Del, subject).await;
    if outcome.is_ok() || !record.addresses.is_empty() {
        return outcome;
    }
    // The recorded config may be the very reason that the ADD got nothing. Once it is corrected, the new one decides.
    match configured_delegate(node, document)? {
        Some(current) if current.ipam().as_ref() == Some(ipam) => outcome,
        Some(current) => current.forward(Command::Del, subject).await,
        None => Ok(()),
    }
}

/// Sees to a call's own release. Returns the way to the datastore, unless the agent has taken the work on.
pub(super) async fn release<'a>(
    node: &'a Node,
    document: &'a Document,
    entry: &mut Entry,
) -> Result<Option<Context<'a>>> {
    let (state_dir, attachment) = (&node.basics.state_dir, entry.record.attachment());
    let is_from_reserve = entry.is_queued && entry.record.finished && entry.record.reserved().next().is_some();
    if is_from_reserve && agent::hand_release(state_dir, &entry.record).await {
        return Ok(None);
    }
    let settled = async {
        let mut context = Context::open(node, document, Some(RELEASE_TIMEOUT))?;
        let entries = slice::from_mut(entry);
        context
            .following(async |context| settle(context, entries, Urgency::OwnCall).await)
            .await
            .map(|()| Some(context))
    };
    join!(Box::pin(settled), agent::forget(state_dir, &attachment)).0
}

/// The caller holds the entries' containers' locks.
pub(super) async fn settle(context: &Context<'_>, entries: &mut [Entry], urgency: Urgency) -> Result<()> {
    let Context { node, cluster, .. } = context;
    let is_name_needed = entries.iter().any(|entry| entry.record.holder.node.is_empty());
    let name =
        is_name_needed.then(|| node.name(&cluster.config.node, false).inspect_err(|error| log::warn!("{error}")));
    let settlement = Settlement {
        node,
        ledger: &cluster.ledger,
        node_name: name.and_then(Result::ok),
        has_own_ipam: matches!(node.basics.ipam, IpamPlugin::Own(_)),
        urgency,
    };
    Ok(settlement.settle(entries).await?)
}
