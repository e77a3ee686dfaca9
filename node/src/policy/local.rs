//! What this node's records and the cluster's IPAM say, in the planner's terms.

use std::net::IpAddr;

use ipnetwork::IpNetwork;
use tortie_attachments::{Record, host_link_name};
use tortie_bookkeeping::DEFAULT_LINK_PREFIX;
use tortie_ipam::PodName;
use tortie_policy::{Attachment, Evidence, Id, Pod, Records};

use crate::cluster::{Peer, Tenant, View};

/// The link of a pod that Calico's plugin added.
pub fn usual_link(pod: &Id) -> String {
    let (network, container_id) = Default::default();
    let primary = tortie_attachments::Attachment { network, container_id, interface: "eth0".to_owned() };
    let name = PodName { namespace: pod.namespace.to_string(), name: pod.name.to_string() };
    host_link_name(DEFAULT_LINK_PREFIX, &primary, Some(&name))
}

/// Absent where another plugin made the interface.
pub fn attachment(record: &Record) -> Option<Attachment> {
    Some(Attachment {
        link: record.host_link.as_ref()?.name.clone(),
        addresses: record.addresses.clone(),
        pod: record.holder.pod.as_ref().map(|pod| Id::new(&pod.namespace, &pod.name)),
        uid: record.pod_uid.clone(),
    })
}

/// The oldest first.
pub fn attachments<'a>(records: impl Iterator<Item = &'a Record>) -> Vec<Attachment> {
    let mut records: Vec<_> = records.collect();
    records.sort_by_key(|record| record.sequence());
    records.into_iter().filter_map(attachment).collect()
}

/// flannel gives a node's tunnel the first address of its pod CIDR.
pub fn node_addresses(node: &Peer) -> impl Iterator<Item = IpAddr> {
    node.addresses().chain(node.internal_ips.iter().copied()).chain(node.pod_cidrs.iter().map(IpNetwork::network))
}

impl Records for View {
    fn evidence(&self, pod: &Pod, address: IpAddr) -> Evidence {
        // Where a block covers the address, a pod CIDR that the controller manager also gave out means nothing.
        if let Some((_, block)) = self.block_holding(address) {
            if block.books(address, Tenant::Pod { namespace: &pod.id.namespace, name: &pod.id.name }) {
                return Evidence::Allocated;
            }
            // A booking from before an outage may be the last owner's.
            let is_taken = block.has_tenant(address) && self.has_current_blocks();
            return if is_taken { Evidence::Anothers } else { Evidence::None };
        }
        let mut ranges = self.nodes().get(&*pod.node).into_iter().flat_map(|node| &node.pod_cidrs);
        if ranges.any(|range| is_for_pods(*range, address)) { Evidence::InNodeRange } else { Evidence::None }
    }
}

/// The first two addresses of a node's range are its own tunnel's and gateway's.
fn is_for_pods(range: IpNetwork, address: IpAddr) -> bool {
    let bits = |address: IpAddr| match address {
        IpAddr::V4(address) => u128::from(address.to_bits()),
        IpAddr::V6(address) => address.to_bits(),
    };
    range.contains(address) && bits(address) - bits(range.network()) > 1
}
