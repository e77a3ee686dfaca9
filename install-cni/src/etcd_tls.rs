//! The etcd TLS files in a mounted Secret.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::error::{Error, FileContext};

/// Each file's name on the host and in Calico's Secret, and its name in a Secret of type `kubernetes.io/tls`.
const NAMES: [(&str, &str); 3] = [("etcd-ca", "ca.crt"), ("etcd-cert", "tls.crt"), ("etcd-key", "tls.key")];

#[derive(Default, PartialEq)]
pub struct EtcdTls(BTreeMap<&'static str, (PathBuf, Vec<u8>)>);

impl EtcdTls {
    /// The kubelet may swap the Secret between two files, so this reads until it has seen the same set twice.
    pub fn read(dir: &Path) -> Result<Self, Error> {
        let (mut files, mut again) = (Self::default(), Self::read_once(dir)?);
        while again != files {
            files = std::mem::replace(&mut again, Self::read_once(dir)?);
        }
        let paired = files.0.contains_key("etcd-cert") == files.0.contains_key("etcd-key");
        if paired { Ok(files) } else { Err(Error::HalfKeyPair(dir.to_owned())) }
    }

    fn read_once(dir: &Path) -> Result<Self, Error> {
        let mut files = BTreeMap::new();
        for (name, standard_name) in NAMES {
            for path in [dir.join(standard_name), dir.join(name)] {
                // A Secret key with no value is mounted as an empty file.
                let bytes = std::fs::read(&path).if_present("read", &path)?;
                files.extend(bytes.filter(|bytes| !bytes.trim_ascii().is_empty()).map(|bytes| (name, (path, bytes))));
            }
        }
        Ok(Self(files))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn files(&self) -> impl Iterator<Item = (&'static str, &[u8])> {
        self.0.iter().map(|(name, (_, bytes))| (*name, bytes.as_slice()))
    }

    pub fn source(&self, name: &str) -> Option<PathBuf> {
        self.0.get(name).map(|(path, _)| path.clone())
    }
}
