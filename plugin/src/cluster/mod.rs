//! The datastore and the Kubernetes API, as one call sees them.

mod endpoint;
mod facts;
mod objects;
mod publish;

use std::time::Duration;

use tortie_attachments::Turn;
use tortie_datastore::etcd::EtcdBackend;
use tortie_datastore::kubernetes::{Api, ApiPath, KubernetesBackend};
use tortie_datastore::local::LocalBackend;
use tortie_datastore::{Error as StoreError, Secret, Store};

pub use endpoint::Publication;
pub use facts::Facts;
pub use objects::PodList;
pub use publish::Published;

use crate::config::{Basics, Config, Policy, StoreKind, read_text_file};
use crate::error::{Error, Result};

pub struct Cluster {
    pub config: Config,
    store: Option<Store>,
    /// Beside another datastore, a kubeconfig that does not work must not stop a release.
    api: Option<Result<Api, StoreError>>,
}

impl Cluster {
    /// Dials nothing yet. `timeout` takes the place of the config's.
    pub fn connect(basics: &Basics, config: Config, timeout: Option<Duration>) -> Result<Self> {
        let datastore = &config.datastore;
        let timeout = timeout.unwrap_or(datastore.timeout);
        let api = datastore.api.as_ref().map(|settings| Api::new(settings, timeout));
        let store = match &datastore.kind {
            None => None,
            Some(StoreKind::Local) => Some(Store::new(LocalBackend::new(&basics.state_dir.join("store"), timeout))),
            Some(StoreKind::Etcd { settings, password_file }) => {
                let mut settings = settings.clone();
                if let Some(((_, password), path)) = settings.user.as_mut().zip(password_file.as_ref()) {
                    *password = Secret::new(read_text_file(path).map_err(Error::io("read etcd_password_file", path))?);
                }
                Some(Store::new(EtcdBackend::new(&settings, timeout)?))
            }
            Some(StoreKind::Kubernetes) => {
                let group = datastore.api.as_ref().and_then(|settings| settings.api_group);
                api.clone().transpose()?.map(|api| Store::new(KubernetesBackend::new(api, group)))
            }
        };
        Ok(Self { config, store, api })
    }

    pub fn store(&self) -> Result<&Store> {
        let missing = || Error::Config("the config names no datastore; set datastore_type".to_owned());
        self.store.as_ref().ok_or_else(missing)
    }

    pub fn api(&self) -> Result<Option<&Api>, StoreError> {
        self.api.as_ref().map(|api| api.as_ref().map_err(StoreError::clone)).transpose()
    }

    fn is_kubernetes(&self) -> bool {
        self.config.datastore.kind == Some(StoreKind::Kubernetes)
    }

    /// The store, if it is one that keeps endpoints and profiles.
    fn endpoint_store(&self) -> Option<&Store> {
        self.store.as_ref().filter(|_| !self.is_kubernetes())
    }

    /// Fails unless the datastore answers and is open to writers.
    pub async fn check_unlocked(&self) -> Result<()> {
        match &self.store {
            Some(store) if tortie_ipam::is_locked(store).await? => Err(locked()),
            _ => Ok(()),
        }
    }

    /// Fails unless the API server answers, where pods cannot be added without it.
    pub async fn check_api(&self) -> Result<()> {
        if self.config.policy == Policy::Kubernetes {
            let api = self.api()?.ok_or_else(policy_needs_api)?;
            api.get::<objects::Namespace>(&ApiPath::namespace("default")).await?;
        }
        Ok(())
    }

    pub async fn take_turn(&self) -> Result<Turn> {
        Turn::take(&self.config.lock_file, async || self.check_unlocked().await).await
    }
}

fn policy_needs_api() -> Error {
    Error::Config("policy.type k8s needs the API server; set kubernetes.kubeconfig".to_owned())
}

fn locked() -> Error {
    Error::TryLater(
        "the datastore is locked: ClusterInformation has datastoreReady false; let the migration finish, or unlock it"
            .to_owned(),
    )
}
