//! A rule: tests and actions, run in order until a test fails.

use std::ops::BitOr;

use crate::{Family, Field, Value};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Accept,
    Drop,
    Return,
    Jump(String),
    Goto(String),
}

impl Verdict {
    pub(crate) fn chain(&self) -> Option<&str> {
        match self {
            Self::Jump(chain) | Self::Goto(chain) => Some(chain),
            Self::Accept | Self::Drop | Self::Return => None,
        }
    }
}

/// States of a packet's connection. Join several with `|`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CtState(pub(crate) u32);

impl CtState {
    pub const INVALID: Self = Self(1);
    pub const ESTABLISHED: Self = Self(2);
    pub const RELATED: Self = Self(4);
    pub const NEW: Self = Self(8);
    pub const UNTRACKED: Self = Self(64);
}

impl BitOr for CtState {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// A fact about a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CtStatus(pub(crate) u32);

impl CtStatus {
    pub const SEEN_REPLY: Self = Self(2);
    pub const ASSURED: Self = Self(4);
    pub const CONFIRMED: Self = Self(8);
    pub const SNAT: Self = Self(16);
    pub const DNAT: Self = Self(32);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Original,
    Reply,
}

/// Something that is true or false of a packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Test {
    Is(Field, Value),
    /// The fields, joined, are a key of the named set or map.
    In(Vec<Field>, String),
    /// The connection is in any of these states.
    State(CtState),
    Status(CtStatus),
    Direction(Direction),

    /// It is TCP, and of the flags in `mask` exactly `set` are set. FIN is 1, SYN 2, RST 4 and ACK 16.
    TcpFlags {
        mask: u8,
        set: u8,
    },
    /// The source is an address of this host.
    LocalSource,
    LocalDestination,
    /// The route to the source leaves by the interface that the packet came in on. For prerouting chains.
    ReversePath,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    When(Test),
    Unless(Test),
    Limit { per_second: u32, burst: u32 },
    Count(String),
    Tally,
    Log { group: u16, prefix: String },
    Untrack,

    Masquerade,
    Dnat { family: Family, key: Vec<Field>, map: String },
    Dispatch { key: Vec<Field>, map: String },
    Verdict(Verdict),
}

/// Built left to right, as `nft` would print it: `Rule::new().is(Field::Protocol, Protocol::TCP).accept()`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Rule {
    pub(crate) steps: Vec<Step>,
    pub(crate) comment: Option<String>,
}

impl Rule {
    pub fn new() -> Self {
        Self::default()
    }

    fn step(mut self, step: Step) -> Self {
        self.steps.reserve_exact(1);
        self.steps.push(step);
        self
    }

    pub fn when(self, test: Test) -> Self {
        self.step(Step::When(test))
    }

    pub fn unless(self, test: Test) -> Self {
        self.step(Step::Unless(test))
    }

    pub fn is(self, field: Field, value: impl Into<Value>) -> Self {
        self.when(Test::Is(field, value.into()))
    }

    pub fn is_not(self, field: Field, value: impl Into<Value>) -> Self {
        self.unless(Test::Is(field, value.into()))
    }

    pub fn is_in(self, key: impl Into<Vec<Field>>, set: impl Into<String>) -> Self {
        self.when(Test::In(key.into(), set.into()))
    }

    pub fn is_not_in(self, key: impl Into<Vec<Field>>, set: impl Into<String>) -> Self {
        self.unless(Test::In(key.into(), set.into()))
    }

    /// Goes on for at most this many packets.
    pub fn limit(self, per_second: u32, burst: u32) -> Self {
        self.step(Step::Limit { per_second, burst })
    }

    /// Adds the packet to one of the table's counters.
    pub fn count(self, counter: impl Into<String>) -> Self {
        self.step(Step::Count(counter.into()))
    }

    /// Counts the packet in the rule itself, until the rule is next written.
    pub fn tally(self) -> Self {
        self.step(Step::Tally)
    }

    /// Sends the packet's headers to the group's [`crate::PacketLog`]. The prefix is cut to 127 bytes.
    pub fn log(self, group: u16, prefix: impl Into<String>) -> Self {
        self.step(Step::Log { group, prefix: prefix.into() })
    }

    /// Keeps the packet out of conntrack, in a chain whose priority is below -200.
    pub fn untrack(self) -> Self {
        self.step(Step::Untrack)
    }

    /// With a fully random source port.
    pub fn masquerade(self) -> Self {
        self.step(Step::Masquerade)
    }

    /// Sends the connection where a [`crate::Set::endpoint_map`] says, if it has the key.
    pub fn dnat(self, family: Family, key: impl Into<Vec<Field>>, map: impl Into<String>) -> Self {
        self.step(Step::Dnat { family, key: key.into(), map: map.into() })
    }

    /// Takes the verdict from a [`crate::Set::verdict_map`], if it has the key.
    pub fn dispatch(self, key: impl Into<Vec<Field>>, map: impl Into<String>) -> Self {
        self.step(Step::Dispatch { key: key.into(), map: map.into() })
    }

    pub fn then(self, verdict: Verdict) -> Self {
        self.step(Step::Verdict(verdict))
    }

    pub fn accept(self) -> Self {
        self.then(Verdict::Accept)
    }

    pub fn drop(self) -> Self {
        self.then(Verdict::Drop)
    }

    pub fn jump(self, chain: impl Into<String>) -> Self {
        self.then(Verdict::Jump(chain.into()))
    }

    pub fn goto(self, chain: impl Into<String>) -> Self {
        self.then(Verdict::Goto(chain.into()))
    }

    /// Any text. It is cut to 127 bytes, and what `nft` could not read back is replaced with `?`.
    pub fn comment(self, text: impl Into<String>) -> Self {
        Self { comment: Some(text.into()), ..self }
    }
}
