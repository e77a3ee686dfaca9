//! The real IPAM code on many nodes at once, with a scheduler that picks every interleaving and fault from a seed.
//!
//! `TORTIE_SIM_STEPS` sets the length of the run, and `TORTIE_SIM_SEED` replays one history.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod chores;
mod datastore;
mod node;
mod world;

use std::env;

use world::{Sabotage, Tally, World};

const STEPS_PER_HISTORY: u64 = 2_000;

fn number(variable: &str) -> Option<u64> {
    env::var(variable).ok().map(|text| text.parse().expect(variable))
}

fn history(seed: u64, sabotage: Option<Sabotage>) -> Result<Tally, String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(tokio::task::unconstrained(World::new(seed, sabotage).run(STEPS_PER_HISTORY)))
}

#[test]
fn no_address_has_two_owners_and_none_leaks() {
    let default_steps = if env::var_os("TORTIE_TEST_FULL").is_some() { 1_000_000 } else { 100_000 };
    let histories = number("TORTIE_SIM_STEPS").unwrap_or(default_steps).div_ceil(STEPS_PER_HISTORY);
    let seeds = number("TORTIE_SIM_SEED").map_or(0..histories, |seed| seed..seed + 1);
    let mut total = Tally::new();
    for seed in seeds {
        let tally = history(seed, None).unwrap_or_else(|fault| panic!("{fault}; replay with TORTIE_SIM_SEED={seed}"));
        tally.into_iter().for_each(|(event, count)| *total.entry(event).or_default() += count);
    }
    println!("{total:#?}");
    if total["step"] >= 100_000 {
        let expected = [
            "pod added",
            "address borrowed",
            "fixed address given",
            "pool full",
            "block deleted",
            "earlier boot reclaimed",
            "crash",
            "reboot",
            "conflict",
            "stale read",
            "reply lost",
            "late write landed",
            "pool re-created",
            "tunnel address given",
            "tunnel address released",
            "node re-created",
            "deleted node's addresses reclaimed",
            "empty block given up",
            "strays swept",
            "pod added from the reserve",
            "add killed before its record",
            "agent killed at work",
            "grant booked",
            "grant undone",
            "reserve asked back",
        ];
        assert_eq!(expected.iter().find(|event| !total.contains_key(**event)), None, "this never happened");
    }
}

#[test]
fn a_history_replays_exactly_from_its_seed() {
    assert_eq!(history(7, None), history(7, None));
    assert_ne!(history(7, None), history(8, None));
}

fn first_fault(sabotage: Sabotage) -> String {
    (0..400).find_map(|seed| history(seed, Some(sabotage)).err()).expect("the sabotage went unnoticed")
}

#[test]
fn a_datastore_that_ignores_revisions_is_caught() {
    let fault = first_fault(Sabotage::IgnoreRevisions);
    assert!(fault.contains("two owners") || fault.contains("not booked"), "{fault}");
}

#[test]
fn a_node_that_forgets_the_intent_of_a_failed_add_is_caught() {
    let fault = first_fault(Sabotage::ForgetFailedAdds);
    assert!(fault.contains("leaked"), "{fault}");
}

#[test]
fn an_agent_that_does_not_look_for_the_node_again_before_reclaiming_is_caught() {
    let fault = first_fault(Sabotage::ReclaimOnOldEvidence);
    assert!(fault.contains("not booked"), "{fault}");
}

#[test]
fn an_agent_that_frees_its_reserve_without_reading_the_grants_is_caught() {
    let fault = first_fault(Sabotage::IgnoreGrants);
    assert!(fault.contains("not booked"), "{fault}");
}
