use std::fmt;
use std::path::PathBuf;

/// Text that must never reach a log.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct EtcdSettings {
    /// As typed: URLs, or `host:port`, which means HTTPS when a TLS file is set and HTTP otherwise.
    pub endpoints: Vec<String>,
    /// A domain whose `etcd-client` SRV records name the endpoints.
    pub discovery_srv: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    /// The content of those three files, each used if its file is not set.
    pub ca_pem: Option<Secret>,
    pub cert_pem: Option<Secret>,
    pub key_pem: Option<Secret>,
    pub user: Option<(String, Secret)>,
}

impl EtcdSettings {
    pub(crate) fn has_tls_files(&self) -> bool {
        [&self.ca_file, &self.cert_file, &self.key_file].iter().any(|file| file.is_some())
            || [&self.ca_pem, &self.cert_pem, &self.key_pem].iter().any(|pem| pem.is_some())
    }
}

/// How to reach the API server. Each field that is set beats the kubeconfig's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KubernetesSettings {
    pub kubeconfig: Option<PathBuf>,
    /// A kubeconfig's content, in place of the file.
    pub kubeconfig_text: Option<Secret>,
    pub context: Option<String>,
    pub server: Option<String>,
    pub token: Option<Secret>,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub insecure_skip_tls_verify: bool,
    /// Found out from the server when unset.
    pub api_group: Option<ApiGroup>,
}

/// The two API groups that Calico's CRDs are served under.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiGroup {
    /// `crd.projectcalico.org/v1`
    V1,
    /// `projectcalico.org/v3`
    V3,
}
