//! What policy costs on a full node of a large cluster.

mod changes;
mod load;
mod speed;

use std::net::IpAddr;
use std::time::Instant;

use serde_json::{Value, json};
use tortie_tests::bench::{Report, mebibytes};
use tortie_tests::{Agent, Datastore, Node, Pod, Site};

use self::load::Load;

const MOST_MIB: f64 = 50.0;
const POOL: (&str, &str) = ("CALICO_IPV4POOL_CIDR", "10.244.0.0/16");

/// A client and a server on one node, so that a packet meets both pods' policies and little else.
struct Pair {
    pods: [Pod; 2],
    addresses: [IpAddr; 2],
}

pub fn measure(report: &mut Report) {
    let (site, load) = (Site::new(Datastore::Kubernetes), Load::from_environment());
    let config = site.config(json!({"cniVersion": "1.0.0", "require_agent": true}));
    println!("\nWith {load}");
    let references = ["enforce", "off"].map(|mode| before_any_policy(&site, &config, mode));

    let agent = site.agent(&site.node, &[POOL]);
    load.create(site.api(), site.node.name());
    let sandboxes = load.local_pods().map(|pod| site.node.sandbox().named(&pod.namespace(), &pod.name()));
    let (ends, others): (Vec<_>, Vec<_>) = sandboxes.zip(load.local_pods()).partition(|(_, pod)| pod.is_measured());
    others.iter().for_each(|(sandbox, _)| drop(site.node.add(&config, sandbox).ok()));
    let pair = Pair::add(&site.node, &config, [ends[0].0.clone(), ends[1].0.clone()]);

    changes::measure(site.api(), &pair, report);
    judge_memory(report, "Memory, having followed it all", &agent);
    drop(agent);
    let started = Instant::now();
    let agent = site.agent(&site.node, &[POOL]);
    report.note("Ready after a restart", &format!("{:.1} s", started.elapsed().as_secs_f64()));
    speed::measure(&pair, &references, report);
    judge_memory(report, "Memory, having listed it all", &agent);
}

/// A node whose agent stops while the cluster has no policy. Its rules stay as they are, and it takes no CPU.
fn before_any_policy(site: &Site, config: &Value, mode: &str) -> Pair {
    let node = site.add_node(&format!("policy-{mode}"));
    let _agent = site.agent(&node, &[POOL, ("TORTIE_POLICY", mode)]);
    Pair::add(&node, config, ["client", "server"].map(|end| site.pod_on(&node, &format!("{end}-{mode}"), json!({}))))
}

impl Pair {
    fn add(node: &Node, config: &Value, pods: [Pod; 2]) -> Self {
        Self { addresses: pods.each_ref().map(|pod| node.add(config, pod).ip()), pods }
    }
}

fn judge_memory(report: &mut Report, what: &str, agent: &Agent) {
    let [resident, peak] = ["VmRSS", "VmHWM"].map(|field| mebibytes(agent, field));
    let figure = format!("peak {peak:.1} MiB (now {resident:.1})");
    report.judge(what, &figure, &format!("at most {MOST_MIB}"), peak <= MOST_MIB);
}
