//! The cheapest passes over the kernel's table that find what some filters ask for. Pure.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use super::{ADDRESSES, DESTINATION_PORT, Filter, ORIGINAL, PROTOCOL, REPLY, TRANSPORT, V4_SOURCE};
use crate::message::Writer;
use crate::{Family, Protocol};

const FILTER: u16 = 25;
// The parts of a tuple that the kernel is to compare.
const BY_SOURCE: u32 = 1;
const BY_PROTOCOL_AND_DESTINATION_PORT: u32 = 1 << 3 | 1 << 5;

/// A walk visits every hash bucket, even of an empty table, which costs about as much as being sent this many entries.
const ENTRIES_PER_WALK: usize = 2000;
/// Past this many, it is cheaper to be sent every entry once, however many there are.
const MOST_WALKS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Walk {
    /// Of one family, or of both.
    Whole(Option<Family>),
    /// The source of the `ORIGINAL` or the `REPLY` tuple.
    Source(u16, Ipv4Addr),
    Port(Family, Protocol, u16),
}

pub fn plan(filters: &BTreeSet<Filter>, entries: u32) -> Vec<Walk> {
    let [v4, v6] = Family::BOTH.map(|family| in_family(filters, family));
    let all = match (&v4[..], &v6[..]) {
        _ if entries == 0 => return Vec::new(),
        (_, []) => Some(Family::V4),
        ([], _) => Some(Family::V6),
        ([Walk::Whole(_)], [Walk::Whole(_)]) => return vec![Walk::Whole(None)],
        _ => None,
    };
    let walks = [v4, v6].concat();
    let is_small = (entries as usize) < walks.len().saturating_sub(1) * ENTRIES_PER_WALK;
    if is_small { vec![Walk::Whole(all)] } else { walks }
}

fn in_family(filters: &BTreeSet<Filter>, family: Family) -> Vec<Walk> {
    let (mut walks, whole) = (Vec::new(), vec![Walk::Whole(Some(family))]);
    for filter in filters {
        match *filter {
            Filter::Address(address) if Family::of(address) != family => {}
            Filter::Port(other, ..) if other != family => {}
            Filter::Address(IpAddr::V4(address)) => {
                walks.extend([ORIGINAL, REPLY].map(|end| Walk::Source(end, address)))
            }
            // Any kernel can compare the ports of these two.
            Filter::Port(_, protocol @ (Protocol::TCP | Protocol::UDP), port) => {
                walks.push(Walk::Port(family, protocol, port))
            }
            // Many kernels' filter by IPv6 address selects the opposite of what is asked.
            Filter::Address(IpAddr::V6(_)) | Filter::Port(..) | Filter::All => return whole,
        }
    }
    if walks.len() > MOST_WALKS { whole } else { walks }
}

impl Walk {
    pub fn family(self) -> Option<Family> {
        match self {
            Self::Whole(family) => family,
            Self::Source(..) => Some(Family::V4),
            Self::Port(family, ..) => Some(family),
        }
    }

    pub fn write(self, out: &mut Writer) {
        let (tuple, compared) = match self {
            Self::Whole(_) => return,
            Self::Source(tuple, address) => {
                out.nest(tuple, |out| out.nest(ADDRESSES, |out| out.bytes(V4_SOURCE, &address.octets())));
                (tuple, BY_SOURCE)
            }
            Self::Port(_, protocol, port) => {
                out.nest(ORIGINAL, |out| {
                    out.nest(TRANSPORT, |out| {
                        out.bytes(PROTOCOL, &[protocol.0]).bytes(DESTINATION_PORT, &port.to_be_bytes())
                    })
                });
                (ORIGINAL, BY_PROTOCOL_AND_DESTINATION_PORT)
            }
        };
        out.nest(FILTER, |out| out.bytes(tuple, &compared.to_ne_bytes()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_table_is_walked_once_and_a_large_one_is_filtered_by_the_kernel() {
        let v4 = Ipv4Addr::new(10, 0, 0, 1);
        let pod = [v4.into(), "fd00::1".parse().unwrap()].map(Filter::Address).into();
        assert_eq!(plan(&pod, 0), []);
        assert_eq!(plan(&pod, 100), [Walk::Whole(None)]);
        assert_eq!(
            plan(&pod, 100_000),
            [Walk::Source(ORIGINAL, v4), Walk::Source(REPLY, v4), Walk::Whole(Some(Family::V6))]
        );
        let burst = (0..110).map(|host| Filter::Address([10, 0, 0, host].into())).collect();
        assert_eq!(plan(&burst, 100_000), [Walk::Whole(Some(Family::V4))]);
        assert_eq!(plan(&[Filter::All].into(), 100_000), [Walk::Whole(None)]);
    }
}
