//! The harness itself, judged with the reference plugins and the servers' own clients.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::time::Duration;

use serde_json::json;
use tortie_tests::*;

#[test]
fn hosts_on_a_lan_reach_each_other_and_have_no_route_out() {
    let lan = Lan::new();
    let (a, b) = (lan.join("a"), lan.join("b"));
    assert!(a.pings(b.address().into()));
    assert_eq!([a.routes(), lan.hub().routes()].concat(), [""; 0]);
    a.run("echo private >/var/lib/note");
    assert!(a.path("/var/lib/note").exists());
    assert_eq!(b.run("ls /var/lib; uname -n"), "b\n");
}

#[test]
fn a_reboot_changes_the_boot_id_and_ends_the_pods() {
    let node = Node::new(Host::new("node"));
    let pod = node.sandbox();
    node.run(&format!("ip link add outer type veth peer name inner netns {}", pod.netns));
    assert_eq!((node.pod_links(), pod.links()), (vec!["outer".to_owned()], vec!["inner".to_owned()]));
    let before = node.read("/proc/sys/kernel/random/boot_id");
    node.reboot();
    assert_ne!(node.read("/proc/sys/kernel/random/boot_id"), before);
    node.assert_clean();
}

#[test]
fn a_daemon_ends_when_it_is_dropped() {
    let host = Host::new("host");
    let mut sleep = host.command("sleep");
    sleep.arg("600");
    let daemon = host.spawn(sleep);
    let process = format!("/proc/{}", daemon.pid());
    assert!(Path::new(&process).exists());
    drop(daemon);
    assert!(!Path::new(&process).exists());
}

#[test]
fn etcd_keeps_its_data_over_a_restart_and_elects_a_new_leader() {
    let etcd = Etcd::start_with(&Host::new("host"), EtcdOptions { members: 3, tls: true, password: true });
    etcd.put("/calico/key", "value");
    let leader = etcd.leader();
    etcd.stop_member(leader);
    assert_ne!(etcd.leader(), leader);
    etcd.stop();
    etcd.restart();
    assert_eq!(etcd.list("/calico/")["/calico/key"], b"value");
}

#[test]
fn the_shared_api_server_forgets_each_test() {
    for _ in 0..2 {
        let site = Site::new(Datastore::Kubernetes);
        assert_eq!((site.api().list("/api/v1/pods").len(), site.objects().list(Kind::Pool).len()), (0, 0));
        site.api().must("POST", "/api/v1/namespaces", &json!({"metadata": {"name": "shop"}}));
        site.pod_on(&site.node, "web", json!({"metadata": {"namespace": "shop"}}));
        site.objects().put_pool("pool", json!({"cidr": "10.0.0.0/24"}));
    }
}

#[test]
fn the_proxy_delivers_the_marked_request_and_loses_its_reply() {
    let host = Host::new("host");
    let listener = host.enter(|| TcpListener::bind(host.unused_port())).unwrap();
    let proxy = Proxy::start(&host, listener.local_addr().unwrap());
    proxy.set(Fault::SwallowRepliesFrom("lose".to_owned()));
    let mut client = host.enter(|| TcpStream::connect(proxy.address())).unwrap();
    let (mut server, _) = listener.accept().unwrap();
    let mut echo = |request: &[u8; 4], patience| {
        let mut bytes = [0; 4];
        client
            .write_all(request)
            .and_then(|()| server.read_exact(&mut bytes))
            .and_then(|()| server.write_all(&bytes))
            .unwrap();
        client.set_read_timeout(Some(patience)).unwrap();
        client.read_exact(&mut bytes).map(|()| bytes).map_err(|error| error.kind())
    };
    assert_eq!(echo(b"keep", Duration::from_secs(60)), Ok(*b"keep"));
    assert_eq!(echo(b"lose", Duration::from_millis(200)), Err(ErrorKind::WouldBlock));
    proxy.set(Fault::Refuse);
    wait_until("a refusal", || host.enter(|| TcpStream::connect(proxy.address())).is_err());
}
