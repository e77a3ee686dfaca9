//! Text from files, URLs and servers, made fit to use or to show.

use std::path::Path;

use crate::Error;

const LONGEST_QUOTE: usize = 600;

pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes)
}

/// Reads a file that the settings name. `role` says which one it is.
pub fn read_setting(role: &str, path: &Path) -> Result<Vec<u8>, Error> {
    match std::fs::read(path) {
        Ok(bytes) => Ok(without_bom(&bytes).to_vec()),
        Err(error) => Err(Error::Misconfigured(format!("cannot read the {role} {path:?}: {error}; check its path"))),
    }
}

/// Splits a URL into its lower-case scheme, if it has one, and the rest without credentials or trailing slashes.
pub fn split_url(url: &str) -> (Option<String>, &str) {
    let url = url.trim();
    let (scheme, rest) = match url.split_once("://") {
        Some((scheme, rest)) if scheme.bytes().all(|b| b.is_ascii_alphanumeric()) => {
            (Some(scheme.to_ascii_lowercase()), rest)
        }
        _ => (None, url),
    };
    (scheme, rest.rsplit_once('@').map_or(rest, |(_, host)| host).trim_end_matches('/'))
}

/// Whether the text is a host or a bracketed IPv6 address, with an optional port.
pub fn is_host_and_port(text: &str) -> bool {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, Some(port)),
        _ => (text, None),
    };
    let valid_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => !host.is_empty() && host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b)),
    };
    valid_host && port.is_none_or(|port| port.parse::<u16>().is_ok_and(|port| port != 0))
}

/// Another program's words as one short line, with no control characters.
pub fn one_line(text: &str) -> String {
    text.trim().chars().take(LONGEST_QUOTE).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// Keeps what came from outside from forging a line or driving a terminal.
pub fn printable(text: &str) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut line, c| {
        if c.is_control() {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
        line
    })
}

/// The innermost cause. The layers above it say only "transport error" and the like.
pub fn root_cause(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    one_line(&error.to_string())
}
