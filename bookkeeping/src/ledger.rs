//! Where a network's addresses are booked and its endpoints published.

use std::path::PathBuf;

use tortie_attachments::{Datastore, Turn};
use tortie_datastore::kubernetes::Api;
use tortie_datastore::moving::Standing;
use tortie_datastore::{Error as StoreError, Store};

use crate::error::{Error, Result};

pub struct Ledger {
    /// Only a network that delegates its IPAM may have none.
    pub datastore: Option<(Datastore, Store)>,
    /// Beside another datastore, a kubeconfig that does not work must not stop a release.
    pub api: Option<Result<Api, StoreError>>,
    /// Where calls take turns at the node's blocks.
    pub lock_file: Option<PathBuf>,
}

impl Ledger {
    pub fn identity(&self) -> Option<&Datastore> {
        self.datastore.as_ref().map(|(identity, _)| identity)
    }

    pub fn store(&self) -> Result<&Store> {
        self.datastore.as_ref().map(|(_, store)| store).ok_or(Error::NoDatastore)
    }

    pub fn api(&self) -> Result<Option<&Api>, StoreError> {
        self.api.as_ref().map(|api| api.as_ref().map_err(StoreError::clone)).transpose()
    }

    pub fn is_kubernetes(&self) -> bool {
        matches!(self.identity(), Some(Datastore::Kubernetes(_)))
    }

    /// The store, if it is one that keeps endpoints and profiles.
    pub fn endpoint_store(&self) -> Option<&Store> {
        self.store().ok().filter(|_| !self.is_kubernetes())
    }

    /// Fails unless the datastore answers and is open to writers.
    pub async fn check_unlocked(&self) -> Result<()> {
        self.open_standing().await.map(drop)
    }

    /// The same, with what [`Self::confirm_writes`] needs. Absent where there is no datastore.
    pub async fn open_standing(&self) -> Result<Option<Standing>> {
        let Ok(store) = self.store() else { return Ok(None) };
        let standing = Standing::read(store).await?;
        Error::unless_open(&standing).map(|()| Some(standing))
    }

    /// Fails if a migration may have made its last copy without what has been written since `before` was read.
    /// It seldom needs a request.
    pub async fn confirm_writes(&self, before: &Standing) -> Result<()> {
        if before.is_still_open() { Ok(()) } else { self.check_unlocked().await }
    }

    /// For readers, who do not mind a lock.
    pub async fn check_not_moved(&self) -> Result<()> {
        self.check_unlocked().await.or_else(|error| if matches!(error, Error::Locked) { Ok(()) } else { Err(error) })
    }

    pub async fn take_turn(&self) -> Result<Option<Turn>> {
        let Some(path) = &self.lock_file else { return Ok(None) };
        Turn::take(path, async || self.check_unlocked().await).await.map(Some)
    }
}
