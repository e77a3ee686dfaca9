//! From one census to its faults. Pure. Some of them are only pods on their way, which a later look rules out.

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;

use ipnetwork::IpNetwork;
use tortie_datastore::Key;
use tortie_ipam::{covers, overlap};

use super::fault::{Fault, Kind, Repair};
use super::leaks;
use crate::ipam::booking::{Booking, Usage};
use crate::ipam::census::Census;
use crate::output::counted;

pub fn judge(census: &Census, is_own_cluster: bool) -> Vec<Fault> {
    let corrupt = census.corrupt.iter().map(|(key, cause)| {
        Fault::new(Kind::Corrupt, key, format_args!("cannot be read ({cause})"), "repair it, or restore a backup")
    });
    let mut faults: Vec<Fault> = corrupt.collect();
    faults.extend(overlapping_pools(census));
    faults.extend(overlapping_blocks(census));
    faults.extend(census.reported().chunk_by(|a, b| a.0 == b.0).filter_map(|users| misuse(census, users)));
    faults.extend(blocks_outside_pools(census));
    faults.extend(leaks::find(census, is_own_cluster));
    faults.extend(index_faults(census));
    faults.sort_by_key(|fault| fault.kind);
    faults
}

fn overlapping_pools(census: &Census) -> impl Iterator<Item = Fault> {
    let pools = &census.pools;
    let pairs = pools.iter().enumerate().flat_map(|(index, a)| pools[index + 1..].iter().map(move |b| (a, b)));
    pairs.filter(|(a, b)| overlap(a.cidr, b.cidr)).map(|(a, b)| {
        let problem = format!("({}) overlaps pool {} ({})", a.cidr, b.name, b.cidr);
        let remedy = "delete the one that lies inside the other";
        Fault { version: b.name.clone(), ..Fault::new(Kind::Overlap, format_args!("pool {}", a.name), problem, remedy) }
    })
}

/// In order of address and then of size, a block follows the one that contains it.
fn overlapping_blocks(census: &Census) -> Vec<Fault> {
    let (mut faults, mut outer) = (Vec::new(), None::<IpNetwork>);
    let is_used = |block: IpNetwork| bookings_in(census, block).next().is_some();
    for &block in census.blocks.keys() {
        match outer.filter(|outer| covers(*outer, block)) {
            // One that is unused is given up before its first address is taken.
            Some(outer) if is_used(outer) && is_used(block) => faults.push(Fault::new(
                Kind::Overlap,
                Key::Block(block),
                format_args!("overlaps block {outer}, so an address can be booked twice"),
                "delete the pods of one of them",
            )),
            Some(_) => {}
            None => outer = Some(block),
        }
    }
    faults
}

fn bookings_in(census: &Census, block: IpNetwork) -> impl Iterator<Item = &Booking> {
    let rest = &census.bookings[census.bookings.partition_point(|booking| booking.address() < block.network())..];
    let inside = rest.iter().take_while(move |booking| block.contains(booking.address()));
    inside.filter(move |booking| booking.release.block == block)
}

/// What is wrong with one address, which these pods report.
fn misuse(census: &Census, users: &[(IpAddr, &str)]) -> Option<Fault> {
    let (address, user) = *users.first()?;
    let bookings = census.bookings_of(address);
    if bookings.is_empty() && !should_be_booked(census, address, user) {
        return None;
    }
    let mut pods: Vec<String> = users.iter().map(|(_, name)| (*name).to_owned()).collect();
    pods.dedup();
    let is_anothers =
        |it: &Booking| it.usage == Usage::Tunnel || (it.usage == Usage::Pod && it.pod.as_deref() != Some(user));
    let (kind, problem, remedy) = match bookings.first() {
        _ if pods.len() > 1 => (Kind::Duplicate, format!("is used by {}", pods.join(" and ")), "delete all but one"),
        Some(booking) if bookings.iter().all(is_anothers) => {
            (Kind::Duplicate, format!("is used by {user}, but is booked for {booking}"), "delete the pod that uses it")
        }
        Some(_) => return None,
        None => (
            Kind::Unbooked,
            format!("is used by {user}, and could be given to another"),
            "start the agent on its node, which books it again, or delete the pod",
        ),
    };
    Some(Fault { version: pods.join(" "), pods, ..Fault::new(kind, address, problem, remedy) })
}

fn should_be_booked(census: &Census, address: IpAddr, user: &str) -> bool {
    let is_around = |key: &Key| matches!(key, Key::Block(cidr) if cidr.contains(address));
    if census.corrupt.keys().any(is_around) {
        return false;
    }
    let block_before =
        |limit: IpAddr| census.blocks.range(..=IpNetwork::from(limit)).next_back().map(|(cidr, _)| *cidr);
    let Some(pool) = census.pools.iter().find(|pool| pool.cidr.contains(address)) else {
        return block_before(address).is_some_and(|block| block.contains(address));
    };
    // Beside host-local, a pool only says how the nodes' own ranges are routed, and has no blocks.
    let node = census.pods.get(user).zip(census.nodes.as_ref()).and_then(|(pod, nodes)| nodes.get(&pod.node));
    let is_in_node_range = node.is_some_and(|node| node.pod_cidrs.iter().any(|cidr| cidr.contains(address)));
    !is_in_node_range || block_before(pool.cidr.broadcast()).is_some_and(|block| overlap(block, pool.cidr))
}

/// `usePodCidr` stores no pool, and only Kubernetes knows its ranges.
fn blocks_outside_pools(census: &Census) -> impl Iterator<Item = Fault> {
    let can_tell = !census.corrupt.keys().any(|key| matches!(key, Key::Pool(_)));
    let ranges = move || {
        let of_nodes = census.nodes.iter().flatten().flat_map(|(_, node)| node.pod_cidrs.iter().copied());
        census.pools.iter().map(|pool| pool.cidr).chain(of_nodes)
    };
    let outside = census.blocks.keys().filter(move |block| can_tell && !ranges().any(|range| covers(range, **block)));
    outside.filter_map(|block| {
        let held = bookings_in(census, *block).filter(|it| census.nodes.is_some() || it.usage != Usage::Pod).count();
        let problem = format!("has {} in use, and no pool contains it", counted(held, "address"));
        let remedy = "create a pool that does, or delete its pods";
        (held > 0).then(|| Fault::new(Kind::OutsidePools, Key::Block(*block), problem, remedy))
    })
}

/// Handles and affinities only lead to blocks, which hold the truth.
fn index_faults(census: &Census) -> Vec<Fault> {
    let handles = census.bookings.iter().map(|booking| booking.release.handle.as_str());
    let handles: HashSet<&str> = handles.filter(|handle| !handle.is_empty()).collect();
    let is_block_corrupt = |key: &Key| matches!(key, Key::Block(_));
    let is_orphan = |key: &&Key| match key {
        Key::Handle(id) => !handles.contains(id.as_str()) && !census.corrupt.keys().any(is_block_corrupt),
        Key::Affinity { node, block } => {
            census.blocks.get(block).and_then(Option::as_ref) != Some(node)
                && !census.corrupt.contains_key(&Key::Block(*block))
        }
        _ => false,
    };
    let fault = |kind, key: &Key, problem| Fault {
        version: census.indexes.get(key).cloned().unwrap_or_default(),
        handle: matches!(key, Key::Handle(_)).then(|| key.clone()),
        ..Fault::new(kind, key, problem, "")
    };
    let orphans = BTreeSet::from_iter(census.indexes.keys().filter(is_orphan)).into_iter();
    let orphans = orphans.map(|key| fault(Kind::Orphan, key, "leads to nothing").fixed_by(Repair::Delete(key.clone())));

    let owned = census.blocks.iter().filter_map(|(block, node)| Some((*block, node.clone()?)));
    let wanted = owned.map(|(block, node)| Key::Affinity { node, block });
    let wanted = wanted.chain(census.bookings.iter().filter(|it| it.usage != Usage::Other).filter_map(|booking| {
        Some(Key::Handle(booking.release.handle.clone())).filter(|_| !booking.release.handle.is_empty())
    }));
    let missing = BTreeSet::from_iter(wanted.filter(|key| !census.indexes.contains_key(key))).into_iter();
    let missing = missing.map(|key| fault(Kind::MissingIndex, &key, "is not stored").fixed_by(Repair::Recreate(key)));
    orphans.chain(missing).collect()
}
