use std::fmt::Display;
use std::io;

/// Why a step of the agent failed. Each message names the cause and the fix.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] tortie_datastore::Error),
    #[error(transparent)]
    Ipam(#[from] tortie_ipam::Error),
    #[error(transparent)]
    State(#[from] tortie_attachments::Error),
    #[error(transparent)]
    Bookkeeping(#[from] tortie_bookkeeping::Error),
    #[error(transparent)]
    Nftables(#[from] tortie_nftables::Error),
    /// The settings or the host cannot work as they are.
    #[error("{0}")]
    Refused(String),
    #[error("cannot {step}: {source}{}", hint(.source))]
    Io { step: String, source: io::Error },
}

impl Error {
    /// For `map_err`. `step` follows the word "cannot".
    pub fn io(step: impl Display) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { step: step.to_string(), source }
    }

    pub fn errno(&self) -> Option<i32> {
        if let Self::Io { source, .. } = self { source.raw_os_error() } else { None }
    }
}

fn hint(error: &io::Error) -> &'static str {
    match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => "; run the agent as root, with CAP_NET_ADMIN",
        Some(libc::EROFS) => "; mount it writable",
        _ => "",
    }
}
