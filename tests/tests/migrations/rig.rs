//! What every migration runs under: steady pings, pod churn, and a `tortiectl` that is killed.

use std::net::IpAddr;
use std::process::Command;
use std::time::Duration;

use serde_json::json;
use tortie_tests::cluster::{Cluster, Machine};
use tortie_tests::{Inspect, Pod, SteadyPing, User, binary, kill_at_line, output_with_input, wait_until};

/// A pod that stays for the whole migration.
pub struct Resident<'a> {
    pub name: String,
    pub node: &'a Machine,
    pub sandbox: Pod,
    pub addresses: Vec<IpAddr>,
}

impl<'a> Resident<'a> {
    /// One on each node, named `prefix-0` and so on. Returns once all run.
    pub fn on_each_node(cluster: &'a Cluster, prefix: &str) -> Vec<Self> {
        let named = || cluster.nodes.iter().enumerate().map(|(index, node)| (format!("{prefix}-{index}"), node));
        named().for_each(|(name, node)| cluster.create_pod(&name, node.name(), json!({})));
        let wait = |(name, node): (String, _)| {
            let addresses = cluster.wait_for_pod(&name);
            Self { sandbox: cluster.sandbox("default", &name), name, node, addresses }
        };
        named().map(wait).collect()
    }

    /// For `Cluster::during_churn`. A new pod's block may not be routed yet.
    #[track_caller]
    pub fn reaches(&self, address: IpAddr) {
        wait_until(&format!("{} to reach {address}", self.name), || self.sandbox.pings(address));
    }

    /// It has its first sandbox, container and addresses.
    #[track_caller]
    pub fn assert_undisturbed(&self, cluster: &Cluster) {
        assert_eq!(cluster.wait_for_pod(&self.name), self.addresses);
        let status = &cluster.pod(&self.name)["status"];
        assert_eq!(status["containerStatuses"][0]["restartCount"], 0, "{status}");
    }
}

/// From each resident to every address of the next, round the ring.
pub struct Pings(Vec<SteadyPing>);

impl Pings {
    pub fn between(residents: &[Resident]) -> Self {
        let pairs = residents.iter().zip(residents.iter().cycle().skip(1));
        let paths = pairs.flat_map(|(source, target)| target.addresses.iter().map(move |address| (source, *address)));
        let start = |(source, address): (&Resident, IpAddr)| {
            source.reaches(address);
            SteadyPing::start(source.node, &source.sandbox, address)
        };
        Self(paths.map(start).collect())
    }

    #[track_caller]
    pub fn assert_nothing_lost(&self) {
        self.0.iter().for_each(SteadyPing::assert_nothing_lost);
    }

    /// The longest that any of the paths has been down.
    pub fn longest_outage(&self) -> Duration {
        self.0.iter().map(SteadyPing::longest_outage).max().unwrap()
    }
}

/// On the control plane's host, with every right. `arguments` are split at spaces.
pub fn tortiectl(cluster: &Cluster, arguments: &str) -> Command {
    let mut command = cluster.hub().command(binary("tortiectl"));
    command.env("KUBECONFIG", cluster.api.kubeconfig(User::Admin)).args(arguments.split(' '));
    command
}

/// It must succeed. Returns its standard output, and shows its standard error if the test fails.
#[track_caller]
pub fn ctl(cluster: &Cluster, arguments: &str) -> String {
    let (code, result) = outcome(cluster, arguments);
    assert_eq!(code, Some(0), "tortiectl {arguments}: {result}");
    result
}

/// Kills it once standard error mentions `words`, which it must.
#[track_caller]
pub fn kill_at(cluster: &Cluster, arguments: &str, words: &str) {
    let is_last = |line: &str| {
        eprintln!("{line}");
        line.contains(words)
    };
    assert!(kill_at_line(&mut tortiectl(cluster, arguments), is_last), "tortiectl {arguments} ended before {words:?}");
}

/// Waits, since the last pods' releases may be on their way.
#[track_caller]
pub fn assert_ipam_is_clean(cluster: &Cluster) {
    let mut shown = String::new();
    wait_until("ipam check to find nothing", || {
        let (code, result) = outcome(cluster, "ipam check");
        if result != shown {
            eprintln!("{result}");
            shown = result;
        }
        code == Some(0)
    });
}

fn outcome(cluster: &Cluster, arguments: &str) -> (Option<i32>, String) {
    let output = output_with_input(&mut tortiectl(cluster, arguments), b"");
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    (output.status.code(), String::from_utf8_lossy(&output.stdout).into_owned())
}
