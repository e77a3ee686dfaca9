use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};
use tortie_policy::{
    Attachment, Direction, End, Evidence, Flow, Group, Guard, Id, Member, Namespace, NoRecords, Planner, Pod, Protocol,
    Update,
};

use crate::{annotated, app, pod, policy};

const NAMESPACES: [&str; 2] = ["a", "b"];
const NAMES: [&str; 3] = ["x", "y", "z"];
const ADDRESSES: [&str; 5] = ["10.0.0.1", "10.0.0.2", "10.0.0.3", "fd00::1", "fd00::2"];

type Sets = BTreeMap<Arc<Group>, BTreeSet<Member>>;

fn planner() -> Planner {
    Planner::new("node-a", |id| format!("link-{id}"))
}

fn attachment(id: &Id, address: &str, uid: Option<&str>) -> Attachment {
    let addresses = vec![address.parse().unwrap()];
    Attachment { link: format!("link-{id}"), addresses, pod: Some(id.clone()), uid: uid.map(str::to_owned) }
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn any_pod(rng: &mut Rng, id: &Id) -> Pod {
    let mut edits = vec![
        ("/metadata/labels", json!({"app": pick(rng, &NAMES)})),
        ("/metadata/uid", json!(format!("{id}-{}", rng.u8(..2)))),
        ("/spec/nodeName", json!(pick(rng, &["node-a", "node-b"]))),
        ("/spec/containers", json!([{"ports": [{"name": "http", "containerPort": rng.u16(80..82)}]}])),
    ];
    let rare = [("/status/phase", json!("Failed")), ("/spec/hostNetwork", json!(true)), annotated("")];
    edits.extend(rare.into_iter().filter(|_| rng.u8(..8) == 0));
    edits.extend(rng.bool().then(|| annotated(pick(rng, &ADDRESSES))));
    pod(&id.namespace, &id.name, pick(rng, &ADDRESSES), &edits)
}

fn any_spec(rng: &mut Rng) -> Value {
    let selector = |rng: &mut Rng| pick(rng, &[json!({}), app("x"), app("y")]);
    let rule = |rng: &mut Rng, key: &str| {
        let peers = [
            json!([]),
            json!([{"podSelector": selector(rng)}]),
            json!([{"namespaceSelector": selector(rng), "podSelector": selector(rng)}]),
            json!([{"namespaceSelector": selector(rng)}, {"ipBlock": {"cidr": "10.0.0.2/31"}}]),
        ];
        json!([{key: pick(rng, &peers), "ports": pick(rng, &[json!([]), json!([{"port": 80}]), json!([{"port": "http"}])])}])
    };
    let types = pick(rng, &[json!(["Ingress"]), json!(["Egress"]), json!([])]);
    json!({"podSelector": selector(rng), "policyTypes": types, "ingress": rule(rng, "from"), "egress": rule(rng, "to")})
}

#[derive(Default)]
struct Inputs {
    attachments: Vec<Attachment>,
    /// Decides what the records say.
    epoch: usize,
}

impl Inputs {
    fn change(&mut self, rng: &mut Rng, planner: &mut Planner) {
        let (id, exists) = (Id::new(pick(rng, &NAMESPACES), pick(rng, &NAMES)), rng.u8(..5) > 0);
        match rng.u8(..10) {
            8 | 9 => {
                let new = attachment(&id, pick(rng, &ADDRESSES), None);
                self.attachments.extend(planner.try_add_attachment(&new).then_some(new));
            }
            0 => {
                let labels = [("app", pick(rng, &NAMES))].into_iter().collect();
                planner.set_namespace(&id.namespace, exists.then(|| Namespace::new(&id.namespace, &labels)));
            }
            1 | 2 => planner.set_policy(&id, exists.then(|| policy(&id.namespace, &id.name, any_spec(rng)))),
            3 => {
                self.attachments.retain(|other| other.pod.as_ref() != Some(&id) && rng.u8(..4) > 0);
                let uid = rng.bool().then(|| format!("{id}-0"));
                self.attachments.extend(exists.then(|| attachment(&id, pick(rng, &ADDRESSES), uid.as_deref())));
                planner.set_attachments(self.attachments.clone());
            }
            4 => {
                self.epoch += 1;
                planner.records_changed();
                ["10.0.0.0/26", "fd00::/122"].iter().for_each(|it| planner.bookings_changed(it.parse().unwrap()));
            }
            _ => planner.set_pod(&id, exists.then(|| any_pod(rng, &id))),
        }
    }

    fn update(&self, planner: &mut Planner) -> Update {
        let all = [Evidence::None, Evidence::InNodeRange, Evidence::Allocated, Evidence::Anothers];
        planner.update(&|pod: &Pod, _: IpAddr| all[(self.epoch + usize::from(pod.id.name.as_bytes()[0])) % all.len()])
    }

    fn afresh(&self, like: &Planner) -> Planner {
        let (mut fresh, world) = (planner(), like.world());
        world.policies().for_each(|it| fresh.set_policy(&it.id, Some((**it).clone())));
        world.pods().for_each(|it| fresh.set_pod(&it.id, Some((**it).clone())));
        world.namespaces().for_each(|it| fresh.set_namespace(&it.name, Some(it.clone())));
        fresh.set_attachments(self.attachments.clone());
        self.update(&mut fresh);
        fresh
    }
}

fn sets(planner: &Planner) -> Sets {
    planner.groups().iter().map(|group| (group.clone(), planner.members(group).collect())).collect()
}

/// As the agent does it: it asks for a group's members only when the group is new.
fn follow(kernel: &mut Sets, planner: &Planner, update: &Update) {
    if update.layout_changed {
        *kernel = sets(planner)
            .into_iter()
            .map(|(group, new)| (group.clone(), kernel.remove(&group).unwrap_or(new)))
            .collect();
    }
    assert!(update.removed.iter().all(|(group, member)| kernel.get_mut(group).unwrap().remove(member)));
    assert!(update.added.iter().all(|(group, member)| kernel.get_mut(group).unwrap().insert(*member)));
}

fn assert_rules_agree_with_explanations(planner: &Planner, context: &str) {
    let end = |address: IpAddr| {
        planner
            .pod_at(address)
            .map_or(End::Outside(address), |pod| End::Pod { pod: pod.clone(), address: Some(address) })
    };
    for link in planner.layout().links.values() {
        let is_own =
            |address: &&IpAddr| planner.pod_at(**address).is_some_and(|pod| Some(&pod.id) == link.pod.as_ref());
        let Some(&own) = link.addresses.iter().find(is_own) else { continue };
        let is_another = |it: &IpAddr| planner.pod_at(*it).is_none_or(|pod| Some(&pod.id) != link.pod.as_ref());
        for (other, port) in
            ADDRESSES.map(|it| it.parse().unwrap()).into_iter().filter(is_another).zip([80, 81].repeat(3))
        {
            for (direction, ends) in [(Direction::Ingress, (other, own)), (Direction::Egress, (own, other))] {
                let flow = Flow { source: end(ends.0), destination: end(ends.1), protocol: Protocol::Tcp, port };
                let told = planner.world().explain(&flow);
                let decision = if direction == Direction::Ingress { told.ingress } else { told.egress };
                let permitted = planner.permits(link, direction, ends, (Protocol::Tcp, port));
                assert_eq!(permitted, decision.is_allowed(), "{context}: {flow:?}");
            }
        }
    }
}

#[test]
fn increments_add_up_to_what_a_fresh_planner_makes() {
    let (mut element_changes, mut added_links) = (0, 0);
    for seed in 0..100 {
        let (mut rng, mut planner, mut inputs) = (Rng::with_seed(seed), planner(), Inputs::default());
        let mut kernel = Sets::new();
        for step in 0..60 {
            let before = planner.layout().clone();
            (0..rng.u8(1..4)).for_each(|_| inputs.change(&mut rng, &mut planner));
            let update = inputs.update(&mut planner);
            follow(&mut kernel, &planner, &update);
            element_changes += update.added.len() + update.removed.len();
            let (fresh, context) = (inputs.afresh(&planner), format!("seed {seed}, step {step}"));
            assert_eq!((planner.layout(), &kernel), (fresh.layout(), &sets(&fresh)), "{context}");
            assert_eq!(update.layout_changed, before != *planner.layout(), "{context}");
            if let Some(added) = planner.added_links() {
                let mut rest = planner.layout().links.clone();
                assert!(added.iter().all(|link| rest.remove(link).is_some()) && rest == before.links, "{context}");
                added_links += added.len();
            }
            assert_rules_agree_with_explanations(&planner, &context);
        }
    }
    assert!(element_changes > 500, "the generator made only {element_changes} changes to sets");
    assert!(added_links > 20, "only {added_links} links were added by themselves");
}

#[test]
fn a_sandbox_is_closed_unless_the_api_has_its_very_pod_on_this_node() {
    let id = Id::new("a", "web");
    let guard = |edits: &[(&str, Value)], uid| {
        let mut planner = planner();
        planner.set_pod(&id, Some(pod("a", "web", "10.0.0.1", edits)));
        planner.set_attachments(vec![attachment(&id, "10.0.0.1", uid)]);
        planner.update(&NoRecords);
        planner.layout().links["link-a/web"].egress.clone()
    };
    assert_eq!(guard(&[], Some("web")), Guard::Open);
    assert_eq!(guard(&[], Some("an earlier pod's")), Guard::Closed);
    assert_eq!(guard(&[("/spec/nodeName", json!("node-b"))], None), Guard::Closed);
    let mirror = ("/metadata/annotations", json!({"kubernetes.io/config.mirror": "static"}));
    assert_eq!(guard(&[mirror], Some("static")), Guard::Open);
}

/// `a/web` runs here, and is a peer that `a/db` beside it allows.
fn running(edits: &[(&str, Value)], uid: &str) -> (Planner, Id, IpAddr) {
    let (mut planner, id) = (planner(), Id::new("a", "web"));
    let spec = json!({"podSelector": app("db"), "ingress": [{"from": [{"podSelector": app("web")}]}]});
    planner.set_policy(&id, Some(policy("a", "web", spec)));
    planner.set_pod(&Id::new("a", "db"), Some(pod("a", "db", ADDRESSES[1], &[])));
    planner.set_pod(&id, Some(pod("a", "web", ADDRESSES[0], edits)));
    planner.set_attachments(vec![attachment(&id, ADDRESSES[0], Some(uid))]);
    planner.update(&NoRecords);
    (planner, id, ADDRESSES[0].parse().unwrap())
}

#[test]
fn a_local_address_is_vacated_when_its_sandbox_goes_and_not_when_its_pod_does() {
    let (mut planner, id, address) = running(&[], "web");
    planner.set_pod(&id, None);
    assert!(planner.update(&NoRecords).vacated.is_empty() && planner.is_orphan(address));
    planner.set_attachments(Vec::new());
    assert_eq!(planner.update(&NoRecords).vacated, [address]);
}

#[test]
fn a_static_pod_goes_by_its_last_mirror_for_as_long_as_it_runs() {
    let mirror = ("/metadata/annotations", json!({"kubernetes.io/config.mirror": "static"}));
    let (mut planner, id, address) = running(std::slice::from_ref(&mirror), "static");
    for next in [None, Some(pod("a", "web", "", &[mirror, ("/metadata/uid", json!("second"))])), None] {
        planner.set_pod(&id, next);
        assert_eq!(planner.update(&NoRecords), Update::default());
    }
    planner.set_attachments(Vec::new());
    assert!(planner.update(&NoRecords).vacated.contains(&address));
    assert_eq!(planner.world().pod(&id), None);
}
