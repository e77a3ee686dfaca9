//! Reads flannel's config and leases: from the Kubernetes API, or from etcd.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;
use tortie_datastore::etcd::{EtcdBackend, ForeignKey};
use tortie_datastore::kubernetes::ApiPath;
use tortie_datastore::{Error as StoreError, EtcdSettings};

use super::config::Config;
use super::lease::{self, Lease};
use crate::cluster::Cluster;
use crate::error::{Error, Result};
use crate::migrate::engine::DaemonSet;

#[derive(clap::Args)]
#[group(id = "flannel-etcd")]
#[command(next_help_heading = "flannel's own etcd, if it does not use the Kubernetes API")]
pub struct Options {
    /// As flanneld's --etcd-endpoints
    #[arg(long, value_name = "URLS", value_delimiter = ',')]
    flannel_etcd_endpoints: Vec<String>,
    /// As its --etcd-prefix
    #[arg(long, value_name = "PREFIX", default_value = "/coreos.com/network", requires = "flannel_etcd_endpoints")]
    flannel_etcd_prefix: String,
    /// As its --etcd-cafile
    #[arg(long, value_name = "FILE", requires = "flannel_etcd_endpoints")]
    flannel_etcd_cafile: Option<PathBuf>,
    /// As its --etcd-certfile
    #[arg(long, value_name = "FILE", requires = "flannel_etcd_endpoints")]
    flannel_etcd_certfile: Option<PathBuf>,
    /// As its --etcd-keyfile
    #[arg(long, value_name = "FILE", requires = "flannel_etcd_endpoints")]
    flannel_etcd_keyfile: Option<PathBuf>,
}

pub enum Registry {
    Kubernetes,
    Etcd { etcd: Box<EtcdBackend>, prefix: String },
}

/// A Node, and what flannel has given it.
pub struct Member {
    pub lease: Lease,
    pub internal_ips: Vec<IpAddr>,
    key: Option<ForeignKey>,
}

#[derive(Default)]
pub struct Members {
    pub by_node: BTreeMap<String, Member>,
    /// The keys that are no Node's, or cannot be read.
    pub strays: Vec<String>,
}

impl Registry {
    pub fn new(options: &Options, timeout: Duration) -> Result<Self> {
        if options.flannel_etcd_endpoints.is_empty() {
            return Ok(Self::Kubernetes);
        }
        let mut settings = EtcdSettings::default();
        settings.endpoints.clone_from(&options.flannel_etcd_endpoints);
        settings.ca_file.clone_from(&options.flannel_etcd_cafile);
        settings.cert_file.clone_from(&options.flannel_etcd_certfile);
        settings.key_file.clone_from(&options.flannel_etcd_keyfile);
        let prefix = options.flannel_etcd_prefix.trim_end_matches('/').to_owned();
        Ok(Self::Etcd { etcd: Box::new(EtcdBackend::new(&settings, timeout)?), prefix })
    }

    pub async fn config(&self, cluster: &Cluster, daemon_set: Option<&DaemonSet>) -> Result<Config> {
        let (place, text) = match self {
            Self::Kubernetes => in_config_map(cluster, daemon_set).await?,
            Self::Etcd { etcd, prefix } => {
                let path = format!("{prefix}/config");
                let key = etcd.foreign_keys(&path).await?.into_iter().find(|key| key.path == path);
                let fix = "check --flannel-etcd-prefix. flannel before 0.18 uses etcd's v2 API: upgrade it first";
                let key = key.ok_or_else(|| Error::Input(format!("etcd has no key {path}; {fix}")))?;
                (path, key.value)
            }
        };
        Config::parse(&text).map_err(|problem| Error::Refused(format!("flannel's config in {place} {problem}")))
    }

    /// Of every node, or of the one that is named.
    pub async fn members(&self, cluster: &Cluster, only: Option<&str>) -> Result<Members> {
        let all = ApiPath::new(["api", "v1", "nodes"]);
        let path = only.iter().fold(all, |all, name| all.with_query("fieldSelector", &format!("metadata.name={name}")));
        let (mut members, mut node_at) = (Members::default(), BTreeMap::new());
        for node in cluster.list::<Value>(path, |_| true).await? {
            let name = node["metadata"]["name"].as_str().unwrap_or_default().to_owned();
            node_at.extend(
                ["InternalIP", "ExternalIP"]
                    .iter()
                    .flat_map(|it| addresses(&node, it))
                    .zip(std::iter::repeat(name.clone())),
            );
            let lease = if matches!(self, Self::Kubernetes) { lease::in_annotations(&node) } else { Vec::new() };
            members.by_node.insert(name, Member { lease, internal_ips: addresses(&node, "InternalIP"), key: None });
        }
        let Self::Etcd { etcd, prefix } = self else { return Ok(members) };
        let folder = format!("{prefix}/subnets/");
        for key in etcd.foreign_keys(&folder).await? {
            let lease = lease::in_key(key.path.trim_start_matches(&folder), &key.value).unwrap_or_default();
            let member = lease.first().and_then(|share| members.by_node.get_mut(node_at.get(&share.public_ip)?));
            match member.filter(|member| member.key.is_none()) {
                Some(member) => (member.lease, member.key) = (lease, Some(key)),
                None => members.strays.push(key.path),
            }
        }
        Ok(members)
    }

    /// With no flanneld to renew it, the key would go within a day, and with it flannel's routes to the node.
    pub async fn make_lasting(&self, member: &Member) -> Result<()> {
        match (self, &member.key) {
            (Self::Etcd { etcd, .. }, Some(key)) if key.is_leased && !etcd.make_lasting(key).await? => {
                Err(StoreError::Unavailable(format!("{} has just changed; run this again", key.path)).into())
            }
            _ => Ok(()),
        }
    }
}

fn addresses(node: &Value, kind: &str) -> Vec<IpAddr> {
    let listed = node["status"]["addresses"].as_array().into_iter().flatten().filter(|entry| entry["type"] == kind);
    listed.filter_map(|entry| entry["address"].as_str()?.parse().ok()).collect()
}

/// Returns its place and its text.
async fn in_config_map(cluster: &Cluster, daemon_set: Option<&DaemonSet>) -> Result<(String, Vec<u8>)> {
    let none = "no DaemonSet of flannel's was found; name it with --daemon-set, or pass --flannel-etcd-endpoints";
    let set = daemon_set.ok_or_else(|| Error::Input(none.to_owned()))?;
    let volumes = set.pod_spec()["volumes"].as_array().into_iter().flatten();
    for name in volumes.filter_map(|volume| volume["configMap"]["name"].as_str()) {
        let path = ApiPath::new(["api", "v1", "namespaces", set.namespace(), "configmaps", name]);
        let map: Value = cluster.api.get(&path).await?.unwrap_or_default();
        if let Some(text) = map["data"]["net-conf.json"].as_str() {
            return Ok((format!("the ConfigMap {}/{name}", set.namespace()), text.into()));
        }
    }
    Err(Error::Input(format!("{set} mounts no net-conf.json; if flannel uses etcd, pass --flannel-etcd-endpoints")))
}
