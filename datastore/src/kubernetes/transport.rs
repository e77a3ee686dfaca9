//! The connection under kube's client. kube's own speaks HTTP/1.1, which costs a TLS handshake for each concurrent read.

use std::sync::Arc;
use std::time::Duration;

use http::header::{AUTHORIZATION, HOST};
use http::{HeaderValue, Request, Response, Uri};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::Config;
use kube::client::{Body, ConfigExt};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Mutex;
use tokio_rustls::TlsConnector;
use tower::{BoxError, ServiceBuilder};

use super::config::{Access, Authorization};
use crate::limits::STREAM_WINDOW;
use crate::tls::{self, HTTP2, Identity};
use crate::{Error, text};

enum Sender {
    Multiplexed(http2::SendRequest<Body>),
    Single(http1::SendRequest<Body>),
}

#[derive(Default)]
struct Pool {
    multiplexed: Option<http2::SendRequest<Body>>,
    singles: Vec<http1::SendRequest<Body>>,
    /// Set once the server has turned HTTP/2 down.
    dial_in_parallel: bool,
}

struct Transport {
    server: Uri,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    authorization: Authorization,
    /// The silence after which a connection is pinged, and after as much again replaced.
    patience: Duration,
    pool: Mutex<Pool>,
}

pub fn client(access: Access, timeout: Duration) -> Result<kube::Client, Error> {
    let Access { config, authorization, identity } = access;
    let transport = Arc::new(Transport {
        server: config.cluster_url.clone(),
        tls: (config.cluster_url.scheme_str() == Some("https")).then(|| connector(&config, identity)).transpose()?,
        authorization,
        patience: (timeout / 4).max(Duration::from_secs(1)),
        pool: Mutex::default(),
    });
    let impersonation = config.extra_headers_layer().map_err(|error| {
        Error::Misconfigured(format!("the kubeconfig's `as` keys are not valid: {error}; correct them"))
    })?;
    let service =
        ServiceBuilder::new().layer(config.base_uri_layer()).layer(impersonation).service_fn(move |request| {
            let transport = transport.clone();
            async move { transport.send(request).await }
        });
    Ok(kube::Client::new(service, config.default_namespace.clone()))
}

fn connector(config: &Config, identity: Option<Identity>) -> Result<(TlsConnector, ServerName<'static>), Error> {
    let mut client = config.rustls_client_config().map_err(|error| {
        let cause = text::root_cause(&error);
        Error::Misconfigured(format!("cannot set up TLS for the Kubernetes API: {cause}; set the cluster's CA"))
    })?;
    identity.map(|identity| identity.present_in(&mut client)).transpose()?;
    client.alpn_protocols = vec![HTTP2.to_vec(), b"http/1.1".to_vec()];
    let name = config.tls_server_name.as_deref().or(config.cluster_url.host()).unwrap_or_default();
    Ok((Arc::new(client).into(), tls::server_name(name)?))
}

impl Transport {
    async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        request.headers_mut().extend(self.authorization.header().map(|header| (AUTHORIZATION, header)));
        match self.sender().await? {
            Sender::Multiplexed(mut sender) => Ok(sender.send_request(request).await?),
            Sender::Single(mut sender) => {
                let host = self.server.authority().map_or("", |authority| authority.as_str());
                request.headers_mut().insert(HOST, HeaderValue::from_str(host)?);
                *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
                let response = sender.send_request(request).await?;
                // It becomes ready again once the body has been read.
                self.pool.lock().await.singles.push(sender);
                Ok(response)
            }
        }
    }

    async fn sender(&self) -> Result<Sender, BoxError> {
        let mut pool = self.pool.lock().await;
        if let Some(sender) = pool.multiplexed.as_ref().filter(|sender| !sender.is_closed()) {
            return Ok(Sender::Multiplexed(sender.clone()));
        }
        pool.singles.retain(|sender| !sender.is_closed());
        if let Some(idle) = pool.singles.iter().position(http1::SendRequest::is_ready) {
            return Ok(Sender::Single(pool.singles.swap_remove(idle)));
        }
        // Otherwise the lock is kept while dialling, so that concurrent requests wait for this one connection.
        let held = (!pool.dial_in_parallel).then_some(pool);
        let sender = tokio::time::timeout(self.patience * 2, self.dial()).await.map_err(|_| "no answer")??;
        let mut pool = match held {
            Some(pool) => pool,
            None => self.pool.lock().await,
        };
        pool.dial_in_parallel = matches!(sender, Sender::Single(_));
        if let Sender::Multiplexed(sender) = &sender {
            pool.multiplexed = Some(sender.clone());
        }
        Ok(sender)
    }

    async fn dial(&self) -> Result<Sender, BoxError> {
        let stream = tls::connect_tcp(self.server.clone()).await?;
        let Some((tls, name)) = &self.tls else { return single(stream).await };
        let stream = tls.connect(name.clone(), stream).await?;
        if stream.get_ref().1.alpn_protocol() != Some(HTTP2) {
            return single(stream).await;
        }
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(STREAM_WINDOW)
            .timer(TokioTimer::new())
            .keep_alive_interval(self.patience)
            .keep_alive_timeout(self.patience)
            .handshake(TokioIo::new(stream))
            .await?;
        tokio::spawn(connection);
        Ok(Sender::Multiplexed(sender))
    }
}

async fn single(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Sender, BoxError> {
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(Sender::Single(sender))
}
