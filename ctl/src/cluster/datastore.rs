//! Finds the datastore: the one that is named, else the one that the cluster's install uses. It never guesses.

use std::fmt;
use std::time::Duration;

use tokio::time::timeout;
use tortie_connect::DatastoreType;
use tortie_datastore::etcd::EtcdBackend;
use tortie_datastore::kubernetes::KubernetesBackend;
use tortie_datastore::local::LocalBackend;
use tortie_datastore::moving::{Place, Standing};
use tortie_datastore::{EtcdSettings, Store};

use super::{Cluster, Install, Options};
use crate::error::{Error, Result};
use crate::output::notice;

const FORWARDING_PATIENCE: Duration = Duration::from_secs(2);
const NAME_IT: &str = "name the datastore with --datastore-type (kubernetes, etcdv3 or local) or --etcd-endpoints";

/// Its `Display` says which one it is.
#[derive(Clone)]
pub struct Datastore {
    pub store: Store,
    pub kind: DatastoreType,
    /// Where the pods and nodes are, if a cluster was found.
    pub cluster: Option<Cluster>,
    place: String,
}

impl fmt::Display for Datastore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.place)
    }
}

impl Datastore {
    /// The cluster whose pods it serves. A local store has only its own node's.
    pub fn pods_cluster(&self) -> Option<&Cluster> {
        self.cluster.as_ref().filter(|_| self.kind != DatastoreType::Local)
    }

    pub async fn refuse_if_locked(&self) -> Result<()> {
        if tortie_ipam::is_locked(&self.store).await? {
            let advice = "finish the migration, or use the datastore that it has moved to";
            return Err(Error::Refused(format!("{self} is locked (datastoreReady is false); {advice}")));
        }
        Ok(())
    }
}

impl Datastore {
    pub fn at(place: &Place, store: Store, cluster: Option<Cluster>) -> Self {
        let kind = if *place == Place::Kubernetes { DatastoreType::Kubernetes } else { DatastoreType::Etcd };
        Self { store, kind, cluster, place: place.to_string() }
    }
}

impl Options {
    /// A misspelt folder must not pass for an empty store.
    pub async fn store(&self) -> Result<Datastore> {
        let datastore = self.store_or_new().await?;
        if datastore.kind == DatastoreType::Local && !self.state_dir().join("store").exists() {
            return Err(Error::Input(format!("there is no local store in {:?}; check --state-dir", self.state_dir())));
        }
        Ok(datastore)
    }

    /// For a command that may be the first to write to a local store.
    pub async fn store_or_new(&self) -> Result<Datastore> {
        let cluster = self.connect_if_any()?;
        let has_local_store = |folder: &std::path::PathBuf| cluster.is_none() || folder.join("store").exists();
        let kind = if self.connection.datastore_type.is_some() || self.names_etcd() {
            self.connection.datastore()
        } else if self.state_dir.as_ref().is_some_and(has_local_store) {
            DatastoreType::Local
        } else {
            find_install(cluster.as_ref()).await?.datastore_type()?
        };
        self.follow_move(self.store_of(kind, cluster).await?).await
    }

    /// As the nodes do. A store that does not answer is for the command to report, and one that has moved is locked.
    async fn follow_move(&self, named: Datastore) -> Result<Datastore> {
        let read = timeout(FORWARDING_PATIENCE, Standing::read(&named.store)).await.ok().and_then(Result::ok);
        let Some(note) = read.as_ref().and_then(Standing::forwarding) else { return Ok(named) };
        notice(format_args!("{named} forwards to {}, so that is used", note.peer));
        match note.peer.etcd_settings(named.cluster.as_ref().map(|cluster| &cluster.api)).await? {
            Some(settings) => {
                let store = Store::new(EtcdBackend::new(&settings, self.request_timeout)?);
                Ok(Datastore::at(&note.peer, store, named.cluster))
            }
            None => self.store_of(DatastoreType::Kubernetes, named.cluster).await,
        }
    }

    /// A datastore of this kind, whichever is in use.
    pub async fn store_of(&self, kind: DatastoreType, cluster: Option<Cluster>) -> Result<Datastore> {
        let (store, place) = match kind {
            DatastoreType::Etcd => {
                let settings = self.etcd_settings(cluster.as_ref()).await?;
                let servers = settings.endpoints.iter().chain(&settings.discovery_srv);
                let servers: Vec<_> = servers.filter_map(|url| url.rsplit('@').next()).collect();
                (
                    Store::new(EtcdBackend::new(&settings, self.request_timeout)?),
                    format!("etcd at {}", servers.join(",")),
                )
            }
            DatastoreType::Local => {
                let folder = self.state_dir().join("store");
                (Store::new(LocalBackend::new(&folder, self.request_timeout)), format!("the local store {folder:?}"))
            }
            _ => {
                let api = cluster.clone().map_or_else(|| self.connect(), Ok)?.api;
                let place = format!("the Kubernetes API at {}", api.server());
                (Store::new(KubernetesBackend::new(api, None)), place)
            }
        };
        Ok(Datastore { store, kind, cluster, place })
    }

    /// The install's credentials go only to the install's own servers.
    pub async fn etcd_settings(&self, cluster: Option<&Cluster>) -> Result<EtcdSettings> {
        let Some(cluster) = cluster.filter(|_| !self.names_etcd()) else { return Ok(self.connection.etcd()?) };
        let install = find_install(Some(cluster)).await?;
        let mut connection = self.connection.clone();
        connection.etcd_endpoints = install.setting("ETCD_ENDPOINTS").map(str::to_owned);
        connection.etcd_discovery_srv = install.setting("ETCD_DISCOVERY_SRV").map(str::to_owned);
        let mut settings = connection.etcd()?;
        let is_plain =
            settings.discovery_srv.is_none() && settings.endpoints.iter().all(|url| url.starts_with("http://"));
        if !is_plain && (settings.ca_file.is_none() || settings.cert_file.is_none()) {
            install.add_etcd_secret(cluster, &mut settings).await?;
        }
        Ok(settings)
    }

    fn names_etcd(&self) -> bool {
        self.connection.etcd_endpoints.is_some() || self.connection.etcd_discovery_srv.is_some()
    }
}

async fn find_install(cluster: Option<&Cluster>) -> Result<Install> {
    let cluster =
        cluster.ok_or_else(|| Error::Access(format!("no cluster was found; set KUBECONFIG, or {NAME_IT}")))?;
    match Install::find(cluster).await {
        Ok(Some(install)) => Ok(install),
        Ok(None) => Err(Error::Access(format!(
            "the cluster at {} has no ConfigMap {} to say where addresses are booked; {NAME_IT}",
            cluster.api.server(),
            Install::CONFIG_MAP
        ))),
        Err(Error::Cluster(tortie_datastore::Error::Denied(why))) => Err(Error::Access(format!("{why}, or {NAME_IT}"))),
        Err(error) => Err(error),
    }
}
