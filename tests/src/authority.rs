//! A certificate authority.

use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
};
use tempfile::TempDir;

use crate::scratch;

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    dir: TempDir,
}

/// PEM files, which last as long as their authority.
#[derive(Clone, Debug)]
pub struct Identity {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

impl Default for Authority {
    fn default() -> Self {
        Self::new()
    }
}

impl Authority {
    pub fn new() -> Self {
        let (key, dir) = (KeyPair::generate().unwrap(), scratch("ca"));
        let mut params = named(&dir.path().file_name().unwrap().to_string_lossy(), Vec::new());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        fs::write(dir.path().join("ca.crt"), params.self_signed(&key).unwrap().pem()).unwrap();
        Self { issuer: Issuer::new(params, key), dir }
    }

    pub fn ca_file(&self) -> PathBuf {
        self.dir.path().join("ca.crt")
    }

    /// Valid for loopback and these addresses. It is a client certificate too, as etcd dials itself with it.
    pub fn server(&self, name: &str, addresses: &[IpAddr]) -> Identity {
        let names = addresses.iter().map(IpAddr::to_string).chain(["localhost", "127.0.0.1", "::1"].map(String::from));
        let mut params = named(name, names.collect());
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        self.issue(&params)
    }

    pub fn client(&self, user: &str) -> Identity {
        let mut params = named(user, Vec::new());
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        self.issue(&params)
    }

    /// Signs a certificate body that rcgen cannot make.
    pub fn sign(&self, body: &[u8]) -> Vec<u8> {
        rcgen::SigningKey::sign(self.issuer.key(), body).unwrap()
    }

    fn issue(&self, params: &CertificateParams) -> Identity {
        let (key, dir) = (KeyPair::generate().unwrap(), TempDir::new_in(self.dir.path()).unwrap().keep());
        let identity = Identity { cert_file: dir.join("tls.crt"), key_file: dir.join("tls.key") };
        fs::write(&identity.cert_file, params.signed_by(&key, &self.issuer).unwrap().pem()).unwrap();
        fs::write(&identity.key_file, key.serialize_pem()).unwrap();
        identity
    }
}

fn named(common_name: &str, alternatives: Vec<String>) -> CertificateParams {
    let mut params = CertificateParams::new(alternatives).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}
