//! From the settings as typed to endpoints that can be dialled.

use std::path::Path;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use crate::{Error, EtcdSettings, text};

const DEFAULT_PORT: u16 = 2379;

/// The endpoints as clean URLs, which are safe to show.
pub fn urls(settings: &EtcdSettings) -> Result<Vec<String>, Error> {
    // A comma in a password splits it over two entries, so one `@` anywhere makes every entry unsafe to quote.
    let has_credentials = settings.endpoints.iter().any(|typed| typed.contains('@'));
    let mut urls = Vec::new();
    for (index, typed) in settings.endpoints.iter().enumerate().filter(|(_, typed)| !typed.trim().is_empty()) {
        let url = clean(typed, has_tls_files(settings)).ok_or_else(|| {
            let which = if has_credentials { format!("number {}", index + 1) } else { format!("{:?}", typed.trim()) };
            Error::Misconfigured(format!(
                "etcd endpoint {which} is not valid; write http://host:port or https://host:port, with an IPv6 address \
                 in brackets"
            ))
        })?;
        if !urls.contains(&url) {
            urls.push(url);
        }
    }
    Ok(urls)
}

fn has_tls_files(settings: &EtcdSettings) -> bool {
    settings.ca_file.is_some() || settings.cert_file.is_some() || settings.key_file.is_some()
}

fn clean(typed: &str, secure: bool) -> Option<String> {
    let (scheme, address) = text::split_url(typed);
    if !text::is_host_and_port(address) {
        return None;
    }
    let implied = if secure { "https" } else { "http" };
    match scheme.as_deref() {
        Some(scheme @ ("http" | "https")) => Some(format!("{scheme}://{address}")),
        Some(_) => None,
        None if address.ends_with(']') || !address.contains(':') => {
            Some(format!("{implied}://{address}:{DEFAULT_PORT}"))
        }
        None => Some(format!("{implied}://{address}")),
    }
}

/// What every connection is made with.
pub struct Dialer {
    tls: ClientTlsConfig,
    timeout: Duration,
}

impl Dialer {
    pub fn new(settings: &EtcdSettings, timeout: Duration) -> Result<Self, Error> {
        let tls = match &settings.ca_file {
            Some(path) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read_pem::<CertificateDer>(
                "etcd CA file",
                path,
                "certificate",
            )?)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        let tls = match (&settings.cert_file, &settings.key_file) {
            (Some(certificate), Some(key)) => tls.identity(Identity::from_pem(
                read_pem::<CertificateDer>("etcd certificate file", certificate, "certificate")?,
                read_pem::<PrivateKeyDer>("etcd key file", key, "unencrypted private key")?,
            )),
            (None, None) => tls,
            _ => return Err(Error::Misconfigured("set both etcd_cert_file and etcd_key_file, or neither".to_owned())),
        };
        Ok(Self { tls, timeout })
    }

    pub fn endpoint(&self, url: &str) -> Result<Endpoint, Error> {
        let unusable = |fix: &str, error: tonic::transport::Error| {
            Error::Misconfigured(format!("cannot use etcd at {url}: {}; {fix}", text::root_cause(&error)))
        };
        let endpoint = Endpoint::from_shared(url.to_owned()).map_err(|error| unusable("correct the address", error))?;
        let endpoint = endpoint.connect_timeout(self.timeout).tcp_nodelay(true);
        if !url.starts_with("https:") {
            return Ok(endpoint);
        }
        // rustls wants an IPv6 address without the URL's brackets.
        let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        endpoint.tls_config(self.tls.clone().domain_name(host)).map_err(|error| {
            unusable("check etcd_ca_cert_file, and that etcd_key_file belongs to etcd_cert_file", error)
        })
    }
}

fn read_pem<T: PemObject>(role: &str, path: &Path, wanted: &str) -> Result<Vec<u8>, Error> {
    let pem = text::read_setting(role, path)?;
    match T::from_pem_slice(&pem) {
        Ok(_) => Ok(pem),
        Err(_) => Err(Error::Misconfigured(format!("the {role} {path:?} holds no {wanted} in PEM form; replace it"))),
    }
}
