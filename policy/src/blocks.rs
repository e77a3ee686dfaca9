//! An `ipBlock`, as the ranges that its exceptions leave.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use ipnetwork::IpNetwork;

pub type AddressRange = RangeInclusive<IpAddr>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    pub cidr: IpNetwork,
    /// Each lies within `cidr`.
    pub except: Vec<IpNetwork>,
}

impl Block {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.cidr.contains(address) && !self.except.iter().any(|hole| hole.contains(address))
    }

    /// In order, and neither overlapping nor touching.
    pub fn ranges(&self) -> Vec<AddressRange> {
        let (first, last) = bounds(self.cidr);
        let mut holes: Vec<_> = self.except.iter().copied().map(bounds).collect();
        holes.sort_unstable();
        let (mut ranges, mut next) = (Vec::new(), Some(first));
        for (start, end) in holes {
            ranges.extend(next.filter(|next| *next < start).map(|next| (next, start - 1)));
            next = next.and_then(|next| Some(next.max(end.checked_add(1)?)));
        }
        ranges.extend(next.filter(|next| *next <= last).map(|next| (next, last)));
        ranges.into_iter().map(|(start, end)| self.address(start)..=self.address(end)).collect()
    }

    fn address(&self, bits: u128) -> IpAddr {
        match u32::try_from(bits) {
            Ok(bits) if self.cidr.is_ipv4() => Ipv4Addr::from(bits).into(),
            _ => Ipv6Addr::from(bits).into(),
        }
    }
}

fn bounds(network: IpNetwork) -> (u128, u128) {
    match network {
        IpNetwork::V4(network) => (network.network().to_bits().into(), network.broadcast().to_bits().into()),
        IpNetwork::V6(network) => (network.network().to_bits(), network.ip().to_bits() | !network.mask().to_bits()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn exceptions_at_both_ends_of_the_address_space_do_not_overflow() {
        let except = ["::/1", "ffff::/16", "ffff:ffff::/32"].map(|text| text.parse().unwrap()).into();
        let last = "fffe:ffff:ffff:ffff:ffff:ffff:ffff:ffff".parse().unwrap();
        assert_eq!(Block { cidr: "::/0".parse().unwrap(), except }.ranges(), ["8000::".parse().unwrap()..=last]);
    }

    proptest! {
        #[test]
        fn the_ranges_hold_exactly_the_blocks_addresses(holes in prop::collection::vec((any::<u8>(), 25..=32u8), 0..6)) {
            let address = |last: u8| IpAddr::from([255, 255, 255, last]);
            let except = holes.iter().map(|(last, prefix)| IpNetwork::new(address(*last), *prefix).unwrap()).collect();
            let block = Block { cidr: IpNetwork::new(address(0), 24).unwrap(), except };
            let ranges = block.ranges();
            for address in (0..=255).map(address) {
                let holders = ranges.iter().filter(|range| range.contains(&address)).count();
                prop_assert_eq!(holders, usize::from(block.contains(address)));
            }
        }
    }
}
