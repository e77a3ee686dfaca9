//! What can be done to one block. Nothing here reads or writes the datastore.

use std::net::IpAddr;

use ipnetwork::IpNetwork;
use jiff::{SignedDuration, Timestamp};
use tortie_datastore::model::{Block, Owner, Unknown};

use crate::address::{AddressSet, number, span};
use crate::{Allocation, Family, Release};

pub(crate) fn new(cidr: IpNetwork, node: &str, now: Timestamp) -> Block {
    let (first, last) = span(cidr);
    let size = (last - first + 1) as usize;
    Block {
        cidr,
        affinity: Some(format!("host:{node}")),
        affinity_claim_time: Some(format!("{now:.0}")),
        allocations: vec![None; size],
        unallocated: (0..size).collect(),
        attributes: Vec::new(),
        sequence_number: u64::try_from(now.as_nanosecond()).unwrap_or(0),
        stamps: Default::default(),
        deleted: false,
        other: Unknown::new(),
    }
}

/// The node that the block is affine to.
pub fn node(block: &Block) -> Option<&str> {
    match &block.affinity {
        Some(affinity) => affinity.strip_prefix("host:"),
        None => block.other.get("hostAffinity")?.as_str(),
    }
}

pub(crate) fn is_unowned(block: &Block) -> bool {
    block.affinity.is_none() && node(block).is_none()
}

/// An address that is neither allocated nor free is cooling down under a newer Calico, and counts as in use.
pub(crate) fn is_empty(block: &Block) -> bool {
    block.unallocated.len() == block.allocations.len()
}

/// True of every block that has never been used, and of one whose queue has come full circle.
pub(crate) fn looks_unused(block: &Block) -> bool {
    is_empty(block) && block.unallocated.is_sorted()
}

/// Whether the block's owner may be between claiming it and taking its first address.
pub(crate) fn is_freshly_claimed(block: &Block, now: Timestamp) -> bool {
    let claimed = block.affinity_claim_time.as_ref().and_then(|time| time.parse::<Timestamp>().ok());
    looks_unused(block) && claimed.is_some_and(|time| now.duration_since(time) < SignedDuration::from_mins(1))
}

fn address_at(block: &Block, ordinal: usize) -> IpAddr {
    Family::of(block.cidr.ip()).address(number(block.cidr.network()) + ordinal as u128)
}

fn ordinal_of(block: &Block, address: IpAddr) -> Option<usize> {
    block.cidr.contains(address).then(|| (number(address) - number(block.cidr.network())) as usize)
}

/// The free addresses among `usable`, longest free first.
pub(crate) fn free<'a>(block: &'a Block, usable: &'a AddressSet) -> impl Iterator<Item = IpAddr> + 'a {
    block.unallocated.iter().map(|ordinal| address_at(block, *ordinal)).filter(|address| usable.contains(*address))
}

fn owner_at(block: &Block, ordinal: usize) -> Option<&Owner> {
    block.attributes.get((*block.allocations.get(ordinal)?)?)
}

/// Each allocated address, and its holder.
pub fn owners(block: &Block) -> impl Iterator<Item = (IpAddr, &Owner)> {
    (0..block.allocations.len()).filter_map(|ordinal| Some((address_at(block, ordinal), owner_at(block, ordinal)?)))
}

pub(crate) fn allocation(block: &Block, address: IpAddr) -> Option<Allocation> {
    let ordinal = ordinal_of(block, address)?;
    let owner = owner_at(block, ordinal)?.clone();
    let stamp = block.stamps.get(&ordinal.to_string()).copied().unwrap_or(0);
    Some(Allocation { address, block: block.cidr, stamp, owner })
}

pub fn allocations(block: &Block) -> impl Iterator<Item = Allocation> {
    owners(block).filter_map(|(address, _)| allocation(block, address))
}

pub(crate) fn holds(block: &Block, release: &Release) -> bool {
    allocation(block, release.address).is_some_and(|found| {
        // A Calico too old to know stamps drops them from every block that it writes.
        let stamp = if found.stamp == 0 && release.attempt.is_some() { release.stamp } else { found.stamp };
        Release { stamp, ..found.release() } == *release
    })
}

/// Gives a free address to `owner`.
pub(crate) fn take(block: &mut Block, address: IpAddr, owner: Owner) -> Option<Allocation> {
    let ordinal = ordinal_of(block, address)?;
    block.unallocated.remove(block.unallocated.iter().position(|free| *free == ordinal)?);
    let index = block.attributes.iter().position(|known| *known == owner).unwrap_or_else(|| {
        block.attributes.push(owner);
        block.attributes.len() - 1
    });
    *block.allocations.get_mut(ordinal)? = Some(index);
    block.stamps.insert(ordinal.to_string(), block.sequence_number);
    allocation(block, address)
}

/// Gives an address that nobody holds to `owner`, under the stamp that it had before.
pub(crate) fn put_back(block: &mut Block, release: &Release, owner: Owner) {
    let Some(ordinal) = ordinal_of(block, release.address) else { return };
    if !block.unallocated.contains(&ordinal) {
        block.unallocated.push(ordinal);
    }
    take(block, release.address, owner);
    block.stamps.insert(ordinal.to_string(), release.stamp);
    block.sequence_number = block.sequence_number.max(release.stamp);
}

/// Frees exactly the allocation named, and sends its address to the back of the queue.
pub(crate) fn give_back(block: &mut Block, release: &Release) -> bool {
    let ordinal = ordinal_of(block, release.address).filter(|_| holds(block, release));
    let Some((ordinal, index)) = ordinal.and_then(|at| Some((at, block.allocations.get_mut(at)?.take()?))) else {
        return false;
    };
    block.unallocated.push(ordinal);
    block.stamps.remove(&ordinal.to_string());
    if !block.allocations.contains(&Some(index)) {
        block.attributes.remove(index);
        block.allocations.iter_mut().flatten().filter(|later| **later > index).for_each(|later| *later -= 1);
    }
    true
}

pub(crate) fn disown(block: &mut Block) {
    (block.affinity, block.affinity_claim_time) = (None, None);
    block.other.remove("hostAffinity");
}

/// Marks the block as changed. Call it once before each write.
pub(crate) fn advance(block: &mut Block) {
    block.sequence_number = block.sequence_number.wrapping_add(1);
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, VecDeque};

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use tortie_datastore::{Key, Object};

    use super::*;

    fn empty() -> Block {
        new("10.0.0.8/29".parse().unwrap(), "node-a", Timestamp::now())
    }

    fn take_next(block: &mut Block, handle: &str) -> Option<Release> {
        let address = free(block, &AddressSet::of(block.cidr)).next()?;
        let taken = take(block, address, Owner { handle_id: Some(handle.into()), ..Owner::default() });
        advance(block);
        taken.map(|taken| taken.release())
    }

    #[test]
    fn a_release_that_differs_in_any_part_frees_nothing() {
        let mut block = empty();
        let exact = take_next(&mut block, "net.a").unwrap();
        let others = [
            Release { address: "10.0.0.9".parse().unwrap(), ..exact.clone() },
            Release { stamp: exact.stamp + 1, ..exact.clone() },
            Release { handle: "net.b".into(), ..exact.clone() },
            Release { interface: Some("eth1".into()), ..exact.clone() },
            Release { attempt: Some("later".into()), ..exact.clone() },
        ];
        for other in others {
            assert!(!give_back(&mut block, &other), "{other:?}");
        }
        assert!(give_back(&mut block, &exact));
        assert!(!give_back(&mut block, &exact));
    }

    #[test]
    fn an_address_that_is_put_back_in_an_older_block_is_freed_by_its_first_release() {
        let (mut block, owner) = (empty(), Owner { handle_id: Some("net.b".into()), ..Owner::default() });
        let mut backup = block.clone();
        take_next(&mut block, "net.a");
        let release = take_next(&mut block, "net.b").unwrap();
        put_back(&mut backup, &release, owner);
        advance(&mut backup);
        assert_eq!(backup.validate(&Key::Block(backup.cidr)), Ok(()));
        assert!(backup.sequence_number > release.stamp && give_back(&mut backup, &release) && is_empty(&backup));
    }

    #[test]
    fn a_block_is_fresh_only_while_young_and_unused() {
        let mut block = empty();
        assert!(is_freshly_claimed(&block, Timestamp::now()));
        assert!(!is_freshly_claimed(&block, Timestamp::now() + SignedDuration::from_mins(2)));
        let release = take_next(&mut block, "net.a").unwrap();
        give_back(&mut block, &release);
        assert!(is_empty(&block) && !is_freshly_claimed(&block, Timestamp::now()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_block_is_a_queue_that_keeps_every_holder(steps in prop::collection::vec((any::<bool>(), 0..8_usize), 0..80)) {
            let mut block = empty();
            let mut queue: VecDeque<_> = block.cidr.iter().collect();
            let mut held = BTreeMap::new();
            for (adding, which) in steps {
                if adding {
                    // Few handles, so that slots come to share attribute entries.
                    let taken = take_next(&mut block, &format!("net.{}", which % 3));
                    prop_assert_eq!(taken.as_ref().map(|taken| taken.address), queue.pop_front());
                    held.extend(taken.map(|taken| (taken.address, taken)));
                } else if let Some(address) = held.keys().nth(which).copied() {
                    prop_assert!(give_back(&mut block, &held.remove(&address).unwrap()));
                    queue.push_back(address);
                }
                prop_assert_eq!(block.validate(&Key::Block(block.cidr)), Ok(()));
                prop_assert!(allocations(&block).map(|found| found.release()).eq(held.values().cloned()));
                prop_assert!(block.attributes.len() <= held.len());
            }
        }
    }
}
