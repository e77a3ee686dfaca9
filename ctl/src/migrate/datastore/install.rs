//! Tortie's install: the rights that its nodes need to follow a move, and its settings afterwards.

use std::collections::BTreeSet;
use std::fmt;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tortie_connect::DatastoreType;
use tortie_datastore::kubernetes::ApiPath;
use tortie_datastore::moving::Place;

use super::course::Kind;
use super::patches;
use crate::cluster::{Cluster, Install};
use crate::error::{Error, Result};
use crate::json::{is_ready, items};
use crate::output::{Progress, counted, notice};

const TEMPLATES: &str = "tortie-template";
const RBAC: [&str; 3] = ["apis", "rbac.authorization.k8s.io", "v1"];
/// Each service account, and the shipped ClusterRoles that it has.
const ACCOUNTS: [(&str, &[&str]); 2] = [("tortie", &["tortie", "tortie-agent"]), ("tortie-plugin", &["tortie-plugin"])];
const POLL: Duration = Duration::from_millis(500);

pub struct Installed {
    cluster: Cluster,
    install: Install,
    pub namespace: String,
    pub kind: Kind,
    daemon_set: Value,
    templates: Value,
}

impl fmt::Display for Installed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the DaemonSet {}/{}", self.namespace, Install::DAEMON_SET)
    }
}

impl Installed {
    pub async fn find(cluster: &Cluster) -> Result<Option<Self>> {
        let Some(install) = Install::find(cluster).await? else { return Ok(None) };
        let namespace = install.namespace.clone();
        let Some(daemon_set) = cluster.api.get(&daemon_set(&namespace)).await? else { return Ok(None) };
        let templates = cluster.api.get(&config_map(&namespace, TEMPLATES)).await?.unwrap_or_default();
        let kind = if install.datastore_type()? == DatastoreType::Etcd { Kind::Etcd } else { Kind::Kubernetes };
        Ok(Some(Self { cluster: cluster.clone(), install, namespace, kind, daemon_set, templates }))
    }

    /// Its endpoints and its SRV domain.
    pub fn etcd(&self) -> (Option<String>, Option<String>) {
        let setting = |name| self.install.setting(name).map(str::to_owned);
        (setting("ETCD_ENDPOINTS"), setting("ETCD_DISCOVERY_SRV"))
    }

    pub fn etcd_secret(&self) -> Option<(String, String)> {
        Some((self.namespace.clone(), patches::mounted_secret(&self.daemon_set)?.to_owned()))
    }

    pub fn check(&self, place: &Place) -> Result<()> {
        self.templates_for(place).map(drop)
    }

    fn templates_for(&self, place: &Place) -> Result<Value> {
        let edit = |(name, text): (&String, &Value)| Some((name.clone(), patches::template(text.as_str()?, place)?));
        let edited =
            self.templates["data"].as_object().and_then(|data| data.iter().map(edit).collect::<Option<Value>>());
        edited.map(|data| json!({"data": data})).ok_or_else(|| {
            Error::Refused(format!(
                "the ConfigMap {}/{TEMPLATES} does not take its datastore_type from __DATASTORE_TYPE__; put that back",
                self.namespace
            ))
        })
    }

    /// In roles of their own, so that applying the old manifest again cannot take them away.
    pub async fn grant(&self, place: &Place) -> Result<()> {
        match place {
            Place::Kubernetes => {
                for (account, roles) in ACCOUNTS {
                    let rules = patches::datastore_rules(roles).into();
                    self.bind(None, &format!("{account}-datastore"), rules, &[account]).await?;
                }
                Ok(())
            }
            Place::Etcd { secret: Some((namespace, name)), .. } => {
                let rules =
                    json!([{"apiGroups": [""], "resources": ["secrets"], "resourceNames": [name], "verbs": ["get"]}]);
                self.bind(Some(namespace), "tortie-etcd-secret", rules, &ACCOUNTS.map(|(account, _)| account)).await
            }
            Place::Etcd { .. } => Ok(()),
        }
    }

    /// The plugin's ClusterRole owns them, so they go when the install does.
    async fn bind(&self, namespace: Option<&str>, name: &str, rules: Value, accounts: &[&str]) -> Result<()> {
        let api = &self.cluster.api;
        let owner: Option<Value> =
            api.get(&ApiPath::new(RBAC.into_iter().chain(["clusterroles", "tortie-plugin"]))).await?;
        let reference = |owner: Value| json!({"apiVersion": owner["apiVersion"], "kind": "ClusterRole", "name": "tortie-plugin", "uid": owner["metadata"]["uid"]});
        let owners: Value = owner.map(reference).into_iter().collect();
        let metadata = json!({"name": name, "labels": {"app.kubernetes.io/name": "tortie"}, "ownerReferences": owners});
        let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
        let subject = |account: &&str| json!({"kind": "ServiceAccount", "name": account, "namespace": self.namespace});
        let subjects: Value = accounts.iter().map(subject).collect();
        let binding = json!({"metadata": metadata, "roleRef": {"apiGroup": RBAC[1], "kind": kind, "name": name}, "subjects": subjects});
        for (plural, object) in [("s", json!({"metadata": metadata, "rules": rules})), ("bindings", binding)] {
            let plural = format!("{}{plural}", kind.to_lowercase());
            let collection =
                || RBAC.into_iter().chain(namespace.into_iter().flat_map(|it| ["namespaces", it])).chain([&*plural]);
            if api.create::<Value>(&ApiPath::new(collection()), &object).await?.is_none() {
                api.patch(&ApiPath::new(collection().chain([name])), &object).await?;
            }
        }
        Ok(())
    }

    /// Old pods' sidecars follow the template, so etcd's keys are in it for as long as any pod is set to etcd.
    pub async fn point_at(&self, place: &Place, patience: Duration) -> Result<()> {
        let (api, namespace) = (&self.cluster.api, &self.namespace);
        let (templates, edited) = (config_map(namespace, TEMPLATES), self.templates_for(place)?);
        if *place != Place::Kubernetes {
            api.patch(&templates, &edited).await?;
        }
        api.patch(&config_map(namespace, Install::CONFIG_MAP), &patches::settings(place)).await?;
        let secret = patches::mounted_secret(&self.daemon_set).unwrap_or(Install::ETCD_SECRET);
        api.patch_strategic(&daemon_set(namespace), &patches::daemon_set(&self.daemon_set, place, secret)).await?;
        notice(format_args!("pointed {self} at {place}"));
        self.wait_for_rollout(patience).await?;
        api.patch(&templates, &edited).await?;
        notice("every node runs with the new settings");
        Ok(())
    }

    async fn wait_for_rollout(&self, patience: Duration) -> Result<()> {
        let count = |set: &Value, name: &str| set["status"][name].as_u64().unwrap_or(0) as usize;
        let progress = Progress::start("rolling", Some(count(&self.daemon_set, "desiredNumberScheduled")));
        let (mut most, mut deadline) = (0, Instant::now() + patience);
        loop {
            let set: Value = self.cluster.api.get(&daemon_set(&self.namespace)).await?.unwrap_or_default();
            let [wanted, updated, ready] =
                ["desiredNumberScheduled", "updatedNumberScheduled", "numberReady"].map(|name| count(&set, name));
            let is_current = set["status"]["observedGeneration"] == set["metadata"]["generation"];
            if is_current && updated >= wanted && ready >= wanted {
                return Ok(());
            }
            if is_current && updated > most {
                progress.advance(updated - most);
                (most, deadline) = (updated, Instant::now() + patience);
            }
            if Instant::now() >= deadline {
                return Err(self.unfinished(&set).await?);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn unfinished(&self, set: &Value) -> Result<Error> {
        let generation = &set["metadata"]["annotations"]["deprecated.daemonset.template.generation"];
        let is_behind =
            |pod: &Value| !is_ready(pod) || pod["metadata"]["labels"]["pod-template-generation"] != *generation;
        let nodes = self.nodes_of_pods(is_behind).await?;
        let some: Vec<_> = nodes.iter().take(10).collect();
        Ok(Error::Refused(format!(
            "the addresses have moved, but {self} has no ready pod with the new settings on {} ({some:?}). Keep the old \
             store up for them to follow, mend or delete them, and run this again",
            counted(nodes.len(), "node")
        )))
    }

    pub async fn ready_agents(&self) -> Result<BTreeSet<String>> {
        self.nodes_of_pods(|pod| is_ready(pod) && items(&pod["spec"]["containers"]).any(|it| it["name"] == "agent"))
            .await
    }

    async fn nodes_of_pods(&self, keep: impl Fn(&Value) -> bool) -> Result<BTreeSet<String>> {
        let pods = ApiPath::new(["api", "v1", "namespaces", &self.namespace, "pods"]);
        let pods = self.cluster.list(pods.with_query("labelSelector", Install::SELECTOR), keep).await?;
        Ok(pods.iter().filter_map(|pod| Some(pod["spec"]["nodeName"].as_str()?.to_owned())).collect())
    }
}

fn daemon_set(namespace: &str) -> ApiPath {
    ApiPath::new(["apis", "apps", "v1", "namespaces", namespace, "daemonsets", Install::DAEMON_SET])
}

fn config_map(namespace: &str, name: &str) -> ApiPath {
    ApiPath::new(["api", "v1", "namespaces", namespace, "configmaps", name])
}
