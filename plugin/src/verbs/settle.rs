//! Finishing with detached records, as far as that depends on the config.

use tortie_attachments::{Entry, Record};
use tortie_bookkeeping::{Settlement, Urgency};

use super::{Context, configured_delegate};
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
