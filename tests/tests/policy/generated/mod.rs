//! Real packets, `explain` and the naive evaluator, on generated scenarios.

mod cases;
mod explained;
mod mix;
mod rig;
mod scenario;
mod stage;

use serde_json::json;
use tortie_tests::full_run;
use tortie_tests::probe::Fate;

use self::cases::{Case, Parties, allows};
use self::rig::Rig;
use self::scenario::{SERIES, series};
use self::stage::Stage;
use crate::naive::World;

const QUICK: u64 = 200;
const FULL: u64 = 5000;
/// Runs only the series of this seed, up to it.
const REPLAY: &str = "TORTIE_TEST_SEED";

fn first_seeds(scenarios: u64) -> impl Iterator<Item = u64> {
    (0..scenarios).step_by(SERIES as usize)
}

#[test]
fn packets_explain_and_the_naive_evaluator_agree_on_every_pair_and_port() {
    let seeds = match std::env::var(REPLAY).ok().map(|text| text.parse::<u64>().expect("a number for a seed")) {
        Some(seed) => seed - seed % SERIES..seed + 1,
        None => 0..if full_run() { FULL } else { QUICK },
    };
    let rig = Rig::new();
    let (mut stage, mut connections) = (Stage::new(&rig), 0);
    let firsts = seeds.clone().step_by(SERIES as usize);
    for (seed, world) in firsts.flat_map(series).take_while(|(seed, _)| seeds.contains(seed)) {
        stage.put_in_force(&world);
        let parties = Parties::of(&world, rig.node_addresses());
        let cases = parties.cases();
        let faults = disagreements(&stage, &world, &parties, &cases, seed);
        assert!(faults.is_empty(), "{}", failure(seed, &world, &faults));
        connections += cases.len();
    }
    println!("{connections} connections in {} scenarios", seeds.count());
}

fn disagreements(stage: &Stage, world: &World, parties: &Parties, cases: &[Case], seed: u64) -> Vec<String> {
    let flows: Vec<_> = cases.iter().map(|case| stage.flow(*case)).collect();
    let (fates, library) = (tortie_tests::probe::probe(&flows), explained::Library::of(world, parties));
    // The command is too slow to be asked everything, and is a shell around the library.
    let sampled = fastrand::Rng::with_seed(seed).usize(..cases.len());
    let mut faults = Vec::new();
    for (index, ((case, flow), fate)) in cases.iter().zip(&flows).zip(fates).enumerate() {
        let mut naive = world.sides(&parties.connection(*case));
        naive.iter_mut().for_each(explained::sort);
        if fate != Fate::of_allowed(allows(&naive)) {
            faults.push(format!("{flow}: in the kernel {fate:?}, but by the documentation {naive:?}"));
        }
        let command = (index == sampled).then(|| ("tortiectl", explained::by_command(stage.api(), flow, seed)));
        for (who, sides) in [("the policy crate", library.sides(*case))].into_iter().chain(command) {
            if sides != naive {
                faults.push(format!("{flow}: by {who} {sides:?}, but by the documentation {naive:?}"));
            }
        }
    }
    faults
}

fn failure(seed: u64, world: &World, faults: &[String]) -> String {
    let pods = world.pods.iter().map(|pod| {
        format!("{}/{} on node {}: {:?} {}\n", pod.namespace, pod.name, pod.node, pod.labels, json!(pod.ports))
    });
    let policies = world.policies.iter().map(|policy| format!("{}\n", json!(policy)));
    format!(
        "{} disagreements; replay with {REPLAY}={seed}\n{}\n{:?}\n{}",
        faults.len(),
        faults[..faults.len().min(12)].join("\n"),
        world.namespaces,
        pods.chain(policies).collect::<String>()
    )
}
