//! Lists and deletes tracked connections. The kernel walks its whole table for each list, so that is done on another thread.

mod walk;

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, SocketAddr};

use crate::message::{Attributes, Header, Message, Writer};
use crate::socket::Socket;
use crate::value::address_from;
use crate::{CtStatus, Error, Family, Protocol};

const GET: u16 = 1;
const DELETE: u16 = 2;
const GET_STATISTICS: u16 = 5;
const ENTRY_COUNT: u16 = 1;
// A connection's attributes.
const ORIGINAL: u16 = 1;
const REPLY: u16 = 2;
const STATUS: u16 = 3;
const ID: u16 = 12;
const ZONE: u16 = 18;

// A tuple's.
const ADDRESSES: u16 = 1;
const TRANSPORT: u16 = 2;
const V4_SOURCE: u16 = 1;
const V6_SOURCE: u16 = 3;
const PROTOCOL: u16 = 1;
const SOURCE_PORT: u16 = 2;
const DESTINATION_PORT: u16 = 3;

/// Few enough that the socket has room for an error about each.
const DELETES_PER_SEND: usize = 64;

/// Ports are 0 where the protocol has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tuple {
    pub protocol: Protocol,
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flow {
    /// As the client sent it.
    pub original: Tuple,
    /// As the server answers: its source is the real destination, after any NAT.
    pub reply: Tuple,
    pub is_answered: bool,
    /// The attributes that name this very entry, and not a later one with the same tuple.
    identity: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Filter {
    All,
    /// The client or the real server has this address.
    Address(IpAddr),
    /// The client asked for this port.
    Port(Family, Protocol, u16),
}

/// The flows that match any of the filters.
pub async fn list(filters: Vec<Filter>) -> Result<Vec<Flow>, Error> {
    off_thread(move |socket| find(socket, filters, |_| true)).await
}

/// Deletes the flows that match any of the filters and are `doomed`. Returns how many.
pub async fn delete(filters: Vec<Filter>, doomed: impl Fn(&Flow) -> bool + Send + 'static) -> Result<usize, Error> {
    off_thread(move |socket| forget(socket, &find(socket, filters, doomed)?)).await
}

/// Returns how many of them had not ended already.
pub async fn delete_flows(flows: Vec<Flow>) -> Result<usize, Error> {
    off_thread(move |socket| forget(socket, &flows)).await
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce(&Socket) -> io::Result<T> + Send + 'static,
) -> Result<T, Error> {
    let socket = Socket::open()?;
    let outcome = tokio::task::spawn_blocking(move || work(&socket)).await;
    outcome.unwrap_or_else(|error| Err(io::Error::other(error))).map_err(Error::during("read or edit conntrack"))
}

fn header(message: u16, family: Option<Family>) -> Header {
    Header::new(libc::NFNL_SUBSYS_CTNETLINK, message, family.map_or(0, Family::number))
}

fn find(socket: &Socket, filters: Vec<Filter>, wanted: impl Fn(&Flow) -> bool) -> io::Result<Vec<Flow>> {
    let (filters, mut flows) = (BTreeSet::from_iter(filters), Vec::new());
    let mut entries = None;
    socket.get(header(GET_STATISTICS, None), |_| {}, |reply| entries = reply.attributes().number(ENTRY_COUNT))?;
    for walk in walk::plan(&filters, entries.unwrap_or(u32::MAX)) {
        let keep = |entry: Message| flows.extend(Flow::read(entry.attributes(), &filters).filter(&wanted));
        socket.dump(header(GET, walk.family()), |out| walk.write(out), keep)?;
    }
    flows.sort_unstable();
    flows.dedup();
    Ok(flows)
}

fn forget(socket: &Socket, flows: &[Flow]) -> io::Result<usize> {
    let mut deleted = flows.len();
    for some in flows.chunks(DELETES_PER_SEND) {
        let mut requests = Writer::default();
        for flow in some {
            requests.message(header(DELETE, Some(Family::of(flow.original.source.ip()))), |out| {
                _ = out.raw(&flow.identity)
            });
        }
        for (_, error) in socket.execute(&requests)? {
            if error.kind() != io::ErrorKind::NotFound {
                return Err(error);
            }
            deleted -= 1;
        }
    }
    Ok(deleted)
}

impl Flow {
    fn read(entry: Attributes, filters: &BTreeSet<Filter>) -> Option<Self> {
        let (original, reply) = (read_tuple(entry.nested(ORIGINAL))?, read_tuple(entry.nested(REPLY))?);
        let port = Filter::Port(Family::of(original.source.ip()), original.protocol, original.destination.port());
        let matching = [Filter::All, Filter::Address(original.source.ip()), Filter::Address(reply.source.ip()), port];
        matching.iter().find(|filter| filters.contains(filter))?;
        let mut identity = Writer::default();
        identity.nest(ORIGINAL, |out| out.raw(entry.bytes(ORIGINAL)));
        for kind in [ID, ZONE].into_iter().filter(|kind| !entry.bytes(*kind).is_empty()) {
            identity.bytes(kind, entry.bytes(kind));
        }
        let is_answered = entry.number(STATUS)? & CtStatus::SEEN_REPLY.0 != 0;
        Some(Self { original, reply, is_answered, identity: identity.0 })
    }
}

fn read_tuple(tuple: Attributes) -> Option<Tuple> {
    let (addresses, transport) = (tuple.nested(ADDRESSES), tuple.nested(TRANSPORT));
    let end = |index: u16, port: u16| {
        let address =
            [V4_SOURCE, V6_SOURCE].into_iter().find_map(|kind| address_from(addresses.bytes(kind + index)))?;
        Some(SocketAddr::new(address, transport.array(port).map_or(0, u16::from_be_bytes)))
    };
    let [protocol] = transport.array(PROTOCOL)?;
    Some(Tuple { protocol: Protocol(protocol), source: end(0, SOURCE_PORT)?, destination: end(1, DESTINATION_PORT)? })
}
