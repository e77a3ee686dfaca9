//! The first packet of a connection and its answer, from the transport header on. Each carries the probe's number
//! where address translation leaves it alone.

use std::net::{IpAddr, SocketAddr};

use super::Protocol;

const TCP_SYN: u8 = 0x02;
const TCP_ACK: u8 = 0x10;
const SCTP_INIT: u8 = 1;
const SCTP_INIT_ACK: u8 = 2;
const UDP_OPENING: &[u8] = b"ping";
const UDP_ANSWER: &[u8] = b"pong";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    Opening(u32),
    Answer(u32),
}

/// `None` for TCP's answer, which the kernel sends itself: a reset, or a listener's SYN-ACK.
pub fn build(protocol: Protocol, from: SocketAddr, to: SocketAddr, message: Message) -> Option<Vec<u8>> {
    let (Message::Opening(number) | Message::Answer(number)) = message;
    let (number, opening) = (number.to_be_bytes(), matches!(message, Message::Opening(_)));
    let (source, destination) = (from.port().to_be_bytes(), to.port().to_be_bytes());
    let header = |rest: &[&[u8]]| [&source[..], &destination, &rest.concat()].concat();
    Some(match protocol {
        Protocol::Tcp if !opening => return None,
        Protocol::Tcp => {
            let packet = header(&[&number, &[0, 0, 0, 0, 0x50, TCP_SYN, 0xff, 0xff, 0, 0, 0, 0]]);
            with_internet_checksum(packet, 16, protocol, [from.ip(), to.ip()])
        }
        Protocol::Udp => {
            let packet = header(&[&[0, 16, 0, 0], if opening { UDP_OPENING } else { UDP_ANSWER }, &number]);
            with_internet_checksum(packet, 6, protocol, [from.ip(), to.ip()])
        }
        Protocol::Sctp => {
            let (tag, chunk) = if opening { ([0; 4], SCTP_INIT) } else { (number, SCTP_INIT_ACK) };
            let window_streams_and_sequence = [0, 1, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1];
            let mut packet = header(&[&tag, &[0; 4], &[chunk, 0, 0, 20], &number, &window_streams_and_sequence]);
            let checksum = crc32c(&packet);
            packet[8..12].copy_from_slice(&checksum.to_le_bytes());
            packet
        }
    })
}

/// What a packet would be if it were a probe's. Its number tells whether it is.
pub fn read(protocol: Protocol, packet: &[u8]) -> Option<Message> {
    let number = |at: usize| Some(u32::from_be_bytes(packet.get(at..at + 4)?.try_into().ok()?));
    Some(match protocol {
        Protocol::Tcp if packet.get(13)? & TCP_ACK == 0 => Message::Opening(number(4)?),
        Protocol::Tcp => Message::Answer(number(8)?.wrapping_sub(1)),
        Protocol::Udp if packet.get(8..12)? == UDP_OPENING => Message::Opening(number(12)?),
        Protocol::Udp if packet.get(8..12)? == UDP_ANSWER => Message::Answer(number(12)?),
        Protocol::Udp => return None,
        Protocol::Sctp if *packet.get(12)? == SCTP_INIT => Message::Opening(number(16)?),
        Protocol::Sctp => Message::Answer(number(4)?),
    })
}

/// The source's and the destination's.
pub fn ports(packet: &[u8]) -> [u16; 2] {
    [0, 2].map(|at| u16::from_be_bytes([packet[at], packet[at + 1]]))
}

fn with_internet_checksum(mut packet: Vec<u8>, at: usize, protocol: Protocol, addresses: [IpAddr; 2]) -> Vec<u8> {
    let words = |bytes: &[u8]| bytes.chunks(2).map(|pair| u32::from(pair[0]) << 8 | u32::from(pair[1])).sum::<u32>();
    let [source, destination] = addresses.map(|address| match address {
        IpAddr::V4(address) => words(&address.octets()),
        IpAddr::V6(address) => words(&address.octets()),
    });
    let sum = source + destination + protocol.socket_protocol() as u32 + packet.len() as u32 + words(&packet);
    // Never zero, which UDP takes for no checksum.
    let checksum = (0xffff - sum % 0xffff) as u16;
    packet[at..at + 2].copy_from_slice(&checksum.to_be_bytes());
    packet
}

fn crc32c(bytes: &[u8]) -> u32 {
    let mut crc = u32::MAX;
    for byte in bytes {
        crc ^= u32::from(*byte);
        for _ in 0..8 {
            crc = (crc >> 1) ^ if crc & 1 == 1 { 0x82f6_3b78 } else { 0 };
        }
    }
    !crc
}
