//! The datastore and the Kubernetes API, as one call sees them.

mod facts;

use std::time::Duration;

use tortie_attachments::Datastore;
use tortie_bookkeeping::Ledger;
use tortie_bookkeeping::objects::Namespace;
use tortie_datastore::etcd::EtcdBackend;
use tortie_datastore::kubernetes::{Api, ApiPath, KubernetesBackend};
use tortie_datastore::local::LocalBackend;
use tortie_datastore::moving::Note;
use tortie_datastore::{ApiGroup, EtcdSettings, Secret, Store};

pub use facts::{Facts, pod_cidr};

use crate::config::{Basics, Config, Policy, StoreKind, read_text_file};
use crate::error::{Error, Result};

pub struct Cluster {
    pub config: Config,
    pub ledger: Ledger,
    timeout: Duration,
}

impl Cluster {
    /// Dials nothing yet. `timeout` takes the place of the config's.
    pub fn connect(basics: &Basics, config: Config, timeout: Option<Duration>) -> Result<Self> {
        let datastore = &config.datastore;
        let timeout = timeout.unwrap_or(datastore.timeout);
        let api = datastore.api.as_ref().map(|settings| Api::new(settings, timeout));
        let store = match &datastore.kind {
            None => None,
            Some(StoreKind::Local) => {
                Some((Datastore::Local, Store::new(LocalBackend::new(&basics.state_dir.join("store"), timeout))))
            }
            Some(StoreKind::Etcd { settings, password_file }) => {
                let mut settings = settings.clone();
                if let Some(((_, password), path)) = settings.user.as_mut().zip(password_file.as_ref()) {
                    *password = Secret::new(read_text_file(path).map_err(Error::io("read etcd_password_file", path))?);
                }
                Some(etcd(&settings, timeout)?)
            }
            Some(StoreKind::Kubernetes) => {
                let group = datastore.api.as_ref().and_then(|settings| settings.api_group);
                api.clone().transpose()?.map(|api| kubernetes(api, group))
            }
        };
        let ledger = Ledger { datastore: store, api, lock_file: Some(config.lock_file.clone()) };
        Ok(Self { ledger, config, timeout })
    }

    /// Goes on in the datastore that the present one forwards to, under the name that the node has there.
    pub async fn follow(&mut self, note: Note) -> Result<()> {
        log::info!("the datastore has moved to {}; following it", note.peer);
        let api = self.ledger.api()?;
        self.ledger.datastore = match note.peer.etcd_settings(api).await? {
            Some(settings) => Some(etcd(&settings, self.timeout)?),
            None => api.map(|api| kubernetes(api.clone(), None)),
        };
        self.config.node.moves.push(note);
        Ok(())
    }

    pub fn store(&self) -> Result<&Store> {
        Ok(self.ledger.store()?)
    }

    /// Fails unless the API server answers, where pods cannot be added without it.
    pub async fn check_api(&self) -> Result<()> {
        if self.config.policy == Policy::Kubernetes {
            let api = self.ledger.api()?.ok_or_else(policy_needs_api)?;
            api.get::<Namespace>(&ApiPath::namespace("default")).await?;
        }
        Ok(())
    }
}

pub fn etcd_identity(settings: &EtcdSettings) -> Datastore {
    Datastore::etcd(settings.endpoints.iter().chain(&settings.discovery_srv))
}

fn etcd(settings: &EtcdSettings, timeout: Duration) -> Result<(Datastore, Store)> {
    Ok((etcd_identity(settings), Store::new(EtcdBackend::new(settings, timeout)?)))
}

fn kubernetes(api: Api, group: Option<ApiGroup>) -> (Datastore, Store) {
    (Datastore::kubernetes(api.server()), Store::new(KubernetesBackend::new(api, group)))
}

fn policy_needs_api() -> Error {
    Error::Config("policy.type k8s needs the API server; set kubernetes.kubeconfig".to_owned())
}
