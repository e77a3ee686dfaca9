//! The same work in a large cluster, whose pool is 95% claimed, and in an empty one.

use std::net::Ipv4Addr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tortie_tests::bench::{Crowd, Report, Samples, cpu_time, mebibytes};
use tortie_tests::{Agent, Datastore, Inspect, Node, Site, wait_until};

use crate::calls::isolate_pods;
use crate::field::Field;

const ON_ETCD: Crowd = Crowd { nodes: 5000, addresses: 150_000, blocks: 7782, prefix: 13, is_routed: true };
const ON_KUBERNETES: Crowd = Crowd { nodes: 1000, addresses: 30_000, blocks: 1946, prefix: 15, is_routed: true };
const SAME: f64 = 1.2;
const FIRST_ADD: f64 = 5.0;
const MOST_MIB: f64 = 64.0;
const MOST_SECONDS: f64 = 5.0;
const NEW_NODES: usize = 15;
const CHANGES: u32 = 100;
const PAUSE: Duration = Duration::from_millis(100);

pub fn measure(datastore: Datastore, report: &mut Report) {
    let on_etcd = datastore == Datastore::Etcd;
    let crowd = if on_etcd { ON_ETCD } else { ON_KUBERNETES };
    println!("{} nodes, {} blocks and {} addresses", crowd.nodes, crowd.blocks, crowd.addresses);
    let sites = [crowd, Crowd { nodes: 0, addresses: 0, blocks: 0, ..crowd }].map(|crowd| {
        let site = if on_etcd { Site::new(datastore) } else { Site::in_own_kubernetes(datastore) };
        crowd.book(&site);
        if !on_etcd {
            crowd.create_pods(&site);
            isolate_pods(&site);
        }
        site
    });
    // For the servers to digest all that.
    sleep(Duration::from_secs(20));
    first_adds(&sites[0], report);
    agents(&sites, crowd, report);
    let mut field = Field::new("--bursts=0");
    for (site, size) in sites.iter().zip(["large", "empty"]) {
        field.enter(site, &format!("direct-{size}"), &site.config(json!({"mtu": 1450})));
        field.enter_with_agent(site, &format!("agent-{size}"), json!({}));
    }
    let figures = field.run();
    for path in ["direct", "agent"] {
        let times = ["large", "empty"].map(|size| figures.of(&format!("{path}-{size}"), "add/p50Ms"));
        report.compare(&format!("ADD, {path}"), times, "empty", SAME);
    }
}

fn first_adds(site: &Site, report: &mut Report) {
    let config = site.config(json!({}));
    let on_new_node = |number: usize| {
        let node = site.add_node(&format!("new-{number}"));
        let pods = [0, 1].map(|it| site.pod_on(&node, &format!("new-{number}-{it}"), json!({})));
        pods.map(|pod| {
            sleep(PAUSE);
            let outcome = node.add(&config, &pod);
            outcome.ok();
            outcome.elapsed.as_secs_f64() * 1000.0
        })
    };
    let times: Vec<[f64; 2]> = (0..NEW_NODES).map(on_new_node).collect();
    // With no kubelet to confirm their addresses, the agents would go on checking them at every change.
    for (number, pod) in (0..NEW_NODES).flat_map(|number| [(number, 0), (number, 1)]).filter(|_| site.has_api()) {
        let path = format!("/api/v1/namespaces/default/pods/new-{number}-{pod}?gracePeriodSeconds=0");
        site.api().must("DELETE", &path, &Value::Null);
    }
    let medians = [0, 1].map(|it| times.iter().map(|pair| pair[it]).collect::<Samples>().median());
    report.compare("A new node's first ADD", medians, "its second", FIRST_ADD);
}

/// Returns it with the seconds until it was ready and had a route to every block.
fn start_agent(site: &Site, blocks: u32, variables: &[(&str, &str)]) -> (Agent, f64) {
    let started = Instant::now();
    let agent = site.agent(&site.node, variables);
    wait_until("every route", || site.node.run("ip route").lines().count() >= blocks as usize);
    (agent, started.elapsed().as_secs_f64())
}

fn agents(sites: &[Site; 2], crowd: Crowd, report: &mut Report) {
    let (large, seconds) = start_agent(&sites[0], crowd.blocks, &[]);
    report.judge(
        "The agent is synced after",
        &format!("{seconds:.2} s"),
        &format!("at most {MOST_SECONDS}"),
        seconds <= MOST_SECONDS,
    );
    let agents = [large, start_agent(&sites[1], 0, &[]).0];
    sleep(Duration::from_secs(5));
    let mut costs = [Vec::new(), Vec::new()];
    for change in 0..CHANGES {
        for (index, (site, agent)) in sites.iter().zip(&agents).enumerate() {
            let before = cpu_time(agent);
            move_tunnel(
                site,
                &site.node,
                crowd.nodes,
                Ipv4Addr::from_bits(Ipv4Addr::new(10, 127, 0, 1).to_bits() + change),
            );
            costs[index].push((cpu_time(agent) - before).as_secs_f64() * 1000.0);
        }
    }
    report.compare("Its CPU for one node's change", costs.map(|it| Samples::from_iter(it).median()), "empty", SAME);
    let peak = mebibytes(&agents[0], "VmHWM");
    report.judge("Its peak memory", &format!("{peak:.1} MiB"), &format!("at most {MOST_MIB}"), peak <= MOST_MIB);
    drop(agents);
    if sites[0].has_api() {
        sites[0].node.run("ip link delete vxlan.tortie");
        let (agent, seconds) = start_agent(&sites[0], crowd.blocks, &[("TORTIE_POLICY", "off")]);
        report.note("With policy off", &format!("{seconds:.2} s, {:.1} MiB", mebibytes(&agent, "VmHWM")));
    }
}

/// Gives a node another tunnel address, and waits until the agent on `observer` has followed.
fn move_tunnel(site: &Site, observer: &Node, node: u32, tunnel: Ipv4Addr) {
    if site.has_api() {
        site.api().apply("/api/v1/nodes", &Crowd::kubernetes_node(node, Some(tunnel)));
    } else {
        let object = Crowd::stored_node(node, Some(tunnel));
        let name = object["metadata"]["name"].as_str().unwrap();
        site.etcd().put(&format!("/calico/resources/v3/projectcalico.org/nodes/{name}"), object.to_string());
    }
    sleep(PAUSE);
    wait_until("the tunnel's neighbour", || !observer.ip(&format!("neighbour show to {tunnel}")).is_empty());
}
