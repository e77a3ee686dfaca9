//! The two stores, each with the ClusterInformation that holds its lock and its note.

use tortie_connect::DatastoreType;
use tortie_datastore::etcd::EtcdBackend;
use tortie_datastore::kubernetes::{ApiPath, installed_group};
use tortie_datastore::model::ClusterInformation;
use tortie_datastore::moving::{Note, Place, Stage};
use tortie_datastore::{Error as StoreError, Key, Revision, Store, Write};

use super::Options;
use super::install::Installed;
use crate::cluster::{self, Cluster, Datastore, Install};
use crate::error::{Error, Result};

pub struct Side {
    pub datastore: Datastore,
    pub place: Place,
    /// False for a Kubernetes without the CRDs.
    pub is_served: bool,
    pub note: Option<Note>,
    pub information: ClusterInformation,
    revision: Option<Revision>,
}

impl Side {
    pub async fn kubernetes(cluster: &Cluster, flags: &cluster::Options) -> Result<Self> {
        let datastore = flags.store_of(DatastoreType::Kubernetes, Some(cluster.clone())).await?;
        Self::open(datastore, Place::Kubernetes, installed_group(&cluster.api).await?.is_some()).await
    }

    /// The one that the flags name, else the one of the last move, else the install's.
    pub async fn etcd(
        cluster: &Cluster,
        flags: &cluster::Options,
        options: &Options,
        install: Option<&Installed>,
        last: Option<&Place>,
    ) -> Result<Self> {
        let (mut connection, mut secret) = (flags.connection.clone(), install.and_then(Installed::etcd_secret));
        let mut named = install.map(Installed::etcd).unwrap_or_default();
        if let Some(Place::Etcd { endpoints, discovery_srv, secret: noted }) = last {
            named = (Some(endpoints.join(",")), discovery_srv.clone());
            secret = secret.or(noted.clone());
        }
        if connection.etcd_endpoints.is_none() && connection.etcd_discovery_srv.is_none() {
            (connection.etcd_endpoints, connection.etcd_discovery_srv) = named;
        }
        if connection.etcd_endpoints.is_none() && connection.etcd_discovery_srv.is_none() {
            return Err(Error::Input("nothing says where etcd is; pass --etcd-endpoints".to_owned()));
        }
        let mut settings = connection.etcd()?;
        let is_plain =
            settings.discovery_srv.is_none() && settings.endpoints.iter().all(|it| it.starts_with("http://"));
        let namespace = install.map(|it| it.namespace.as_str()).or(flags.namespace.as_deref());
        let secret = find_secret(cluster, options, namespace, secret).await?.filter(|_| !is_plain);
        if let Some((namespace, name)) = &secret {
            settings.add_secret(&cluster.api, namespace, name).await?;
        }
        let endpoints = settings.endpoints.iter().map(|url| without_credentials(url)).collect();
        let place = Place::Etcd { endpoints, discovery_srv: settings.discovery_srv.clone(), secret };
        let store = Store::new(EtcdBackend::new(&settings, flags.request_timeout)?);
        Self::open(Datastore::at(&place, store, Some(cluster.clone())), place, true).await
    }

    async fn open(datastore: Datastore, place: Place, is_served: bool) -> Result<Self> {
        let information = ClusterInformation::new("default", Default::default());
        let mut side = Self { datastore, place, is_served, note: None, information, revision: None };
        if is_served {
            side.read().await?;
        }
        Ok(side)
    }

    pub async fn read(&mut self) -> Result<()> {
        if let Some(stored) = self.datastore.store.get::<ClusterInformation>(&Key::ClusterInformation).await? {
            (self.note, self.revision) = (Note::of(&stored.value)?, Some(stored.revision));
            self.information = stored.value;
        }
        Ok(())
    }

    pub fn is_locked(&self) -> bool {
        self.information.spec.datastore_ready == Some(false)
    }

    pub fn stage(&self) -> Option<Stage> {
        self.note.as_ref().map(|note| note.stage)
    }

    /// Fails if anyone has written since we last did, or read. So of two runs at once, only the later can switch.
    pub async fn write(&mut self, note: Note, is_open: bool) -> Result<()> {
        let mut information = self.information.clone();
        information.spec.datastore_ready = Some(is_open);
        note.write_into(&mut information);
        let write = Write::replace(Key::ClusterInformation, &information, self.revision.clone());
        let mut revisions = self.datastore.store.commit(&[write]).await.map_err(|error| match error {
            StoreError::Conflict(_) => self.overtaken(),
            error => error.into(),
        })?;
        (self.information, self.note, self.revision) = (information, Some(note), revisions.pop());
        Ok(())
    }

    /// Fails unless it is still as we left it.
    pub async fn check_ours(&self) -> Result<()> {
        let now = self.datastore.store.entry(&Key::ClusterInformation).await?.map(|entry| entry.revision.version);
        if now.as_ref() == self.revision.as_ref().map(|it| &it.version) { Ok(()) } else { Err(self.overtaken()) }
    }

    fn overtaken(&self) -> Error {
        Error::Refused(format!(
            "something else has changed ClusterInformation in {}; unless that is another run of this command, run it again",
            self.place
        ))
    }
}

/// One that was asked for by name must exist.
async fn find_secret(
    cluster: &Cluster,
    options: &Options,
    namespace: Option<&str>,
    known: Option<(String, String)>,
) -> Result<Option<(String, String)>> {
    let named = |name: &str| (namespace.unwrap_or("kube-system").to_owned(), name.to_owned());
    let (namespace, name) =
        options.etcd_secret.as_deref().map(named).or(known).unwrap_or_else(|| named(Install::ETCD_SECRET));
    let path = ApiPath::new(["api", "v1", "namespaces", &namespace, "secrets", &name]);
    match cluster.api.get::<serde::de::IgnoredAny>(&path).await? {
        None if options.etcd_secret.is_some() => {
            Err(Error::Input(format!("there is no Secret {namespace}/{name}; create it, or correct --etcd-secret")))
        }
        found => Ok(found.map(|_| (namespace, name))),
    }
}

fn without_credentials(url: &str) -> String {
    let host_start = url.find("://").map_or(0, |scheme_end| scheme_end + 3);
    url.rfind('@').map_or(url.to_owned(), |at| format!("{}{}", &url[..host_start], &url[at + 1..]))
}
