//! Sets and their elements, as the kernel holds them.

use crate::expression::checked_name;
use crate::message::{Attributes, Writer};
use crate::uapi::{self, data, element, set, verdict};
use crate::value::octets;
use crate::{Data, DataKind, Family, Key, Kind, Shape, Value, Verdict};

const CONCATENATED: u32 = 0x80;
const VERDICT_TYPE: u32 = 0xffff_ff00;
/// Each column's share of a key's type.
const TYPE_BITS: u32 = 6;

/// What must be equal for a set in the kernel to serve as one of ours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub flags: u32,
    pub key_type: u32,
    pub key_len: u32,
    pub data_type: Option<u32>,
    pub counted: bool,
}

impl Layout {
    pub fn of(shape: &Shape) -> Self {
        let flag = |flag: u32, is_set: bool| if is_set { flag } else { 0 };
        let flags = flag(libc::NFT_SET_INTERVAL as u32, shape.ranges)
            | flag(libc::NFT_SET_MAP as u32, shape.data != DataKind::None)
            | flag(CONCATENATED, shape.has_boxes());
        let key_len = match shape.key[..] {
            [only] => only.len(),
            _ => shape.key.iter().map(|kind| kind.padded_len()).sum(),
        };
        let data_type = match shape.data {
            DataKind::None => None,
            DataKind::Verdict => Some(VERDICT_TYPE),
            DataKind::Endpoint(family) => Some(type_number(&[Kind::Address(family), Kind::Port])),
        };
        Self { flags, key_type: type_number(&shape.key), key_len: key_len as u32, data_type, counted: shape.counted }
    }

    pub fn read(set: Attributes) -> Self {
        let number = |kind| set.number(kind).unwrap_or_default();
        let (flags, key_type, key_len) = (number(set::FLAGS), number(set::KEY_TYPE), number(set::KEY_LEN));
        Self {
            flags,
            key_type,
            key_len,
            data_type: set.number(set::DATA_TYPE),
            counted: !set.bytes(set::EXPR).is_empty(),
        }
    }

    /// The family of the first column, if that holds single addresses.
    pub fn leading_family(&self) -> Option<Family> {
        let first = self.key_type >> (self.key_type.checked_ilog2()? / TYPE_BITS * TYPE_BITS);
        let family = Family::BOTH.into_iter().find(|family| type_number(&[Kind::Address(*family)]) == first);
        family.filter(|_| self.flags & libc::NFT_SET_INTERVAL as u32 == 0)
    }
}

/// The kernel only stores this. It tells `nft` how to print the elements.
fn type_number(columns: &[Kind]) -> u32 {
    let number = |kind: &Kind| match kind {
        Kind::Family => 2,
        Kind::Vni => 4,
        Kind::Address(Family::V4) => 7,
        Kind::Address(Family::V6) => 8,
        Kind::Protocol => 12,
        Kind::Port => 13,
        Kind::Icmpv6Type => 29,
        Kind::Name => 41,
    };
    columns.iter().fold(0, |joined, kind| joined << TYPE_BITS | number(kind))
}

pub fn check_columns(count: usize) -> Result<(), String> {
    if (1..=5).contains(&count) { Ok(()) } else { Err(format!("a key has 1 to 5 columns, not {count}")) }
}

impl Shape {
    /// Ranges in one column, of which the kernel holds each end as an element.
    pub(crate) fn has_intervals(&self) -> bool {
        self.ranges && self.key.len() == 1
    }

    /// Ranges in several columns.
    pub(crate) fn has_boxes(&self) -> bool {
        self.ranges && self.key.len() > 1
    }

    pub(crate) fn merges(&self) -> bool {
        self.has_intervals() && self.data == DataKind::None
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Payload {
    None,
    Verdict(Verdict),
    Bytes(Vec<u8>),
}

/// The keys from `first` to `last`, and what they map to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    first: Vec<u8>,
    last: Vec<u8>,
    payload: Payload,
}

/// Sorted, and merged where the set allows it.
pub fn spans<'a>(shape: &Shape, entries: impl IntoIterator<Item = (&'a Key, &'a Data)>) -> Result<Vec<Span>, String> {
    let span = |(key, data): (&Key, &Data)| {
        let (first, last) = bounds(shape, key).ok_or_else(|| format!("{:?} does not fit {shape:?}", key.0))?;
        Ok(Span { first, last, payload: payload(shape.data, data)? })
    };
    let mut spans = entries.into_iter().map(span).collect::<Result<Vec<_>, String>>()?;
    spans.sort_unstable();
    if shape.merges() {
        spans.dedup_by(|next, kept| {
            let touches = successor(&kept.last).is_none_or(|after| next.first <= after);
            if touches && next.last > kept.last {
                std::mem::swap(&mut kept.last, &mut next.last);
            }
            touches
        });
    }
    Ok(spans)
}

pub fn bounds(shape: &Shape, key: &Key) -> Option<(Vec<u8>, Vec<u8>)> {
    let is_range = |value: &Value| {
        use Value::{Addresses, Icmpv6Types, Network, Ports, Protocols};
        matches!(value, Addresses(..) | Icmpv6Types(..) | Network(_) | Ports(..) | Protocols(..))
    };
    if key.0.len() != shape.key.len() || (!shape.ranges && key.0.iter().any(is_range)) {
        return None;
    }
    let (mut first, mut last) = (Vec::new(), Vec::new());
    for (value, kind) in key.0.iter().zip(&shape.key) {
        let (low, high) = value.bounds(*kind)?;
        let end = first.len() + if key.0.len() == 1 { kind.len() } else { kind.padded_len() };
        for (joined, column) in [(&mut first, low), (&mut last, high)] {
            joined.extend(column);
            joined.resize(end, 0);
        }
    }
    Some((first, last))
}

fn payload(kind: DataKind, data: &Data) -> Result<Payload, String> {
    match (kind, data) {
        (DataKind::None, Data::None) => Ok(Payload::None),
        (DataKind::Verdict, Data::Verdict(verdict)) => {
            verdict.chain().map(checked_name).transpose()?;
            Ok(Payload::Verdict(Verdict::clone(verdict)))
        }
        (DataKind::Endpoint(family), Data::Endpoint(to)) if Family::of(to.ip()) == family => {
            Ok(Payload::Bytes([&octets(to.ip())[..], &to.port().to_be_bytes(), &[0, 0]].concat()))
        }
        _ => Err(format!("{data:?} is not of the kind {kind:?}")),
    }
}

/// `None` after the highest value.
fn successor(number: &[u8]) -> Option<Vec<u8>> {
    let position = number.iter().rposition(|byte| *byte != u8::MAX)?;
    let mut next = number.to_vec();
    next[position] += 1;
    next[position + 1..].fill(0);
    Some(next)
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Element {
    key: Vec<u8>,
    /// Empty unless the set has ranges in several columns.
    key_end: Vec<u8>,
    /// The key is the first one past an interval.
    pub closes: bool,
    payload: Payload,
}

pub fn elements(shape: &Shape, spans: impl IntoIterator<Item = Span>) -> Vec<Element> {
    let mut elements = Vec::new();
    for Span { first, last, payload } in spans {
        let past = shape.has_intervals().then(|| successor(&last)).flatten();
        let key_end = if shape.has_boxes() { last } else { Vec::new() };
        elements.push(Element { key: first, key_end, closes: false, payload });
        elements.extend(past.map(|key| Element { key, key_end: Vec::new(), closes: true, payload: Payload::None }));
    }
    elements
}

impl Element {
    pub fn write(&self, out: &mut Writer, with_payload: bool) {
        out.nest(uapi::LIST_ITEM, |out| {
            out.nest(element::KEY, |out| out.bytes(data::VALUE, &self.key));
            if !self.key_end.is_empty() {
                out.nest(element::KEY_END, |out| out.bytes(data::VALUE, &self.key_end));
            }
            if self.closes {
                out.number(element::FLAGS, libc::NFT_SET_ELEM_INTERVAL_END as u32);
            }
            match &self.payload {
                Payload::Verdict(verdict) if with_payload => out.nest(element::DATA, |out| write_verdict(out, verdict)),
                Payload::Bytes(bytes) if with_payload => out.nest(element::DATA, |out| out.bytes(data::VALUE, bytes)),
                _ => out,
            }
        });
    }

    pub fn read(found: Attributes) -> Self {
        let value = |kind| found.nested(kind).bytes(data::VALUE).to_vec();
        let payload = match (read_verdict(found.nested(element::DATA)), value(element::DATA)) {
            (Some(verdict), _) => Payload::Verdict(verdict),
            (None, bytes) if bytes.is_empty() => Payload::None,
            (None, bytes) => Payload::Bytes(bytes),
        };
        let closes = found.number(element::FLAGS).is_some_and(|flags| flags != 0);
        Self { key: value(element::KEY), key_end: value(element::KEY_END), closes, payload }
    }
}

pub fn write_verdict<'a>(out: &'a mut Writer, verdict: &Verdict) -> &'a mut Writer {
    let code = match verdict {
        Verdict::Accept => libc::NF_ACCEPT,
        Verdict::Drop => libc::NF_DROP,
        Verdict::Return => libc::NFT_RETURN,
        Verdict::Jump(_) => libc::NFT_JUMP,
        Verdict::Goto(_) => libc::NFT_GOTO,
    };
    out.nest(data::VERDICT, |out| {
        out.number(verdict::CODE, code.cast_unsigned());
        verdict.chain().into_iter().fold(out, |out, chain| out.text(verdict::CHAIN, chain))
    })
}

pub fn read_verdict(found: Attributes) -> Option<Verdict> {
    let found = found.nested(data::VERDICT);
    let chain = || found.text(verdict::CHAIN).to_owned();
    match found.number(verdict::CODE)?.cast_signed() {
        libc::NF_ACCEPT => Some(Verdict::Accept),
        libc::NF_DROP => Some(Verdict::Drop),
        libc::NFT_RETURN => Some(Verdict::Return),
        libc::NFT_JUMP => Some(Verdict::Jump(chain())),
        libc::NFT_GOTO => Some(Verdict::Goto(chain())),
        _ => None,
    }
}
