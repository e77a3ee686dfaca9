//! The chains and rules of nftables, which is also where `iptables-nft` keeps its own. Only their names are read.

use std::collections::BTreeSet;
use std::io;

use rtnetlink::packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NlasIterator};
use rtnetlink::sys::Socket;
use rtnetlink::sys::protocols::NETLINK_NETFILTER;

/// A netlink header and netfilter's own, whose zeroes ask for every address family.
const REQUEST_BYTES: usize = 16 + NETFILTER_HEADER_BYTES;
const NETFILTER_HEADER_BYTES: usize = 4;

// Attribute numbers, from linux/netfilter/nf_tables.h.
const TABLE: u16 = 1;
const CHAIN_NAME: u16 = 3;
const RULE_CHAIN: u16 = 2;
const RULE_HANDLE: u16 = 3;

/// Those of the calling thread's namespace, in words.
pub fn firewall_entries() -> io::Result<BTreeSet<String>> {
    let chains = dump(libc::NFT_MSG_GETCHAIN)?;
    let chains = chains.iter().map(|chain| format!("chain {} in {}", text(chain, CHAIN_NAME), table(chain)));
    let rules = dump(libc::NFT_MSG_GETRULE)?;
    let rules = rules.iter().map(|rule| {
        let handle = attribute(rule, RULE_HANDLE).try_into().map_or(0, u64::from_be_bytes);
        format!("rule {handle} of chain {} in {}", text(rule, RULE_CHAIN), table(rule))
    });
    Ok(chains.chain(rules).collect())
}

fn dump(message: libc::c_int) -> io::Result<Vec<Vec<u8>>> {
    let mut request = NetlinkBuffer::new([0; REQUEST_BYTES]);
    request.set_length(REQUEST_BYTES as u32);
    request.set_message_type((libc::NFNL_SUBSYS_NFTABLES << 8 | message) as u16);
    request.set_flags(NLM_F_REQUEST | NLM_F_DUMP);
    let socket = Socket::new(NETLINK_NETFILTER)?;
    socket.send(&request.into_inner(), 0)?;

    let mut payloads = Vec::new();
    loop {
        let (datagram, _) = socket.recv_from_full()?;
        let mut rest = datagram.as_slice();
        while !rest.is_empty() {
            let reply = NetlinkBuffer::new_checked(rest).map_err(io::Error::other)?;
            match reply.message_type() {
                NLMSG_DONE => return Ok(payloads),
                NLMSG_ERROR => return Err(io::Error::other("the kernel refused to list nftables")),
                _ => payloads.push(reply.payload().to_vec()),
            }
            rest = rest.get((reply.length() as usize).next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

fn table(payload: &[u8]) -> String {
    let family = match payload.first().copied().map(i32::from) {
        Some(libc::NFPROTO_INET) => "inet",
        Some(libc::NFPROTO_IPV4) => "ip",
        Some(libc::NFPROTO_IPV6) => "ip6",
        Some(libc::NFPROTO_BRIDGE) => "bridge",
        Some(libc::NFPROTO_NETDEV) => "netdev",
        _ => "arp",
    };
    format!("table {family} {}", text(payload, TABLE))
}

fn text(payload: &[u8], kind: u16) -> String {
    String::from_utf8_lossy(&attribute(payload, kind)).trim_end_matches('\0').to_owned()
}

fn attribute(payload: &[u8], kind: u16) -> Vec<u8> {
    let mut attributes = NlasIterator::new(payload.get(NETFILTER_HEADER_BYTES..).unwrap_or_default()).flatten();
    attributes.find(|attribute| attribute.kind() == kind).map(|found| found.value().to_vec()).unwrap_or_default()
}
