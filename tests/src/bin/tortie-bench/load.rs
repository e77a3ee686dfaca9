//! What one node asks of the servers, from which `docs/performance.md` works out a large cluster's load.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;
use tortie_tests::bench::Report;
use tortie_tests::{Datastore, Host, Inspect, Node, Pod, Site, User};

use crate::field::with_agent;

/// Two of the longest periods of an idle agent.
const IDLE: Duration = Duration::from_secs(180);
const SETTLE: Duration = Duration::from_secs(3);
/// As many as a node has in a cluster at Kubernetes' limits.
const PODS: usize = 30;

/// Counts so far.
#[derive(Clone, Copy)]
struct Reading {
    etcd_requests: f64,
    api_requests: f64,
    bytes: f64,
}

pub fn measure(datastore: Datastore, report: &Report) {
    println!("On {datastore:?}, in Kubernetes, with VXLAN and policy on");
    let site = &Site::in_own_kubernetes(datastore);
    site.objects().put_pool("pool", json!({"cidr": "10.244.0.0/16", "vxlanMode": "Always"}));
    let (_proxy, api) = site.api().plain_http(User::Admin);
    let etcd = |series: &str, with: &[&str]| match datastore {
        Datastore::Etcd => sum(site.hub(), site.etcd().address(0), series, with),
        _ => 0.0,
    };
    let resources = ["pods", "nodes", "namespaces", "networkpolicies"].map(|it| format!(",resource=\"{it}\""));
    let ours: Vec<&str> = resources.iter().map(String::as_str).chain(["projectcalico.org"]).collect();
    let watches = || {
        [
            etcd("etcd_debugging_mvcc_watcher_total", &[""]),
            sum(site.hub(), api, "apiserver_longrunning_requests", &ours),
        ]
    };
    let read = |node: &Node| Reading {
        etcd_requests: etcd("grpc_server_started_total", &["unary"]),
        api_requests: sum(site.hub(), api, "apiserver_request_total", &ours),
        bytes: node.ip("-stats link show eth0")[0]["stats64"]["rx"]["bytes"].as_f64().unwrap(),
    };
    let note = |what: &str, before: Reading, after: Reading, per: f64| {
        let [etcd, api, bytes] = [
            after.etcd_requests - before.etcd_requests,
            after.api_requests - before.api_requests,
            after.bytes - before.bytes,
        ]
        .map(|it| it / per);
        report.note(what, &format!("{etcd:.1} etcd requests, {api:.1} API requests, {bytes:.0} bytes to each agent"));
    };

    // The first takes the lease, so the second is like all but one of a cluster's.
    let (busy, quiet) = (&site.node, &site.add_node("node-b"));
    let _leader = site.agent(busy, &[]);
    sleep(SETTLE);
    let (watches_before, unstarted) = (watches(), read(quiet));
    let _agent = site.agent(quiet, &[]);
    sleep(SETTLE);
    let (watches_after, started) = (watches(), read(quiet));
    let [on_etcd, on_api] = [0, 1].map(|it| watches_after[it] - watches_before[it]);
    report.note("An agent's watches", &format!("{on_etcd} on etcd, {on_api} on the API server"));
    note("A node joins", unstarted, started, 1.0);
    sleep(IDLE);
    let rested = read(quiet);
    note("A minute of two idle agents", started, rested, IDLE.as_secs_f64() / 60.0);

    let (config, mut pods) = (with_agent(site, json!({})), Vec::<Pod>::new());
    for number in 0..PODS {
        pods.push(site.pod(&format!("pod-{number}")));
        sleep(Duration::from_millis(100));
        busy.add(&config, &pods[number]).ok();
    }
    sleep(SETTLE);
    let added = read(quiet);
    note("A Pod's creation and ADD", rested, added, PODS as f64);
    for pod in &pods {
        busy.del(&config, pod).ok();
        sleep(Duration::from_millis(100));
    }
    sleep(SETTLE);
    note("A DEL", added, read(quiet), PODS as f64);
}

/// Of a metric's series that have any of these texts.
fn sum(host: &Host, server: SocketAddr, name: &str, with: &[&str]) -> f64 {
    let (mut stream, mut page) = (host.enter(|| TcpStream::connect(server)).unwrap(), String::new());
    stream.write_all(format!("GET /metrics HTTP/1.0\r\nHost: {server}\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut page).unwrap();
    let series = page.lines().filter(|line| line.starts_with(name) && with.iter().any(|text| line.contains(text)));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}
