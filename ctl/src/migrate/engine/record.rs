//! What a rollback must know and the nodes do not say, in a ConfigMap beside Tortie's DaemonSet.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tortie_datastore::kubernetes::ApiPath;

use super::DaemonSet;
use crate::cluster::Cluster;
use crate::error::{Error, Result};

const NAME: &str = "tortie-node-migration";
const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    version: u32,
    source: String,
    /// The other network's, as `namespace/name`.
    pub daemon_set: Option<String>,
    /// That DaemonSet's own.
    pub update_strategy: Option<Value>,
    /// The newest run. An older one that is still alive stops at its next step.
    run: String,
}

impl Record {
    pub async fn load(cluster: &Cluster, namespace: &str, source: &str) -> Result<Option<Self>> {
        let Some(map) = cluster.api.get::<Value>(&path(namespace, Some(NAME))).await? else { return Ok(None) };
        let refuse = |problem: String| Err(Error::Refused(format!("the ConfigMap {namespace}/{NAME} {problem}")));
        match serde_json::from_str::<Self>(map["data"]["record"].as_str().unwrap_or_default()) {
            Err(error) => refuse(format!("is damaged ({error}); restore it, or delete it to start afresh")),
            Ok(record) if record.version > VERSION => refuse("was written by a newer tortiectl; use that".to_owned()),
            Ok(Self { source: other, .. }) if other != source => {
                refuse(format!("records a migration from {other}; run from-{other}, or delete it if that is over"))
            }
            Ok(record) => Ok(Some(record)),
        }
    }

    pub fn taken_over(self, source: &str, previous: Option<&DaemonSet>) -> Self {
        Self {
            version: VERSION,
            source: source.to_owned(),
            daemon_set: self.daemon_set.or(previous.map(ToString::to_string)),
            update_strategy: self.update_strategy.or(previous.map(|set| set.0["spec"]["updateStrategy"].clone())),
            run: format!("{} {}", jiff::Timestamp::now(), std::process::id()),
        }
    }

    pub async fn save(&self, cluster: &Cluster, namespace: &str) -> Result<()> {
        let map = json!({"metadata": {"name": NAME}, "data": {"record": json!(self).to_string()}});
        if cluster.api.create::<Value>(&path(namespace, None), &map).await?.is_none() {
            cluster.api.patch(&path(namespace, Some(NAME)), &map).await?;
        }
        Ok(())
    }

    pub async fn check_still_ours(&self, cluster: &Cluster, namespace: &str) -> Result<()> {
        match Self::load(cluster, namespace, &self.source).await? {
            Some(stored) if stored.run == self.run => Ok(()),
            _ => Err(Error::Refused("a later run has taken this migration over, so this one stops".to_owned())),
        }
    }

    pub async fn delete(cluster: &Cluster, namespace: &str) -> Result<()> {
        Ok(cluster.api.delete(&path(namespace, Some(NAME))).await?)
    }
}

fn path(namespace: &str, name: Option<&str>) -> ApiPath {
    ApiPath::new(["api", "v1", "namespaces", namespace, "configmaps"].into_iter().chain(name))
}
