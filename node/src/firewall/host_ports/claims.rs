//! Which pod each hostPort leads to. Pure.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use tortie_attachments::{PortMapping, Record};
use tortie_nftables::conntrack::{Filter, Tuple};
use tortie_nftables::{Family, Protocol};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Port {
    pub family: Family,
    pub protocol: Protocol,
    pub number: u16,
}

impl Port {
    pub fn of(tuple: &Tuple) -> Self {
        Self { family: Family::of(tuple.destination.ip()), protocol: tuple.protocol, number: tuple.destination.port() }
    }

    pub fn filter(self) -> Filter {
        Filter::Port(self.family, self.protocol, self.number)
    }
}

/// Where a port leads at each of the host's addresses. `None` stands for all the others.
pub type Targets = BTreeMap<Option<IpAddr>, SocketAddr>;
pub type Claims = BTreeMap<Port, Targets>;

/// Where two pods ask for the same, the later gets it: the earlier is most likely dead, and its DEL late or lost.
pub fn settle<'a>(records: impl Iterator<Item = &'a Record>) -> Claims {
    let mut records: Vec<_> = records.filter(|record| !record.port_mappings.is_empty()).collect();
    records.sort_by_key(|record| record.sequence());
    let mut claims = Claims::new();
    for (port, targets) in records.into_iter().flat_map(|record| of_pod(&record.addresses, &record.port_mappings)) {
        let settled = claims.entry(port).or_default();
        if targets.contains_key(&None) {
            settled.clear();
        }
        settled.extend(targets);
    }
    claims
}

fn of_pod(addresses: &[IpAddr], mappings: &[PortMapping]) -> Claims {
    let mut claims = Claims::new();
    for family in Family::BOTH {
        let Some(pod) = addresses.iter().find(|address| Family::of(**address) == family) else { continue };
        for mapping in mappings.iter().filter(|mapping| mapping.host_ip.is_none_or(|ip| Family::of(ip) == family)) {
            let port = Port { family, protocol: Protocol(mapping.protocol.number()), number: mapping.host_port };
            let host = mapping.host_ip.filter(|ip| !ip.is_unspecified());
            claims.entry(port).or_default().insert(host, SocketAddr::new(*pod, mapping.container_port));
        }
    }
    claims
}

#[cfg(test)]
mod tests {
    use tortie_attachments::{Attachment, HostLink};

    use super::*;

    fn pod(sequence: u32, addresses: &[&str], host_ips: &[Option<&str>]) -> Record {
        let attachment = Attachment { network: "n".into(), container_id: "c".into(), interface: "eth0".into() };
        let mut record = Record::unknown(&attachment, None);
        record.host_link = Some(HostLink { name: "cali".into(), index: Some(sequence), netns: 0 });
        record.addresses = addresses.iter().map(|address| address.parse().unwrap()).collect();
        let mapping = |host_ip: &Option<&str>| PortMapping {
            host_ip: host_ip.map(|ip| ip.parse().unwrap()),
            host_port: 80,
            container_port: 81,
            protocol: tortie_attachments::Protocol::Tcp,
        };
        record.port_mappings = host_ips.iter().map(mapping).collect();
        record
    }

    fn settled(pods: &[Record]) -> Vec<String> {
        let line = |(host, pod): (Option<IpAddr>, SocketAddr)| {
            format!("{} {pod}", host.map_or("*".into(), |ip| ip.to_string()))
        };
        settle(pods.iter()).into_values().flatten().map(line).collect()
    }

    #[test]
    fn a_host_address_limits_a_port_to_its_family() {
        let with = |host_ip| settled(&[pod(1, &["10.0.0.1", "fd00::1"], &[host_ip])]);
        assert_eq!(with(None), ["* 10.0.0.1:81", "* [fd00::1]:81"]);
        assert_eq!(with(Some("0.0.0.0")), ["* 10.0.0.1:81"]);
        assert_eq!(with(Some("2001:db8::1")), ["2001:db8::1 [fd00::1]:81"]);
        assert!(settled(&[pod(1, &["10.0.0.1"], &[Some("::")])]).is_empty());
    }

    #[test]
    fn the_later_pod_wins_exactly_what_it_asks_for() {
        let (any, one) = (&[None], &[Some("192.0.2.1")]);
        let contest = |earlier, later| settled(&[pod(2, &["10.0.0.2"], later), pod(1, &["10.0.0.1"], earlier)]);
        assert_eq!(contest(any, any), ["* 10.0.0.2:81"]);
        assert_eq!(contest(one, any), ["* 10.0.0.2:81"]);
        assert_eq!(contest(any, one), ["* 10.0.0.1:81", "192.0.2.1 10.0.0.2:81"]);
    }
}
