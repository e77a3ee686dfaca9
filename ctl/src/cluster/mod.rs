//! Finds the cluster where kubectl would: `--kubeconfig`, `KUBECONFIG`, `~/.kube/config`, then the pod around us.

mod credentials;
mod datastore;
mod install;
mod inventory;
mod kubeconfig;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tortie_connect::Connection;
use tortie_datastore::kubernetes::{Api, ApiPath};
use tortie_datastore::{Event, KubernetesSettings, Secret};

pub use self::datastore::Datastore;
pub use self::install::Install;
pub use self::inventory::{NodeFacts, PodFacts};
use crate::error::{Error, Result};

#[derive(Clone, clap::Args)]
pub struct Options {
    /// The namespace of names that have none [default: the context's]
    #[arg(short, long, value_name = "NAME", global = true)]
    pub namespace: Option<String>,
    /// How long to wait for each answer from the cluster
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_timeout, global = true)]
    pub request_timeout: Duration,
    /// The node's folder, with its records, the agent's socket and the local store [default: /var/lib/tortie]
    #[arg(long, env = "TORTIE_STATE_DIR", value_name = "FOLDER", global = true)]
    state_dir: Option<PathBuf>,
    /// Look for no cluster, as when the kubeconfig is not that of the etcd named
    #[arg(long, global = true)]
    no_kubernetes: bool,
    #[command(flatten)]
    pub connection: Connection,
}

#[derive(Clone)]
pub struct Cluster {
    pub api: Api,
    pub namespace: String,
}

impl Cluster {
    /// Pages through a collection, and holds on to only what `keep` wants.
    pub async fn list<T>(&self, collection: ApiPath, keep: impl Fn(&T) -> bool) -> Result<Vec<T>>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let (mut events, mut kept) = (self.api.watch(collection), Vec::new());
        while let Some(event) = events.next().await {
            match event {
                Event::Listing => kept.clear(),
                Event::Put(_, object) if keep(&object) => kept.push(object),
                Event::Listed => break,
                Event::Interrupted(error) => return Err(error.into()),
                Event::Put(..) | Event::Delete(_) | Event::Resumed => {}
            }
        }
        Ok(kept)
    }
}

impl Options {
    pub fn state_dir(&self) -> &Path {
        self.state_dir.as_deref().unwrap_or(Path::new("/var/lib/tortie"))
    }

    pub fn connect(&self) -> Result<Cluster> {
        self.connect_if_any()?.ok_or_else(|| {
            Error::Access("no cluster was found; pass --kubeconfig, set KUBECONFIG or write ~/.kube/config".to_owned())
        })
    }

    /// `None` where there is neither a kubeconfig nor a pod around us. It does not dial.
    pub fn connect_if_any(&self) -> Result<Option<Cluster>> {
        let found = match self.kubeconfig_files() {
            _ if self.no_kubernetes => None,
            Some(files) => Some(self.through_kubeconfig(&files)?),
            None => self.through_service_account()?,
        };
        let Some((api, namespace)) = found else { return Ok(None) };
        let mut namespaces = self.namespace.iter().chain(&namespace).map(|name| name.trim());
        Ok(Some(Cluster { api, namespace: namespaces.find(|name| !name.is_empty()).unwrap_or("default").to_owned() }))
    }

    fn kubeconfig_files(&self) -> Option<Vec<PathBuf>> {
        match &self.connection.kubeconfig {
            Some(file) if file.exists() => Some(vec![file.clone()]),
            Some(list) => Some(env::split_paths(list).filter(|file| !file.as_os_str().is_empty()).collect()),
            None => {
                env::home_dir().map(|home| home.join(".kube/config")).filter(|file| file.exists()).map(|it| vec![it])
            }
        }
    }

    fn through_kubeconfig(&self, files: &[PathBuf]) -> Result<(Api, Option<String>)> {
        let mut chosen = kubeconfig::choose(kubeconfig::merge(files)?, self.connection.context.as_deref())?;
        credentials::obtain(&mut chosen.user, &chosen.cluster)?;
        let mut settings = KubernetesSettings::default();
        settings.kubeconfig_text = Some(Secret::new(chosen.to_text()));
        Ok((Api::new(&settings, self.request_timeout)?, chosen.namespace))
    }

    fn through_service_account(&self) -> Result<Option<(Api, Option<String>)>> {
        if let Some(context) = &self.connection.context {
            return Err(Error::Access(format!(
                "no kubeconfig was found to have the context {context:?}; set KUBECONFIG"
            )));
        }
        let api = self.connection.api(self.request_timeout)?;
        Ok(api.map(|api| (api, fs::read_to_string(self.connection.service_account_dir.join("namespace")).ok())))
    }
}

/// As kubectl reads it: a bare number is seconds, and zero is no limit.
fn parse_timeout(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
    let with_unit = || Duration::try_from(text.parse::<jiff::SignedDuration>().ok()?).ok();
    match text.parse().map(Duration::from_secs).ok().or_else(with_unit) {
        Some(Duration::ZERO) => Ok(LONGEST),
        Some(timeout) => Ok(timeout.min(LONGEST)),
        None => Err("write a duration such as 30s or 2m".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_read_as_kubectl_reads_it() {
        let milliseconds = |text| parse_timeout(text).ok().map(|timeout| timeout.as_millis());
        assert_eq!(["5", "500ms", "1m30s"].map(milliseconds), [Some(5000), Some(500), Some(90_000)]);
        assert_eq!(["-1s", "soon", ""].map(milliseconds), [None; 3]);
        assert_eq!(milliseconds("0"), milliseconds("18446744073709551615"));
    }
}
