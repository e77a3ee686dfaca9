//! Addresses that are booked and that nothing has. Pure.
//!
//! A pod that has left the API may still run, so that is a reason to report its address and none to free it.

use std::collections::{BTreeMap, BTreeSet};

use tortie_ipam::{Evidence, Verdict};

use super::fault::{Fault, Kind, Repair};
use crate::ipam::booking::{Booking, Usage};
use crate::ipam::census::Census;
use crate::ipam::here::Life;
use crate::output::counted;

const AWAIT_QUARANTINE: &str =
    "an agent frees them after a quarantine; if the machine is off, pass --fix --node-is-gone";
const ASK_THE_NODE: &str = "run ipam check --fix on its node, or ipam release if you know that it is unused";

pub fn find(census: &Census, is_own_cluster: bool) -> Vec<Fault> {
    let reported = census.reported();
    let is_reported = |booking: &Booking| {
        census.nodes.is_some() && reported.binary_search_by_key(&booking.address(), |(address, _)| *address).is_ok()
    };
    let mut by_node: BTreeMap<&str, Vec<&Booking>> =
        census.blocks.values().flatten().map(|node| (node.as_str(), Vec::new())).collect();
    census.bookings.iter().for_each(|booking| by_node.entry(&booking.node).or_default().push(booking));
    by_node.retain(|node, held| is_deleted(census, node, held));

    let mut faults: Vec<Fault> =
        by_node.iter().map(|(node, held)| deleted_node(census, node, held, is_own_cluster)).collect();
    for (index, booking) in census.bookings.iter().enumerate() {
        if !by_node.contains_key(booking.node.as_str()) {
            faults.extend(leak(census, index, is_own_cluster, is_reported(booking)));
        }
    }
    faults
}

fn is_deleted(census: &Census, node: &str, held: &[&Booking]) -> bool {
    let exists = census.kubernetes_node(node).is_some();
    let stored = census.stored_nodes.get(node);
    let may_be_in_kubernetes = census.on_etcd && census.nodes.is_some() && stored.is_none_or(Option::is_some);
    let evidence = Evidence {
        on_etcd: census.on_etcd,
        is_recorded: if census.on_etcd { stored.is_some() } else { exists },
        in_kubernetes: may_be_in_kubernetes.then_some(exists),
        was_seen_to_go: false,
        has_tunnel: held.iter().any(|booking| matches!(booking.usage, Usage::Tunnel | Usage::Reserve)),
        has_plain_containers: held.iter().any(|booking| booking.usage == Usage::Container),
    };
    // The plugin may know its node by another name than Kubernetes does.
    let runs_elsewhere = |booking: &&Booking| {
        let host = census.pod_of(booking).filter(|_| census.is_confirmed(booking)).map(|pod| &pod.node);
        host.zip(census.nodes.as_ref()).is_some_and(|(host, nodes)| nodes.contains_key(host))
    };
    let has_something_to_free = held.iter().any(|booking| booking.usage != Usage::Other)
        || census.blocks.values().any(|owner| owner.as_deref() == Some(node));
    census.is_shared
        && !node.is_empty()
        && evidence.verdict() == Verdict::Deleted
        && has_something_to_free
        && !held.iter().any(|booking| runs_elsewhere(booking) || census.life_of(booking) == Life::Alive)
}

fn deleted_node(census: &Census, node: &str, held: &[&Booking], is_own_cluster: bool) -> Fault {
    let blocks = census.blocks.values().filter(|owner| owner.as_deref() == Some(node)).count();
    let problem = format!("still holds {} and {}", counted(held.len(), "address"), counted(blocks, "block"));
    let mut fault = Fault::new(Kind::DeletedNode, node, problem, AWAIT_QUARANTINE);
    fault.pods = Vec::from_iter(BTreeSet::from_iter(held.iter().filter_map(|booking| booking.pod.clone())));
    // A machine whose Node was deleted may run its pods still, so only the operator can cut the quarantine short.
    let is_gone = census.gone_nodes.iter().any(|name| name == node) && !held.iter().any(|it| census.is_confirmed(it));
    if is_own_cluster && is_gone { fault.fixed_by(Repair::ReclaimNode) } else { fault }
}

fn leak(census: &Census, index: usize, is_own_cluster: bool, is_reported: bool) -> Option<Fault> {
    let booking = &census.bookings[index];
    let fault = |cause: &str, remedy| Fault {
        pods: booking.pod.iter().cloned().collect(),
        version: format!("{} {}", booking.release.stamp, booking.release.handle),
        ..Fault::new(Kind::Leak, booking.address(), format_args!("is booked for {booking}, but {cause}"), remedy)
    };
    // Another pod that reports the address would lose its only protection.
    if is_reported && !census.is_confirmed(booking) {
        return None;
    }
    match census.life_of(booking) {
        Life::Dead(evidence) => Some(fault(evidence, "").fixed_by(Repair::FreeHere(index))),
        Life::Unaccounted => Some(fault("its link is gone", "run ipam check --fix once it is two minutes old")),
        Life::Alive => abandonment(census, booking).map(|cause| fault(cause, "its link is still up; stop its sandbox")),
        Life::Unknown => abandonment(census, booking).map(|cause| {
            if is_own_cluster && is_of_earlier_boot(census, booking) {
                fault(&format!("{cause} and its node has rebooted since"), "").fixed_by(Repair::Free(index))
            } else {
                fault(cause, ASK_THE_NODE)
            }
        }),
    }
}

/// Why Kubernetes has no use for the address. A pod that reports none, or an older one, may just not have caught up.
pub fn abandonment(census: &Census, booking: &Booking) -> Option<&'static str> {
    if booking.usage != Usage::Pod || census.nodes.is_none() {
        return None;
    }
    let Some(pod) = census.pod_of(booking) else { return Some("that pod no longer exists") };
    let replaces = |other: &Booking| {
        (&other.pod, &other.network, other.interface()) == (&booking.pod, &booking.network, booking.interface())
            && other.release.handle != booking.release.handle
            && booking.since.zip(other.since).is_some_and(|(ours, theirs)| ours < theirs)
    };
    if pod.has_finished {
        Some("that pod has finished")
    } else if pod.addresses.contains(&booking.address()) {
        None
    } else if census.kubernetes_node(&booking.node).is_some() && census.kubernetes_name(&booking.node) != pod.node {
        Some("the pod of that name is on another node")
    } else {
        let mut current = pod.addresses.iter().flat_map(|address| census.bookings_of(*address));
        current.any(replaces).then_some("that pod has a newer sandbox")
    }
}

/// A Node that has not reported since the booking may be the one that is behind.
fn is_of_earlier_boot(census: &Census, booking: &Booking) -> bool {
    let (Some(node), Some(boot_id), Some(since)) =
        (census.kubernetes_node(&booking.node), &booking.boot_id, booking.since)
    else {
        return false;
    };
    !node.boot_id.is_empty() && node.boot_id != *boot_id && node.reported_at > since.as_second()
}
