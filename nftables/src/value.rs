//! What a packet is asked for, and the answers that it is compared with.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnetwork::IpNetwork;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    pub(crate) fn number(self) -> u8 {
        match self {
            Self::V4 => libc::NFPROTO_IPV4 as u8,
            Self::V6 => libc::NFPROTO_IPV6 as u8,
        }
    }

    pub(crate) fn numbered(number: u8) -> Option<Self> {
        Self::BOTH.into_iter().find(|family| family.number() == number)
    }

    pub(crate) fn address_len(self) -> usize {
        match self {
            Self::V4 => 4,
            Self::V6 => 16,
        }
    }
}

/// An IP protocol number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Protocol(pub u8);

impl Protocol {
    pub const ICMP: Self = Self(1);
    pub const IPIP: Self = Self(4);
    pub const TCP: Self = Self(6);
    pub const UDP: Self = Self(17);
    pub const ICMPV6: Self = Self(58);
    pub const SCTP: Self = Self(132);
}

/// A property of a packet. One that names a family, or ICMPv6, makes its rule skip other packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    InputName,
    OutputName,
    Family,
    Protocol,
    Source(Family),
    Destination(Family),
    /// Means something only for protocols that have ports: match the protocol too.
    SourcePort,
    DestinationPort,
    Icmpv6Type,
    /// The network identifier, if the packet is VXLAN.
    Vni,
}

impl Field {
    pub fn kind(self) -> Kind {
        match self {
            Self::InputName | Self::OutputName => Kind::Name,
            Self::Family => Kind::Family,
            Self::Protocol => Kind::Protocol,
            Self::Source(family) | Self::Destination(family) => Kind::Address(family),
            Self::SourcePort | Self::DestinationPort => Kind::Port,
            Self::Icmpv6Type => Kind::Icmpv6Type,
            Self::Vni => Kind::Vni,
        }
    }
}

/// The type of a field, of a value, or of one column of a set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Name,
    Family,
    Protocol,
    Address(Family),
    Port,
    Icmpv6Type,
    Vni,
}

impl Kind {
    pub(crate) fn len(self) -> usize {
        match self {
            Self::Name => libc::IFNAMSIZ,
            Self::Family | Self::Protocol | Self::Icmpv6Type => 1,
            Self::Address(family) => family.address_len(),
            Self::Port => 2,
            Self::Vni => 3,
        }
    }

    /// Its room in the kernel's registers, and so in a key of several columns.
    pub(crate) fn padded_len(self) -> usize {
        self.len().next_multiple_of(4)
    }
}

/// One value or a range of them. Ranges include both ends, and in a set need [`crate::Set::with_ranges`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Name(String),
    /// Every interface whose name starts so. For rules, not for sets.
    NamePrefix(String),
    Family(Family),
    Protocol(Protocol),
    Protocols(Protocol, Protocol),
    Address(IpAddr),
    Network(IpNetwork),
    Addresses(IpAddr, IpAddr),
    Port(u16),
    Ports(u16, u16),
    Icmpv6Type(u8),
    Icmpv6Types(u8, u8),
    Vni(u32),
}

/// The first and last value of a range, as the kernel compares them.
pub(crate) type Bounds = (Vec<u8>, Vec<u8>);

impl Value {
    /// `None` if it is not a valid value of that kind.
    pub(crate) fn bounds(&self, kind: Kind) -> Option<Bounds> {
        let one = |bytes: Vec<u8>| (bytes.clone(), bytes);
        let (first, last) = match (self, kind) {
            (Self::Name(name), Kind::Name) => one(padded_name(name)?),
            (Self::Family(family), Kind::Family) => one(vec![family.number()]),
            (Self::Protocol(protocol), Kind::Protocol) => one(vec![protocol.0]),
            (Self::Protocols(first, last), Kind::Protocol) => (vec![first.0], vec![last.0]),
            (Self::Address(address), Kind::Address(_)) => one(octets(*address)),
            (Self::Network(network), Kind::Address(_)) => network_bounds(*network),
            (Self::Addresses(first, last), Kind::Address(_)) => (octets(*first), octets(*last)),
            (Self::Port(port), Kind::Port) => one(port.to_be_bytes().into()),
            (Self::Ports(first, last), Kind::Port) => (first.to_be_bytes().into(), last.to_be_bytes().into()),
            (Self::Icmpv6Type(number), Kind::Icmpv6Type) => one(vec![*number]),
            (Self::Icmpv6Types(first, last), Kind::Icmpv6Type) => (vec![*first], vec![*last]),
            (Self::Vni(vni), Kind::Vni) => one(vni.to_be_bytes().strip_prefix(&[0])?.into()),
            _ => return None,
        };
        (first.len() == kind.len() && last.len() == kind.len() && first <= last).then_some((first, last))
    }
}

pub(crate) fn is_interface_name(name: &str) -> bool {
    (1..libc::IFNAMSIZ).contains(&name.len()) && !name.contains('\0')
}

fn padded_name(name: &str) -> Option<Vec<u8>> {
    is_interface_name(name).then(|| name.bytes().chain(std::iter::repeat(0)).take(libc::IFNAMSIZ).collect())
}

fn network_bounds(network: IpNetwork) -> Bounds {
    let first = octets(network.network());
    let last = first.iter().zip(octets(network.mask())).map(|(byte, mask)| byte | !mask).collect();
    (first, last)
}

pub(crate) fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

pub(crate) fn address_from(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

impl From<&str> for Value {
    fn from(name: &str) -> Self {
        Self::Name(name.to_owned())
    }
}

impl From<Family> for Value {
    fn from(family: Family) -> Self {
        Self::Family(family)
    }
}

impl From<Protocol> for Value {
    fn from(protocol: Protocol) -> Self {
        Self::Protocol(protocol)
    }
}

impl From<IpAddr> for Value {
    fn from(address: IpAddr) -> Self {
        Self::Address(address)
    }
}

impl From<IpNetwork> for Value {
    fn from(network: IpNetwork) -> Self {
        Self::Network(network)
    }
}

impl From<u16> for Value {
    fn from(port: u16) -> Self {
        Self::Port(port)
    }
}

impl From<RangeInclusive<u16>> for Value {
    fn from(ports: RangeInclusive<u16>) -> Self {
        Self::Ports(*ports.start(), *ports.end())
    }
}
