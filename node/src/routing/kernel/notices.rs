//! The kernel's word of changes to links, addresses and tables.

use std::io;
use std::time::Duration;

use ipnetwork::IpNetwork;
use rtnetlink::MulticastGroup::{Ipv4Ifaddr, Ipv4Route, Ipv6Ifaddr, Ipv6Route, Link, Neigh};
use rtnetlink::packet_core::{NetlinkMessage, NetlinkPayload};
use rtnetlink::packet_route::RouteNetlinkMessage as Message;
use rtnetlink::sys::protocols::NETLINK_ROUTE;
use rtnetlink::sys::{AsyncSocket, AsyncSocketExt, TokioSocket};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tortie_topology::{Slot, Target};

use super::addresses::{address_of, is_global};
use super::tables::{parse_neighbour, parse_route};
use crate::error::Error;

/// Room for a burst of pods. The kernel caps it, and an overflow costs only a fresh look.
const BUFFER_BYTES: usize = 1 << 20;
/// More than any notice that is read whole. Each comes in a datagram of its own.
const LONGEST_NOTICE: usize = 4096;
/// Most notices are of a pod's own link, and reading each as it comes would take the core from its ADD.
const GATHER_FOR: Duration = Duration::from_millis(20);
/// After this many at once there is no pause, or the buffer would overflow.
const FLOOD: usize = 256;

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

pub struct Notices(UnboundedReceiver<Notice>);

impl Notices {
    pub fn open() -> Result<Self, Error> {
        let open = || {
            let mut socket = TokioSocket::new(NETLINK_ROUTE)?;
            socket.socket_mut().bind_auto()?;
            socket.socket_mut().set_rx_buf_sz(BUFFER_BYTES)?;
            let groups = [Link, Ipv4Ifaddr, Ipv6Ifaddr, Ipv4Route, Ipv6Route, Neigh];
            groups.into_iter().try_for_each(|group| socket.socket_ref().add_membership(group as u32)).map(|()| socket)
        };
        let (sender, receiver) = unbounded_channel();
        tokio::spawn(listen(open().map_err(Error::io("listen to the kernel"))?, sender));
        Ok(Self(receiver))
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<Notice, Error> {
        self.0.recv().await.ok_or_else(|| Error::Refused("the kernel closed our netlink socket".to_owned()))
    }
}

async fn listen(socket: TokioSocket, notices: UnboundedSender<Notice>) -> Option<()> {
    let (mut bytes, mut count) = (Vec::with_capacity(LONGEST_NOTICE), 0);
    loop {
        let mut received = socket.recv(&mut bytes).await;
        if count < FLOOD {
            tokio::time::sleep(GATHER_FOR).await;
        }
        count = 0;
        loop {
            let found = match received {
                Ok(()) => notice(&bytes),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => Some((error.raw_os_error() == Some(libc::ENOBUFS)).then_some(Notice::Overrun)?),
            };
            found.into_iter().try_for_each(|notice| notices.send(notice)).ok()?;
            bytes.clear();
            (received, count) = (socket.socket_ref().recv(&mut bytes, 0).map(drop), count + 1);
        }
    }
}

fn notice(bytes: &[u8]) -> Option<Notice> {
    // A link's many attributes are dear to parse, and only its index is wanted.
    if matches!(u16::from_ne_bytes(*bytes.get(4..)?.first_chunk()?), libc::RTM_NEWLINK | libc::RTM_DELLINK) {
        return Some(Notice::Link(u32::from_ne_bytes(*bytes.get(20..)?.first_chunk()?)));
    }
    let NetlinkPayload::InnerMessage(message) = NetlinkMessage::<Message>::deserialize(bytes).ok()?.payload else {
        return None;
    };
    let is_gone = matches!(message, Message::DelAddress(_) | Message::DelRoute(_) | Message::DelNeighbour(_));
    let (slot, target) = match &message {
        Message::NewAddress(it) | Message::DelAddress(it) => {
            return is_global(it).then(|| Notice::Address { link: it.header.index, address: address_of(it), is_gone });
        }
        Message::NewRoute(route) | Message::DelRoute(route) => parse_route(route)?,
        Message::NewNeighbour(neighbour) | Message::DelNeighbour(neighbour) => parse_neighbour(neighbour)?,
        _ => return None,
    };
    Some(Notice::Entry(slot, target.filter(|_| !is_gone)))
}
