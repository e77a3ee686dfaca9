//! The sizes and pauses that all backends share.

use std::time::Duration;

use crate::{Detail, Error, Scope, Store, Write};

/// How far a server may run ahead of our reading. The default would let a whole page pile up beside its copy.
pub const STREAM_WINDOW: u32 = 256 << 10;

/// The size of a page of Kubernetes' own objects. A Pod or a Node is about 10 kB.
pub const OBJECTS_A_PAGE: usize = 100;

/// The same for a watch's first list, which may be of every Pod. Each page costs the server a pass over all that are left.
pub const OBJECTS_A_WATCHED_PAGE: usize = 500;

/// The most objects on one page. A full block is over 20 kB; other values are about 1 kB.
pub fn page_size(scope: &Scope, detail: Detail) -> usize {
    match (scope, detail) {
        (Scope::Blocks, Detail::Values) => 32,
        (_, Detail::Values) => 256,
        (_, Detail::Keys) => 512,
    }
}

pub fn check_batch(writes: &[Write]) -> Result<(), Error> {
    if writes.len() > Store::MAX_WRITES {
        return Err(Error::Rejected(format!("a commit takes {} writes at most; split this one", Store::MAX_WRITES)));
    }
    let repeated = writes.iter().enumerate().find(|(index, write)| writes[..*index].iter().any(|w| w.key == write.key));
    match repeated {
        Some((_, write)) => Err(Error::Rejected(format!("a commit writes {} twice; merge the writes", write.key))),
        None => Ok(()),
    }
}

/// The pause after `failures` failures in a row. It is jittered, since many plugins fail at the same moment.
pub fn backoff(failures: u32) -> Duration {
    let ceiling = 25_u64 << failures.clamp(1, 5).saturating_sub(1);
    Duration::from_millis(fastrand::u64(ceiling / 2..=ceiling))
}
