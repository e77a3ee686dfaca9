//! Connections and client certificates, as both network backends need them.

use std::io;
use std::path::Path;
use std::sync::Arc;

use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::net::TcpStream;
use tower::ServiceExt;

use crate::{Error, Secret, text};

pub const HTTP2: &[u8] = b"h2";

/// A certificate or key, and the words that tell an operator which one it is.
pub struct Pem {
    pub origin: String,
    pub bytes: Vec<u8>,
}

impl Pem {
    pub fn read(role: &str, path: &Path) -> Result<Self, Error> {
        Ok(Self { origin: format!("{role} {path:?}"), bytes: text::read_setting(role, path)? })
    }

    pub fn file_or_text(role: &str, file: Option<&Path>, text: Option<&Secret>) -> Result<Option<Self>, Error> {
        let given = || text.map(|pem| Self { origin: role.to_owned(), bytes: pem.expose().into() });
        Ok(file.map(|path| Self::read(&format!("{role} file"), path)).transpose()?.or_else(given))
    }

    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, Error> {
        let certificates = CertificateDer::pem_slice_iter(&self.bytes).collect::<Result<Vec<_>, _>>();
        certificates.ok().filter(|all| !all.is_empty()).ok_or_else(|| self.lacks("certificate"))
    }

    /// The parser's own message is left out: it quotes the file.
    pub fn lacks(&self, what: &str) -> Error {
        Error::Misconfigured(format!("the {} holds no {what} in PEM form; replace it", self.origin))
    }
}

pub struct Identity {
    pub certificate: Pem,
    pub key: Pem,
}

impl Identity {
    /// rustls's own way refuses an X.509 v1 certificate, which `openssl x509 -req` makes and both servers accept.
    pub fn present_in(&self, config: &mut ClientConfig) -> Result<(), Error> {
        let chain = self.certificate.certificates()?;
        let key = PrivateKeyDer::from_pem_slice(&self.key.bytes).ok();
        let key = key.and_then(|key| config.crypto_provider().key_provider.load_private_key(key).ok());
        let key = key.ok_or_else(|| self.key.lacks("unencrypted RSA, P-256, P-384 or Ed25519 private key"))?;
        if let (Some(leaf), Some(public)) = (chain.first(), key.public_key())
            && !leaf.windows(public.len()).any(|window| window == public.as_ref())
        {
            return Err(Error::Misconfigured(format!(
                "the {} does not belong to the {}; use the pair that was issued together",
                self.key.origin, self.certificate.origin
            )));
        }
        config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));
        Ok(())
    }
}

/// The name that a server's certificate must carry. `host` is as in a URL, so an IPv6 address has brackets.
pub fn server_name(host: &str) -> Result<ServerName<'static>, Error> {
    ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
        .map_err(|_| Error::Misconfigured(format!("{host:?} cannot be a TLS server's name; correct it")))
}

/// Tries each of the host's addresses, with the two families in parallel.
pub async fn connect_tcp(server: Uri) -> io::Result<TcpStream> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    match connector.oneshot(server).await {
        Ok(stream) => Ok(stream.into_inner()),
        Err(error) => Err(io::Error::other(text::root_cause(&error))),
    }
}

/// A TLS failure that trying again will not cure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsFault {
    ServerNotTrusted,
    ClientRefused,
    NotTls,
}

impl TlsFault {
    /// Goes by rustls's wording, because h2 keeps only the text of an I/O error.
    pub fn recognise(cause: &str) -> Option<Self> {
        if cause.contains("invalid peer certificate") {
            Some(Self::ServerNotTrusted)
        } else if cause.contains("received fatal alert")
            && (cause.contains("Certificate") || cause.contains("UnknownCA"))
        {
            Some(Self::ClientRefused)
        } else if cause.contains("received corrupt message") {
            Some(Self::NotTls)
        } else {
            None
        }
    }

    pub fn into_error(self, what_happened: &str) -> Error {
        match self {
            Self::ServerNotTrusted => Error::Misconfigured(format!(
                "{what_happened}; set the CA that signed the server's certificate, and use an address that it names"
            )),
            Self::ClientRefused => Error::Denied(format!(
                "{what_happened}; set a current client certificate and key that the server trusts"
            )),
            Self::NotTls => {
                Error::Misconfigured(format!("{what_happened}; the server does not speak TLS, so use http://"))
            }
        }
    }
}
