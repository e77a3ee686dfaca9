//! Receives the packets that [`crate::Rule::log`] sends.

use std::collections::VecDeque;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::message::{Attributes, Header, Writer};
use crate::socket::Socket;
use crate::value::address_from;
use crate::{Error, Protocol, Tuple};

/// Enough for the ports to follow some IPv6 extension headers.
const COPIED_BYTES: u32 = 160;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Logged {
    pub prefix: String,
    /// Interface indexes.
    pub input: Option<u32>,
    pub output: Option<u32>,
    pub tuple: Tuple,
}

/// The one listener of a log group. Packets that it is too slow for are left out.
pub struct PacketLog {
    socket: AsyncFd<Socket>,
    received: VecDeque<Logged>,
}

impl PacketLog {
    /// Call it inside a tokio runtime.
    pub fn bind(group: u16) -> Result<Self, Error> {
        let header = Header::new(libc::NFNL_SUBSYS_ULOG, libc::NFULNL_MSG_CONFIG as u16, 0);
        let mode = [&COPIED_BYTES.to_be_bytes()[..], &[libc::NFULNL_COPY_PACKET as u8, 0]].concat();
        let mut request = Writer::default();
        request.message(Header { resource: group, ..header }, |out| {
            out.bytes(libc::NFULA_CFG_CMD as u16, &[libc::NFULNL_CFG_CMD_BIND as u8]);
            out.bytes(libc::NFULA_CFG_MODE as u16, &mode).number(libc::NFULA_CFG_QTHRESH as u16, 1);
        });
        let (socket, failed) = (Socket::open()?, Error::during("listen for logged packets"));
        if let Some((_, cause)) = socket.execute(&request).map_err(&failed)?.pop() {
            return Err(Error::Refused { subject: format!("a listener for log group {group}"), cause });
        }
        let socket = socket.into_async().map_err(failed)?;
        Ok(Self { socket, received: VecDeque::new() })
    }

    /// Nothing is lost if it is cancelled.
    pub async fn next(&mut self) -> Result<Logged, Error> {
        loop {
            if let Some(logged) = self.received.pop_front() {
                return Ok(logged);
            }
            let read = |socket: &Socket| socket.receive(|packet| self.received.extend(logged(packet.attributes())));
            match self.socket.async_io(Interest::READABLE, read).await {
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => {}
                outcome => outcome.map_err(Error::during("read logged packets"))?,
            }
        }
    }
}

fn logged(found: Attributes) -> Option<Logged> {
    Some(Logged {
        prefix: found.text(libc::NFULA_PREFIX as u16).to_owned(),
        input: found.number(libc::NFULA_IFINDEX_INDEV as u16),
        output: found.number(libc::NFULA_IFINDEX_OUTDEV as u16),
        tuple: tuple_of(found.bytes(libc::NFULA_PAYLOAD as u16))?,
    })
}

fn tuple_of(packet: &[u8]) -> Option<Tuple> {
    let (addresses, (protocol, transport)) = match packet.first()? >> 4 {
        4 => (packet.get(12..20)?, past_ipv4_header(packet)),
        6 => (packet.get(8..40)?, past_ipv6_headers(packet[6], &packet[40..])),
        _ => return None,
    };
    let has_ports = [Protocol::TCP, Protocol::UDP, Protocol::SCTP].contains(&protocol);
    let [a, b, c, d] = transport.first_chunk().copied().filter(|_| has_ports).unwrap_or_default();
    let (source, destination) = addresses.split_at(addresses.len() / 2);
    Some(Tuple {
        protocol,
        source: (address_from(source)?, u16::from_be_bytes([a, b])).into(),
        destination: (address_from(destination)?, u16::from_be_bytes([c, d])).into(),
    })
}

/// The protocol, and its header unless this is a later fragment.
fn past_ipv4_header(packet: &[u8]) -> (Protocol, &[u8]) {
    let is_first = u16::from_be_bytes([packet[6], packet[7]]) & 0x1fff == 0;
    let transport = packet.get(usize::from(packet[0] & 0xf) * 4..).filter(|_| is_first);
    (Protocol(packet[9]), transport.unwrap_or_default())
}

fn past_ipv6_headers(mut protocol: u8, mut rest: &[u8]) -> (Protocol, &[u8]) {
    while let Some(&[next, words, high, low]) = rest.first_chunk() {
        let length = match i32::from(protocol) {
            libc::IPPROTO_HOPOPTS | libc::IPPROTO_ROUTING | libc::IPPROTO_DSTOPTS => (usize::from(words) + 1) * 8,
            libc::IPPROTO_FRAGMENT if u16::from_be_bytes([high, low]) >> 3 == 0 => 8,
            libc::IPPROTO_FRAGMENT => rest.len(),
            _ => break,
        };
        (protocol, rest) = (next, rest.get(length..).unwrap_or_default());
    }
    (Protocol(protocol), rest)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ports_are_found_behind_ipv6_extension_headers_but_not_in_later_fragments() {
        let packet = |offset: u8| {
            let fixed = [&[0x60, 0, 0, 0, 0, 0, 0, 64][..], &[1; 32]].concat();
            [&fixed[..], &[44, 0, 0, 0, 0, 0, 0, 0], &[17, 0, 0, offset, 0, 0, 0, 0], &[0, 7, 0, 53]].concat()
        };
        let read = |offset| tuple_of(&packet(offset)).map(|tuple| (tuple.protocol, tuple.destination.port()));
        assert_eq!([read(0), read(8)], [Some((Protocol::UDP, 53)), Some((Protocol::UDP, 0))]);
    }

    proptest! {
        #[test]
        fn any_packet_with_a_whole_ip_header_is_read(mut packet in prop::collection::vec(any::<u8>(), 1..80), v6: bool) {
            packet[0] = packet[0] & 0xf | if v6 { 0x60 } else { 0x40 };
            prop_assert_eq!(tuple_of(&packet).is_some(), packet.len() >= if v6 { 40 } else { 20 });
        }
    }
}
