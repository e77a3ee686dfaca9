//! Choosing among free addresses so that a freed one rests. Pure.

use std::net::IpAddr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ipnetwork::IpNetwork;
use tortie_datastore::model::Block;

use crate::address::AddressSet;
use crate::{Need, block};

/// How long a freed address rests while others are to be had. Until then, other nodes may not have learnt that its pod
/// is gone, and would take a new holder for the old one.
pub const DEFAULT_COOLDOWN: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Candidate {
    pub block: IpNetwork,
    pub address: IpAddr,
    pub cooling_since: Option<SystemTime>,
}

/// The first address that is not cooling down, by pool and then by block; failing that, the one freed longest ago.
pub(crate) fn coolest<'a>(
    need: &Need,
    blocks: impl IntoIterator<Item = &'a Block>,
    cooling_since: impl Fn(IpAddr) -> Option<SystemTime>,
) -> Option<Candidate> {
    let (blocks, mut cooling) = (Vec::from_iter(blocks), Vec::new());
    for source in &need.sources {
        for candidate in blocks.iter().filter_map(|found| coolest_in(found, &source.usable, &cooling_since)) {
            if candidate.cooling_since.is_none() {
                return Some(candidate);
            }
            cooling.push(candidate);
        }
    }
    cooling.into_iter().min_by_key(|candidate| candidate.cooling_since)
}

/// What stands behind a cooling address in the queue was freed later, if only by another node, of which the host knows
/// nothing. But an address that was freed before its block was made anew says nothing of those behind it.
fn coolest_in(
    found: &Block,
    usable: &AddressSet,
    cooling_since: impl Fn(IpAddr) -> Option<SystemTime>,
) -> Option<Candidate> {
    // A sequence number starts as the time in nanoseconds.
    let made = UNIX_EPOCH + Duration::from_nanos(found.sequence_number);
    let mut seen = Vec::new();
    for address in block::free(found, usable) {
        let cooling_since = cooling_since(address);
        seen.push(Candidate { block: found.cidr, address, cooling_since });
        if cooling_since.is_none_or(|since| since > made) {
            break;
        }
    }
    seen.into_iter().min_by_key(|candidate| candidate.cooling_since)
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    /// The last byte of the address chosen from a block made at second 100, given when its first addresses were freed.
    fn chosen(freed_at: &[u64]) -> u8 {
        let found = block::new("10.0.0.0/30".parse().unwrap(), "node-a", Timestamp::from_second(100).unwrap());
        let last_byte = |address| if let IpAddr::V4(address) = address { address.octets()[3] } else { u8::MAX };
        let since = |address| Some(UNIX_EPOCH + Duration::from_secs(*freed_at.get(usize::from(last_byte(address)))?));
        last_byte(coolest_in(&found, &AddressSet::of(found.cidr), since).unwrap().address)
    }

    #[test]
    fn an_address_that_another_node_freed_does_not_overtake_a_cooling_one() {
        assert_eq!(chosen(&[101]), 0);
    }

    #[test]
    fn a_block_made_anew_passes_over_what_was_freed_before() {
        assert_eq!(chosen(&[99, 98]), 2);
        assert_eq!(chosen(&[99, 97, 98, 101]), 1);
    }
}
