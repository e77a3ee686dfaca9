//! Finds endpoints in a domain's SRV records.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};

use crate::{Error, text};

const DNS_PORT: u16 = 53;

/// Checks a domain as typed, and returns it clean.
pub fn domain(typed: &str) -> Result<String, Error> {
    let domain = typed.trim().trim_end_matches('.');
    if text::is_host_and_port(domain) && !domain.contains(':') && Name::new(domain).is_ok() {
        Ok(domain.to_owned())
    } else {
        Err(Error::Misconfigured("etcd_discovery_srv is not a domain name; write one such as example.com".to_owned()))
    }
}

/// The URLs that the domain lists, those with TLS first. Ends within `timeout`.
pub async fn discover(domain: &str, timeout: Duration) -> Result<Vec<String>, Error> {
    let servers = name_servers(&std::fs::read("/etc/resolv.conf").unwrap_or_default());
    let (secure, plain) = (format!("_etcd-client-ssl._tcp.{domain}"), format!("_etcd-client._tcp.{domain}"));
    let (secure_targets, plain_targets) =
        tokio::join!(look_up(&secure, &servers, timeout), look_up(&plain, &servers, timeout));

    let mut urls = Vec::new();
    let mut failure = None;
    for (scheme, targets) in [("https", secure_targets), ("http", plain_targets)] {
        match targets {
            Ok(targets) => urls.extend(targets.iter().map(|target| format!("{scheme}://{target}"))),
            Err(cause) => failure = Some(cause),
        }
    }
    match failure {
        _ if !urls.is_empty() => Ok(urls),
        Some(cause) => Err(Error::Unavailable(format!(
            "cannot look up etcd's SRV records in {domain}: {cause}; check /etc/resolv.conf, or set etcd_endpoints"
        ))),
        None => Err(Error::Misconfigured(format!(
            "neither {secure} nor {plain} has an SRV record; add them, or set etcd_endpoints"
        ))),
    }
}

/// As in resolv.conf(5): the first three, or this host when there is none.
fn name_servers(resolv_conf: &[u8]) -> Vec<IpAddr> {
    let (config, _bad_lines) = resolv_conf::Config::parse_with_errors(text::without_bom(resolv_conf));
    let servers: Vec<IpAddr> = config.nameservers.iter().take(3).map(Into::into).collect();
    if servers.is_empty() { vec![Ipv4Addr::LOCALHOST.into()] } else { servers }
}

/// Asks each server in turn, twice over, since a datagram can be lost.
async fn look_up(name: &str, servers: &[IpAddr], timeout: Duration) -> Result<Vec<String>, String> {
    let tries = servers.len() * 2;
    let mut failure = String::new();
    for server in servers.iter().cycle().take(tries) {
        let asked = ask(name, SocketAddr::new(*server, DNS_PORT));
        match tokio::time::timeout(timeout.div_f64(tries as f64), asked).await {
            Ok(Ok(targets)) => return Ok(targets),
            Ok(Err(error)) => failure = format!("name server {server}: {error}"),
            Err(_) => failure = format!("name server {server}: no answer"),
        }
    }
    Err(failure)
}

async fn ask(name: &str, server: SocketAddr) -> io::Result<Vec<String>> {
    let mut query = Packet::new_query(fastrand::u16(..));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    query.questions.push(Question::new(Name::new_unchecked(name), TYPE::SRV.into(), CLASS::IN.into(), false));
    let query = query.build_bytes_vec().map_err(io::Error::other)?;

    let mut reply = over_udp(&query, server).await?;
    // Only the header is read, because the rest of a truncated reply may not parse.
    if simple_dns::header_buffer::has_flags(&reply, PacketFlag::TRUNCATION).map_err(io::Error::other)? {
        reply = over_tcp(&query, server).await?;
    }
    targets(&Packet::parse(&reply).map_err(io::Error::other)?)
}

async fn over_udp(query: &[u8], server: SocketAddr) -> io::Result<Vec<u8>> {
    let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(query).await?;
    let mut reply = vec![0; 4096];
    loop {
        let length = socket.recv(&mut reply).await?;
        let (has_header, same_id) = (length >= 12, reply[..2] == query[..2]);
        if has_header && same_id {
            reply.truncate(length);
            return Ok(reply);
        }
    }
}

async fn over_tcp(query: &[u8], server: SocketAddr) -> io::Result<Vec<u8>> {
    let length = u16::try_from(query.len()).map_err(io::Error::other)?;
    let mut stream = TcpStream::connect(server).await?;
    stream.write_all(&[&length.to_be_bytes(), query].concat()).await?;
    let mut reply = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut reply).await?;
    Ok(reply)
}

/// Each `host:port`, by priority and then by weight. Equals stay in the server's order.
fn targets(reply: &Packet<'_>) -> io::Result<Vec<String>> {
    if !matches!(reply.rcode(), RCODE::NoError | RCODE::NameError) {
        return Err(io::Error::other(format!("answered {:?}", reply.rcode())));
    }
    let records = reply.answers.iter().filter_map(|answer| match &answer.rdata {
        RData::SRV(record) => Some(record),
        _ => None,
    });
    let mut records: Vec<_> = records.collect();
    records.sort_by_key(|record| (record.priority, std::cmp::Reverse(record.weight)));
    let targets = records.iter().map(|record| format!("{}:{}", record.target, record.port));
    Ok(targets.filter(|target| text::is_host_and_port(target)).collect())
}
