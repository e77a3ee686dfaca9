//! Credential plugins, which is how most managed clusters log in.

use std::io::{self, IsTerminal};
use std::process::{Command, Stdio};

use data_encoding::BASE64;
use kube::config::{AuthInfo, Cluster, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::{Error, Result};

const CLUSTER_EXTENSION: &str = "client.authentication.k8s.io/exec";

#[derive(Deserialize)]
struct Answer {
    status: Credentials,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Credentials {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
}

/// Replaces the user's `exec` with what that program gives. As in kubectl, credentials of its own come first.
pub fn obtain(user: &mut AuthInfo, cluster: &Cluster) -> Result<()> {
    let has_certificate = user.client_certificate.is_some() || user.client_certificate_data.is_some();
    let has_its_own = user.token.is_some() || user.token_file.is_some() || has_certificate;
    let Some(exec) = user.exec.take().filter(|_| !has_its_own) else { return Ok(()) };
    let credentials = run(&exec, cluster).map_err(|problem| {
        let program = exec.command.as_deref().unwrap_or_default();
        Error::Access(format!("the kubeconfig's credential plugin {program:?} {problem}"))
    })?;
    let encoded = |pem: Option<String>| pem.map(|pem| BASE64.encode(pem.as_bytes()));
    user.token = credentials.token.map(Into::into);
    user.client_certificate_data = encoded(credentials.client_certificate_data);
    user.client_key_data = encoded(credentials.client_key_data).map(Into::into);
    Ok(())
}

fn run(exec: &ExecConfig, cluster: &Cluster) -> Result<Credentials, String> {
    let interactive = exec.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
    if exec.interactive_mode == Some(ExecInteractiveMode::Always) && !interactive {
        return Err("needs a terminal; run this from one".to_owned());
    }
    let cluster = exec.provide_cluster_info.then(|| describe(cluster));
    let spec = json!({"interactive": interactive, "cluster": cluster});
    let question = json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": spec});
    let output = Command::new(exec.command.as_deref().unwrap_or_default())
        .args(exec.args.iter().flatten())
        .envs(exec.env.iter().flatten().filter_map(|variable| variable.get("name").zip(variable.get("value"))))
        .env("KUBERNETES_EXEC_INFO", question.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| {
            format!("cannot be started: {error}; {}", exec.install_hint.as_deref().unwrap_or("install it"))
        })?;
    if !output.status.success() {
        return Err(format!("failed ({}); log in again", output.status));
    }
    // What it printed stays out of the message: it may hold a token.
    let answer = serde_json::from_slice(&output.stdout).ok().map(|answer: Answer| answer.status);
    let answer = answer.filter(|given| given.token.is_some() || given.client_certificate_data.is_some());
    answer.ok_or_else(|| "printed no ExecCredential with a token or a certificate; check its arguments".to_owned())
}

fn describe(cluster: &Cluster) -> Value {
    let from_file = || Some(BASE64.encode(&std::fs::read(cluster.certificate_authority.as_ref()?).ok()?));
    let extension = cluster.extensions.iter().flatten().find(|named| named.name == CLUSTER_EXTENSION);
    json!({
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": cluster.certificate_authority_data.clone().or_else(from_file),
        "config": extension.map(|named| &named.extension),
    })
}
