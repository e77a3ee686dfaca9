//! Labels, and Kubernetes' selectors of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;

use crate::Name;

/// Sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Option<BTreeMap<Name, Name>>")]
pub struct Labels(pub(crate) Arc<[(Name, Name)]>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.binary_search_by(|(known, _)| (**known).cmp(key)).ok().map(|index| &*self.0[index].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }
}

impl From<Option<BTreeMap<Name, Name>>> for Labels {
    fn from(labels: Option<BTreeMap<Name, Name>>) -> Self {
        Self(labels.into_iter().flatten().collect())
    }
}

impl<K: Into<Name>, V: Into<Name>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Some(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()).into()
    }
}

/// Every requirement must hold, so the default selects everything. Two spellings of one selector are equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Selector(Box<[(Name, Test)]>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Test {
    In(Box<[Name]>),
    NotIn(Box<[Name]>),
    Exists,
    DoesNotExist,
}

impl Selector {
    pub(crate) fn new(requirements: impl IntoIterator<Item = (Name, Test)>) -> Self {
        Self(requirements.into_iter().collect::<BTreeSet<_>>().into_iter().collect())
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|(key, test)| {
            let value = labels.get(key);
            let is_among = |values: &[Name]| values.iter().any(|known| Some(&**known) == value);
            match test {
                Test::In(values) => is_among(values),
                Test::NotIn(values) => !is_among(values),
                Test::Exists => value.is_some(),
                Test::DoesNotExist => value.is_none(),
            }
        })
    }
}
