//! What the cluster's own install says about its datastore.

use std::collections::BTreeMap;

use clap::ValueEnum;
use serde::Deserialize;
use serde_json::Value;
use tortie_connect::DatastoreType;
use tortie_datastore::EtcdSettings;
use tortie_datastore::kubernetes::ApiPath;

use super::Cluster;
use crate::error::{Error, Result};

const USUAL_NAMESPACE: &str = "kube-system";

/// The ConfigMap that the installer and the agent take their variables from.
#[derive(Clone, Debug)]
pub struct Install {
    pub namespace: String,
    pub settings: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Data {
    metadata: Metadata,
    data: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct Metadata {
    namespace: String,
}

#[derive(Deserialize)]
struct List {
    items: Vec<Data>,
}

impl Install {
    pub const CONFIG_MAP: &str = "tortie-settings";
    pub const DAEMON_SET: &str = "tortie";
    pub const ETCD_SECRET: &str = "tortie-etcd-tls";
    /// In the chart's config, as in Calico's manifests.
    pub const NETWORK: &str = "k8s-pod-network";
    /// Selects all that an install creates.
    pub const SELECTOR: &str = "app.kubernetes.io/name=tortie";

    /// Looks in the namespace in use, then in `kube-system`, and only then, which takes more rights, everywhere.
    pub async fn find(cluster: &Cluster) -> Result<Option<Self>> {
        let from = |map: Data| Self { namespace: map.metadata.namespace, settings: map.data.unwrap_or_default() };
        for namespace in [cluster.namespace.as_str(), USUAL_NAMESPACE] {
            let path = ApiPath::new(["api", "v1", "namespaces", namespace, "configmaps", Self::CONFIG_MAP]);
            match cluster.api.get(&path).await {
                Ok(Some(map)) => return Ok(Some(from(map))),
                Ok(None) | Err(tortie_datastore::Error::Denied(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let named = format!("metadata.name={}", Self::CONFIG_MAP);
        let everywhere = ApiPath::new(["api", "v1", "configmaps"]).with_query("fieldSelector", &named);
        let mut found = cluster.api.get::<List>(&everywhere).await?.map(|list| list.items).unwrap_or_default();
        if found.len() > 1 {
            let namespaces: Vec<_> = found.iter().map(|map| &map.metadata.namespace).collect();
            return Err(Error::Input(format!("Tortie is installed in each of {namespaces:?}; choose one with -n")));
        }
        Ok(found.pop().map(from))
    }

    /// A variable, unless it is blank.
    pub fn setting(&self, name: &str) -> Option<&str> {
        self.settings.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub fn datastore_type(&self) -> Result<DatastoreType> {
        let named = self.setting("DATASTORE_TYPE").unwrap_or_default();
        DatastoreType::from_str(named, true).ok().filter(|kind| *kind != DatastoreType::Local).ok_or_else(|| {
            Error::Access(format!(
                "the ConfigMap {}/{} has DATASTORE_TYPE {named:?}; correct it, or pass --datastore-type",
                self.namespace,
                Self::CONFIG_MAP
            ))
        })
    }

    /// Fills in the TLS files that `settings` lacks from the Secret that the DaemonSet mounts.
    pub async fn add_etcd_secret(&self, cluster: &Cluster, settings: &mut EtcdSettings) -> Result<()> {
        let namespace = self.namespace.as_str();
        let path = ApiPath::new(["apis", "apps", "v1", "namespaces", namespace, "daemonsets", Self::DAEMON_SET]);
        let daemon_set: Value = cluster.api.get(&path).await?.unwrap_or_default();
        let mut volumes = daemon_set["spec"]["template"]["spec"]["volumes"].as_array().into_iter().flatten();
        let mounted = volumes.find(|volume| volume["name"] == "etcd-tls");
        let name = mounted.and_then(|volume| volume["secret"]["secretName"].as_str()).unwrap_or(Self::ETCD_SECRET);
        Ok(settings.add_secret(&cluster.api, namespace, name).await?)
    }
}
