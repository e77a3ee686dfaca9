use tortie_datastore::moving::{Note, Standing};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message gives the cause and the fix.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    State(#[from] tortie_attachments::Error),
    #[error(transparent)]
    Wiring(#[from] tortie_wiring::Error),
    #[error(transparent)]
    Store(#[from] tortie_datastore::Error),
    #[error(transparent)]
    Ipam(#[from] tortie_ipam::Error),
    #[error("the config names no datastore; set datastore_type")]
    NoDatastore,
    #[error(
        "the datastore is locked: ClusterInformation has datastoreReady false; let the migration finish, or unlock it"
    )]
    Locked,
    #[error("the datastore has moved to {}; name that one in the config", .0.peer)]
    Moved(Box<Note>),
    #[error("a call is working on the same container; try again")]
    Busy,
    #[error("{0}")]
    TryLater(String),
}

impl Error {
    pub fn unless_open(standing: &Standing) -> Result<()> {
        match standing.forwarding() {
            Some(note) => Err(Self::Moved(Box::new(note.clone()))),
            None if standing.is_locked => Err(Self::Locked),
            None => Ok(()),
        }
    }

    /// Whether the next request is likely to fail in the same way, and as slowly.
    pub fn is_outage(&self) -> bool {
        use tortie_datastore::Error::Unavailable;
        matches!(self, Self::Store(Unavailable(_)) | Self::Ipam(tortie_ipam::Error::Store(Unavailable(_))))
    }
}
