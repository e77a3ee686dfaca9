//! Takes the times. Any call that fails ends the run.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tortie_tests::{Call, Datastore, Node, Pod, Site, at_once};

use tortie_tests::memory;

pub const SINGLES: usize = 30;
pub const BURST: usize = 110;
pub const BURSTS: usize = 3;
const WARM_UP: usize = 3;

/// Ours, then the reference's.
pub type Times = [Duration; 2];

/// A plugin on a node of its own. Its sandboxes are made beforehand, so that no timed call competes with that work.
pub struct Contender {
    node: Node,
    config: Value,
    pods: Vec<Pod>,
}

impl Contender {
    pub fn new(site: &Site, node: Node, config: Value) -> Self {
        let pod = |number| match site.datastore {
            Datastore::Kubernetes => site.pod_on(&node, &format!("{}-pod-{number}", node.name()), json!({})),
            Datastore::Local | Datastore::Etcd => node.sandbox(),
        };
        Self { pods: (0..BURST).map(pod).collect(), node, config }
    }

    pub fn peak_memory_mib(&self) -> f64 {
        let calls = ["ADD", "DEL"]
            .into_iter()
            .flat_map(|verb| self.pods[..WARM_UP].iter().map(move |pod| self.call(verb, pod)));
        calls.map(|call| memory::peak_kib(&self.node, &call)).max().unwrap() as f64 / 1024.0
    }

    fn call(&self, verb: &str, pod: &Pod) -> Call {
        self.node.call(verb, &self.config).pod(pod)
    }

    fn single(&self, verb: &str, pod: usize) -> Duration {
        let outcome = self.call(verb, &self.pods[pod]).run();
        outcome.ok();
        outcome.elapsed
    }

    /// From the start of the first call to the end of the last.
    fn burst(&self, verb: &str) -> Duration {
        let calls: Vec<_> = self.pods.iter().map(|pod| self.call(verb, pod)).collect();
        let runs = at_once(&calls, |call| (Instant::now(), call.run(), Instant::now()));
        for (_, outcome, _) in &runs {
            outcome.ok();
        }
        runs.iter().map(|run| run.2).max().unwrap() - runs.iter().map(|run| run.0).min().unwrap()
    }
}

/// The medians of ADD and of DEL.
pub fn singles(pair: &[Contender; 2]) -> (Times, Times) {
    let time = |verb| {
        let rounds: Vec<_> =
            (0..WARM_UP + SINGLES).map(|pod| in_turn(pair, pod, |one| one.single(verb, pod))).collect();
        medians(&rounds[WARM_UP..])
    };
    (time("ADD"), time("DEL"))
}

/// The medians of a burst of ADDs and of a burst of DELs.
pub fn bursts(pair: &[Contender; 2]) -> (Times, Times) {
    let round = |round| ["ADD", "DEL"].map(|verb| in_turn(pair, round, |one| settled(one.burst(verb))));
    let (adds, dels): (Vec<_>, Vec<_>) = (0..BURSTS).map(round).map(Into::into).unzip();
    (medians(&adds), medians(&dels))
}

/// The kernel goes on working on a burst's links after the calls end, which the next burst should not pay for.
fn settled(time: Duration) -> Duration {
    std::thread::sleep(Duration::from_secs(2));
    time
}

/// Swaps who goes first from one round to the next.
fn in_turn(pair: &[Contender; 2], round: usize, time: impl Fn(&Contender) -> Duration) -> Times {
    let mut times = Times::default();
    for index in [round % 2, 1 - round % 2] {
        times[index] = time(&pair[index]);
    }
    times
}

fn medians(rounds: &[Times]) -> Times {
    [0, 1].map(|index| {
        let mut times: Vec<_> = rounds.iter().map(|round| round[index]).collect();
        times.sort();
        (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2
    })
}
