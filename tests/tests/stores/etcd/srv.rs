//! Endpoints from SRV records, served by a name server on the test's own host.

use simple_dns::rdata::{RData, SRV};
use simple_dns::{CLASS, Name, Packet, PacketFlag, RCODE, ResourceRecord};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, UdpSocket};
use tortie_datastore::{Error, EtcdSettings, Key};
use tortie_tests::{Etcd, EtcdOptions, Host};

use super::open;
use crate::fixtures::*;

const NAME_SERVER: &str = "127.0.0.2:53";

/// A host whose first name server is down, and whose second is `NAME_SERVER`.
fn host() -> Host {
    let host = Host::new("srv");
    host.write("/var/lib/resolv.conf", "# ours\r\nnameserver 127.0.0.3\r\nnameserver 127.0.0.2\r\noptions odd\r\n");
    host.run(
        r#"file=$(readlink -m /etc/resolv.conf)
        case $file in /run/*) install -D /dev/null "$file" ;; esac
        mount --bind /var/lib/resolv.conf "$file""#,
    );
    host
}

/// Lists localhost under `name` once for each port, in order of priority.
async fn serve(name: &'static str, ports: Vec<u16>) {
    let answer = move |query: &[u8]| {
        let mut reply = Packet::parse(query).unwrap().into_reply();
        if reply.questions[0].qname.to_string() == name {
            for (priority, port) in ports.iter().enumerate().rev() {
                let record =
                    SRV { priority: priority as u16, weight: 0, port: *port, target: Name::new_unchecked("localhost") };
                reply.answers.push(ResourceRecord::new(Name::new_unchecked(name), CLASS::IN, 60, RData::SRV(record)));
            }
        } else {
            *reply.rcode_mut() = RCODE::NameError;
        }
        let whole = reply.build_bytes_vec().unwrap();
        reply.set_flags(PacketFlag::TRUNCATION);
        let datagram = if whole.len() > 512 { reply.build_bytes_vec().unwrap()[..512].to_vec() } else { whole.clone() };
        (whole, datagram)
    };
    let (udp, tcp) = (UdpSocket::bind(NAME_SERVER).await.unwrap(), TcpListener::bind(NAME_SERVER).await.unwrap());
    tokio::spawn(async move {
        let mut query = [0; 512];
        loop {
            tokio::select! {
                Ok((length, client)) = udp.recv_from(&mut query) => drop(udp.send_to(&answer(&query[..length]).1, client).await),
                Ok((mut stream, _)) = tcp.accept() => {
                    let query = &mut query[..stream.read_u16().await.unwrap().into()];
                    stream.read_exact(query).await.unwrap();
                    let reply = answer(query).0;
                    stream.write_u16(reply.len() as u16).await.unwrap();
                    stream.write_all(&reply).await.unwrap();
                }
            }
        }
    });
}

fn discovering() -> EtcdSettings {
    let mut settings = EtcdSettings::default();
    settings.discovery_srv = Some(" example.test. ".into());
    settings
}

#[test]
fn plain_records_are_followed_past_dead_members_even_when_they_overflow_a_datagram() {
    let host = host();
    let etcd = Etcd::start(&host);
    let ports = (0..12).map(|_| host.unused_port().port()).chain([etcd.address(0).port()]).collect();
    host.block_on(async || {
        serve("_etcd-client._tcp.example.test", ports).await;
        read_eight_at_once(&open(&discovering(), PATIENT)).await;
    });
}

#[test]
fn ssl_records_are_dialled_with_tls() {
    let host = host();
    let etcd = Etcd::start_with(&host, EtcdOptions { tls: true, ..EtcdOptions::default() });
    let mut settings = discovering();
    settings.ca_file = Some(etcd.tls().authority.ca_file());
    settings.cert_file = Some(etcd.tls().client.cert_file.clone());
    settings.key_file = Some(etcd.tls().client.key_file.clone());
    host.block_on(async || {
        serve("_etcd-client-ssl._tcp.example.test", vec![etcd.address(0).port()]).await;
        read_eight_at_once(&open(&settings, PATIENT)).await;
    });
}

#[test]
fn a_dead_name_server_and_a_domain_with_no_records_are_told_apart() {
    host().block_on(async || {
        let store = open(&discovering(), PATIENT);
        assert_fails(store.entry(&Key::IpamConfig).await, Error::Unavailable, &["127.0.0.2", "resolv.conf"]);
        serve("_other._tcp.example.test", Vec::new()).await;
        assert_fails(store.entry(&Key::IpamConfig).await, Error::Misconfigured, &["_etcd-client._tcp.example.test"]);
    });
}
