//! The API server's address, and the kubeconfig that points the plugin at it.

use std::net::Ipv6Addr;
use std::path::Path;

use data_encoding::BASE64;
use serde_json::Value;

use super::Token;
use crate::error::{Error, FileContext};
use crate::settings::{boolean, variable};

#[derive(Clone, PartialEq)]
pub struct Server {
    pub url: String,
    /// PEM. `None` when the operator has turned verification off.
    pub ca: Option<Vec<u8>>,
}

impl Server {
    pub fn read(ca_file: &Path) -> Result<Self, Error> {
        let required = |name, what| variable(name).ok_or(Error::NoServer(name, what));
        let url = url(
            variable("KUBERNETES_SERVICE_PROTOCOL").as_deref().unwrap_or("https"),
            &required("KUBERNETES_SERVICE_HOST", "address")?,
            &required("KUBERNETES_SERVICE_PORT", "port")?,
        )?;
        let skip_verify = variable("SKIP_TLS_VERIFY").is_some_and(|value| boolean(&value) == Ok(true));
        let ca = if skip_verify { None } else { Some(std::fs::read(ca_file).doing("read", ca_file)?) };
        Ok(Self { url, ca })
    }

    /// Values are written as JSON strings, which YAML reads the same way.
    pub fn kubeconfig(&self, token: &Token) -> String {
        let trust = match &self.ca {
            Some(ca) => format!("certificate-authority-data: {}", Value::from(BASE64.encode(ca))),
            None => "insecure-skip-tls-verify: true".to_owned(),
        };
        let (server, token) = (Value::from(self.url.as_str()), Value::from(token.expose()));
        format!(
            "\
# Written by install-cni, which overwrites any change.
apiVersion: v1
kind: Config
current-context: plugin
contexts:
- name: plugin
  context:
    cluster: this-cluster
    user: plugin
clusters:
- name: this-cluster
  cluster:
    server: {server}
    {trust}
users:
- name: plugin
  user:
    token: {token}
"
        )
    }
}

fn url(scheme: &str, host: &str, port: &str) -> Result<String, Error> {
    let bad = |name, value: &str, expected| Error::BadValue { name, value: value.to_owned(), expected };
    if !matches!(scheme, "http" | "https") {
        return Err(bad("KUBERNETES_SERVICE_PROTOCOL", scheme, "http or https"));
    }
    let port: std::num::NonZeroU16 = port.parse().map_err(|_| bad("KUBERNETES_SERVICE_PORT", port, "a port number"))?;
    if let Ok(address) = host.trim_matches(['[', ']']).parse::<Ipv6Addr>() {
        Ok(format!("{scheme}://[{address}]:{port}"))
    } else if host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) {
        Ok(format!("{scheme}://{host}:{port}"))
    } else {
        Err(bad("KUBERNETES_SERVICE_HOST", host, "an address or a host name without scheme or port"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_url_is_valid_for_ipv4_ipv6_and_a_name() {
        for (host, expected) in [
            ("10.96.0.1", "https://10.96.0.1:443"),
            ("fd00::1", "https://[fd00::1]:443"),
            ("[fd00::1]", "https://[fd00::1]:443"),
            ("api.example", "https://api.example:443"),
        ] {
            assert_eq!(url("https", host, "443").unwrap(), expected);
        }
    }

    #[test]
    fn a_part_that_cannot_be_in_a_url_is_refused_by_name() {
        for (scheme, host, port, name) in [
            ("https", "https://api", "443", "_HOST"),
            ("https", "api:6443", "443", "_HOST"),
            ("https", "a\"\nb", "443", "_HOST"),
            ("https", "api", "0", "_PORT"),
            ("ftp", "api", "443", "_PROTOCOL"),
        ] {
            assert!(url(scheme, host, port).unwrap_err().to_string().contains(name), "{scheme} {host} {port}");
        }
    }

    #[test]
    fn a_token_of_every_allowed_character_survives_the_yaml() {
        let text: String = ('!'..='~').collect();
        let server = Server { url: "https://[fd00::1]:443".into(), ca: Some(b"pem".into()) };
        let kubeconfig = server.kubeconfig(&Token::parse(&text).unwrap());
        assert_eq!(serde_saphyr::from_str::<Value>(&kubeconfig).unwrap()["users"][0]["user"]["token"], text);
        assert_eq!(Token::in_kubeconfig(&kubeconfig).unwrap().expose(), text);
        assert_eq!(Token::in_kubeconfig("users:\r\n- user:\r\n    token: a.b.c\r\n").unwrap().expose(), "a.b.c");
    }
}
