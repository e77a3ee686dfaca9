//! The list of what was installed in a folder. It lives in that folder, so wiping one folder cannot orphan another's
//! files, and it needs no mount that Calico's manifests lack.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

use crate::error::{Error, FileContext};

pub const FILE: &str = tortie_conflist::INSTALL_RECORD;
const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub files: BTreeMap<String, Entry>,
    /// Subfolders that we made.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub folders: BTreeSet<String>,
    /// The plugins that the last template chained. Any others in the installed config were added by someone else.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub template_chain: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub claim: Claim,
    /// What we put there: two while a replacement is under way, none once we have removed it.
    pub digests: BTreeSet<String>,
    /// Someone else's file had this name, and is kept for uninstall to put back.
    #[serde(default)]
    pub set_aside: bool,
}

/// How long a file that we wrote stays ours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Claim {
    /// Until its content changes, as when a package brings its own `portmap`.
    Content,
    /// Whatever it comes to hold, as when calico-node renews the kubeconfig.
    Name,
    /// Until it is a config for some other network plugin. A mesh's edits leave it ours.
    Config,
}

impl Default for Record {
    fn default() -> Self {
        Self { version: VERSION, files: BTreeMap::new(), folders: BTreeSet::new(), template_chain: BTreeSet::new() }
    }
}

impl Record {
    pub fn read(folder: &Path) -> Result<Self, Error> {
        let path = folder.join(FILE);
        std::fs::read(&path).if_present("read", &path)?.map_or(Ok(Self::default()), |bytes| Self::parse(&bytes, &path))
    }

    fn parse(bytes: &[u8], path: &Path) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let damaged = |cause: String| Error::DamagedRecord { path: path.to_owned(), cause };
        let Versioned { version } = serde_json::from_slice(bytes).map_err(|error| damaged(error.to_string()))?;
        if version > VERSION {
            return Err(Error::NewerRecord { path: path.to_owned(), version });
        }
        let record: Self = serde_json::from_slice(bytes).map_err(|error| damaged(error.to_string()))?;
        let escapes = |name: &&String| !Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        match record.files.keys().chain(&record.folders).find(escapes) {
            Some(name) => Err(damaged(format!("{name:?} is outside the folder"))),
            None => Ok(record),
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        format!("{:#}\n", serde_json::json!(self)).into_bytes()
    }

    /// A record that is true at every moment of the change from `self` to `next`.
    pub fn during_change_to(&self, next: &Self) -> Self {
        let mut both = next.clone();
        for (name, old) in &self.files {
            both.files.entry(name.clone()).or_insert_with(|| old.clone()).digests.extend(old.digests.iter().cloned());
        }
        both.folders.extend(self.folders.iter().cloned());
        both.template_chain.extend(self.template_chain.iter().cloned());
        both
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Record, Error> {
        Record::parse(text.as_bytes(), Path::new(FILE))
    }

    #[test]
    fn a_version_1_record_is_read() {
        let record = parse(
            r#"{"version": 1, "folders": ["calico-tls"], "template_chain": ["calico"], "files": {
                "calico": {"claim": "content", "digests": ["link:tortie"], "set_aside": true},
                "calico-tls/etcd-ca": {"claim": "name", "digests": ["sha256:00"], "set_aside": false},
                "10-calico.conflist": {"claim": "config", "digests": [], "set_aside": true}}}"#,
        )
        .unwrap();
        let claims: Vec<_> = record.files.values().map(|entry| (entry.claim, entry.set_aside)).collect();
        assert_eq!(claims, [(Claim::Config, true), (Claim::Content, true), (Claim::Name, false)]);
        assert_eq!(Record::parse(&record.to_bytes(), Path::new(FILE)).unwrap(), record);
    }

    #[test]
    fn a_newer_record_is_refused_whatever_its_shape() {
        assert!(matches!(parse(r#"{"version": 2, "files": 7}"#), Err(Error::NewerRecord { version: 2, .. })));
    }

    #[test]
    fn a_record_cannot_name_a_file_outside_its_folder() {
        for name in ["../x", "/x"] {
            let text = format!(r#"{{"version": 1, "files": {{"{name}": {{"claim": "name", "digests": ["d"]}}}}}}"#);
            assert!(matches!(parse(&text), Err(Error::DamagedRecord { .. })), "{name}");
        }
    }
}
