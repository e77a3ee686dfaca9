use crate::Key;

/// Why a datastore call failed. Each message names the cause and the fix, and never a secret.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A write's condition did not hold. After a lost reply, the rival may be the caller's own first attempt.
    #[error("{0} was changed by another writer; try again")]
    Conflict(Key),
    /// No usable answer in time. A write may have landed, or may land yet.
    #[error("{0}")]
    Unavailable(String),
    /// The credentials were refused, or lack a right.
    #[error("{0}")]
    Denied(String),
    /// The settings cannot work as they are, or the server lacks something that they need.
    #[error("{0}")]
    Misconfigured(String),
    /// The server understood the request and refused it.
    #[error("{0}")]
    Rejected(String),
    /// The embedded store's files cannot be read or written.
    #[error("{0}")]
    Io(String),
    #[error("{key} is corrupt ({cause}); repair it or restore it from a backup")]
    Corrupt { key: Key, cause: String },
}
