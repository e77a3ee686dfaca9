//! A whole table, as a plain value.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use crate::{Family, Kind, Rule, Value, Verdict};

/// A table of the `inet` family. Names are 1 to 255 letters, digits and `_-./`, and start with a letter.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table {
    pub chains: BTreeMap<String, Chain>,
    pub sets: BTreeMap<String, Set>,
    pub counters: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Chain {
    /// Where the kernel calls it. A packet that reaches the end of such a chain is accepted.
    pub base: Option<Base>,
    pub rules: Vec<Rule>,
}

impl Chain {
    /// A chain that is reached by jump or goto.
    pub fn regular(rules: impl IntoIterator<Item = Rule>) -> Self {
        Self { base: None, rules: rules.into_iter().collect() }
    }

    pub fn filter(hook: Hook, priority: i32, rules: impl IntoIterator<Item = Rule>) -> Self {
        Self { base: Some(Base { nat: false, hook, priority }), ..Self::regular(rules) }
    }

    pub fn nat(hook: Hook, priority: i32, rules: impl IntoIterator<Item = Rule>) -> Self {
        Self { base: Some(Base { nat: true, hook, priority }), ..Self::regular(rules) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Base {
    pub nat: bool,
    pub hook: Hook,
    pub priority: i32,
}

/// In the order of the kernel's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Prerouting,
    Input,
    Forward,
    Output,
    Postrouting,
}

/// A set or a map.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Set {
    pub shape: Shape,
    pub elements: BTreeMap<Key, Data>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    /// One to five columns.
    pub key: Vec<Kind>,
    pub ranges: bool,
    pub counted: bool,
    pub data: DataKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataKind {
    None,
    Verdict,
    Endpoint(Family),
}

/// What a key maps to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Data {
    None,
    // Boxed, so that the elements of plain sets, which are most, stay small.
    Verdict(Box<Verdict>),
    Endpoint(Box<SocketAddr>),
}

impl From<Verdict> for Data {
    fn from(verdict: Verdict) -> Self {
        Self::Verdict(Box::new(verdict))
    }
}

impl From<SocketAddr> for Data {
    fn from(endpoint: SocketAddr) -> Self {
        Self::Endpoint(Box::new(endpoint))
    }
}

/// One value for each column: `Key::from(address)`, or `Key::from([address.into(), protocol.into(), port.into()])`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub Box<[Value]>);

impl<T: Into<Value>> From<T> for Key {
    fn from(value: T) -> Self {
        Self(Box::new([value.into()]))
    }
}

impl<const N: usize> From<[Value; N]> for Key {
    fn from(values: [Value; N]) -> Self {
        Self(Box::new(values))
    }
}

impl Set {
    pub fn new(key: impl Into<Vec<Kind>>) -> Self {
        Self::empty(key.into(), DataKind::None)
    }

    pub fn verdict_map(key: impl Into<Vec<Kind>>) -> Self {
        Self::empty(key.into(), DataKind::Verdict)
    }

    pub fn endpoint_map(key: impl Into<Vec<Kind>>, family: Family) -> Self {
        Self::empty(key.into(), DataKind::Endpoint(family))
    }

    fn empty(key: Vec<Kind>, data: DataKind) -> Self {
        Self { shape: Shape { key, ranges: false, counted: false, data }, elements: BTreeMap::new() }
    }

    /// Lets keys hold networks and ranges. In a set of one column they may overlap, and each change walks the set to
    /// merge them. In a map, or with several columns, they must not overlap.
    #[must_use]
    pub fn with_ranges(mut self) -> Self {
        self.shape.ranges = true;
        self
    }

    /// Makes each element count the packets that are looked up and found in it: see [`crate::Keeper::element_counts`].
    #[must_use]
    pub fn with_counters(mut self) -> Self {
        self.shape.counted = true;
        self
    }

    #[must_use]
    pub fn with_keys(mut self, keys: impl IntoIterator<Item = impl Into<Key>>) -> Self {
        self.elements.extend(keys.into_iter().map(|key| (key.into(), Data::None)));
        self
    }

    #[must_use]
    pub fn with_entries(mut self, entries: impl IntoIterator<Item = (impl Into<Key>, impl Into<Data>)>) -> Self {
        self.elements.extend(entries.into_iter().map(|(key, data)| (key.into(), data.into())));
        self
    }
}

/// One edit to a table. Within a batch the last edit of a thing wins, edits that change nothing cost nothing, and
/// chains, sets and counters may come in any order. Only an element must follow the making of its set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    PutChain(String, Chain),
    RemoveChain(String),
    /// Makes the set, or gives it exactly these elements.
    PutSet(String, Set),
    RemoveSet(String),
    PutElement(String, Key, Data),
    RemoveElement(String, Key),
    PutCounter(String),
    RemoveCounter(String),
}
