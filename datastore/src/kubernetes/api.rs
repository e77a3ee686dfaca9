use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use super::exchange::{Reply, Request};
use super::lines::Lines;
use super::{ApiPath, config, transport};
use crate::limits::backoff;
use crate::text;
use crate::tls::TlsFault;
use crate::{Error, KubernetesSettings};

/// A client of the API server. Clones share one connection.
#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    server: Arc<str>,
    timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patched {
    Applied,
    Gone,
    /// The `resourceVersion` or `uid` in the patch's metadata is no longer the object's.
    Conflict,
}

impl Api {
    /// Reads the kubeconfig but does not dial. `timeout` bounds each call, retries included.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn new(settings: &KubernetesSettings, timeout: Duration) -> Result<Self, Error> {
        let access = config::load(settings)?;
        let server = access.config.cluster_url.to_string().trim_end_matches('/').into();
        Ok(Self { client: transport::client(access, timeout)?, server, timeout })
    }

    /// The server's URL.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// Gives `None` if there is no such object.
    pub async fn get<T: DeserializeOwned>(&self, path: &ApiPath) -> Result<Option<T>, Error> {
        let reply = self.send(&Request::get(path.clone()), self.deadline()).await?;
        if reply.code == StatusCode::NOT_FOUND { Ok(None) } else { reply.parse().map(Some) }
    }

    /// Reads one of Kubernetes' own kinds as protobuf, which costs the server far less than JSON. Gives `None` if there
    /// is no such object.
    pub async fn get_protobuf(&self, path: &ApiPath) -> Result<Option<Vec<u8>>, Error> {
        let reply = self.send(&Request::get_protobuf(path.clone()), self.deadline()).await?;
        match reply.code {
            StatusCode::NOT_FOUND => Ok(None),
            code if code.is_success() => Ok(Some(reply.body)),
            _ => {
                // The refusal is protobuf too, so ask for it in words.
                let again = self.send(&Request::get(path.clone()), self.deadline()).await?;
                Err(if again.code.is_success() { reply } else { again }.refusal())
            }
        }
    }

    /// Applies a JSON merge patch.
    pub async fn patch(&self, path: &ApiPath, merge_patch: &Value) -> Result<Patched, Error> {
        let request = Request::with_body(Method::PATCH, path.clone(), merge_patch.to_string());
        self.send(&request, self.deadline()).await?.patched()
    }

    /// Applies a strategic merge patch, which merges a list such as a Node's conditions instead of replacing it.
    pub async fn patch_strategic(&self, path: &ApiPath, patch: &Value) -> Result<Patched, Error> {
        self.send(&Request::strategic_patch(path.clone(), patch.to_string()), self.deadline()).await?.patched()
    }

    /// Posts an object to a collection or subresource. Gives the server's reply, or `None` if the object exists already.
    pub async fn create<T: DeserializeOwned>(&self, path: &ApiPath, object: &Value) -> Result<Option<T>, Error> {
        let reply =
            self.send(&Request::with_body(Method::POST, path.clone(), object.to_string()), self.deadline()).await?;
        if reply.code == StatusCode::CONFLICT { Ok(None) } else { reply.parse().map(Some) }
    }

    /// Applies a JSON merge patch and gives the result, or `None` if the object has gone or a precondition failed.
    pub async fn patch_and_read<T: DeserializeOwned>(&self, path: &ApiPath, patch: &Value) -> Result<Option<T>, Error> {
        let request = Request::with_body(Method::PATCH, path.clone(), patch.to_string());
        let reply = self.send(&request, self.deadline()).await?;
        if reply.patched()? == Patched::Applied { reply.parse().map(Some) } else { Ok(None) }
    }

    /// Succeeds too if there is no such object.
    pub async fn delete(&self, path: &ApiPath) -> Result<(), Error> {
        let reply = self.send(&Request::with_body(Method::DELETE, path.clone(), Vec::new()), self.deadline()).await?;
        if reply.code.is_success() || reply.code == StatusCode::NOT_FOUND { Ok(()) } else { Err(reply.refusal()) }
    }

    /// Reads what is not JSON, such as a pod's log.
    pub async fn text(&self, path: &ApiPath) -> Result<String, Error> {
        let reply = self.send(&Request::get(path.clone()), self.deadline()).await?;
        if reply.code.is_success() { Ok(String::from_utf8_lossy(&reply.body).into()) } else { Err(reply.refusal()) }
    }

    pub(super) fn deadline(&self) -> Instant {
        Instant::now() + self.timeout
    }

    /// Sends a request until the server gives a lasting answer, which may be a refusal.
    pub(super) async fn send(&self, request: &Request, deadline: Instant) -> Result<Reply, Error> {
        if !request.path.can_exist() {
            return Ok(Reply::impossible_name(request));
        }
        let mut cause = "no answer".to_owned();
        let outcome = timeout_at(deadline, self.send_until_answered(request, deadline, &mut cause)).await;
        outcome.unwrap_or_else(|_| Err(self.unavailable(request, &cause)))
    }

    /// Sends a request once, and gives the lines of a success or else the whole refusal.
    pub(super) async fn stream(&self, request: &Request) -> Result<Result<Lines, Reply>, Error> {
        let http = request.to_http()?;
        let open = async {
            let response = self.client.send(http).await?;
            if response.status().is_success() {
                let version = response.version();
                return Ok(Ok(Lines::new(response.into_body(), version)));
            }
            read_reply(response, request).await.map(Err)
        };
        let cause = match timeout_at(self.deadline(), open).await {
            Ok(Ok(Err(reply))) if reply.is_worth_retrying() => {
                sleep(reply.retry_after.unwrap_or_default().min(self.timeout / 2)).await;
                reply.summary()
            }
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => text::root_cause(&error),
            Err(_) => "no answer".to_owned(),
        };
        Err(self.unavailable(request, &cause))
    }

    fn unavailable(&self, request: &Request, cause: &str) -> Error {
        Error::Unavailable(format!(
            "the Kubernetes API at {} did not serve {} within {:?} ({cause}); check that it is running and that this \
             host can reach it",
            self.server,
            request.describe(),
            self.timeout
        ))
    }

    async fn send_until_answered(
        &self,
        request: &Request,
        deadline: Instant,
        cause: &mut String,
    ) -> Result<Reply, Error> {
        let mut failures = 0;
        loop {
            failures += 1;
            let mut pause = backoff(failures);
            match self.send_once(request.to_http()?, request).await {
                Ok(reply) if reply.is_worth_retrying() => {
                    *cause = reply.summary();
                    // A wait that would use up the time-out is no better than asking too early.
                    let left = deadline.saturating_duration_since(Instant::now());
                    pause += reply.retry_after.filter(|wait| *wait <= left / 2).unwrap_or_default();
                }
                Ok(reply) => return Ok(reply),
                Err(error) => {
                    *cause = text::root_cause(&error);
                    if let Some(fault) = TlsFault::recognise(cause) {
                        return Err(fault
                            .into_error(&format!("TLS with the Kubernetes API at {} failed: {cause}", self.server)));
                    }
                }
            }
            log::debug!("retrying {}: {cause}", request.describe());
            sleep(pause).await;
        }
    }

    async fn send_once(
        &self,
        http: http::Request<kube::client::Body>,
        request: &Request,
    ) -> Result<Reply, kube::Error> {
        read_reply(self.client.send(http).await?, request).await
    }
}

async fn read_reply(response: http::Response<kube::client::Body>, request: &Request) -> Result<Reply, kube::Error> {
    let (head, mut stream) = response.into_parts();
    let mut body = Vec::new();
    while let Some(frame) = stream.frame().await {
        body.extend_from_slice(frame?.data_ref().map_or(&[], |data| data));
    }
    let seconds = head.headers.get(http::header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Ok(Reply { code: head.status, retry_after: seconds.map(Duration::from_secs), body, request: request.describe() })
}
