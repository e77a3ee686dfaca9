//! Reads the filter table of legacy iptables, which is a block of C structures behind a socket option.

use std::os::fd::{AsRawFd, OwnedFd};
use std::{fs, io};

use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};

use super::rule::{network, ones};
use super::{Action, Forward, IPTABLES_CHAIN, IPTABLES_TABLE, SeenRule};
use crate::message::until_nul;
use crate::{Error, Family};

const GET_INFO: i32 = 64;
const GET_ENTRIES: i32 = 65;
// Offsets in `ipt_getinfo`.
const FORWARD_START: usize = 44;
const FORWARD_POLICY: usize = 64;
const TABLE_SIZE: usize = 80;
const INFO_SIZE: usize = 84;
// In `ipt_get_entries`.
pub(super) const NAME_SIZE: usize = 32;
const ENTRIES: usize = 40;
/// A match or a target starts with its size, name and revision.
pub(super) const EXTENSION_DATA: usize = 32;

/// Offsets in `ipt_entry` or `ip6t_entry`, which start with two addresses, their masks and two interface names.
pub(super) struct EntryLayout {
    address_len: usize,
    flags: usize,
    goto_flag: u8,
    pub target_offset: usize,
    pub matches: usize,
}

const V4: EntryLayout = EntryLayout { address_len: 4, flags: 82, goto_flag: 2, target_offset: 88, matches: 112 };
const V6: EntryLayout = EntryLayout { address_len: 16, flags: 131, goto_flag: 4, target_offset: 140, matches: 168 };

/// One table, as the kernel gave it.
pub(super) struct Dump {
    pub socket: OwnedFd,
    pub level: i32,
    pub layout: &'static EntryLayout,
    /// Its `ipt_getinfo`.
    pub info: Vec<u8>,
    pub entries: Vec<u8>,
}

impl Dump {
    pub fn read(family: Family, table: &str) -> io::Result<Self> {
        let (domain, level, layout) = match family {
            Family::V4 => (AddressFamily::Inet, libc::SOL_IP, &V4),
            Family::V6 => (AddressFamily::Inet6, libc::SOL_IPV6, &V6),
        };
        let socket = socket(domain, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
        let info = option(&socket, level, GET_INFO, table, INFO_SIZE, 0)?;
        let size = array(&info, TABLE_SIZE).map_or(0, u32::from_ne_bytes);
        let entries = option(&socket, level, GET_ENTRIES, table, ENTRIES + size as usize, size)?.split_off(ENTRIES);
        Ok(Self { socket, level, layout, info, entries })
    }

    pub fn field(&self, offset: usize) -> usize {
        array(&self.info, offset).map_or(0, u32::from_ne_bytes) as usize
    }
}

/// Asking for a table that is not listed would create it, and slow every packet.
pub(super) fn tables_in_use(family: Family) -> Vec<String> {
    let names = if family == Family::V4 {
        "/proc/thread-self/net/ip_tables_names"
    } else {
        "/proc/thread-self/net/ip6_tables_names"
    };
    fs::read_to_string(names).unwrap_or_default().lines().map(str::to_owned).collect()
}

pub(super) fn unknown_layout() -> io::Error {
    io::Error::other("its table has an unknown layout")
}

/// Its `FORWARD` chain, if the table is in use. Other chains are named by their offsets.
pub fn legacy_forward(family: Family) -> Result<Option<Forward>, Error> {
    if !tables_in_use(family).iter().any(|name| name == IPTABLES_TABLE) {
        return Ok(None);
    }
    read(family).map(Some).map_err(Error::during("read legacy iptables"))
}

fn read(family: Family) -> io::Result<Forward> {
    let dump = Dump::read(family, IPTABLES_TABLE)?;
    let parsed = parse(dump.layout, &dump.entries, dump.field(FORWARD_START), dump.field(FORWARD_POLICY));
    Ok(Forward { family: Some(family), ..parsed.ok_or_else(unknown_layout)? })
}

/// Both requests start with the table's name and a number.
#[expect(unsafe_code)]
fn option(socket: &OwnedFd, level: i32, name: i32, table: &str, length: usize, number: u32) -> io::Result<Vec<u8>> {
    let mut buffer = table.as_bytes().to_vec();
    buffer.resize(NAME_SIZE, 0);
    buffer.extend(number.to_ne_bytes());
    buffer.resize(length, 0);
    let mut length = libc::socklen_t::try_from(buffer.len()).map_err(io::Error::other)?;
    // SAFETY: the kernel writes at most `length` bytes, which the buffer has.
    let outcome = unsafe { libc::getsockopt(socket.as_raw_fd(), level, name, buffer.as_mut_ptr().cast(), &mut length) };
    if outcome == 0 { Ok(buffer) } else { Err(io::Error::last_os_error()) }
}

pub(super) fn array<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// A size or an offset, which is never 0.
pub(super) fn distance(bytes: &[u8], offset: usize) -> Option<usize> {
    array(bytes, offset).map(u16::from_ne_bytes).map(usize::from).filter(|distance| *distance > 0)
}

pub(super) fn extension_name(extension: &[u8]) -> Option<&str> {
    extension.get(2..EXTENSION_DATA - 1).map(until_nul)
}

fn parse(layout: &EntryLayout, table: &[u8], start: usize, policy: usize) -> Option<Forward> {
    let mut forward = Forward { table: IPTABLES_TABLE.into(), chain: IPTABLES_CHAIN.into(), ..Forward::default() };
    let (mut offset, mut chain) = (0, None);
    while let Some(rest) = table.get(offset..).filter(|rest| !rest.is_empty()) {
        let entry = rest.get(..distance(rest, layout.target_offset + 2)?)?;
        let (tests, target) = entry.split_at_checked(distance(entry, layout.target_offset)?)?;
        if offset == start {
            chain = Some(IPTABLES_CHAIN.to_owned());
        }
        let rule = parse_rule(layout, tests, target)?;
        if offset == policy {
            (forward.drops_by_default, chain) = (rule.action == Action::Block, None);
        } else if extension_name(target)? == "ERROR" {
            // It heads each of the user's chains.
            chain = Some((offset + entry.len()).to_string());
        } else if let Some(chain) = &chain {
            forward.rules.entry(chain.clone()).or_default().push(rule);
        }
        offset += entry.len();
    }
    Some(forward)
}

fn parse_rule(layout: &EntryLayout, tests: &[u8], target: &[u8]) -> Option<SeenRule> {
    let (fixed, mut matches) = tests.split_at_checked(layout.matches)?;
    let (addresses, names) = fixed.split_at(4 * layout.address_len);
    let address = |index: usize| &addresses[index * layout.address_len..][..layout.address_len];
    let networks = (0..2).filter_map(|end| network(address(end), ones(address(end + 2))));
    let interfaces = names.chunks(libc::IFNAMSIZ).take(2).map(until_nul).filter(|name| !name.is_empty());
    let mut is_conditional = fixed[..layout.flags].iter().any(|byte| *byte != 0);
    while !matches.is_empty() {
        is_conditional |= extension_name(matches)? != "comment";
        matches = matches.get(distance(matches, 0)?..)?;
    }
    Some(SeenRule {
        is_conditional,
        interfaces: interfaces.map(|name| name.trim_end_matches('+').to_owned()).collect(),
        networks: networks.filter(|network| network.prefix() > 0).collect(),
        action: parse_action(target, fixed[layout.flags] & layout.goto_flag != 0)?,
        ..SeenRule::default()
    })
}

fn parse_action(target: &[u8], is_goto: bool) -> Option<Action> {
    Some(match extension_name(target)? {
        "REJECT" => Action::Block,
        // The standard target: an offset, or a verdict counted down from -1.
        "" => match array(target, EXTENSION_DATA).map(i32::from_ne_bytes)? {
            offset @ 0.. if is_goto => Action::Goto(offset.to_string()),
            offset @ 0.. => Action::Jump(offset.to_string()),
            -1 => Action::Block,
            -2 => Action::Accept,
            _ => Action::Return,
        },
        _ => Action::Continue,
    })
}
