//! Making good a damaged record from what the datastore says of its container.

use tortie_attachments::{Folder, Record, RecordName};
use tortie_ipam::Allocation;

use super::{Context, stand_in};
use crate::config::IpamPlugin;
use crate::error::Result;

/// Damage proves nothing about the pod, so nothing is released: the new record is judged like any other.
/// The caller holds the container's lock. With nothing to rebuild it from, the file is removed.
pub(super) async fn rebuild(context: &Context<'_>, name: &RecordName) -> Result<Option<Record>> {
    let state = &context.node.state;
    let rebuilt = from_allocations(context, name).await?;
    match &rebuilt {
        Some(record) => {
            log::warn!("the record of {} was damaged, and has been rebuilt", record.attachment());
            state.begin(record)?;
            state.index(record)?;
        }
        None => state.discard(Folder::Attachments, name),
    }
    Ok(rebuilt)
}

async fn from_allocations(context: &Context<'_>, name: &RecordName) -> Result<Option<Record>> {
    let Context { node, document, cluster } = context;
    let attachment = name.attachment(&node.basics.network).filter(|_| matches!(node.basics.ipam, IpamPlugin::Own(_)));
    let Some(attachment) = attachment else { return Ok(None) };
    let node_name = node.name(&cluster.config.node, true)?.text;
    let mut held = tortie_ipam::held_by_handle(cluster.store()?, &attachment.handle()).await?;
    held.retain(|found| found.node() == Some(&node_name) && found.interface() == Some(&attachment.interface));
    // Any others are from earlier ADDs, whose releases are queued.
    let Some(latest) = held.iter().max_by_key(|found| found.owner.attribute("timestamp")).cloned() else {
        return Ok(None);
    };
    held.retain(|found| found.attempt() == latest.attempt());

    let mut record = stand_in(node, document, &attachment, latest.pod())?;
    record.holder.node = node_name;
    record.holder.boot_id = latest.boot_id().unwrap_or(&node.boot_id).to_owned();
    record.holder.attempt = latest.attempt().unwrap_or_default().to_owned();
    record.releases = held.iter().map(Allocation::release).collect();
    record.addresses = held.iter().map(|found| found.address).collect();
    record.datastore = cluster.ledger.identity().cloned();
    record.finished = true;
    Ok(Some(record))
}
