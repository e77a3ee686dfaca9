//! A snapshot of one network namespace.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use futures_util::TryStreamExt;
use ipnetwork::IpNetwork;
use rtnetlink::IpVersion;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::address::{AddressAttribute, AddressMessage, AddressScope};
use rtnetlink::packet_route::link::{InfoKind, LinkAttribute, LinkFlags, LinkInfo, LinkMessage};
use rtnetlink::packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState};
use rtnetlink::packet_route::route::{RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteProtocol};
use rtnetlink::packet_route::rule::RuleMessage;

use super::Netns;

/// The first value among a message's attributes that matches the pattern.
macro_rules! attribute {
    ($attributes:expr, $pattern:pat => $value:expr) => {
        $attributes.iter().find_map(|attribute| match attribute {
            $pattern => Some($value),
            _ => None,
        })
    };
}

pub struct State {
    pub links: Vec<Link>,
    /// Those of global scope: the kernel adds the others in its own time.
    pub addresses: Vec<Address>,
    pub routes: Vec<Route>,
    rules: Vec<RuleMessage>,
    permanent_neighbours: Vec<(u32, IpAddr)>,
}

#[derive(Clone)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub mac: String,
    pub mtu: u32,
    pub up: bool,
    /// The index of a veth's other end, in that end's namespace.
    pub peer: Option<u32>,
}

pub struct Address {
    pub link: u32,
    pub address: IpNetwork,
    pub(super) message: AddressMessage,
}

pub struct Route {
    pub destination: IpNetwork,
    pub gateway: Option<IpAddr>,
    link: Option<u32>,
    pub(super) message: RouteMessage,
}

impl Netns {
    pub fn state(&self) -> io::Result<State> {
        self.netlink(async |handle| {
            let links: Vec<_> = handle.link().get().execute().try_collect().await?;
            let addresses: Vec<_> = handle.address().get().execute().try_collect().await?;
            let routes: Vec<_> = handle.route().get(RouteMessage::default()).execute().try_collect().await?;
            let neighbours: Vec<_> = handle.neighbours().get().execute().try_collect().await?;
            let mut all_families = handle.rule().get(IpVersion::V4);
            all_families.message_mut().header.family = AddressFamily::Unspec;
            Ok(State {
                links: links.iter().map(Link::from).collect(),
                addresses: addresses.into_iter().filter_map(Address::global).collect(),
                routes: routes.into_iter().filter_map(Route::new).collect(),
                // A kernel without policy routing refuses the dump, and has no rules.
                rules: all_families.execute().try_collect().await.unwrap_or_default(),
                permanent_neighbours: neighbours.iter().filter_map(permanent_neighbour).collect(),
            })
        })
    }
}

impl State {
    pub fn link(&self, name: &str) -> Option<&Link> {
        self.links.iter().find(|link| link.name == name)
    }

    pub fn addresses_on(&self, link: &Link) -> Vec<IpNetwork> {
        self.addresses.iter().filter(|address| address.link == link.index).map(|address| address.address).collect()
    }

    pub fn has_address(&self, ip: IpAddr) -> bool {
        self.addresses.iter().any(|address| address.address.ip() == ip)
    }

    /// Links and addresses in words, for comparing two snapshots.
    pub fn link_entries(&self) -> BTreeSet<String> {
        let links = self.links.iter().map(|link| format!("link {} {}", link.name, if link.up { "up" } else { "down" }));
        let addresses = self.addresses.iter().map(|a| format!("address {}{}", a.address, self.on(Some(a.link))));
        links.chain(addresses).collect()
    }

    /// Routes, rules and permanent neighbours in words, bar the routes that the kernel derives from addresses.
    pub fn routing_entries(&self) -> BTreeSet<String> {
        let routes = self.routes.iter().filter(|route| route.message.header.protocol != RouteProtocol::Kernel);
        let rules = self.rules.iter().map(|rule| format!("rule {:?}", rule.attributes));
        let neighbours =
            self.permanent_neighbours.iter().map(|(link, ip)| format!("neighbour {ip}{}", self.on(Some(*link))));
        routes.map(|route| self.describe(route)).chain(rules).chain(neighbours).collect()
    }

    pub fn describe(&self, route: &Route) -> String {
        let via = route.gateway.map(|gateway| format!(" via {gateway}")).unwrap_or_default();
        let table = attribute!(route.message.attributes, RouteAttribute::Table(table) => *table)
            .filter(|table| *table != u32::from(RouteHeader::RT_TABLE_MAIN))
            .map(|table| format!(" in table {table}"));
        format!("route {}{via}{}{}", route.destination, self.on(route.link), table.unwrap_or_default())
    }

    fn on(&self, index: Option<u32>) -> String {
        let link = self.links.iter().find(|link| Some(link.index) == index);
        link.map(|link| format!(" on {}", link.name)).unwrap_or_default()
    }
}

/// The prefix without its host bits, as the kernel stores a destination.
pub fn network_of(prefix: IpNetwork) -> IpNetwork {
    IpNetwork::new(prefix.network(), prefix.prefix()).unwrap_or(prefix)
}

impl From<&LinkMessage> for Link {
    fn from(message: &LinkMessage) -> Self {
        let attributes = &message.attributes;
        let mac = attribute!(attributes, LinkAttribute::Address(bytes) => bytes).into_iter().flatten();
        let info = attribute!(attributes, LinkAttribute::LinkInfo(info) => info);
        let is_veth = info.is_some_and(|info| info.contains(&LinkInfo::Kind(InfoKind::Veth)));
        Self {
            index: message.header.index,
            name: attribute!(attributes, LinkAttribute::IfName(name) => name.clone()).unwrap_or_default(),
            mac: mac.map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":"),
            mtu: attribute!(attributes, LinkAttribute::Mtu(mtu) => *mtu).unwrap_or_default(),
            up: message.header.flags.contains(LinkFlags::Up),
            peer: attribute!(attributes, LinkAttribute::Link(index) => *index).filter(|_| is_veth),
        }
    }
}

impl Address {
    fn global(message: AddressMessage) -> Option<Self> {
        // On a point-to-point link, `Address` is the far end's.
        let ip = attribute!(message.attributes, AddressAttribute::Local(ip) => *ip)
            .or(attribute!(message.attributes, AddressAttribute::Address(ip) => *ip))?;
        let address = IpNetwork::new(ip, message.header.prefix_len).ok()?;
        (message.header.scope == AddressScope::Universe).then_some(Self {
            link: message.header.index,
            address,
            message,
        })
    }
}

impl Route {
    fn new(message: RouteMessage) -> Option<Self> {
        let anywhere = match message.header.address_family {
            AddressFamily::Inet => IpAddr::from(Ipv4Addr::UNSPECIFIED),
            AddressFamily::Inet6 => IpAddr::from(Ipv6Addr::UNSPECIFIED),
            _ => return None,
        };
        let ip = |address: &RouteAddress| match address {
            RouteAddress::Inet(ip) => Some(IpAddr::from(*ip)),
            RouteAddress::Inet6(ip) => Some(IpAddr::from(*ip)),
            _ => None,
        };
        let destination = attribute!(message.attributes, RouteAttribute::Destination(to) => to).and_then(ip);
        Some(Self {
            destination: IpNetwork::new(destination.unwrap_or(anywhere), message.header.destination_prefix_length)
                .ok()?,
            gateway: attribute!(message.attributes, RouteAttribute::Gateway(via) => via).and_then(ip),
            link: attribute!(message.attributes, RouteAttribute::Oif(index) => *index),
            message,
        })
    }
}

fn permanent_neighbour(message: &NeighbourMessage) -> Option<(u32, IpAddr)> {
    let ip = match attribute!(message.attributes, NeighbourAttribute::Destination(address) => address)? {
        NeighbourAddress::Inet(ip) => IpAddr::from(*ip),
        NeighbourAddress::Inet6(ip) => IpAddr::from(*ip),
        _ => return None,
    };
    (message.header.state == NeighbourState::Permanent).then_some((message.header.ifindex, ip))
}
