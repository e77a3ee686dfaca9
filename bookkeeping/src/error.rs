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
    #[error("a call is working on the same container; try again")]
    Busy,
    #[error("{0}")]
    TryLater(String),
}

impl Error {
    /// Whether the next request is likely to fail in the same way, and as slowly.
    pub fn is_outage(&self) -> bool {
        use tortie_datastore::Error::Unavailable;
        matches!(self, Self::Store(Unavailable(_)) | Self::Ipam(tortie_ipam::Error::Store(Unavailable(_))))
    }
}
