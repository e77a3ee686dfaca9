//! Addresses as numbers, so that a /48 costs no more to reason about than a /30.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnetwork::IpNetwork;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    pub fn bits(self) -> u8 {
        match self {
            Self::V4 => 32,
            Self::V6 => 128,
        }
    }

    pub(crate) fn address(self, number: u128) -> IpAddr {
        match self {
            Self::V4 => Ipv4Addr::from_bits(number as u32).into(),
            Self::V6 => Ipv6Addr::from_bits(number).into(),
        }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::V4 { "IPv4" } else { "IPv6" })
    }
}

/// Reads a CIDR or a bare address as people type it, and drops its host bits.
pub fn parse_cidr(text: &str) -> Option<IpNetwork> {
    let (address, prefix) = match text.split_once('/') {
        Some((address, prefix)) => (address, Some(prefix.trim().parse().ok()?)),
        None => (text, None),
    };
    let address: IpAddr = address.trim().parse().ok()?;
    enclosing(address, prefix.unwrap_or(Family::of(address).bits()))
}

/// The network of this prefix length that holds `address`.
pub fn enclosing(address: IpAddr, prefix: u8) -> Option<IpNetwork> {
    IpNetwork::new(IpNetwork::new(address, prefix).ok()?.network(), prefix).ok()
}

pub(crate) fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// The first and last address of a network.
pub(crate) fn span(cidr: IpNetwork) -> (u128, u128) {
    let first = number(cidr.network());
    (first, first | host_mask(Family::of(cidr.ip()), cidr.prefix()))
}

pub(crate) fn host_mask(family: Family, prefix: u8) -> u128 {
    u128::MAX.checked_shr(u32::from(128 - family.bits() + prefix)).unwrap_or(0)
}

/// Whether all of `inner` lies in `outer`.
pub fn covers(outer: IpNetwork, inner: IpNetwork) -> bool {
    outer.prefix() <= inner.prefix() && outer.contains(inner.network())
}

pub fn overlap(a: IpNetwork, b: IpNetwork) -> bool {
    covers(a, b) || covers(b, a)
}

/// Addresses of one family, as sorted spans that do not overlap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct AddressSet {
    family: Family,
    spans: Vec<(u128, u128)>,
}

impl AddressSet {
    pub fn between(first: IpAddr, last: IpAddr) -> Self {
        let whole = (number(first), number(last));
        Self { family: Family::of(first), spans: if whole.0 <= whole.1 { vec![whole] } else { Vec::new() } }
    }

    pub fn of(cidr: IpNetwork) -> Self {
        Self { family: Family::of(cidr.ip()), spans: vec![span(cidr)] }
    }

    /// Takes networks out. Those of the other family make no difference.
    pub fn remove(&mut self, cidrs: impl IntoIterator<Item = IpNetwork>) {
        let ours = cidrs.into_iter().filter(|cidr| Family::of(cidr.ip()) == self.family);
        let mut holes: Vec<(u128, u128)> = ours.map(span).collect();
        holes.sort_unstable();
        self.spans = self.spans.iter().flat_map(|whole| cut(*whole, &holes)).collect();
    }

    /// The members in a network of the same family.
    pub fn within(&self, cidr: IpNetwork) -> Self {
        let (low, high) = span(cidr);
        let spans = self.spans.iter().map(|(first, last)| (low.max(*first), high.min(*last)));
        Self { family: self.family, spans: spans.filter(|(first, last)| first <= last).collect() }
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.touches(address.into())
    }

    pub fn touches(&self, cidr: IpNetwork) -> bool {
        let (first, last) = span(cidr);
        Family::of(cidr.ip()) == self.family && self.next_from(first).is_some_and(|found| found <= last)
    }

    /// The first member at or after `start`, going round to the lowest if there is none.
    pub fn first_from(&self, start: u128) -> Option<IpAddr> {
        self.next_from(start).or_else(|| self.next_from(0)).map(|found| self.family.address(found))
    }

    pub fn size(&self) -> u128 {
        self.spans.iter().fold(0, |sum: u128, (first, last)| sum.saturating_add(last - first).saturating_add(1))
    }

    fn next_from(&self, start: u128) -> Option<u128> {
        let (first, _) = self.spans.get(self.spans.partition_point(|(_, last)| *last < start))?;
        Some(start.max(*first))
    }
}

/// What is left of a span around sorted, possibly overlapping holes.
fn cut((mut first, last): (u128, u128), holes: &[(u128, u128)]) -> Vec<(u128, u128)> {
    let mut left = Vec::new();
    for &(hole_first, hole_last) in holes.iter().take_while(|hole| hole.0 <= last) {
        if hole_first > first {
            left.push((first, hole_first - 1));
        }
        if hole_last >= last {
            return left;
        }
        first = first.max(hole_last + 1);
    }
    left.push((first, last));
    left
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn cidr(text: &str) -> IpNetwork {
        parse_cidr(text).unwrap()
    }

    #[test]
    fn a_typed_cidr_loses_its_spaces_and_host_bits() {
        assert_eq!(cidr(" 10.1.2.3 / 16\n").to_string(), "10.1.0.0/16");
        assert_eq!(cidr("FD00:0:0::0007").to_string(), "fd00::7/128");
        for bad in ["", "10.1/16", "10.0.0.0/33", "10.0.0.0/", "010.0.0.1/8", "10.0.0.0/255.0.0.0"] {
            assert_eq!(parse_cidr(bad), None, "{bad}");
        }
    }

    #[test]
    fn the_ends_of_the_address_space_do_not_overflow() {
        let mut all = AddressSet::of(cidr("::/0"));
        assert_eq!(all.size(), u128::MAX);
        all.remove([cidr("8000::/1"), cidr("::"), cidr("0.0.0.0/0")]);
        assert_eq!(all.size(), u128::MAX / 2);
        assert_eq!(all.first_from(u128::MAX), Some("::1".parse().unwrap()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_set_holds_exactly_what_was_not_removed(
            holes in prop::collection::vec((any::<u8>(), 25..=32_u8), 0..12), start: u8,
        ) {
            let at = |last: u8| IpAddr::from([10, 0, 0, last]);
            let holes: Vec<_> = holes.iter().map(|(last, prefix)| enclosing(at(*last), *prefix).unwrap()).collect();
            let mut set = AddressSet::between(at(3), at(250));
            let (early, late) = holes.split_at(holes.len() / 2);
            set.remove(early.to_vec());
            set.remove(late.to_vec());

            let kept: Vec<_> = (3..=250).map(at).filter(|a| !holes.iter().any(|hole| hole.contains(*a))).collect();
            prop_assert_eq!((0..=255).map(at).filter(|a| set.contains(*a)).collect::<Vec<_>>(), kept.clone());
            prop_assert_eq!(set.size(), kept.len() as u128);
            let next = kept.iter().find(|a| **a >= at(start)).or(kept.first()).copied();
            prop_assert_eq!(set.first_from(number(at(start))), next);
        }
    }
}
