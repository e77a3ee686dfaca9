//! Channels to single endpoints. The TLS is ours, since tonic's cannot present every client certificate.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use http::Uri;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::AsyncBufReadExt;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};

use crate::limits::STREAM_WINDOW;
use crate::tls::{self, Identity, Pem};
use crate::{Error, EtcdSettings};

/// etcd speaks first, but a proxy in front of it may not.
const GREETING_WAIT: Duration = Duration::from_millis(500);

/// TLS files are replaced under a long-lived process, so a new connection reads them again unless they were just read.
const TLS_FRESH: Duration = Duration::from_secs(1);

pub struct Dialer {
    settings: EtcdSettings,
    /// Set from the start if any TLS file is. Otherwise the system's CAs are read only if an endpoint needs them.
    tls: Mutex<Option<(TlsConnector, Instant)>>,
    timeout: Duration,
}

/// All that it takes to reach one endpoint.
pub struct Route {
    server: Uri,
    endpoint: Endpoint,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    listens_first: bool,
}

impl Dialer {
    pub fn new(settings: &EtcdSettings, timeout: Duration) -> Result<Self, Error> {
        let tls =
            settings.has_tls_files().then(|| read_connector(settings)).transpose()?.map(|tls| (tls, Instant::now()));
        Ok(Self { settings: settings.clone(), tls: Mutex::new(tls), timeout })
    }

    pub fn route(&self, url: &str) -> Result<Route, Error> {
        let invalid = || Error::Misconfigured(format!("etcd endpoint {url} is not valid; correct it"));
        let server: Uri = url.parse().map_err(|_| invalid())?;
        // tonic is told that the link is plain, or it would add TLS of its own. Requests still carry the true URL.
        let endpoint = Endpoint::from_shared(url.replacen("https:", "http:", 1)).map_err(|_| invalid())?;
        let endpoint =
            endpoint.origin(server.clone()).connect_timeout(self.timeout).initial_stream_window_size(STREAM_WINDOW);
        let tls = match server.scheme_str() {
            Some("https") => Some((self.tls()?, tls::server_name(server.host().unwrap_or_default())?)),
            _ => None,
        };
        Ok(Route { server, endpoint, tls, listens_first: false })
    }

    fn tls(&self) -> Result<TlsConnector, Error> {
        let mut known = self.tls.lock().unwrap_or_else(PoisonError::into_inner);
        let tls = match &*known {
            Some((tls, read)) if read.elapsed() < TLS_FRESH => return Ok(tls.clone()),
            // The files may be halfway through being replaced.
            Some((tls, _)) => read_connector(&self.settings).unwrap_or_else(|error| {
                log::warn!("{error}; going on with the TLS files as they were");
                tls.clone()
            }),
            None => read_connector(&self.settings)?,
        };
        *known = Some((tls.clone(), Instant::now()));
        Ok(tls)
    }
}

impl Route {
    /// In TLS 1.3 a server refuses our certificate after the handshake, and its reason is lost if our first write meets
    /// the closed socket. Listening first costs a round trip, so it is for an endpoint that has failed already.
    pub fn listening_first(self, listens_first: bool) -> Self {
        Self { listens_first, ..self }
    }

    /// Dials on first use.
    pub fn channel(&self) -> Channel {
        let Some(tls) = self.tls.clone() else { return self.endpoint.connect_lazy() };
        let (server, listens_first) = (self.server.clone(), self.listens_first);
        self.endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
            let (server, (tls, name)) = (server.clone(), tls.clone());
            async move {
                let mut stream = tls.connect(name, tls::connect_tcp(server).await?).await?;
                if listens_first && let Ok(greeting) = timeout(GREETING_WAIT, stream.fill_buf()).await {
                    greeting?;
                }
                io::Result::Ok(TokioIo::new(stream))
            }
        }))
    }
}

fn read_connector(settings: &EtcdSettings) -> Result<TlsConnector, Error> {
    let authority = Pem::file_or_text("etcd CA", settings.ca_file.as_deref(), settings.ca_pem.as_ref())?;
    let certificate = Pem::file_or_text("etcd certificate", settings.cert_file.as_deref(), settings.cert_pem.as_ref())?;
    let key = Pem::file_or_text("etcd key", settings.key_file.as_deref(), settings.key_pem.as_ref())?;
    let identity = match (certificate, key) {
        (Some(certificate), Some(key)) => Some(Identity { certificate, key }),
        (None, None) => None,
        _ => return Err(Error::Misconfigured("set both etcd_cert_file and etcd_key_file, or neither".to_owned())),
    };
    connector(authority.as_ref(), identity.as_ref())
}

fn connector(authority: Option<&Pem>, identity: Option<&Identity>) -> Result<TlsConnector, Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match authority {
        Some(pem) => pem.certificates()?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    if let Some(pem) = authority.filter(|_| roots.is_empty()) {
        return Err(pem.lacks("valid certificate"));
    }
    #[expect(deprecated, reason = "it wants post-quantum key exchange, which would take aws-lc")]
    let provider = rustls::crypto::ring::default_provider();
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::Misconfigured(format!("cannot set up TLS for etcd: {error}")))?
        .with_root_certificates(roots)
        .with_no_client_auth();
    identity.map(|identity| identity.present_in(&mut config)).transpose()?;
    config.alpn_protocols = vec![tls::HTTP2.to_vec()];
    Ok(Arc::new(config).into())
}
