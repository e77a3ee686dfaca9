//! The kernel's word of changes to links, addresses and tables.

use futures_util::stream::{BoxStream, StreamExt};
use ipnetwork::IpNetwork;
use rtnetlink::MulticastGroup::{Ipv4Ifaddr, Ipv4Route, Ipv6Ifaddr, Ipv6Route, Link, Neigh};
use rtnetlink::packet_core::NetlinkPayload;
use rtnetlink::packet_route::RouteNetlinkMessage as Message;
use rtnetlink::sys::AsyncSocket;
use tortie_topology::{Slot, Target};

use super::addresses::{address_of, is_global};
use super::tables::{parse_neighbour, parse_route};
use crate::error::Error;

/// Room for a burst of pods. The kernel caps it, and an overflow costs only a fresh look.
const BUFFER_BYTES: usize = 1 << 20;

pub enum Notice {
    Link(u32),
    Address {
        link: u32,
        address: Option<IpNetwork>,
        is_gone: bool,
    },
    /// What a slot now holds.
    Entry(Slot, Option<Target>),
    /// Some were lost.
    Overrun,
}

pub struct Notices(BoxStream<'static, Notice>);

impl Notices {
    pub fn open() -> Result<Self, Error> {
        let opened = rtnetlink::new_multicast_connection(&[Link, Ipv4Ifaddr, Ipv6Ifaddr, Ipv4Route, Ipv6Route, Neigh]);
        let (mut connection, _, messages) = opened.map_err(Error::io("listen to the kernel"))?;
        connection.socket_mut().socket_mut().set_rx_buf_sz(BUFFER_BYTES).map_err(Error::io("listen to the kernel"))?;
        tokio::spawn(connection);
        Ok(Self(messages.filter_map(|(message, _)| std::future::ready(notice(message.payload))).boxed()))
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<Notice, Error> {
        self.0.next().await.ok_or_else(|| Error::Refused("the kernel closed our netlink socket".to_owned()))
    }
}

fn notice(payload: NetlinkPayload<Message>) -> Option<Notice> {
    let message = match payload {
        NetlinkPayload::InnerMessage(message) => message,
        NetlinkPayload::Overrun(_) => return Some(Notice::Overrun),
        _ => return None,
    };
    let is_gone = matches!(message, Message::DelAddress(_) | Message::DelRoute(_) | Message::DelNeighbour(_));
    let (slot, target) = match &message {
        Message::NewLink(link) | Message::DelLink(link) => return Some(Notice::Link(link.header.index)),
        Message::NewAddress(it) | Message::DelAddress(it) => {
            return is_global(it).then(|| Notice::Address { link: it.header.index, address: address_of(it), is_gone });
        }
        Message::NewRoute(route) | Message::DelRoute(route) => parse_route(route)?,
        Message::NewNeighbour(neighbour) | Message::DelNeighbour(neighbour) => parse_neighbour(neighbour)?,
        _ => return None,
    };
    Some(Notice::Entry(slot, target.filter(|_| !is_gone)))
}
