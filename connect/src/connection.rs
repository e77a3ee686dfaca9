use std::env;
use std::path::PathBuf;
use std::time::Duration;

use tortie_datastore::etcd::EtcdBackend;
use tortie_datastore::kubernetes::{Api, KubernetesBackend};
use tortie_datastore::{Error, EtcdSettings, KubernetesSettings, Secret, Store};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum DatastoreType {
    Kubernetes,
    #[value(name = "etcdv3", alias = "etcd")]
    Etcd,
    /// One host's embedded store, which only the plugin and tortiectl use
    Local,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Datastore")]
#[non_exhaustive]
pub struct Connection {
    /// Where addresses are booked [default: etcdv3 if etcd is named, else kubernetes]
    #[arg(long, env = "DATASTORE_TYPE", ignore_case = true, global = true)]
    pub datastore_type: Option<DatastoreType>,
    /// etcd's URLs, with commas between
    #[arg(long, env = "ETCD_ENDPOINTS", value_name = "URLS", hide_env_values = true, global = true)]
    pub etcd_endpoints: Option<String>,
    /// A domain whose SRV records name etcd's members
    #[arg(long, env = "ETCD_DISCOVERY_SRV", value_name = "DOMAIN", global = true)]
    pub etcd_discovery_srv: Option<String>,
    /// The CA of etcd's certificates
    #[arg(long, env = "ETCD_CA_CERT_FILE", value_name = "FILE", global = true)]
    pub etcd_ca_cert_file: Option<PathBuf>,
    /// Our client certificate
    #[arg(long, env = "ETCD_CERT_FILE", value_name = "FILE", global = true)]
    pub etcd_cert_file: Option<PathBuf>,
    /// Its key
    #[arg(long, env = "ETCD_KEY_FILE", value_name = "FILE", global = true)]
    pub etcd_key_file: Option<PathBuf>,
    /// A mounted Secret with any of those three: ca.crt, tls.crt and tls.key, or etcd-ca, etcd-cert and etcd-key
    #[arg(long, env = "TORTIE_ETCD_TLS_DIR", value_name = "FOLDER", global = true)]
    pub etcd_tls_dir: Option<PathBuf>,
    /// The user to log in to etcd as
    #[arg(long, env = "ETCD_USERNAME", value_name = "NAME", global = true)]
    pub etcd_username: Option<String>,
    /// That user's password. Prefer the variable: other users can read a command line
    #[arg(long, env = "ETCD_PASSWORD", value_name = "TEXT", hide_env_values = true, global = true)]
    #[arg(value_parser = |text: &str| Ok::<_, String>(Secret::new(text)))]
    pub etcd_password: Option<Secret>,
    /// How to reach Kubernetes [default: the pod's service account]
    #[arg(long, env = "KUBECONFIG", value_name = "FILE", global = true)]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, env = "K8S_CURRENT_CONTEXT", value_name = "NAME", global = true)]
    pub context: Option<String>,
    /// Where the pod's service account is mounted
    #[arg(long, value_name = "FOLDER", default_value = "/var/run/secrets/kubernetes.io/serviceaccount", global = true)]
    pub service_account_dir: PathBuf,
}

impl Connection {
    pub fn datastore(&self) -> DatastoreType {
        let names_etcd = self.etcd_endpoints.is_some() || self.etcd_discovery_srv.is_some();
        self.datastore_type.unwrap_or(if names_etcd { DatastoreType::Etcd } else { DatastoreType::Kubernetes })
    }

    /// A client of the API server, unless there is neither a kubeconfig nor a pod around us. It does not dial.
    pub fn api(&self, timeout: Duration) -> Result<Option<Api>, Error> {
        let mut settings = KubernetesSettings::default();
        if self.kubeconfig.is_some() {
            settings.kubeconfig.clone_from(&self.kubeconfig);
            settings.context.clone_from(&self.context);
        } else {
            let Some(server) = server_of_pod() else { return Ok(None) };
            settings.server = Some(server);
            settings.token_file = Some(self.service_account_dir.join("token"));
            settings.ca_file = Some(self.service_account_dir.join("ca.crt"));
        }
        Api::new(&settings, timeout).map(Some)
    }

    /// The datastore. It does not dial.
    pub fn store(&self, api: Option<&Api>, timeout: Duration) -> Result<Store, Error> {
        match (self.datastore(), api) {
            (DatastoreType::Etcd, _) => Ok(Store::new(EtcdBackend::new(&self.etcd()?, timeout)?)),
            (DatastoreType::Kubernetes, Some(api)) => Ok(Store::new(KubernetesBackend::new(api.clone(), None))),
            (DatastoreType::Local, _) => Err(Error::Misconfigured(
                "the local store is not shared between nodes; set DATASTORE_TYPE to kubernetes or etcdv3".to_owned(),
            )),
            (DatastoreType::Kubernetes, None) => Err(Error::Misconfigured(
                "no datastore can be found; set KUBECONFIG, or DATASTORE_TYPE=etcdv3 and ETCD_ENDPOINTS".to_owned(),
            )),
        }
    }

    pub fn etcd(&self) -> Result<EtcdSettings, Error> {
        let mut settings = EtcdSettings::default();
        let listed = self.etcd_endpoints.iter().flat_map(|list| list.split(',')).map(str::trim);
        settings.endpoints = listed.filter(|url| !url.is_empty()).map(str::to_owned).collect();
        settings.discovery_srv.clone_from(&self.etcd_discovery_srv);
        if settings.endpoints.is_empty() && settings.discovery_srv.is_none() {
            return Err(Error::Misconfigured("the datastore is etcd; list its servers in ETCD_ENDPOINTS".to_owned()));
        }
        settings.ca_file = self.etcd_ca_cert_file.clone().or_else(|| self.in_secret(["etcd-ca", "ca.crt"]));
        settings.cert_file = self.etcd_cert_file.clone().or_else(|| self.in_secret(["etcd-cert", "tls.crt"]));
        settings.key_file = self.etcd_key_file.clone().or_else(|| self.in_secret(["etcd-key", "tls.key"]));
        settings.user = match (self.etcd_username.clone(), self.etcd_password.clone()) {
            (Some(name), Some(password)) => Some((name, password)),
            (None, None) => None,
            _ => return Err(Error::Misconfigured("set both ETCD_USERNAME and ETCD_PASSWORD, or neither".to_owned())),
        };
        Ok(settings)
    }

    /// A Secret's key with no value is mounted as an empty file.
    fn in_secret(&self, names: [&str; 2]) -> Option<PathBuf> {
        let folder = self.etcd_tls_dir.as_ref()?;
        let is_filled = |path: &PathBuf| std::fs::read(path).is_ok_and(|bytes| !bytes.trim_ascii().is_empty());
        names.map(|name| folder.join(name)).into_iter().find(is_filled)
    }
}

fn server_of_pod() -> Option<String> {
    let variable = |name: &str| env::var(name).ok().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
    let host = variable("KUBERNETES_SERVICE_HOST")?;
    let port = variable("KUBERNETES_SERVICE_PORT").unwrap_or_else(|| "443".to_owned());
    let is_bare_ipv6 = host.contains(':') && !host.starts_with('[');
    Some(if is_bare_ipv6 { format!("https://[{host}]:{port}") } else { format!("https://{host}:{port}") })
}
