//! The cluster as the installer's pod sees it: the API server, the node's name, and credentials for the plugin.

mod api;
mod credentials;
mod kubeconfig;

use std::path::{Path, PathBuf};

pub use api::{Api, is_refusal};
pub use credentials::Credentials;
pub use kubeconfig::Server;
use tortie_connect::Token;

use crate::error::{Error, FileContext};
use crate::report::Warnings;
use crate::settings::{clean, variable};

/// The pod's mounted service account, as it is at this moment.
pub struct Pod {
    pub server: Server,
    pub token: Token,
    ca_file: PathBuf,
    namespace: String,
}

impl Pod {
    /// `None` outside a pod.
    pub fn read(dir: &Path) -> Result<Option<Self>, Error> {
        if !dir.join("token").exists() {
            return Ok(None);
        }
        let path = dir.join("namespace");
        let namespace = std::fs::read_to_string(&path).if_present("read", &path)?;
        let namespace = namespace.as_deref().map_or("kube-system", clean).to_owned();
        let ca_file = dir.join("ca.crt");
        Ok(Some(Self { server: Server::read(&ca_file)?, token: read_token(&dir.join("token"))?, ca_file, namespace }))
    }
}

/// The node's name in Kubernetes, which need not be its host name.
pub async fn node_name(api: Option<&Api>, warnings: &mut Warnings) -> Result<String, Error> {
    if let Some(name) = variable("KUBERNETES_NODE_NAME") {
        return Ok(name);
    }
    if let Some(api) = api
        && let Some(name) = node_of_pod(api).await?
    {
        return Ok(name);
    }
    let name = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().to_lowercase();
    warnings.warn(format_args!("KUBERNETES_NODE_NAME is not set, so the host name {name:?} stands in for it"));
    Ok(name)
}

async fn node_of_pod(api: &Api) -> Result<Option<String>, Error> {
    let Pod { token, namespace, .. } = api.pod();
    // Tokens name the node since Kubernetes 1.30.
    if let Some(name) = token.bound_to("node") {
        return Ok(Some(name.to_owned()));
    }
    let Some(name) = token.bound_to("pod") else { return Ok(None) };
    match api.get(&["api", "v1", "namespaces", namespace, "pods", name]).await {
        Ok(pod) => Ok(pod.unwrap_or_default()["spec"]["nodeName"].as_str().map(str::to_owned)),
        Err(error) if is_refusal(&error) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

fn read_token(path: &Path) -> Result<Token, Error> {
    Token::parse(&std::fs::read_to_string(path).doing("read", path)?).ok_or_else(|| Error::BadToken(path.into()))
}
