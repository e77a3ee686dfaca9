//! Tells the operator of policies that cannot be compiled, and of a view that has grown too old.

use std::collections::BTreeMap;
use std::time::Duration;

use tortie_policy::{CompileError, Id, Layout, Policy};

use super::enforcer::Enforcer;
use crate::agent::Agent;
use crate::observe::Subject;

const PART: &str = "policy's view";
/// A routine restart of an API server is no news, however short the cooldown.
const LEAST_STALENESS: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Reports {
    pub count_drops_at: Option<tokio::time::Instant>,
    faults: BTreeMap<Id, CompileError>,
    is_stale: bool,
}

impl Reports {
    /// Only nodes whose pods it closes post an Event, and not every node of a large cluster.
    pub fn faulty_policies(&mut self, agent: &Agent, layout: &Layout) {
        let mut faults = BTreeMap::new();
        for policy in layout.policies.values() {
            let Some(error) = &policy.error else { continue };
            if faults.insert(policy.id.clone(), error.clone()).is_none() && self.faults.get(&policy.id) != Some(error) {
                let message = format!(
                    "NetworkPolicy {} isolates the pods that it selects and allows nothing until this is corrected: {error}",
                    policy.id
                );
                agent.events.warning(subject(policy), "InvalidPolicy", message);
            }
        }
        agent.policy.metrics.faulty_policies.set(i64::try_from(faults.len()).unwrap_or(i64::MAX));
        self.faults = faults;
    }

    /// Returns whether the view is current.
    pub fn staleness(&mut self, agent: &Agent, enforcer: &Enforcer) -> bool {
        let feeds = enforcer.feeds().into_iter();
        let oldest = feeds.filter_map(|feed| Some((feed.stale_since?.elapsed(), &feed.failure))).max();
        agent.policy.metrics.view_age.set(oldest.map_or(0.0, |(age, _)| age.as_secs_f64()));
        let cooldown = Duration::from_secs(agent.settings.policy.cooldown_seconds);
        match oldest {
            Some((age, cause)) if age > cooldown.max(LEAST_STALENESS) && !self.is_stale => {
                let message = format!(
                    "the view of pods and policies is older than the {cooldown:?} cooldown, so a reused address may \
                     have its last owner's access; the last rules stay in force: {}",
                    cause.as_deref().unwrap_or("the API server is slow to list them")
                );
                agent.health.fail(PART, &message);
                agent.events.warning(Subject::ThisNode, "StalePolicyView", message);
                self.is_stale = true;
            }
            Some(_) => {}
            None => {
                agent.health.pass(PART);
                self.is_stale = false;
            }
        }
        oldest.is_none()
    }
}

fn subject(policy: &Policy) -> Subject {
    Subject::Namespaced {
        api_version: "networking.k8s.io/v1",
        kind: "NetworkPolicy",
        namespace: policy.id.namespace.to_string(),
        name: policy.id.name.to_string(),
        uid: Some(policy.uid.to_string()),
    }
}
