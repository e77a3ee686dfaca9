//! X.509 version 1 certificates, which OpenSSL made by default until 3.2, and rcgen cannot make.

use data_encoding::BASE64;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tortie_tests::{Authority, Identity};

const SEQUENCE: u8 = 0x30;
const BIT_STRING: u8 = 0x03;

/// An ordinary client certificate, signed again without its version and extensions.
pub fn version_1_client(authority: &Authority, user: &str) -> Identity {
    let identity = authority.client(user);
    let original = CertificateDer::from_pem_file(&identity.cert_file).unwrap();
    let [body, algorithm, _signature] = children(&original)[..] else { panic!("not a certificate") };
    let [_version, fields @ .., _extensions] = &children(body)[..] else { panic!("not version 3") };
    let body = encode(SEQUENCE, &fields.concat());
    let signature = encode(BIT_STRING, &[&[0], &authority.sign(&body)[..]].concat());
    let certificate = BASE64.encode(&encode(SEQUENCE, &[&body, algorithm, &signature].concat()));
    let pem = format!("-----BEGIN CERTIFICATE-----\n{certificate}\n-----END CERTIFICATE-----\n");
    std::fs::write(&identity.cert_file, pem).unwrap();
    identity
}

/// The lengths of a DER value's header and content.
fn lengths(value: &[u8]) -> (usize, usize) {
    match value[1] {
        0x81 => (3, value[2].into()),
        0x82 => (4, u16::from_be_bytes([value[2], value[3]]).into()),
        short => (2, short.into()),
    }
}

fn children(value: &[u8]) -> Vec<&[u8]> {
    let mut rest = &value[lengths(value).0..];
    let next = || {
        let (header, content) = (!rest.is_empty()).then(|| lengths(rest))?;
        rest.split_off(..header + content)
    };
    std::iter::from_fn(next).collect()
}

fn encode(tag: u8, content: &[u8]) -> Vec<u8> {
    let header = match u16::try_from(content.len()).unwrap().to_be_bytes() {
        [0, short @ ..0x80] => vec![tag, short],
        [0, low] => vec![tag, 0x81, low],
        [high, low] => vec![tag, 0x82, high, low],
    };
    [&header, content].concat()
}
