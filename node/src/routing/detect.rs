//! Which of the host's addresses is the node's. Pure.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::str::FromStr;

use ipnetwork::IpNetwork;
use regex_lite::Regex;
use tortie_ipam::{Family, parse_cidr};
use tortie_topology::Uplink;

/// Links that containers, tunnels and Services bring with them.
const NEVER_UPLINKS: [&str; 19] = [
    "docker",
    "cbr",
    "dummy",
    "podman",
    "virbr",
    "lxcbr",
    "lxdbr",
    "veth",
    "lo",
    "br-",
    "cali",
    "tunl",
    "flannel",
    "kube-ipvs",
    "cni",
    "vxlan",
    "wireguard.cali",
    "wg-v6.cali",
    "nodelocaldns",
];

/// What `IP` or `IP6` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    Detect,
    /// Whatever is published stays.
    Untouched,
    Address(IpAddr),
    Cidr(IpNetwork),
}

#[derive(Clone, Debug)]
pub enum Method {
    FirstFound,
    InternalIp,
    Interface(Vec<Regex>),
    SkipInterface(Vec<Regex>),
    Cidr(Vec<IpNetwork>),
    CanReach(String),
}

/// What is known beside the host's addresses.
#[derive(Default)]
pub struct Hints<'a> {
    /// The address in use, or else the published one.
    pub current: Option<IpAddr>,
    pub internal_ips: &'a [IpAddr],
    /// The kernel's source address for the `can-reach` host, or else for the default route.
    pub source: Option<IpAddr>,
}

impl Wanted {
    pub fn ipv4(text: &str) -> Result<Self, String> {
        Self::parse(text, Family::V4)
    }

    pub fn ipv6(text: &str) -> Result<Self, String> {
        Self::parse(text, Family::V6)
    }

    fn parse(text: &str, family: Family) -> Result<Self, String> {
        match (text.trim().to_ascii_lowercase().as_str(), text.trim().parse::<IpNetwork>()) {
            ("autodetect" | "", _) => Ok(Self::Detect),
            ("none", _) => Ok(Self::Untouched),
            (_, Ok(given)) if Family::of(given.ip()) == family => {
                Ok(if text.contains('/') { Self::Cidr(given) } else { Self::Address(given.ip()) })
            }
            _ => Err(format!("write autodetect, none, or an {family} address with or without its prefix length")),
        }
    }
}

impl FromStr for Method {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, list) = text.split_once('=').unwrap_or((text, ""));
        let items: Vec<&str> = list.split(',').map(str::trim).filter(|item| !item.is_empty()).collect();
        let pattern =
            |item: &&str| Regex::new(item).map_err(|error| format!("{item:?} is no regular expression: {error}"));
        let cidr = |item: &&str| parse_cidr(item).ok_or_else(|| format!("{item:?} is not a CIDR"));
        match (name.trim().to_ascii_lowercase().as_str(), items.as_slice()) {
            ("first-found", []) => Ok(Self::FirstFound),
            ("kubernetes-internal-ip", []) => Ok(Self::InternalIp),
            ("interface", [_, ..]) => items.iter().map(pattern).collect::<Result<_, _>>().map(Self::Interface),
            ("skip-interface", [_, ..]) => items.iter().map(pattern).collect::<Result<_, _>>().map(Self::SkipInterface),
            ("cidr", [_, ..]) => items.iter().map(cidr).collect::<Result<_, _>>().map(Self::Cidr),
            ("can-reach", [host]) => Ok(Self::CanReach((*host).to_owned())),
            _ => Err("write first-found, kubernetes-internal-ip, interface=REGEX, skip-interface=REGEX, cidr=CIDR or \
                      can-reach=HOST"
                .to_owned()),
        }
    }
}

/// `candidates` are the host's addresses of one family. An address that is in use stays so for as long as it fits.
pub fn detect(wanted: Wanted, method: Option<&Method>, candidates: &[Uplink], hints: &Hints<'_>) -> Option<Uplink> {
    let local = |address: Option<IpAddr>| candidates.iter().find(|found| Some(found.address.ip()) == address);
    let first_that = |fits: &dyn Fn(&Uplink) -> bool| {
        // As in Calico, the link that was made last comes first.
        let best = candidates.iter().filter(|found| fits(found)).min_by_key(|found| Reverse(found.link));
        local(hints.current).filter(|found| fits(found)).or(best)
    };
    let is_physical = |found: &Uplink| !NEVER_UPLINKS.iter().any(|prefix| found.name.starts_with(prefix));
    let is_named = |patterns: &[Regex], found: &Uplink| patterns.iter().any(|pattern| pattern.is_match(&found.name));
    let internal = || hints.internal_ips.iter().find_map(|address| local(Some(*address)));
    let found = match (wanted, method) {
        (Wanted::Untouched, _) => local(hints.current),
        (Wanted::Address(address), _) => local(Some(address)),
        (Wanted::Cidr(address), _) => {
            return local(Some(address.ip())).map(|found| Uplink { address, ..found.clone() });
        }
        (_, None) => internal().or(local(hints.current)).or(local(hints.source)).or_else(|| first_that(&is_physical)),
        (_, Some(Method::InternalIp)) if hints.internal_ips.is_empty() => local(hints.current),
        (_, Some(Method::InternalIp)) => internal(),
        (_, Some(Method::FirstFound)) => first_that(&is_physical),
        (_, Some(Method::Interface(patterns))) => first_that(&|found| is_named(patterns, found)),
        (_, Some(Method::SkipInterface(patterns))) => {
            first_that(&|found| is_physical(found) && !is_named(patterns, found))
        }
        (_, Some(Method::Cidr(cidrs))) => {
            first_that(&|found| cidrs.iter().any(|cidr| cidr.contains(found.address.ip())))
        }
        (_, Some(Method::CanReach(_))) => local(hints.source.or(hints.current)),
    };
    found.cloned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host() -> Vec<Uplink> {
        let links = [
            ("eth0", "192.0.2.1/24"),
            ("eth1", "198.51.100.1/24"),
            ("docker0", "172.17.0.1/16"),
            ("nodelocaldns", "169.254.20.10/32"),
        ];
        let of = |(link, (name, address)): (u32, (&str, &str))| Uplink {
            address: address.parse().unwrap(),
            link,
            name: name.into(),
            mtu: 1500,
        };
        (2..).zip(links).map(of).collect()
    }

    fn link(method: Option<&str>, hints: &Hints<'_>) -> Option<String> {
        let method = method.map(|text| text.parse().unwrap());
        detect(Wanted::Detect, method.as_ref(), &host(), hints).map(|found| found.name)
    }

    #[test]
    fn each_method_picks_its_address() {
        let hints =
            Hints { source: "192.0.2.1".parse().ok(), internal_ips: &["172.17.0.1".parse().unwrap()], current: None };
        for (method, expected) in [
            ("first-found", Some("eth1")),
            ("interface=^eth0$, bond.*", Some("eth0")),
            ("interface=docker", Some("docker0")),
            ("interface=wlan", None),
            ("skip-interface=eth1", Some("eth0")),
            ("CIDR = 10.0.0.0/8,192.0.2.77/24", Some("eth0")),
            ("can-reach=gateway.test", Some("eth0")),
            ("kubernetes-internal-ip", Some("docker0")),
        ] {
            assert_eq!(link(Some(method), &hints).as_deref(), expected, "{method}");
        }
    }

    #[test]
    fn the_default_is_the_internal_ip_then_the_last_address_then_the_default_routes() {
        let (eth0, eth1, gone) = ("192.0.2.1".parse().ok(), "198.51.100.1".parse().ok(), "203.0.113.9".parse().ok());
        let pick = |internal: Option<IpAddr>, current, source| {
            link(None, &Hints { current, internal_ips: internal.as_slice(), source }).unwrap()
        };
        assert_eq!(pick(eth0, eth1, eth1), "eth0");
        assert_eq!(pick(gone, eth0, eth1), "eth0");
        assert_eq!(pick(gone, gone, eth0), "eth0");
        assert_eq!(pick(None, None, None), "eth1");
    }

    #[test]
    fn a_new_link_does_not_take_over_from_the_address_in_use() {
        let hints = Hints { current: "192.0.2.1".parse().ok(), ..Hints::default() };
        assert_eq!(link(Some("first-found"), &hints).unwrap(), "eth0");
    }

    #[test]
    fn a_given_address_takes_its_links_prefix_unless_it_has_its_own() {
        let given = |text| {
            detect(Wanted::ipv4(text).unwrap(), None, &host(), &Hints::default()).map(|found| found.address.to_string())
        };
        assert_eq!(given(" 192.0.2.1\n").unwrap(), "192.0.2.1/24");
        assert_eq!(given("192.0.2.1/32").unwrap(), "192.0.2.1/32");
        assert_eq!(given("203.0.113.9"), None);
    }

    #[test]
    fn a_setting_that_means_nothing_is_refused() {
        assert!(["fd00::1", "auto", "192.0.2.1/33"].iter().all(|text| Wanted::ipv4(text).is_err()));
        assert!(
            ["first", "interface=", "interface=(", "cidr=eth0", "can-reach=a,b"]
                .iter()
                .all(|text| text.parse::<Method>().is_err())
        );
    }
}
