//! Says so where Calico's own kinds of policy exist, since nothing here enforces them.

use std::convert::Infallible;

use futures_util::stream::{self, StreamExt};
use tortie_datastore::{Key, Mirror, Scope};
use tortie_topology::is_copied_policy;

use crate::agent::Agent;
use crate::observe::Subject;

const NAMED: usize = 3;

pub async fn run(agent: &Agent) -> Infallible {
    let scopes = [Scope::CalicoNetworkPolicies, Scope::CalicoGlobalNetworkPolicies];
    let watch = |(index, scope)| agent.store.watch(scope).map(move |event| (index, event));
    let mut events = stream::select_all(scopes.into_iter().enumerate().map(watch));
    let mut mirrors = <[Mirror<Key, ()>; 2]>::default();
    while let Some((index, event)) = events.next().await {
        mirrors[index].apply(event.filter_map(|key, _| (!is_copied_policy(key)).then_some(())));
        let count: usize = mirrors.iter().map(|mirror| mirror.len()).sum();
        agent.policy.metrics.calico_policies.set(i64::try_from(count).unwrap_or(i64::MAX));
        if !mirrors.iter().all(Mirror::is_synced) {
            continue;
        }
        let before = agent.policy.calico_policies.replace(Some(count));
        if before.unwrap_or(0) == 0 && count > 0 {
            let some: Vec<_> =
                mirrors.iter().flat_map(|mirror| mirror.keys()).take(NAMED).map(Key::to_string).collect();
            let message = format!(
                "Calico's own policies are NOT enforced on this node, and there are {count}, such as {}; rewrite them \
                 as Kubernetes NetworkPolicy, or keep calico-node",
                some.join(", ")
            );
            agent.events.warning(Subject::ThisNode, "CalicoPolicyNotEnforced", message);
        }
    }
    std::future::pending().await
}
