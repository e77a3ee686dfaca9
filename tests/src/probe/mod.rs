//! Asks the kernel which connections it lets through: thousands a second, allowed or not, with no listener.
//!
//! ```ignore
//! let (client, web) = (Endpoint::pod(&client, &client_addresses), Endpoint::pod(&web, &web_addresses));
//! wait_until("the policy", || !client.reaches(&web, 81));
//! assert_eq!(client.flow(&web, Family::V6, Protocol::Sctp, 80).fate(), Fate::Answered);
//! ```
//!
//! Every probe is a new connection. Two threads must not probe through one endpoint at once.

mod endpoint;
mod fence;
mod packet;

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicU32, Ordering};

use nix::sys::socket::SockProtocol;

pub use endpoint::Endpoint;
use endpoint::{RawSocket, Received};
use fence::Fence;
use packet::Message;

/// As many packets as a socket's buffer is sure to hold.
const BATCH: usize = 96;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

impl Protocol {
    pub const ALL: [Self; 3] = [Self::Tcp, Self::Udp, Self::Sctp];

    /// As Kubernetes spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::Sctp => "SCTP",
        }
    }

    fn socket_protocol(self) -> SockProtocol {
        match self {
            Self::Tcp => SockProtocol::Tcp,
            Self::Udp => SockProtocol::Udp,
            Self::Sctp => SockProtocol::Sctp,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Dropped,
    /// The first packet arrived, and its answer did not.
    OneWay,
    Answered,
}

impl Fate {
    pub fn of_allowed(allowed: bool) -> Self {
        if allowed { Self::Answered } else { Self::Dropped }
    }
}

#[derive(Clone, Copy)]
pub struct Flow<'a> {
    pub from: &'a Endpoint,
    /// Where it should arrive, on whichever port.
    pub to: &'a Endpoint,
    pub protocol: Protocol,
    /// The destination's own address, a Service's or a hostPort.
    pub dialled: SocketAddr,
}

impl Flow<'_> {
    pub fn fate(self) -> Fate {
        probe(&[self])[0]
    }

    pub fn passes(self) -> bool {
        self.fate() == Fate::Answered
    }

    fn sockets(&self) -> [&RawSocket; 2] {
        [self.from, self.to].map(|end| end.socket(Family::of(self.dialled.ip()), self.protocol))
    }
}

impl fmt::Display for Flow<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {} at {}/{}", self.from.name, self.to.name, self.dialled, self.protocol.name())
    }
}

/// The fate of each flow, which gets one packet and no second try.
pub fn probe(flows: &[Flow]) -> Vec<Fate> {
    Fence::around(|fence| flows.chunks(BATCH).flat_map(|batch| probe_batch(batch, fence)).collect())
}

fn probe_batch(flows: &[Flow], fence: &Fence) -> Vec<Fate> {
    static BATCHES: AtomicU32 = AtomicU32::new(1);
    let batch = BATCHES.fetch_add(1, Ordering::Relaxed);
    // By the time that a port comes round again, conntrack has long forgotten it.
    let (first, port) = (batch * BATCH as u32, 10_000 + (batch % 20_000) as u16);
    let index = |number: u32| Some(number.wrapping_sub(first) as usize).filter(|index| *index < flows.len());
    let ends: Vec<_> = flows.iter().map(Flow::sockets).collect();
    let mut sockets = ends.concat();
    sockets.sort_by_key(|socket| std::ptr::from_ref(*socket));
    sockets.dedup_by_key(|socket| std::ptr::from_ref(*socket));
    // Other traffic may have filled their buffers.
    sockets.iter().for_each(|socket| drop(socket.receive()));

    for (number, (flow, [source, _])) in (first..).zip(flows.iter().zip(&ends)) {
        source.send(port, flow.dialled, Message::Opening(number));
    }
    let (mut arrived, mut answered) = (vec![false; flows.len()], vec![false; flows.len()]);
    for _there_and_back in 0..2 {
        fence.wait();
        for socket in &sockets {
            for Received { message, from, port } in socket.receive() {
                let (Message::Opening(number) | Message::Answer(number)) = message;
                let Some(index) = index(number) else { continue };
                if message == Message::Answer(number) {
                    answered[index] = true;
                } else if std::ptr::eq(*socket, ends[index][1]) {
                    arrived[index] = true;
                    socket.send(port, from, Message::Answer(number));
                }
            }
        }
    }
    let fate = |seen| match seen {
        (false, _) => Fate::Dropped,
        (true, false) => Fate::OneWay,
        (true, true) => Fate::Answered,
    };
    arrived.into_iter().zip(answered).map(fate).collect()
}
