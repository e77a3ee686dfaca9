//! Mutual TLS and passwords.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use tortie_datastore::etcd::EtcdBackend;
use tortie_datastore::{Error, EtcdSettings, Key, Secret};
use tortie_tests::{Authority, Etcd, EtcdOptions, Fault, Host, Proxy, run, scratch};

use super::{open, settings, with_etcd};
use crate::fixtures::*;
use crate::old_certificate::version_1_client;

fn start(tls: bool, password: bool) -> (Host, Etcd) {
    let host = Host::new("etcd");
    let etcd = Etcd::start_with(&host, EtcdOptions { members: 1, tls, password });
    (host, etcd)
}

fn with_tls(mut settings: EtcdSettings, etcd: &Etcd) -> EtcdSettings {
    settings.ca_file = Some(etcd.tls().authority.ca_file());
    settings.cert_file = Some(etcd.tls().client.cert_file.clone());
    settings.key_file = Some(etcd.tls().client.key_file.clone());
    settings
}

fn with_password(mut settings: EtcdSettings, password: &str) -> EtcdSettings {
    settings.user = Some((Etcd::USER.into(), Secret::new(password)));
    settings
}

/// By the server's own count.
fn logins(etcd: &Etcd) -> u64 {
    let (mut stream, mut metrics) = (TcpStream::connect(etcd.address(0)).unwrap(), String::new());
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut metrics).unwrap();
    let line = metrics.lines().find(|line| line.starts_with("grpc_server_started_total{grpc_method=\"Authenticate\""));
    line.unwrap().rsplit(' ').next().unwrap().parse().unwrap()
}

#[test]
fn mutual_tls_works_with_any_form_of_address_and_of_pem_file() {
    let (host, etcd) = start(true, false);
    let (address, dir) = (etcd.address(0), scratch("pem"));
    let ipv6 = std::net::SocketAddr::from((std::net::Ipv6Addr::LOCALHOST, address.port()));
    host.block_on(async || {
        let listener = tokio::net::TcpListener::bind(ipv6).await.unwrap();
        tokio::spawn(async move {
            let (mut client, _) = listener.accept().await?;
            tokio::io::copy_bidirectional(&mut client, &mut tokio::net::TcpStream::connect(address).await?).await
        });
        for endpoint in [format!("https://{address}"), format!("localhost:{}", address.port()), ipv6.to_string()] {
            let mut settings = with_tls(settings(&[endpoint]), &etcd);
            for path in [&mut settings.ca_file, &mut settings.cert_file, &mut settings.key_file].into_iter().flatten() {
                let saved_on_windows = format!("\u{feff}{}", fs::read_to_string(&path).unwrap().replace('\n', "\r\n"));
                *path = dir.path().join(path.file_name().unwrap());
                fs::write(path, saved_on_windows).unwrap();
            }
            read_eight_at_once(&open(&settings, PATIENT)).await;
        }
    });
}

#[test]
fn an_x509_version_1_client_certificate_is_presented() {
    let (host, etcd) = start(true, false);
    let (mut settings, identity) =
        (with_tls(settings(&etcd.endpoints()), &etcd), version_1_client(&etcd.tls().authority, "old"));
    (settings.cert_file, settings.key_file) = (Some(identity.cert_file), Some(identity.key_file));
    host.block_on(async || read_eight_at_once(&open(&settings, PATIENT)).await);
}

#[test]
fn a_tls_failure_says_which_side_is_not_trusted() {
    let (host, etcd) = start(true, false);
    let (good, other) = (with_tls(settings(&etcd.endpoints()), &etcd), Authority::new());
    let (mut wrong_ca, mut anonymous, mut stranger) = (good.clone(), good.clone(), good);
    wrong_ca.ca_file = Some(other.ca_file());
    (anonymous.cert_file, anonymous.key_file) = (None, None);
    let identity = other.client("stranger");
    (stranger.cert_file, stranger.key_file) = (Some(identity.cert_file), Some(identity.key_file));
    host.block_on(async || {
        let read = async |settings| open(settings, PATIENT).entry(&Key::IpamConfig).await;
        assert_fails(read(&wrong_ca).await, Error::Misconfigured, &[&etcd.endpoints()[0], "set the CA"]);
        assert_fails(read(&anonymous).await, Error::Denied, &["client certificate"]);
        assert_fails(read(&stranger).await, Error::Denied, &["client certificate"]);
    });
}

#[test]
fn unusable_tls_files_are_named_before_dialling() {
    let authority = Authority::new();
    let (one, other) = (authority.client("one"), authority.client("other"));
    let refused = |ca: &std::path::Path, key: Option<&std::path::Path>, phrases: &[&str]| {
        let mut settings = settings(&["localhost:2379"]);
        (settings.ca_file, settings.cert_file) = (Some(ca.into()), Some(one.cert_file.clone()));
        settings.key_file = key.map(Into::into);
        assert_fails(EtcdBackend::new(&settings, PATIENT), Error::Misconfigured, phrases);
    };
    let ca = authority.ca_file();
    refused(&ca.with_file_name("absent.crt"), Some(&one.key_file), &["CA file", "absent.crt"]);
    refused(&one.key_file, Some(&one.key_file), &["CA file", "no certificate"]);
    refused(&ca, None, &["both", "etcd_key_file"]);
    refused(&ca, Some(&one.cert_file), &["key file", "private key"]);
    refused(&ca, Some(&other.key_file), &["does not belong"]);
}

#[test]
fn a_password_is_checked_once_however_many_endpoints_and_reads_there_are() {
    let (host, etcd) = start(false, true);
    let [deaf, spare] = [(); 2].map(|()| Proxy::start(&host, etcd.address(0)));
    // A login sent this way would reach the server, and be counted.
    deaf.set(Fault::SwallowReplies);
    host.block_on(async || {
        for endpoints in [vec![etcd.address(0)], vec![deaf.address(), etcd.address(0), spare.address()]] {
            let before = logins(&etcd);
            let store = open(&with_password(settings(&endpoints), Etcd::PASSWORD), PATIENT);
            read_eight_at_once(&store).await;
            create_handle(&store, &format!("h{before}")).await.unwrap();
            assert_eq!(logins(&etcd) - before, 1);
        }
    });
}

#[test]
fn a_revoked_token_is_replaced() {
    let (host, etcd) = start(false, true);
    host.block_on(async || {
        let store = open(&with_password(settings(&etcd.endpoints()), Etcd::PASSWORD), PATIENT);
        read_eight_at_once(&store).await;
        let password = format!("{}\n", Etcd::PASSWORD);
        let change = ["user", "passwd", "--interactive=false", Etcd::USER];
        tortie_tests::run_with_input(etcd.etcdctl().args(change), password.as_bytes());
        let before = logins(&etcd);
        read_eight_at_once(&store).await;
        assert_eq!(logins(&etcd) - before, 1);
    });
}

#[test]
fn a_wrong_password_no_password_and_a_missing_right_each_name_their_fix() {
    let (host, etcd) = start(false, true);
    let plain = settings(&etcd.endpoints());
    host.block_on(async || {
        let write = async |settings| create_handle(&open(&settings, PATIENT), "a").await;
        let wrong =
            assert_fails(write(with_password(plain.clone(), "hunter2")).await, Error::Denied, &["etcd_password"]);
        assert!(!wrong.contains("hunter2"), "{wrong}");
        assert_fails(write(plain.clone()).await, Error::Denied, &["set etcd_username"]);
        run(etcd.etcdctl().args(["user", "revoke-role", Etcd::USER, "calico"]));
        assert_fails(
            write(with_password(plain.clone(), Etcd::PASSWORD)).await,
            Error::Denied,
            &["readwrite", "/calico/"],
        );
    });
}

#[test]
fn a_password_is_harmless_where_authentication_is_off() {
    with_etcd(async |_, etcd| {
        read_eight_at_once(&open(&with_password(settings(&etcd.endpoints()), "unused"), PATIENT)).await;
    });
}
