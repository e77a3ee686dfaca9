//! The product's two ways to explain a connection, put in the naive evaluator's terms.

use k8s_openapi::serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tortie_policy::{Decision, End, NoRecords};
use tortie_tests::ApiServer;
use tortie_tests::probe::{Family, Flow};

use super::cases::{Case, Parties};
use super::rig::NODE_NAMES;
use super::stage::pod_object;
use crate::ctl::tortiectl;
use crate::naive::{Side, Who, World};

/// It gets the policies as they were written, without the server's defaults.
pub struct Library {
    world: tortie_policy::World,
    ends: Vec<[End; 2]>,
}

impl Library {
    pub fn of(scenario: &World, parties: &Parties) -> Self {
        let mut world = tortie_policy::World::default();
        for (name, labels) in &scenario.namespaces {
            world.put_namespace(read(json!({"metadata": {"name": name, "labels": labels}})));
        }
        scenario.policies.iter().for_each(|policy| world.put_policy(read(json!(policy))));
        for (pod, (_, addresses)) in scenario.pods.iter().zip(&parties.0) {
            let mut object = pod_object(pod);
            object["status"] = json!({"podIPs": addresses.map(|address| json!({"ip": address}))});
            world.put_pod(read(object));
        }
        let end = |who: Who, address| match who {
            Who::Node(node) => End::Node { name: NODE_NAMES[node].into(), address: Some(address) },
            Who::Pod(_) | Who::Outside => world.end_at(address, &NoRecords),
        };
        let ends = parties.0.iter().map(|(who, addresses)| addresses.map(|address| end(*who, address))).collect();
        Self { world, ends }
    }

    pub fn sides(&self, case: Case) -> [Side; 2] {
        let [source, destination] = [case.from, case.to].map(|place| self.ends[place][case.family as usize].clone());
        let protocol = case.protocol.name().parse().unwrap();
        let explanation = self.world.explain(&tortie_policy::Flow { source, destination, protocol, port: case.port });
        [explanation.egress, explanation.ingress].map(|decision| match decision {
            Decision::Allowed { rules } => {
                Side::Allowed(rules.iter().map(|rule| (rule.policy.name.to_string(), rule.index)).collect())
            }
            Decision::Denied { policies } => Side::Denied(policies.iter().map(|id| id.name.to_string()).collect()),
            Decision::NotAPod | Decision::SamePod | Decision::OwnNode | Decision::NotIsolated => Side::Open,
        })
    }
}

/// Pods go by name or by address, as the seed has it.
pub fn by_command(api: &ApiServer, flow: &Flow, seed: u64) -> [Side; 2] {
    let family = Family::of(flow.dialled.ip());
    let [source, destination] = [(flow.from, seed & 1), (flow.to, seed & 2)].map(|(end, by_address)| {
        if by_address == 0 && end.name.contains('/') { end.name.clone() } else { format!("[{}]", end.address(family)) }
    });
    let destination = format!("{destination}:{}/{}", flow.dialled.port(), flow.protocol.name());
    let only = if family == Family::V4 { "-4" } else { "-6" };
    let output = tortiectl(api).args(["explain", "-ojson", only, &source, &destination]).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{flow}: {output:?}"));
    assert_eq!(output.status.code(), Some(i32::from(report["allowed"] != true)), "{flow}");
    let name = |id: &Value| id.as_str().unwrap().split_once('/').unwrap().1.to_owned();
    ["egress", "ingress"].map(|direction| {
        let side = &report["flows"][0][direction];
        let list = |key: &str| side[key].as_array().unwrap().iter();
        match side["reason"].as_str().unwrap() {
            "allowed" => {
                Side::Allowed(list("rules").map(|it| (name(&it["policy"]), read(it["index"].clone()))).collect())
            }
            "denied" => Side::Denied(list("policies").map(name).collect()),
            _ => Side::Open,
        }
    })
}

/// The product gives policies in the order of their names.
pub fn sort(side: &mut Side) {
    match side {
        Side::Open => {}
        Side::Allowed(rules) => rules.sort(),
        Side::Denied(policies) => policies.sort(),
    }
}

fn read<T: DeserializeOwned>(object: Value) -> T {
    serde_json::from_value(object).unwrap()
}
