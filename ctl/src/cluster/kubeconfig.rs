//! Several kubeconfig files, reduced to one server and one user.

use std::io::ErrorKind;
use std::path::PathBuf;

use kube::config::{AuthInfo, Cluster, Kubeconfig, KubeconfigError};
use serde_json::json;

use crate::error::{Error, Result};

pub struct Chosen {
    pub cluster: Cluster,
    pub user: AuthInfo,
    pub namespace: Option<String>,
}

/// The first file to name a thing wins. A list may name files that do not exist, as long as one does.
pub fn merge(files: &[PathBuf]) -> Result<Kubeconfig> {
    let mut merged = None;
    for file in files {
        let invalid = |problem: String| Error::Access(format!("the kubeconfig {file:?} {problem}"));
        let mut config = match Kubeconfig::read_from(file) {
            Ok(config) => config,
            Err(KubeconfigError::ReadConfig(error, _)) if error.kind() == ErrorKind::NotFound => continue,
            Err(KubeconfigError::ReadConfig(error, _)) => return Err(invalid(format!("cannot be read: {error}"))),
            // The parser's own message quotes the lines around the fault, and one of them may hold a token.
            Err(KubeconfigError::Parse(error)) => {
                let place = error.location().map(|at| format!(" at line {}", at.line())).unwrap_or_default();
                return Err(invalid(format!("is not valid{place}; correct its YAML")));
            }
            Err(error) => return Err(invalid(format!("is not valid: {error}"))),
        };
        // kubectl writes an empty one where there is none.
        config.current_context.take_if(|name| name.is_empty());
        let so_far: Kubeconfig = merged.unwrap_or_default();
        merged = Some(so_far.merge(config).map_err(|error| invalid(format!("does not fit the others: {error}")))?);
    }
    merged
        .ok_or_else(|| Error::Access(format!("there is no kubeconfig at {files:?}; check --kubeconfig and KUBECONFIG")))
}

pub fn choose(config: Kubeconfig, wanted: Option<&str>) -> Result<Chosen> {
    let known: Vec<_> = config.contexts.iter().map(|context| context.name.as_str()).collect();
    let no_context =
        |problem: String| Error::Access(format!("the kubeconfig {problem}; pass --context, one of {known:?}"));
    let name = wanted.or(config.current_context.as_deref()).or(known.first().copied().filter(|_| known.len() == 1));
    let name = name.ok_or_else(|| no_context("has no current-context".to_owned()))?;
    let context = config.contexts.iter().find(|context| context.name == name);
    let context = context.ok_or_else(|| no_context(format!("has no context {name:?}")))?;
    let context = context.context.clone().unwrap_or_default();

    let missing = |kind: &str, part: &str| {
        Error::Access(format!("the kubeconfig has no {kind} {part:?}, which the context {name:?} needs; add it"))
    };
    let cluster = config.clusters.into_iter().find(|named| named.name == context.cluster).and_then(|it| it.cluster);
    let cluster = cluster.filter(|cluster| cluster.server.as_ref().is_some_and(|server| !server.is_empty()));
    let cluster = cluster.ok_or_else(|| missing("server for the cluster", &context.cluster))?;
    let user = match context.user.filter(|user| !user.is_empty()) {
        Some(user) => config.auth_infos.into_iter().find(|it| it.name == user).ok_or(missing("user", &user))?.auth_info,
        None => None,
    };
    Ok(Chosen { cluster, user: user.unwrap_or_default(), namespace: context.namespace })
}

impl Chosen {
    /// A kubeconfig that has nothing else. It holds the credentials.
    pub fn to_text(&self) -> String {
        let config = json!({
            "clusters": [{"name": "chosen", "cluster": self.cluster}],
            "users": [{"name": "chosen", "user": self.user}],
            "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
        });
        config.to_string()
    }
}
