//! The scenarios are worth running: they allow and deny, and each part of the API decides some verdict.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::cases::{Case, Parties, allows};
use super::scenario::{NODES, SERIES, series};
use super::{QUICK, first_seeds};
use crate::naive::{Side, World};

/// A key of a policy's JSON, and what to do to each object that has it.
type Misreading = (&'static str, fn(&mut Value));

const MISREADINGS: [Misreading; 12] = [
    ("except", |block| block["except"] = Value::Null),
    ("endPort", |port| port["endPort"] = Value::Null),
    ("endPort", |port| port["endPort"] = (port["endPort"].as_i64().unwrap() - 1).into()),
    ("protocol", |port| port["protocol"] = Value::Null),
    ("port", |port| port["port"] = if port["port"].is_string() { json!(0) } else { port["port"].take() }),
    ("namespaceSelector", |peer| peer["podSelector"] = Value::Null),
    ("namespaceSelector", |peer| peer["namespaceSelector"] = json!({})),
    ("matchLabels", |selector| selector["matchLabels"] = Value::Null),
    ("matchExpressions", |selector| selector["matchExpressions"] = Value::Null),
    ("values", |expression| expression["values"].as_array_mut().unwrap().truncate(1)),
    ("policyTypes", |spec| spec["policyTypes"] = Value::Null),
    ("egress", |spec| spec["policyTypes"] = spec.get("policyTypes").cloned().unwrap_or(json!(["Ingress"]))),
];

fn worlds() -> impl Iterator<Item = World> {
    first_seeds(QUICK).flat_map(series).map(|(_, world)| world)
}

fn parties(world: &World) -> Parties<'_> {
    Parties::of(world, [[Ipv4Addr::UNSPECIFIED.into(); 2]; NODES])
}

#[test]
fn a_good_share_of_connections_is_open_allowed_by_a_rule_and_denied() {
    let (mut open, mut by_rule, mut denied) = (0, 0, 0);
    for world in worlds() {
        let parties = parties(&world);
        for case in parties.cases().into_iter().step_by(7) {
            match world.sides(&parties.connection(case)) {
                [Side::Open, Side::Open] => open += 1,
                sides if allows(&sides) => by_rule += 1,
                _ => denied += 1,
            }
        }
    }
    let shares = [open, by_rule, denied].map(|count| 100 * count / (open + by_rule + denied));
    println!("open, allowed by a rule, and denied: {shares:?}%");
    assert!(shares.iter().all(|share| (15..=60).contains(share)), "{shares:?}");
}

#[test]
fn each_way_to_misread_a_policy_changes_a_verdict_in_several_scenarios() {
    for (index, misreading) in MISREADINGS.into_iter().enumerate() {
        let caught = worlds().filter(|world| shows(world, misreading)).take(5).count();
        assert_eq!(caught, 5, "misreading {index}, of {}", misreading.0);
    }
}

#[test]
fn a_seed_gives_the_same_scenario_every_time() {
    let text = |first| format!("{:?}", series(first).collect::<Vec<_>>());
    assert_eq!(text(SERIES), text(SERIES));
    assert_ne!(text(SERIES), text(0));
}

fn shows(world: &World, misreading: Misreading) -> bool {
    let mut policies = json!(world.policies);
    misread(&mut policies, misreading);
    let misread = World { policies: serde_json::from_value(policies).unwrap(), ..world.clone() };
    let parties = parties(world);
    let verdict = |world: &World, case: Case| allows(&world.sides(&parties.connection(case)));
    misread.policies != world.policies
        && parties.cases().into_iter().any(|case| verdict(world, case) != verdict(&misread, case))
}

fn misread(value: &mut Value, misreading @ (key, change): Misreading) {
    if value.get(key).is_some() {
        change(value);
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| misread(item, misreading)),
        Value::Object(fields) => fields.values_mut().for_each(|field| misread(field, misreading)),
        _ => {}
    }
}
