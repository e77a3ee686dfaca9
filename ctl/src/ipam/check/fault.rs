//! One thing that is wrong, and what can be done about it.

use std::fmt::{self, Display};

use serde::Serialize;
use tortie_datastore::Key;

use crate::output::Tone;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    Corrupt,
    Overlap,
    Duplicate,
    Unbooked,
    OutsidePools,
    Leak,
    DeletedNode,
    Orphan,
    MissingIndex,
}

impl Kind {
    /// Whether a pod that is coming or going looks like this for a while, and not only to reads that straddle a write.
    pub fn may_pass(self) -> bool {
        !matches!(self, Self::Corrupt | Self::Overlap | Self::MissingIndex)
    }

    fn label(self) -> &'static str {
        match self {
            Self::Corrupt => "corrupt",
            Self::Overlap => "overlap",
            Self::Duplicate => "duplicate",
            Self::Unbooked => "unbooked",
            Self::OutsidePools => "outside the pools",
            Self::Leak => "leak",
            Self::DeletedNode => "deleted node",
            Self::Orphan => "orphan",
            Self::MissingIndex => "missing index",
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Fault {
    pub kind: Kind,
    /// An address, a node or an object.
    pub subject: String,
    pub problem: String,
    pub remedy: &'static str,
    /// As `namespace/name`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<String>,
    /// Whether `--fix` mends it.
    #[serde(rename = "fixable", serialize_with = "is_some")]
    pub(super) repair: Option<Repair>,
    /// Tells this fault from a later one of the same subject.
    #[serde(skip)]
    pub(super) version: String,
    /// The handle that a later look must read.
    #[serde(skip)]
    pub(super) handle: Option<Key>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Repair {
    /// The booking with this index in the census, which is from before its node's reboot.
    Free(usize),
    /// The same, on the word of the node that we run on.
    FreeHere(usize),
    /// The subject is the node.
    ReclaimNode,
    Delete(Key),
    Recreate(Key),
}

impl Fault {
    pub(super) fn new(kind: Kind, subject: impl Display, problem: impl Display, remedy: &'static str) -> Self {
        let (subject, problem) = (subject.to_string(), problem.to_string());
        Self { kind, subject, problem, remedy, pods: Vec::new(), repair: None, version: String::new(), handle: None }
    }

    pub(super) fn fixed_by(self, repair: Repair) -> Self {
        Self { remedy: "run ipam check --fix", repair: Some(repair), ..self }
    }

    pub(super) fn identity(&self) -> (Kind, &str, &str) {
        (self.kind, &self.subject, &self.version)
    }

    pub(super) fn summary(&self) -> String {
        let tone = if self.kind <= Kind::Unbooked { Tone::Bad } else { Tone::Warning };
        format!("{}: {} {}", tone.paint(self.kind.label()), self.subject, self.problem)
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} {}; {}", self.kind.label(), self.subject, self.problem, self.remedy)
    }
}

fn is_some<S: serde::Serializer>(repair: &Option<Repair>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bool(repair.is_some())
}
