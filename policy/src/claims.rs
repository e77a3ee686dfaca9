//! Whose an address is, when several pods show it and a pod's owner can write its annotation.

use std::net::IpAddr;
use std::sync::Arc;

use crate::Pod;

/// What records beyond the reach of a pod's owner say of an address that it shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    None,
    /// It lies in the pod CIDR of the pod's node.
    InNodeRange,
    /// IPAM has booked it for this pod.
    Allocated,
    /// IPAM has booked it for someone else, so not even this pod's status counts.
    Anothers,
}

pub trait Records {
    fn evidence(&self, pod: &Pod, address: IpAddr) -> Evidence;
}

impl<F: Fn(&Pod, IpAddr) -> Evidence> Records for F {
    fn evidence(&self, pod: &Pod, address: IpAddr) -> Evidence {
        self(pod, address)
    }
}

/// Trusts no annotation.
pub struct NoRecords;

impl Records for NoRecords {
    fn evidence(&self, _: &Pod, _: IpAddr) -> Evidence {
        Evidence::None
    }
}

/// From the weakest to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    /// In its status, though its annotation says that it has moved on.
    Superseded,
    InNodeRange,
    Status,
    Allocated,
}

impl Pod {
    /// Every address that it might own. A DEL empties the annotation long before the status says anything.
    pub(crate) fn claimed_addresses(&self) -> impl Iterator<Item = IpAddr> {
        let is_live = self.is_selectable() && self.annotated_addresses.as_ref().is_none_or(|list| !list.is_empty());
        let annotated = self.annotated_addresses.iter().flatten().filter(|it| !self.status_addresses.contains(it));
        self.status_addresses.iter().chain(annotated).copied().filter(move |_| is_live)
    }

    fn claim(&self, address: IpAddr, records: &dyn Records) -> Option<Claim> {
        let is_annotated = self.annotated_addresses.as_ref().map(|list| list.contains(&address));
        match (records.evidence(self, address), self.status_addresses.contains(&address)) {
            (Evidence::Anothers, _) => None,
            (Evidence::Allocated, _) if is_annotated == Some(true) => Some(Claim::Allocated),
            (_, true) if is_annotated == Some(false) => Some(Claim::Superseded),
            (_, true) => Some(Claim::Status),
            (Evidence::InNodeRange, false) => Some(Claim::InNodeRange),
            (Evidence::None | Evidence::Allocated, false) => None,
        }
    }
}

/// Whether the answer can change with the records, short of a booking for another.
pub(crate) fn is_in_doubt(claimants: &[Arc<Pod>], address: IpAddr) -> bool {
    claimants.len() > 1 || claimants.iter().any(|pod| !pod.status_addresses.contains(&address))
}

/// Of equal claims, that of a pod being deleted yields. If that does not settle it, the address is nobody's.
pub(crate) fn owner<'a>(claimants: &'a [Arc<Pod>], address: IpAddr, records: &dyn Records) -> Option<&'a Arc<Pod>> {
    let strength = |pod: &Pod| Some((pod.claim(address, records)?, !pod.deleting));
    let best = claimants.iter().filter_map(|pod| strength(pod)).max()?;
    let mut winners = claimants.iter().filter(|pod| strength(pod) == Some(best));
    winners.next().filter(|_| winners.next().is_none())
}
