use std::io;
use std::path::Path;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// A file operation in `state_dir` that failed.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {source}; {}", fix(.source))]
pub struct Error {
    action: String,
    source: io::Error,
}

impl Error {
    /// For `map_err` on a file operation.
    pub fn io<'a>(verb: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> Self + 'a {
        move |source| Self { action: format!("{verb} {path:?}"), source }
    }
}

fn fix(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some space there",
        io::ErrorKind::ReadOnlyFilesystem => "make that file system writable, or use another path",
        io::ErrorKind::PermissionDenied => "run as root, or correct the permissions",
        _ => "check the path",
    }
}
