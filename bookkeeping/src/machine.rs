//! The node itself: its records, its kernel, and which boot this is.

use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use tortie_attachments::{Attachment, Error as StateError, Record, StateDir, host_link_name};
use tortie_ipam::{Allocation, PodName};
use tortie_wiring::Netlink;

use crate::error::Result;

pub const DEFAULT_LINK_PREFIX: &str = "cali";

pub struct Machine {
    pub state: StateDir,
    pub netlink: Netlink,
    pub boot_id: String,
    /// The inode of the network namespace that we run in.
    pub netns: u64,
    pub link_prefix: String,
}

impl Machine {
    pub fn open(state_dir: &Path, link_prefix: &str) -> Result<Self> {
        let netns = Path::new("/proc/self/ns/net");
        Ok(Self {
            state: StateDir::new(state_dir),
            netlink: Netlink::open()?,
            boot_id: boot_id()?,
            netns: fs::metadata(netns).map_err(StateError::io("read", netns))?.ino(),
            link_prefix: link_prefix.to_owned(),
        })
    }

    pub fn host_link_name(&self, attachment: &Attachment, pod: Option<&PodName>) -> String {
        host_link_name(&self.link_prefix, attachment, pod)
    }

    /// Gives a record the host link that an ADD would make for it.
    pub fn with_host_link(&self, record: Record) -> Record {
        let name = self.host_link_name(&record.attachment(), record.holder.pod.as_ref());
        record.with_host_link(name, self.netns)
    }

    /// A record for the container that holds an allocation, with no release yet.
    pub fn stand_in_for(&self, allocation: &Allocation) -> Option<Record> {
        let mut record = self.with_host_link(Record::unknown(&attachment_of(allocation)?, allocation.pod()));
        record.holder.node = allocation.node()?.to_owned();
        Some(record)
    }

    /// The records know of interfaces that other plugins made for us; the routes, of pods that Calico added.
    pub async fn is_live(&self, address: IpAddr) -> Result<bool> {
        let recorded = self.state.holder_of(address)?.is_some_and(|record| record.holder.boot_id == self.boot_id);
        Ok(recorded || self.netlink.link_holding(address).await?.is_some())
    }

    /// Whether this very ADD is still attached, and nothing shows it dead.
    pub async fn is_running(&self, record: &Record) -> Result<bool> {
        let attached = self.state.attached(&record.attachment())?;
        let is_attached = attached.is_some_and(|now| now.holder.attempt == record.holder.attempt);
        Ok(is_attached && !crate::detach::is_dead(self, record).await?)
    }

    /// The record of a later ADD of the same attachment, whose endpoint and addresses must be left alone.
    pub fn successor(&self, record: &Record) -> Result<Option<Record>> {
        Ok(self.state.attached(&record.attachment())?.filter(|live| live.holder.attempt != record.holder.attempt))
    }
}

pub fn boot_id() -> Result<String> {
    let path = Path::new("/proc/sys/kernel/random/boot_id");
    Ok(fs::read_to_string(path).map_err(StateError::io("read", path))?.trim().to_owned())
}

/// Whose an allocation is. Calico's do not say which interface, and it gives a pod only the one.
pub fn attachment_of(allocation: &Allocation) -> Option<Attachment> {
    let (network, container_id) = allocation.container()?;
    let interface = allocation.interface().unwrap_or("eth0").to_owned();
    Some(Attachment { network: network.to_owned(), container_id: container_id.to_owned(), interface })
        .filter(Attachment::is_well_formed)
}
