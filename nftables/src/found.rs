//! What the kernel holds of a table.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;

use crate::element::{Element, Layout};
use crate::message::{Attributes, Header, Writer};
use crate::socket::Socket;
use crate::uapi::{self, chain, counter, data, element, elements, expr, hook, message, object, set};
use crate::{Base, Family};

pub const INET: u8 = libc::NFPROTO_INET as u8;

#[derive(Default)]
pub struct Found {
    pub chains: BTreeMap<String, FoundChain>,
    /// Elements are sorted.
    pub sets: BTreeMap<String, (Layout, Vec<Element>)>,
    pub objects: Vec<(String, u32)>,
}

pub struct FoundChain {
    pub hook: Option<u32>,
    priority: Option<u32>,
    pub type_name: String,
    pub drops_by_default: bool,
}

impl FoundChain {
    pub fn read(found: Attributes) -> Self {
        Self {
            hook: found.nested(chain::HOOK).number(hook::HOOKNUM),
            priority: found.nested(chain::HOOK).number(hook::PRIORITY),
            type_name: found.text(chain::TYPE).to_owned(),
            drops_by_default: found.number(chain::POLICY) == Some(libc::NF_DROP as u32),
        }
    }

    pub fn serves_as(&self, base: Option<Base>) -> bool {
        let Some(base) = base else { return self.hook.is_none() };
        (self.hook, self.priority) == (Some(base.hook as u32), Some(base.priority.cast_unsigned()))
            && self.type_name == base.type_name()
            && !self.drops_by_default
    }
}

impl Found {
    pub fn read(socket: &Socket, table: &str) -> io::Result<Self> {
        let chains = list(socket, message::GETCHAIN, table, |found| {
            Some((found.text(chain::NAME).to_owned(), FoundChain::read(found)))
        })?;
        let objects = list(socket, message::GETOBJ, table, |found| {
            Some((found.text(object::NAME).to_owned(), found.number(object::TYPE)?))
        })?;
        let layouts = list(socket, message::GETSET, table, |found| {
            // One without a name of its own goes with its rule.
            let layout = Some(Layout::read(found)).filter(|set| set.flags & libc::NFT_SET_ANONYMOUS as u32 == 0)?;
            Some((found.text(set::NAME).to_owned(), layout))
        })?;
        let mut sets = BTreeMap::new();
        for (name, layout) in layouts {
            let mut elements = read_elements(socket, table, &name, Element::read)?;
            elements.sort_unstable();
            elements.dedup();
            sets.insert(name, (layout, elements));
        }
        Ok(Self { chains: chains.into_iter().collect(), sets, objects })
    }
}

fn read_elements<T>(socket: &Socket, table: &str, set: &str, parse: impl Fn(Attributes) -> T) -> io::Result<Vec<T>> {
    let mut found = Vec::new();
    // Changes to other tables do not disturb this list, and a change to this one is followed by another repair.
    socket.dump(
        Header::nftables(message::GETSETELEM, INET),
        |out| _ = out.text(uapi::TABLE, table).text(elements::SET, set),
        |part| found.extend(part.attributes().nested(elements::ELEMENTS).items().map(&parse)),
    )?;
    Ok(found)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    pub packets: u64,
    pub bytes: u64,
}

impl Count {
    fn read(data: Attributes) -> Option<Self> {
        Some(Self { packets: data.long(counter::PACKETS)?, bytes: data.long(counter::BYTES)? })
    }
}

pub fn read_counters(socket: &Socket, table: &str) -> io::Result<Vec<(String, Count)>> {
    list(socket, message::GETOBJ, table, |found| {
        found.number(object::TYPE).filter(|kind| *kind == uapi::OBJECT_COUNTER)?;
        Some((found.text(object::NAME).to_owned(), Count::read(found.nested(object::DATA))?))
    })
}

/// By the bytes of each element's key.
pub fn read_element_counts(socket: &Socket, table: &str, set: &str) -> io::Result<BTreeMap<Vec<u8>, Count>> {
    let counts = read_elements(socket, table, set, |found| {
        let count = Count::read(found.nested(element::EXPR).nested(expr::DATA))?;
        Some((found.nested(element::KEY).bytes(data::VALUE).to_vec(), count))
    })?;
    Ok(counts.into_iter().flatten().collect())
}

pub fn read_addresses(
    socket: &Socket,
    table: &str,
    is_wanted: impl Fn(&str) -> bool,
) -> io::Result<BTreeMap<String, Vec<IpAddr>>> {
    let sets = list(socket, message::GETSET, table, |found| {
        let name = Some(found.text(set::NAME)).filter(|name| is_wanted(name))?;
        Some((name.to_owned(), Layout::read(found).leading_family()?))
    })?;
    let read = |(name, family): (String, Family)| {
        let addresses = read_elements(socket, table, &name, |found| {
            let key = found.nested(element::KEY).bytes(data::VALUE);
            match family {
                Family::V4 => key.first_chunk::<4>().copied().map(IpAddr::from),
                Family::V6 => key.first_chunk::<16>().copied().map(IpAddr::from),
            }
        })?;
        Ok((name, addresses.into_iter().flatten().collect()))
    };
    sets.into_iter().map(read).collect()
}

fn list<T>(socket: &Socket, kind: u16, table: &str, parse: impl Fn(Attributes) -> Option<T>) -> io::Result<Vec<T>> {
    let of_table = |out: &mut Writer| _ = out.text(uapi::TABLE, table);
    // The kernel lists the chains of every table, whichever is asked for.
    let listed = socket.list(Header::nftables(kind, INET), of_table, |item| {
        Some(item.attributes()).filter(|found| found.text(uapi::TABLE) == table).and_then(&parse)
    });
    listed.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(Vec::new()) } else { Err(error) })
}
