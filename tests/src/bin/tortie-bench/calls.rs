//! Tortie on each store and path, beside the floor, the reference plugins and Calico.

use serde_json::json;
use tortie_tests::bench::Report;
use tortie_tests::{Datastore, Site};

use crate::field::{Field, Figures, calico};

const MOST_MIB: f64 = 10.0;
const ADD: (&str, &str) = ("ADD", "add/p50Ms");
const ADD_P99: (&str, &str) = ("ADD's p99", "add/p99Ms");
const ADDS: (&str, &str) = ("ADDs at once", "add/burstMs");
const DEL: (&str, &str) = ("DEL", "del/p50Ms");
const DELS: (&str, &str) = ("DELs at once", "del/burstMs");

/// The work, who does it, who it is held against, and the most that the ratio may be.
type Target<'a> = ((&'a str, &'a str), &'a str, &'a str, f64);

const THROUGH_THE_AGENT: [Target; 7] = [
    (ADD, "agent", "floor", 2.0),
    (ADD, "agent", "ptp", 0.3),
    (ADD_P99, "agent", "ptp", 0.5),
    (ADDS, "agent", "ptp", 0.33),
    (DEL, "agent", "floor", 1.2),
    (DELS, "agent", "floor", 2.0),
    (ADD, "agent-dual", "agent", 1.5),
];
const BESIDE_CALICO: [Target; 2] = [(ADD, "direct", "calico", 0.25), (ADDS, "agent", "calico", 0.1)];

pub fn measure_local(report: &mut Report) {
    let (site, mut field) = (&Site::new(Datastore::Local), Field::new(""));
    let ranges = json!([[{"subnet": "10.244.0.0/16"}], [{"subnet": "fd00:244::/64"}]]);
    field.enter_references(site);
    field.enter(site, "direct", &site.config(json!({"ipam": {"subnet": "10.244.0.0/16"}})));
    field.enter(site, "direct-dual", &site.config(json!({"ipam": {"ranges": ranges}})));
    let targets = [
        (ADD, "direct", "ptp", 0.33),
        (ADDS, "direct", "ptp", 0.5),
        (DEL, "direct", "floor", 1.2),
        (DELS, "direct", "floor", 2.0),
        (ADD, "direct-dual", "direct", 1.5),
    ];
    judge(&field.run(), &targets, report);
}

pub fn measure_shared(datastore: Datastore, report: &mut Report) -> Figures {
    let (site, mut field) = (&Site::in_own_kubernetes(datastore), Field::new("--rounds=2"));
    for (name, cidr) in [("four", "10.244.0.0/16"), ("six", "fd00:244::/64")] {
        site.objects().put_pool(name, json!({"cidr": cidr, "natOutgoing": true}));
    }
    isolate_pods(site);
    let mut targets = THROUGH_THE_AGENT.to_vec();
    field.enter_references(site);
    field.enter(site, "direct", &site.config(json!({})));
    if datastore == Datastore::Etcd {
        field.enter(site, "direct-alone", &site.config(json!({"policy": null, "kubernetes": null})));
        targets.extend([(ADD, "direct-alone", "ptp", 0.6), (ADDS, "direct-alone", "ptp", 1.0)]);
    } else {
        targets.extend([(ADD, "direct", "ptp", 2.0), (ADDS, "direct", "ptp", 3.0)]);
    }
    if calico().is_some() {
        field.enter_calico(site);
        targets.extend(BESIDE_CALICO);
    } else {
        println!("Calico is left out, since CALICO_BIN does not name a folder with its binaries");
    }
    field.enter_with_agent(site, "agent", json!({}));
    field.enter_with_agent(site, "agent-dual", json!({"ipam": {"assign_ipv6": true}}));
    let figures = field.run();
    judge(&figures, &targets, report);
    figures
}

/// So that each ADD through the agent has rules to wait for.
pub fn isolate_pods(site: &Site) {
    let ours = json!({"matchLabels": {"app": "bench"}});
    let spec = json!({"podSelector": ours, "ingress": [{"from": [{"podSelector": ours}], "ports": [{"port": 80}]}]});
    let path = "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies";
    site.api().apply(path, &json!({"metadata": {"name": "bench"}, "spec": spec}));
}

fn judge(figures: &Figures, targets: &[Target], report: &mut Report) {
    for ((work, figure), ours, theirs, most) in targets {
        report.compare(&format!("{work}, {ours}"), [ours, theirs].map(|name| figures.of(name, figure)), theirs, *most);
    }
    let peak = figures.of("direct", "add/peakMib").max(figures.of("direct", "del/peakMib"));
    report.judge("Peak memory, direct", &format!("{peak:.1} MiB"), &format!("at most {MOST_MIB}"), peak <= MOST_MIB);
}
