//! Waiting for what runs beside the plugin: readiness gates before an ADD, and Felix's word after it.

use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use hyper::{Request, StatusCode, Uri, header};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls_platform_verifier::ConfigVerifierExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use tortie_ipam::PodName;

use crate::config::FelixConfig;
use crate::error::{Error, Result};

pub const GATE_TIMEOUT: Duration = Duration::from_secs(30);
pub const GATE_REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const GATE_PAUSE: Duration = Duration::from_millis(250);
const STATUS_PAUSE: Duration = Duration::from_millis(10);

type Failure = Box<dyn StdError + Send + Sync>;

pub async fn pass_gates(config: &FelixConfig, patience: Duration) -> Result<()> {
    try_join_all(config.readiness_gates.iter().map(|gate| pass_gate(gate, Instant::now() + patience))).await.map(drop)
}

async fn pass_gate(gate: &Uri, deadline: Instant) -> Result<()> {
    loop {
        let problem = match timeout(GATE_REQUEST_TIMEOUT, get(gate)).await {
            Ok(Ok(status)) if status.is_success() || status.is_redirection() => return Ok(()),
            Ok(Ok(status)) => format!("status {status}"),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "no answer".to_owned(),
        };
        if Instant::now() + GATE_REQUEST_TIMEOUT >= deadline {
            // Without its user and query, which may be secret.
            let shown = format!("{}://{}{}", gate.scheme_str().unwrap_or_default(), host_and_port(gate), gate.path());
            return Err(Error::TryLater(format!(
                "readiness gate {shown} is not ready ({problem}); check what serves it"
            )));
        }
        sleep(GATE_PAUSE).await;
    }
}

fn host_and_port(url: &Uri) -> &str {
    url.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default()
}

async fn get(url: &Uri) -> Result<StatusCode, Failure> {
    let secure = url.scheme_str() == Some("https");
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let stream = TcpStream::connect((host, url.port_u16().unwrap_or(if secure { 443 } else { 80 }))).await?;
    if !secure {
        return exchange(stream, url).await;
    }
    let connector = tokio_rustls::TlsConnector::from(Arc::new(ClientConfig::with_platform_verifier()?));
    exchange(connector.connect(host.to_owned().try_into()?, stream).await?, url).await
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    url: &Uri,
) -> Result<StatusCode, Failure> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request =
        Request::get(url.path_and_query().map_or("/", |path| path.as_str())).header(header::HOST, host_and_port(url));
    Ok(sender.send_request(request.body(String::new())?).await?.status())
}

/// Felix makes this file once the endpoint's policy is in force.
pub async fn wait_for_policy(config: &FelixConfig, pod: &PodName, interface: &str) {
    if config.policy_wait.is_zero() {
        return;
    }
    let path = config.status_dir.join(format!("k8s {}%2F{} {interface}", pod.namespace, pod.name));
    let appeared = async {
        while !path.exists() {
            sleep(STATUS_PAUSE).await;
        }
    };
    if timeout(config.policy_wait, appeared).await.is_err() {
        log::warn!("Felix did not write {path:?} within policy_setup_timeout_seconds; the pod starts without its word");
    }
}
