//! From sending a change to the API server until a packet meets it. That includes the server's write to its disk.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tortie_tests::bench::{Report, Samples};
use tortie_tests::probe::Endpoint;
use tortie_tests::{ApiServer, wait_until};

use super::Pair;
use super::load::{CLIENT, pods_of_app, policies_in, team};

const ROUNDS: usize = 100;
const MOST_MS: f64 = 100.0;
/// So that each change finds the agent done with the last.
const REST: Duration = Duration::from_millis(20);
const POLL: Duration = Duration::from_micros(500);

/// A method, a path and a body.
type Request = (&'static str, String, Value);

/// Opens a port of the server's to the client, and closes it.
struct Switch {
    name: &'static str,
    port: u16,
    requests: [Request; 2],
}

pub fn measure(api: &ApiServer, pair: &Pair, report: &mut Report) {
    let [client, server] = [0, 1].map(|end| Endpoint::pod(&pair.pods[end], &[pair.addresses[end]]));
    let session = api.session();
    session.must("POST", &policies_in(0), &edited_policy(false));
    wait_until("the load to be in force", || client.reaches(&server, 1024) && !client.reaches(&server, 80));

    let (switches, mut times, mut writes) = (switches(), Vec::new(), Vec::new());
    for (round, switch) in (0..ROUNDS).flat_map(|round| switches.iter().map(move |switch| (round, switch))) {
        let ((method, path, body), opens) = (&switch.requests[round % 2], round % 2 == 0);
        sleep(REST);
        assert_ne!(client.reaches(&server, switch.port), opens, "{} has nothing to change", switch.name);
        let started = Instant::now();
        session.must(method, path, body);
        writes.push(started.elapsed().as_secs_f64() * 1e3);
        while client.reaches(&server, switch.port) != opens {
            assert!(started.elapsed() < Duration::from_mins(1), "{} never took effect", switch.name);
            sleep(POLL);
        }
        times.push(started.elapsed().as_secs_f64() * 1e3);
    }

    let describe = |ms: &Samples| format!("median {:.1} ms, p99 {:.1}, worst {:.1}", ms.median(), ms.p99(), ms.worst());
    let all: Samples = times.iter().copied().collect();
    let (what, target) = (format!("{} changes in force", times.len()), format!("p99 {MOST_MS} ms"));
    report.judge(&what, &describe(&all), &target, all.p99() <= MOST_MS);
    for (index, switch) in switches.iter().enumerate() {
        let own = times.iter().copied().skip(index).step_by(switches.len()).collect();
        report.note(&format!("  {}", switch.name), &describe(&own));
    }
    report.note("  the API server's reply alone", &describe(&writes.into_iter().collect()));
}

fn switches() -> [Switch; 4] {
    let labels = |path: &str, key: &str, values: [String; 2]| {
        values.map(|value| ("PATCH", path.to_owned(), json!({"metadata": {"labels": {key: value}}})))
    };
    let (policies, namespace) = (policies_in(0), format!("/api/v1/namespaces/{}", CLIENT.namespace()));
    let edits = [true, false].map(|open| ("PUT", format!("{policies}/edited"), edited_policy(open)));
    let passing = policy("passing", json!([{"ports": [{"port": 84}]}]));
    let passing = [("POST", policies.clone(), passing), ("DELETE", format!("{policies}/passing"), Value::Null)];
    [
        Switch { name: "a policy edited", port: 81, requests: edits },
        Switch {
            name: "a pod's label",
            port: 82,
            requests: labels(&CLIENT.path(), "pass", ["yes", "no"].map(Into::into)),
        },
        Switch { name: "a namespace's label", port: 83, requests: labels(&namespace, "team", [1, 0].map(team)) },
        Switch { name: "a policy created or deleted", port: 84, requests: passing },
    ]
}

fn edited_policy(open: bool) -> Value {
    let rules = json!([
        {"ports": [{"port": if open { 81 } else { 85 }}]},
        {"from": [{"podSelector": {"matchLabels": {"pass": "yes"}}}], "ports": [{"port": 82}]},
        {"from": [{"namespaceSelector": {"matchLabels": {"team": team(1)}}}], "ports": [{"port": 83}]},
    ]);
    policy("edited", rules)
}

fn policy(name: &str, ingress: Value) -> Value {
    json!({"metadata": {"name": name}, "spec": {"podSelector": pods_of_app(1), "ingress": ingress}})
}
