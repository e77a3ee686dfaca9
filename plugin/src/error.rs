//! Every way that a call can fail, and the CNI code of each.

use std::io;
use std::path::Path;

use tortie_bookkeeping::Error as BookkeepingError;
use tortie_datastore::Error as StoreError;
use tortie_datastore::moving::Note;
use tortie_ipam::Error as IpamError;
use tortie_wiring::Error as WiringError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message gives the cause and the fix.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Version(String),
    #[error("{0}")]
    Unsupported(String),
    #[error("{0}")]
    UnknownContainer(String),
    #[error("{0}")]
    Environment(String),
    #[error(transparent)]
    Io(#[from] tortie_attachments::Error),
    #[error("{0}")]
    Decode(String),
    #[error("{0}")]
    Config(String),
    #[error("{0}")]
    TryLater(String),
    #[error("{}", BookkeepingError::Locked)]
    Locked,
    #[error("{}", BookkeepingError::Moved(.0.clone()))]
    Moved(Box<Note>),
    #[error("a migration locked the datastore during the call; try again")]
    Overtaken,
    #[error("an ADD could not succeed: {0}")]
    NotReady(Box<Error>),
    #[error("{0}")]
    AlreadyAttached(String),
    #[error(transparent)]
    Wiring(#[from] WiringError),
    #[error("{0}; delete the pod so that it is networked afresh")]
    Broken(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Ipam(#[from] IpamError),
    #[error("IPAM plugin {plugin:?} {problem}")]
    DelegateUnusable { plugin: String, problem: String },
    #[error("IPAM plugin {plugin:?} failed: {message}")]
    DelegateFailed { plugin: String, code: u32, message: String },
}

const IO_FAILURE: u32 = 5;
const INVALID_CONFIG: u32 = 7;
const TRY_AGAIN_LATER: u32 = 11;
const DATASTORE_REFUSED: u32 = 104;

impl Error {
    /// For `map_err` on a file operation.
    pub fn io<'a>(verb: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> Self + 'a {
        move |source| tortie_attachments::Error::io(verb, path)(source).into()
    }

    pub fn code(&self) -> u32 {
        match self {
            Self::Version(_) => 1,
            Self::Unsupported(_) => 2,
            Self::UnknownContainer(_) | Self::Wiring(WiringError::MissingSandbox(_)) => 3,
            Self::Environment(_) | Self::Wiring(WiringError::UnusableSandbox(_)) => 4,
            Self::Io(_) => IO_FAILURE,
            Self::Decode(_) => 6,
            Self::Config(_) => INVALID_CONFIG,
            Self::TryLater(_) | Self::Locked | Self::Moved(_) | Self::Overtaken => TRY_AGAIN_LATER,
            Self::NotReady(cause) if cause.code() == 51 => 51,
            Self::NotReady(_) => 50,
            Self::AlreadyAttached(_) => 100,
            Self::Wiring(WiringError::Kernel { .. }) => 102,
            Self::Broken(_) => 103,
            Self::Store(error) => store_code(error),
            Self::Ipam(error) => ipam_code(error),
            Self::DelegateUnusable { .. } => 105,
            Self::DelegateFailed { code, .. } => *code,
        }
    }
}

impl From<BookkeepingError> for Error {
    fn from(error: BookkeepingError) -> Self {
        match error {
            BookkeepingError::State(error) => error.into(),
            BookkeepingError::Wiring(error) => error.into(),
            BookkeepingError::Store(error) => error.into(),
            BookkeepingError::Ipam(error) => error.into(),
            BookkeepingError::NoDatastore => Self::Config(error.to_string()),
            BookkeepingError::Locked => Self::Locked,
            BookkeepingError::Moved(note) => Self::Moved(note),
            BookkeepingError::Busy | BookkeepingError::TryLater(_) => Self::TryLater(error.to_string()),
        }
    }
}

fn store_code(error: &StoreError) -> u32 {
    match error {
        StoreError::Conflict(_) | StoreError::Unavailable(_) => TRY_AGAIN_LATER,
        StoreError::Misconfigured(_) => INVALID_CONFIG,
        StoreError::Io(_) => IO_FAILURE,
        _ => DATASTORE_REFUSED,
    }
}

fn ipam_code(error: &IpamError) -> u32 {
    match error {
        IpamError::Store(error) => store_code(error),
        IpamError::Taken { .. } => 101,
        IpamError::Host(_) => IO_FAILURE,
        IpamError::UnusablePool { .. } | IpamError::PoolOverlap { .. } | IpamError::Unassignable { .. } => {
            INVALID_CONFIG
        }
        _ => TRY_AGAIN_LATER,
    }
}
