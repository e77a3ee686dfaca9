//! Writing and reading nfnetlink messages, in place: a batch can run to megabytes.

use rtnetlink::packet_core::NlasIterator;

/// The netlink header, and nfnetlink's after it.
const NETLINK_HEADER: usize = 16;
const HEADERS: usize = NETLINK_HEADER + 4;

#[derive(Clone, Copy, Default)]
pub struct Header {
    pub kind: u16,
    pub flags: u16,
    pub sequence: u32,
    pub family: u8,
    pub resource: u16,
}

impl Header {
    pub fn new(subsystem: i32, message: u16, family: u8) -> Self {
        Self { kind: (subsystem as u16) << 8 | message, family, ..Self::default() }
    }

    pub fn nftables(message: u16, family: u8) -> Self {
        Self::new(libc::NFNL_SUBSYS_NFTABLES, message, family)
    }

    pub fn with_flags(self, flags: i32) -> Self {
        Self { flags: self.flags | flags as u16, ..self }
    }
}

#[derive(Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    pub fn message(&mut self, header: Header, body: impl FnOnce(&mut Self)) -> &mut Self {
        let start = self.0.len();
        self.0.extend([0; 4]);
        self.0.extend(header.kind.to_ne_bytes());
        self.0.extend((header.flags | libc::NLM_F_REQUEST as u16).to_ne_bytes());
        self.0.extend(header.sequence.to_ne_bytes());
        self.0.extend([0, 0, 0, 0, header.family, 0]);
        self.0.extend(header.resource.to_be_bytes());
        body(self);
        let length = (self.0.len() - start) as u32;
        self.0[start..start + 4].copy_from_slice(&length.to_ne_bytes());
        self
    }

    /// An attribute holds less than 64 KiB, which is for the caller to see to.
    fn attribute(&mut self, kind: u16, value: impl FnOnce(&mut Self)) -> &mut Self {
        let start = self.0.len();
        self.0.extend([0; 2]);
        self.0.extend(kind.to_ne_bytes());
        value(self);
        let length = (self.0.len() - start) as u16;
        self.0[start..start + 2].copy_from_slice(&length.to_ne_bytes());
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub fn nest(&mut self, kind: u16, inner: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        self.attribute(kind | libc::NLA_F_NESTED as u16, |writer| _ = inner(writer))
    }

    /// Appends attributes that are already encoded.
    pub fn raw(&mut self, attributes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(attributes);
        self
    }

    pub fn bytes(&mut self, kind: u16, value: &[u8]) -> &mut Self {
        self.attribute(kind, |writer| writer.0.extend_from_slice(value))
    }

    pub fn text(&mut self, kind: u16, value: &str) -> &mut Self {
        self.attribute(kind, |writer| writer.0.extend(value.bytes().chain([0])))
    }

    pub fn number(&mut self, kind: u16, value: u32) -> &mut Self {
        self.bytes(kind, &value.to_be_bytes())
    }
}

#[derive(Clone, Copy)]
pub struct Message<'a>(&'a [u8]);

impl<'a> Message<'a> {
    pub fn all_in(mut datagram: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let length = u32::from_ne_bytes(*datagram.first_chunk()?) as usize;
            let message = datagram.get(..length).filter(|_| length >= HEADERS)?;
            datagram = datagram.get(length.next_multiple_of(4)..).unwrap_or_default();
            Some(Self(message))
        })
    }

    fn field<const N: usize>(self, offset: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0[offset + index])
    }

    pub fn kind(self) -> u16 {
        u16::from_ne_bytes(self.field(4))
    }

    pub fn has_flag(self, flag: i32) -> bool {
        i32::from(u16::from_ne_bytes(self.field(6))) & flag != 0
    }

    pub fn sequence(self) -> u32 {
        u32::from_ne_bytes(self.field(8))
    }

    /// The error number, or 0, of a message that ends a request.
    pub fn outcome(self) -> Option<i32> {
        let ends = [libc::NLMSG_ERROR, libc::NLMSG_DONE].contains(&self.kind().into());
        ends.then(|| i32::from_ne_bytes(self.field(NETLINK_HEADER)).saturating_neg())
    }

    pub fn family(self) -> u8 {
        self.0[NETLINK_HEADER]
    }

    pub fn attributes(self) -> Attributes<'a> {
        Attributes(&self.0[HEADERS..])
    }
}

/// A run of attributes. One that is absent reads as empty.
#[derive(Clone, Copy, Default)]
pub struct Attributes<'a>(pub &'a [u8]);

impl<'a> Attributes<'a> {
    fn iter(self) -> impl Iterator<Item = (u16, &'a [u8])> {
        NlasIterator::new(self.0).map_while(Result::ok).map(|attribute| {
            let (kind, length) = (attribute.kind(), usize::from(attribute.length()));
            (kind, &attribute.into_inner()[4..length])
        })
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        self.iter().map(|(_, value)| Self(value))
    }

    pub fn bytes(self, kind: u16) -> &'a [u8] {
        self.iter().find(|(found, _)| *found == kind).map_or(&[], |(_, value)| value)
    }

    pub fn nested(self, kind: u16) -> Self {
        Self(self.bytes(kind))
    }

    pub fn text(self, kind: u16) -> &'a str {
        until_nul(self.bytes(kind))
    }

    pub fn array<const N: usize>(self, kind: u16) -> Option<[u8; N]> {
        self.bytes(kind).try_into().ok()
    }

    pub fn number(self, kind: u16) -> Option<u32> {
        self.array(kind).map(u32::from_be_bytes)
    }

    pub fn long(self, kind: u16) -> Option<u64> {
        self.array(kind).map(u64::from_be_bytes)
    }
}

pub fn until_nul(bytes: &[u8]) -> &str {
    bytes.split(|byte| *byte == 0).next().and_then(|text| str::from_utf8(text).ok()).unwrap_or_default()
}
