//! The blocks, read a page at a time, and what they say of each address.

use std::fmt::{self, Display};
use std::net::IpAddr;

use ipnetwork::IpNetwork;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use tortie_attachments::{Attachment, Record};
use tortie_datastore::model::Block;
use tortie_datastore::{Detail, Error as StoreError, Key, Scope, Store, Stored};
use tortie_ipam::{Allocation, PodName, Release, block_allocations, block_node};

use crate::error::Result;
use crate::output::Progress;

/// One taken address, in under half the memory of an [`Allocation`].
#[derive(Clone, Debug)]
pub struct Booking {
    pub release: Release,
    pub usage: Usage,
    /// Empty, like `network`, where the allocation does not say.
    pub node: String,
    pub network: String,
    /// `namespace/name`
    pub pod: Option<String>,
    pub boot_id: Option<String>,
    /// By the node's clock.
    pub since: Option<Timestamp>,
    pub is_routed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Usage {
    Pod,
    Container,
    Tunnel,
    /// Kept ready by its node's agent, which may have handed it out a moment ago.
    Reserve,
    /// A virtual machine, a Service or whatever else outlives a sandbox.
    Other,
}

impl Booking {
    pub fn all_in(block: &Block) -> impl Iterator<Item = Self> {
        block_allocations(block).map(|allocation| Self::of(&allocation, block_node(block)))
    }

    fn of(allocation: &Allocation, block_node: Option<&str>) -> Self {
        let (attribute, release) = (|name| allocation.owner.attribute(name), allocation.release());
        let usage = match (attribute("type"), attribute("vmi-name")) {
            _ if allocation.is_reserve() => Usage::Reserve,
            (Some(kind), _) if kind.ends_with("TunnelAddress") => Usage::Tunnel,
            (None, None) if attribute("pod").and(attribute("namespace")).is_some() => Usage::Pod,
            (None, None) if allocation.container().is_some() => Usage::Container,
            _ => Usage::Other,
        };
        Self {
            usage,
            node: allocation.node().or(block_node.filter(|_| usage != Usage::Other)).unwrap_or_default().to_owned(),
            network: allocation.container().map(|(network, _)| network.to_owned()).unwrap_or_default(),
            pod: allocation.pod().map(|pod| [pod.namespace, pod.name].join("/")),
            boot_id: allocation.boot_id().map(str::to_owned),
            since: attribute("timestamp").and_then(parse_time),
            is_routed: allocation.is_routed(),
            release,
        }
    }

    pub fn address(&self) -> IpAddr {
        self.release.address
    }

    /// Calico's oldest allocations carry no time.
    pub fn is_older_than(&self, age: SignedDuration, now: Timestamp) -> bool {
        self.since.is_none_or(|since| now.duration_since(since) >= age)
    }

    pub fn interface(&self) -> &str {
        self.release.interface.as_deref().unwrap_or("eth0")
    }

    /// The record that its container would have, as far as a booking tells.
    pub fn stand_in(&self) -> Option<Record> {
        let container_id = self.release.handle.strip_prefix(&self.network)?.strip_prefix('.')?.to_owned();
        let attachment = Attachment { network: self.network.clone(), container_id, interface: self.interface().into() };
        let mut record = Record::unknown(&attachment, self.pod.as_deref().map(pod_name));
        record.holder.node.clone_from(&self.node);
        attachment.is_well_formed().then_some(record)
    }
}

pub fn pod_name(both: &str) -> PodName {
    let (namespace, name) = both.split_once('/').unwrap_or_default();
    PodName { namespace: namespace.to_owned(), name: name.to_owned() }
}

/// Names the holder.
impl Display for Booking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.pod, self.usage) {
            (_, Usage::Tunnel) => f.write_str("the tunnel")?,
            (_, Usage::Reserve) => f.write_str("the reserve")?,
            (Some(pod), _) => write!(f, "pod {pod}")?,
            (None, _) if self.release.handle.is_empty() => f.write_str("an unnamed holder")?,
            (None, _) => write!(f, "handle {}", self.release.handle)?,
        }
        if self.node.is_empty() { Ok(()) } else { write!(f, " on {}", self.node) }
    }
}

/// As Go prints a time: `2026-03-04 10:05:00.25 +0000 UTC`.
fn parse_time(text: &str) -> Option<Timestamp> {
    Offset::UTC.to_timestamp(text.split_once(" +0000")?.0.parse::<DateTime>().ok()?).ok()
}

/// Visits each block that `is_wanted`, or the error that says why it is corrupt.
pub async fn each_block(
    store: &Store,
    is_wanted: impl Fn(IpNetwork) -> bool,
    mut visit: impl FnMut(IpNetwork, Result<Stored<Block>, StoreError>),
) -> Result<()> {
    let (progress, mut scan) = (Progress::start("Reading blocks", None), store.scan(Scope::Blocks, Detail::Values));
    while let Some(page) = scan.next_page().await? {
        for entry in &page {
            match entry.key {
                Key::Block(cidr) if is_wanted(cidr) => visit(cidr, entry.parse()),
                _ => {}
            }
        }
        progress.advance(page.len());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_as_go_prints_it() {
        let read = |text| parse_time(text).map(|time| time.to_string());
        assert_eq!(read("2026-03-04 10:05:00.25 +0000 UTC").as_deref(), Some("2026-03-04T10:05:00.25Z"));
        assert_eq!(read("2026-03-04 10:05:00 +0000 UTC").as_deref(), Some("2026-03-04T10:05:00Z"));
        assert_eq!(["", "yesterday +0000", "2026-03-04 10:05:00 +0100 CET"].map(read), [None, None, None]);
    }
}
