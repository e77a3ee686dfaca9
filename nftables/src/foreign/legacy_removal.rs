//! Takes one author's chains out of legacy iptables, where a table can only be replaced whole.

use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use super::Author;
use super::legacy::{Dump, EXTENSION_DATA, NAME_SIZE, array, distance, extension_name, tables_in_use, unknown_layout};
use crate::Family;
use crate::message::until_nul;

const SET_REPLACE: i32 = 64;
const SET_ADD_COUNTERS: i32 = 65;
// Offsets in `ipt_getinfo`: the hooks in use, then where each one's chain starts, then where each one's policy is.
const VALID_HOOKS: usize = 32;
const CHAIN_PLACES: usize = 36;
const HOOKS: usize = 5;
const COUNTER_SIZE: usize = 16;

struct Entry {
    place: Range<usize>,
    /// Where in the entry its jump is, and the place that it leads to.
    jump: Option<(usize, usize)>,
    goes: bool,
}

pub fn tables_used_by(family: Family, author: Author) -> io::Result<Vec<String>> {
    let mut used = Vec::new();
    for table in tables_in_use(family) {
        let entries = judge(&Dump::read(family, &table)?, author).ok_or_else(unknown_layout)?;
        used.extend(entries.iter().any(|entry| entry.goes).then_some(table));
    }
    Ok(used)
}

pub fn remove(family: Family, author: Author) -> io::Result<()> {
    for table in tables_used_by(family, author)? {
        let dump = Dump::read(family, &table)?;
        replace(&dump, &judge(&dump, author).ok_or_else(unknown_layout)?)?;
    }
    Ok(())
}

fn judge(dump: &Dump, author: Author) -> Option<Vec<Entry>> {
    let (mut entries, mut own_chains) = (Vec::<Entry>::new(), Vec::new());
    let (mut start, mut is_in_own_chain) = (0, false);
    while let Some(rest) = dump.entries.get(start..).filter(|rest| !rest.is_empty()) {
        let entry = rest.get(..distance(rest, dump.layout.target_offset + 2)?)?;
        let (tests, target) = entry.split_at_checked(distance(entry, dump.layout.target_offset)?)?;
        let (place, mut jump) = (start..start + entry.len(), None);
        match extension_name(target)? {
            // It heads each of the user's chains, which follow the built-in ones, and it ends the table.
            "ERROR" => {
                is_in_own_chain = until_nul(target.get(EXTENSION_DATA..)?).starts_with(author.chain_prefix);
                own_chains.extend(is_in_own_chain.then_some(place.end));
            }
            "" => jump = usize::try_from(i32::from_ne_bytes(array(target, EXTENSION_DATA)?)).ok(),
            _ => {}
        }
        let goes = is_in_own_chain || has_comment(tests.get(dump.layout.matches..)?, author.comment_prefix)?;
        start = place.end;
        entries.push(Entry { place, jump: jump.map(|to| (tests.len() + EXTENSION_DATA, to)), goes });
    }
    for entry in &mut entries {
        entry.goes |= entry.jump.is_some_and(|(_, to)| own_chains.binary_search(&to).is_ok());
    }
    Some(entries)
}

fn has_comment(mut matches: &[u8], prefix: &str) -> Option<bool> {
    while !matches.is_empty() {
        if extension_name(matches)? == "comment" && matches.get(EXTENSION_DATA..)?.starts_with(prefix.as_bytes()) {
            return Some(true);
        }
        matches = matches.get(distance(matches, 0)?..)?;
    }
    Some(false)
}

fn replace(dump: &Dump, entries: &[Entry]) -> io::Result<()> {
    let kept: Vec<&Entry> = entries.iter().filter(|entry| !entry.goes).collect();
    let mut starts = vec![0];
    kept.iter().for_each(|entry| starts.push(starts[starts.len() - 1] + entry.place.len()));
    // What led to an entry that goes leads to the next that stays.
    let moved = |old: usize| starts[kept.partition_point(|entry| entry.place.start < old)];
    let number = |value: usize| (value as u32).to_ne_bytes();

    // An `ipt_replace`.
    let mut old_counters = vec![0_u8; entries.len() * COUNTER_SIZE];
    let mut request = dump.info[..NAME_SIZE].to_vec();
    request.extend([dump.field(VALID_HOOKS), kept.len(), starts[kept.len()]].into_iter().flat_map(number));
    request.extend((0..2 * HOOKS).flat_map(|index| number(moved(dump.field(CHAIN_PLACES + 4 * index)))));
    request.extend(number(entries.len()));
    request.extend(old_counters.as_mut_ptr().expose_provenance().to_ne_bytes());
    for entry in &kept {
        let start = request.len();
        request.extend(&dump.entries[entry.place.clone()]);
        if let Some((at, to)) = entry.jump {
            request[start + at..][..4].copy_from_slice(&number(moved(to)));
        }
    }
    set_option(dump, SET_REPLACE, &request)?;

    // An `xt_counters_info`, since a new table counts from zero.
    let mut request = [&dump.info[..NAME_SIZE], &number(kept.len()), &[0; 4]].concat();
    let counters = entries.iter().zip(old_counters.chunks(COUNTER_SIZE));
    request.extend(counters.filter(|(entry, _)| !entry.goes).flat_map(|(_, counter)| counter));
    set_option(dump, SET_ADD_COUNTERS, &request)
}

#[expect(unsafe_code)]
fn set_option(dump: &Dump, name: i32, request: &[u8]) -> io::Result<()> {
    let length = libc::socklen_t::try_from(request.len()).map_err(io::Error::other)?;
    // SAFETY: the kernel reads `length` bytes. A replacement also writes the old counters, as many as it names, to a
    // buffer of that size which `replace` holds.
    let outcome =
        unsafe { libc::setsockopt(dump.socket.as_raw_fd(), dump.level, name, request.as_ptr().cast(), length) };
    if outcome == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
