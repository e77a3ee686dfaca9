//! From the settings as typed to clean URLs.

use crate::{Error, EtcdSettings, text};

const DEFAULT_PORT: u16 = 2379;

/// The endpoints as clean URLs, which are safe to show.
pub fn urls(settings: &EtcdSettings) -> Result<Vec<String>, Error> {
    // A comma in a password splits it over two entries, so one `@` anywhere makes every entry unsafe to quote.
    let has_credentials = settings.endpoints.iter().any(|typed| typed.contains('@'));
    let mut urls = Vec::new();
    for (index, typed) in settings.endpoints.iter().enumerate().filter(|(_, typed)| !typed.trim().is_empty()) {
        let url = clean(typed, settings.has_tls_files()).ok_or_else(|| {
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
