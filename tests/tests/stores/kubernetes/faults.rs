//! The connection, and servers that are busy, silent or behind an HTTP/1.1 proxy.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tortie_datastore::{Detail, Error, Key, KubernetesSettings, Scope};
use tortie_tests::{ApiServer, Authority, Fault, Host, Proxy, User};

use super::{open, settings, with_server};
use crate::fixtures::*;

const ABSENT: (&str, &str) = ("404 Not Found", r#"{"details":{"name":"default"}}"#);

fn through_proxy(server: &ApiServer) -> (Proxy, KubernetesSettings) {
    let proxy = Proxy::start(server.host(), server.address());
    let kubeconfig =
        server.kubeconfig_with(&format!("https://{}", proxy.address()), json!({"token": User::Plugin.token()}));
    (proxy, settings(kubeconfig))
}

/// Runs `test` against a TLS server that offers only HTTP/1.1. It gives these replies in turn, and then repeats the last.
/// Returns the head of each request.
fn scripted(replies: &'static [(&str, &str)], test: impl AsyncFnOnce(&KubernetesSettings) + Send) -> Vec<String> {
    let (host, authority, heads) = (Host::new("scripted"), Authority::new(), Arc::new(Mutex::new(Vec::new())));
    let identity = authority.server("scripted", &[]);
    let chain = vec![CertificateDer::from_pem_file(identity.cert_file).unwrap()];
    #[expect(deprecated, reason = "ring is the only provider that we build")]
    let tls = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = tls.with_single_cert(chain, PrivateKeyDer::from_pem_file(identity.key_file).unwrap()).unwrap();
    let (acceptor, address) = (tokio_rustls::TlsAcceptor::from(Arc::new(tls)), host.unused_port());
    let mut settings = KubernetesSettings::default();
    (settings.server, settings.ca_file) = (Some(format!("https://{address}/behind/proxy/")), Some(authority.ca_file()));

    let seen = heads.clone();
    host.block_on(async || {
        let listener = TcpListener::bind(address).await.unwrap();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(answer(acceptor.accept(stream), replies, seen.clone()));
            }
        });
        test(&settings).await;
    });
    heads.lock().unwrap().clone()
}

async fn answer(
    handshake: tokio_rustls::Accept<tokio::net::TcpStream>,
    replies: &[(&str, &str)],
    heads: Arc<Mutex<Vec<String>>>,
) -> std::io::Result<()> {
    let (mut stream, mut head) = (BufReader::new(handshake.await?), String::new());
    while stream.read_line(&mut head).await? > 0 {
        if head.ends_with("\r\n\r\n") {
            let (status, body) = {
                let mut heads = heads.lock().unwrap();
                heads.push(std::mem::take(&mut head));
                replies[heads.len().min(replies.len()) - 1]
            };
            stream
                .write_all(format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes())
                .await?;
            stream.flush().await?;
        }
    }
    Ok(())
}

#[test]
fn concurrent_reads_share_one_connection_which_is_replaced_when_it_breaks() {
    with_server(async |_, server| {
        let (proxy, settings) = through_proxy(server);
        let store = open(&settings, None, PATIENT);
        assert_eq!(connections_to(proxy.address()), 0);
        read_eight_at_once(&store).await;
        create_handle(&store, "before").await.unwrap();
        assert_eq!(connections_to(proxy.address()), 1);

        proxy.set(Fault::Refuse);
        let recover = async {
            tokio::time::sleep(Duration::from_millis(300)).await;
            proxy.set(Fault::None);
        };
        tokio::join!(create_handle(&store, "after"), recover).0.unwrap();
    });
}

#[test]
fn a_silent_or_refusing_server_ends_the_call_with_its_address_and_the_cause() {
    with_server(async |_, server| {
        let (proxy, settings) = through_proxy(server);
        for (fault, cause) in [(Fault::Silent, "no answer"), (Fault::Refuse, "Connection refused")] {
            proxy.set(fault);
            let outcome = open(&settings, None, BRIEF).entry(&Key::IpamConfig).await;
            assert_fails(outcome, Error::Unavailable, &[&proxy.address().to_string(), "2s", cause]);
        }
    });
}

#[test]
fn a_connection_that_falls_silent_is_given_up_for_a_new_one() {
    with_server(async |_, server| {
        let (proxy, settings) = through_proxy(server);
        let store = open(&settings, None, Duration::from_secs(8));
        read_eight_at_once(&store).await;
        proxy.set(Fault::Silent);
        let heal_once_redialled = async {
            while connections_to(proxy.address()) < 2 {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            proxy.set(Fault::None);
        };
        tokio::join!(read_eight_at_once(&store), heal_once_redialled);
    });
}

#[test]
fn a_server_without_http2_is_spoken_to_in_http1_and_needs_no_discovery() {
    let heads = scripted(&[ABSENT], async |settings| read_eight_at_once(&open(settings, None, PATIENT)).await);
    assert_eq!(heads.len(), 8);
    for head in heads {
        assert!(head.starts_with("GET /behind/proxy/apis/crd.projectcalico.org/v1/ipamhandles/absent-"), "{head}");
        assert!(head.contains("host: 127.0.0.1:"), "{head}");
    }
}

#[test]
fn a_list_of_block_keys_asks_for_metadata_alone() {
    let heads = scripted(&[("200 OK", r#"{"items":null}"#)], async |settings| {
        assert_eq!(keys_in(&open(settings, None, PATIENT), Scope::Blocks, Detail::Keys).await, []);
    });
    assert!(heads[0].contains("as=PartialObjectMetadataList"), "{heads:?}");
}

#[test]
fn a_list_of_block_names_asks_for_a_bare_table_and_refuses_an_unreadable_one() {
    let heads = scripted(&[("200 OK", r#"{"kind":"Table"}"#)], async |settings| {
        let seen = tortie_datastore::Revision::new("uid/7");
        assert_fails(
            open(settings, None, PATIENT).block_cidrs(Some(&seen)).await,
            Error::Rejected,
            &["ipamblocks", "proxy"],
        );
    });
    assert!(heads[0].contains("as=Table") && heads[0].contains("includeObject=None"), "{heads:?}");
    assert!(heads[0].contains("resourceVersion=7&resourceVersionMatch=NotOlderThan"), "{heads:?}");
}

#[test]
fn a_busy_server_is_asked_again_and_its_wait_is_kept_if_it_fits() {
    const REPLIES: &[(&str, &str)] = &[
        ("503 Service Unavailable\r\nretry-after: 3600", ""),
        ("500 Internal Server Error", ""),
        ("429 Too Many Requests\r\nretry-after: 1", ""),
        ABSENT,
    ];
    let heads = scripted(REPLIES, async |settings| {
        let start = Instant::now();
        assert_eq!(open(settings, None, PATIENT).entry(&Key::IpamConfig).await.unwrap(), None);
        assert!(start.elapsed() >= Duration::from_secs(1));
    });
    assert_eq!(heads.len(), 4);
}

#[test]
fn a_server_that_stays_broken_is_quoted_on_one_line() {
    scripted(&[("502 Bad Gateway", "upstream\n\x1b[31mdown")], async |settings| {
        let outcome = open(settings, None, BRIEF).entry(&Key::IpamConfig).await;
        let message = assert_fails(outcome, Error::Unavailable, &["502", "upstream"]);
        assert!(!message.contains(char::is_control), "{message:?}");
    });
}

#[test]
fn a_web_page_is_not_taken_for_an_empty_store() {
    scripted(&[("200 OK", "<html>Welcome</html>")], async |settings| {
        let store = open(settings, None, PATIENT);
        assert_fails(store.list(Scope::Pools, Detail::Values).await, Error::Rejected, &["not the JSON"]);
        assert_fails(store.entry(&Key::IpamConfig).await, Error::Rejected, &["not the JSON"]);
    });
}
