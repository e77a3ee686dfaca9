//! Pods, addresses and ports, as they are typed.

use std::net::IpAddr;
use std::str::FromStr;

use tortie_policy::Protocol;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Pod { namespace: Option<String>, name: String },
    Address(IpAddr),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Port {
    Number(u16),
    Name(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub target: Target,
    pub port: Port,
    pub protocol: Option<Protocol>,
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        if let Ok(address) = bare.parse::<IpAddr>() {
            return Ok(Self::Address(address.to_canonical()));
        }
        let is_numeric = text.contains('.') && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'/'));
        let pod =
            |namespace: Option<&str>, name: &str| Self::Pod { namespace: namespace.map(Into::into), name: name.into() };
        match text.split_once('/') {
            _ if is_numeric || text.contains(':') => {
                Err("write one address, such as 10.0.0.7 or fd00::7, or a pod; only the destination has a port")
            }
            Some((namespace, name)) if is_name(namespace) && is_name(name) => Ok(pod(Some(namespace), name)),
            None if is_name(text) => Ok(pod(None, text)),
            _ => Err("write a pod as NAME or NAMESPACE/NAME, in lower case, or an address"),
        }
    }
}

impl FromStr for Destination {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let (target, port) = text.rsplit_once(':').ok_or("add the port, as in web:80 or web:http")?;
        // In fd00::1:80, the 80 may as well be part of the address.
        if target.contains(':') && !(target.starts_with('[') && target.ends_with(']')) {
            return Err("write one port, and an IPv6 address in brackets before it, as in [fd00::7]:80");
        }
        let (port, protocol) = match port.split_once('/') {
            Some((port, protocol)) => (port, Some(parse_protocol(protocol)?)),
            None => (port, None),
        };
        let port = match port.parse() {
            Ok(number @ 1..) => Port::Number(number),
            _ if is_name(port) && port.bytes().any(|byte| byte.is_ascii_lowercase()) => Port::Name(port.to_owned()),
            _ => return Err("the port is a number from 1 to 65535, or the name that the pod gives it"),
        };
        Ok(Self { target: target.parse()?, port, protocol })
    }
}

pub fn parse_protocol(text: &str) -> Result<Protocol, &'static str> {
    text.to_ascii_uppercase().parse().or(Err("the protocol is tcp, udp or sctp"))
}

/// The address in `10.0.0.7/24`, as the datastore has a node's or an endpoint's.
pub fn host_of(text: &str) -> Option<IpAddr> {
    text.split('/').next()?.trim().parse().ok()
}

pub fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_a_destination_is_read() {
        let pod = |namespace: Option<&str>, name: &str| Target::Pod {
            namespace: namespace.map(Into::into),
            name: name.into(),
        };
        let address = |text: &str| Target::Address(text.parse().unwrap());
        let cases = [
            ("web:80", pod(None, "web"), Port::Number(80), None),
            ("7:80", pod(None, "7"), Port::Number(80), None),
            ("shop/web.1:dns/UDP\r", pod(Some("shop"), "web.1"), Port::Name("dns".into()), Some(Protocol::Udp)),
            ("10.0.0.7:65535/sctp", address("10.0.0.7"), Port::Number(65535), Some(Protocol::Sctp)),
            ("[FD00::7]:1", address("fd00::7"), Port::Number(1), None),
            ("[::ffff:10.0.0.7]:1", address("10.0.0.7"), Port::Number(1), None),
        ];
        for (text, target, port, protocol) in cases {
            assert_eq!(text.parse(), Ok(Destination { target, port, protocol }));
        }
    }

    #[test]
    fn a_slip_is_refused_with_the_right_form() {
        let cases = [
            ("web", "add the port"),
            ("web:", "1 to 65535"),
            ("web:0", "1 to 65535"),
            ("web:65536", "1 to 65535"),
            ("web:80-90", "1 to 65535"),
            ("web:80/icmp", "tcp, udp or sctp"),
            ("fd00::1:80", "brackets"),
            ("[fd00::1]", "brackets"),
            ("10.0.0.256:80", "one address"),
            ("10.0.0.0/8:80", "one address"),
            ("a/b/c:80", "NAMESPACE/NAME"),
            (":80", "NAMESPACE/NAME"),
        ];
        for (text, mention) in cases {
            let problem = text.parse::<Destination>().unwrap_err();
            assert!(problem.contains(mention), "{text}: {problem}");
        }
    }
}
