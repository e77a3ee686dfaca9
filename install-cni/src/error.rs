use std::io;
use std::path::{Path, PathBuf};

use crate::config::ConfigError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path}: {cause}{}", advice(.cause))]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{0} is not a folder; mount the host's CNI folder there")]
    NotMounted(PathBuf),
    #[error("{0} is both the binary folder and the config folder; give each its own")]
    SameFolder(PathBuf),
    #[error("another installer has held {0} for a minute; stop it and try again")]
    Locked(PathBuf),
    #[error("{0} is there already and install-cni did not put it there; move it away to let install-cni write its own")]
    NotOurs(PathBuf),
    #[error("something else changed {0} during the install, so it was left as it is; try again")]
    ChangedMeanwhile(PathBuf),
    #[error("the record {path} is damaged ({cause}); delete it and the files it lists, then install again")]
    DamagedRecord { path: PathBuf, cause: String },
    #[error("the record {path} has version {version}, from a newer install-cni; use that release to uninstall first")]
    NewerRecord { path: PathBuf, version: u32 },
    #[error("{0} is missing; --source-dir must hold the tortie binary")]
    NoSource(PathBuf),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(
        "the config needs the plugin {name:?}, which is not in {looked}; install it there, take it out of the \
         template, or list the runtime's other plugin folders in CNI_SEARCH_DIRS"
    )]
    PluginMissing { name: String, looked: String },
    #[error("{path} does not run: {cause}; check that it is built for this machine and its folder is not noexec")]
    DoesNotRun { path: PathBuf, cause: String },
    #[error("{path} does not support cniVersion {version}; upgrade or remove that file, or lower cniVersion")]
    PluginTooOld { path: PathBuf, version: String },
    #[error("the plugin refuses the rendered config: {0}")]
    ConfigRefused(String),
    #[error("{0} is not set; set it to the API server's {1}")]
    NoServer(&'static str, &'static str),
    #[error("{name} is {value:?}, which is not {expected}")]
    BadValue { name: &'static str, value: String, expected: &'static str },
    #[error("{0} does not hold a token")]
    BadToken(PathBuf),
    #[error("cannot get a token for the service account {account:?}: {cause}")]
    Token { account: String, cause: tortie_datastore::Error },
    #[error("{0} is missing, and without a service account there is no way to reach the API server")]
    NotInPod(PathBuf),
    #[error("{0} has an etcd client certificate or key without the other; add the missing one to the Secret")]
    HalfKeyPair(PathBuf),
    #[error(
        "the etcd TLS files have gone from {0}; restore the Secret, or to go on without them install once with \
         SLEEP=false, as the init container of a new pod does"
    )]
    TlsVanished(PathBuf),
    #[error(
        "no pod address range is set, and neither kubeadm's nor kube-proxy's config gives one; set \
         CALICO_IPV4POOL_CIDR (the chart's pool.ipv4) or CALICO_IPV6POOL_CIDR (pool.ipv6)"
    )]
    NoPool,
    #[error("{0} gives no FLANNEL_MTU; start flannel on this node, or set the MTU yourself (the chart's cni.mtu)")]
    NoFlannelMtu(PathBuf),
    #[error("ETCD_ENDPOINTS (the chart's etcd.endpoints) is not filled in; list the etcd servers there")]
    NoEtcdEndpoints,
    #[error(transparent)]
    Server(#[from] tortie_datastore::Error),
    #[error("cannot create the pool: {0}")]
    Pool(#[from] tortie_ipam::Error),
    #[error("not ready: {0}")]
    NotReady(String),
    #[error("cannot listen for signals: {0}")]
    Signals(io::Error),
    #[error("stopped by a signal before the work was done; run it again")]
    Interrupted,
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::ReadOnlyFilesystem => "; mount it read-write, or choose a writable folder",
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "; free some space there",
        io::ErrorKind::PermissionDenied => "; run as root, with the DAC_OVERRIDE capability",
        _ => "",
    }
}

pub trait FileContext<T> {
    /// Names what was being done, and to which file.
    fn doing(self, action: &'static str, path: &Path) -> Result<T, Error>;
    /// The same, but a missing file is `None`.
    fn if_present(self, action: &'static str, path: &Path) -> Result<Option<T>, Error>;
}

impl<T> FileContext<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::File { action, path: path.to_owned(), cause })
    }

    fn if_present(self, action: &'static str, path: &Path) -> Result<Option<T>, Error> {
        match self {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some).doing(action, path),
        }
    }
}
