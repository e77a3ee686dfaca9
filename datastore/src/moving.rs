//! The note by which a datastore says that its contents are moving, or have moved, to another.
//!
//! It is an annotation on ClusterInformation, which every writer reads already. Of the two stores at most one is open,
//! and the other forwards to it, so a node finds the open one whichever its config names.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::kubernetes::{Api, ApiPath};
use crate::model::ClusterInformation;
use crate::{Error, EtcdSettings, Key, Secret, Store};

pub const ANNOTATION: &str = "tortie/move";
/// On a Node: its agent's answer to a move's announcement.
pub const ANSWER_ANNOTATION: &str = "tortie/move-answer";
/// The least time between a move's announcement and its lock.
pub const NOTICE: Duration = Duration::from_secs(1);
const FORMAT_VERSION: u32 = 1;
const STOPPED: &str = "-stopped";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    version: u32,
    /// Both stores of a pair have the same.
    pub pair: String,
    /// The run of the command that wrote it.
    pub run: String,
    pub stage: Stage,
    /// The other store.
    pub peer: Place,
    /// What nodes are called there, where that differs.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub names: BTreeMap<String, String>,
    #[serde(default)]
    pub is_rollback: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// Locked, and being copied to.
    Filling,
    /// Being copied from: open at first, and locked for the last of it.
    Leaving,
    /// Open, with all that the other had.
    Arrived,
    /// Locked for good.
    Left,
}

/// A datastore, as any node can find it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Place {
    /// The API server that the node uses already.
    Kubernetes,
    Etcd {
        endpoints: Vec<String>,
        discovery_srv: Option<String>,
        /// The namespace and the name of the Secret with the TLS files.
        secret: Option<(String, String)>,
    },
}

impl Note {
    pub fn new(pair: String, run: String, stage: Stage, peer: Place) -> Self {
        Self { version: FORMAT_VERSION, pair, run, stage, peer, names: BTreeMap::new(), is_rollback: false }
    }

    /// Fails on one that is damaged, or from a later release.
    pub fn of(information: &ClusterInformation) -> Result<Option<Self>, Error> {
        let Some(text) = information.annotation(ANNOTATION) else { return Ok(None) };
        let unreadable = || {
            Error::Misconfigured(format!(
                "the annotation {ANNOTATION} of ClusterInformation is damaged or from a later release; use that release"
            ))
        };
        let note = serde_json::from_str(text).ok().filter(|note: &Self| note.version == FORMAT_VERSION);
        note.map(Some).ok_or_else(unreadable)
    }

    pub fn write_into(&self, information: &mut ClusterInformation) {
        information.set_annotation(ANNOTATION, Some(json!(self).to_string()));
    }

    /// Marks the run as given up.
    pub fn stop(&mut self) {
        self.run.push_str(STOPPED);
    }

    pub fn is_stopped(&self) -> bool {
        self.run.ends_with(STOPPED)
    }

    pub fn name_there<'a>(&'a self, node: &'a str) -> &'a str {
        self.names.get(node).map_or(node, String::as_str)
    }

    /// What an agent answers: `None` if it can use the other store.
    pub fn answer(&self, problem: Option<&str>) -> String {
        format!("{} {}", self.run, problem.unwrap_or("ready"))
    }
}

impl Place {
    /// Whether it is an etcd, and `settings` name one of its servers as it does.
    pub fn is_served_by(&self, settings: &EtcdSettings) -> bool {
        let Self::Etcd { endpoints, discovery_srv, .. } = self else { return false };
        endpoints.iter().any(|endpoint| settings.endpoints.contains(endpoint))
            || (discovery_srv.is_some() && *discovery_srv == settings.discovery_srv)
    }

    /// `None` for Kubernetes.
    pub async fn etcd_settings(&self, api: Option<&Api>) -> Result<Option<EtcdSettings>, Error> {
        let no_api =
            || Error::Misconfigured(format!("the datastore moves to {self}, which takes a kubeconfig; give one"));
        let Self::Etcd { endpoints, discovery_srv, secret } = self else { return api.map(|_| None).ok_or_else(no_api) };
        let mut settings =
            EtcdSettings { endpoints: endpoints.clone(), discovery_srv: discovery_srv.clone(), ..Default::default() };
        if let Some((namespace, name)) = secret {
            settings.add_secret(api.ok_or_else(no_api)?, namespace, name).await?;
        }
        Ok(Some(settings))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kubernetes => f.write_str("the Kubernetes API"),
            Self::Etcd { discovery_srv: Some(domain), .. } => write!(f, "etcd at {domain}"),
            Self::Etcd { endpoints, .. } => write!(f, "etcd at {}", endpoints.join(",")),
        }
    }
}

impl EtcdSettings {
    /// Takes the TLS files from a Secret, under Calico's names or Kubernetes'. A missing Secret has none.
    pub async fn add_secret(&mut self, api: &Api, namespace: &str, name: &str) -> Result<(), Error> {
        let path = ApiPath::new(["api", "v1", "namespaces", namespace, "secrets", name]);
        let secret: Value = api.get(&path).await?.unwrap_or_default();
        let text = |key: &&str| {
            String::from_utf8(data_encoding::BASE64.decode(secret["data"][*key].as_str()?.as_bytes()).ok()?).ok()
        };
        let pem = |keys: [&str; 2]| keys.iter().filter_map(text).find(|pem| !pem.trim().is_empty()).map(Secret::new);
        self.ca_pem = pem(["etcd-ca", "ca.crt"]);
        self.cert_pem = pem(["etcd-cert", "tls.crt"]);
        self.key_pem = pem(["etcd-key", "tls.key"]);
        Ok(())
    }
}

/// Whether a datastore was open to writers when it was read.
#[derive(Clone, Debug)]
pub struct Standing {
    pub is_locked: bool,
    pub note: Option<Note>,
    asked_at: Instant,
}

impl Standing {
    pub async fn read(store: &Store) -> Result<Self, Error> {
        let asked_at = Instant::now();
        let information = match store.get::<ClusterInformation>(&Key::ClusterInformation).await {
            Err(error @ Error::Corrupt { .. }) => {
                log::warn!("{error}");
                None
            }
            found => found?.map(|stored| stored.value),
        };
        let note = information.as_ref().and_then(|it| Note::of(it).inspect_err(|error| log::warn!("{error}")).ok()?);
        Ok(Self { is_locked: information.is_some_and(|it| it.spec.datastore_ready == Some(false)), note, asked_at })
    }

    /// The note to follow, if the other store is the one to use.
    pub fn forwarding(&self) -> Option<&Note> {
        self.note.as_ref().filter(|note| self.is_locked && matches!(note.stage, Stage::Filling | Stage::Left))
    }

    /// The note of a move that is about to lock this store.
    pub fn announcement(&self) -> Option<&Note> {
        self.note.as_ref().filter(|note| note.stage == Stage::Leaving)
    }

    /// Whether no move can have locked the store yet. A write that is acknowledged by now is then sure to be copied;
    /// otherwise only a fresh read that finds the store open shows that. The margin is for clocks' rates.
    pub fn is_still_open(&self) -> bool {
        !self.is_locked && self.announcement().is_none() && self.asked_at.elapsed() < NOTICE * 9 / 10
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = concat!(
        r#"{"version":1,"pair":"p","run":"r","stage":"left","names":{"a":"b"},"is_rollback":false,"#,
        r#""peer":{"type":"etcd","endpoints":["https://e:2379"],"discovery_srv":null,"secret":["ns","tls"]}}"#
    );

    fn noted(text: &str) -> Result<Option<Note>, Error> {
        let mut information = ClusterInformation::new("default", Default::default());
        information.set_annotation(ANNOTATION, Some(text.to_owned()));
        Note::of(&information)
    }

    #[test]
    fn format_1_is_read_and_a_later_one_is_not_followed() {
        let note = noted(FORMAT_1).unwrap().unwrap();
        assert_eq!(json!(note), serde_json::from_str::<Value>(FORMAT_1).unwrap());
        assert_eq!([note.name_there("a"), note.name_there("c")], ["b", "c"]);
        assert!(noted(&FORMAT_1.replace(":1,", ":2,")).is_err());
    }

    #[test]
    fn an_old_read_or_an_announcement_vouches_for_no_write() {
        let leaving = Note::new("p".into(), "r".into(), Stage::Leaving, Place::Kubernetes);
        let read = |note, age| Standing { is_locked: false, note, asked_at: Instant::now() - age }.is_still_open();
        assert!(!read(None, NOTICE) && !read(Some(leaving), Duration::ZERO));
    }
}
