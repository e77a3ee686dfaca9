//! What an ADD waits for.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use crate::fixtures::*;

on_each_store!(add_waits_while_the_datastore_is_locked);

fn add_waits_while_the_datastore_is_locked(store: Datastore) {
    let site = Site::new(store);
    site.objects().set_datastore_ready(false);
    let pod = site.pod("web");
    let mut waiting = site.node.call("ADD", &site.ipv4(json!({"datastore_timeout_seconds": 60}))).pod(&pod).spawn();
    site.add(&site.ipv4(json!({"datastore_timeout_seconds": 2})), "hasty").fails(11, &["datastoreReady"]);
    assert_eq!((waiting.try_wait().unwrap(), site.objects().booked()), (None, vec![]));

    site.objects().set_datastore_ready(true);
    assert!(waiting.wait().unwrap().success());
    assert_eq!(pod.addresses("eth0"), ["10.244.0.2/32"]);
}

#[test]
fn add_goes_on_only_once_its_readiness_gate_answers_well() {
    let site = Site::new(Datastore::Local);
    let gate = site.node.enter(|| TcpListener::bind("127.0.0.1:0")).unwrap();
    gate.set_nonblocking(true).unwrap();
    let config = site.ipv4(json!({"readiness_gates": [format!("http://{}/ready", gate.local_addr().unwrap())]}));
    let pod = site.pod("web");
    let mut add = site.node.call("ADD", &config).pod(&pod).spawn();
    for status in ["503 Service Unavailable", "204 No Content"] {
        let (mut client, _) = wait_for("a request at the gate", || {
            assert_eq!(add.try_wait().unwrap(), None);
            gate.accept().ok()
        });
        let head: Vec<_> =
            BufReader::new(&client).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        assert!(head[0].starts_with("GET /ready "), "{head:?}");
        assert_eq!(pod.links(), [""; 0]);
        write!(client, "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").unwrap();
    }
    assert!(add.wait().unwrap().success());
}

#[test]
fn add_waits_for_felix_to_report_the_endpoint_and_only_warns_if_it_does_not() {
    let site = Site::new(Datastore::Local);
    let config = |seconds: u32| {
        site.ipv4(json!({"policy_setup_timeout_seconds": seconds, "endpoint_status_dir": "/run/status"}))
    };
    let (patient, pod) = (config(60), site.pod("patient"));
    thread::scope(|scope| {
        let waiting = scope.spawn(|| site.node.add(&patient, &pod));
        let unreported = site.add(&config(1), "unreported");
        unreported.ok();
        assert!(unreported.elapsed.as_secs() >= 1 && unreported.stderr.contains("Felix"), "{unreported:?}");
        assert!(!waiting.is_finished());

        site.node.write("/run/status/k8s default%2Fpatient eth0", "{}");
        let reported = waiting.join().unwrap();
        reported.ok();
        assert_eq!(reported.stderr, "");
    });
}

#[test]
fn a_lock_that_is_never_released_delays_an_add_but_does_not_fail_it() {
    let site = Site::new(Datastore::Local);
    let lock = std::fs::File::create(site.node.path("/run/held.lock")).unwrap();
    lock.lock().unwrap();
    let added = site.add(&site.ipv4(json!({"ipam_lock_file": "/run/held.lock"})), "web");
    added.ok();
    assert!(added.elapsed.as_secs() >= 1, "it did not wait its turn");
}

#[test]
fn del_does_not_write_to_a_locked_datastore_and_the_release_follows_the_unlock() {
    let site = Site::new(Datastore::Etcd);
    let (config, pod) = (site.ipv4(json!({})), site.pod("web"));
    let held = site.node.add(&config, &pod).ips();
    site.objects().set_datastore_ready(false);
    site.node.del(&config, &pod).ok();
    assert_eq!((pod.links(), site.objects().booked()), (vec![], held));
    site.objects().set_datastore_ready(true);
    site.node.gc(&config, &[]).ok();
    site.assert_clean();
}
