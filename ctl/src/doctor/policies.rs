//! Calico's own kinds of policy, which only Felix enforces.

use serde_json::Value;
use tortie_datastore::kubernetes::ApiPath;
use tortie_datastore::{Detail, Error, Scope, Store};
use tortie_topology::is_copied_policy;

use super::report::Fault;
use crate::cluster::Cluster;
use crate::output::some_of;

/// Those in the datastore, taking it that no Felix runs.
pub async fn unenforced(store: &Store) -> Result<Vec<Fault>, Error> {
    let mut keys = Vec::new();
    for scope in [Scope::CalicoGlobalNetworkPolicies, Scope::CalicoNetworkPolicies] {
        let entries = store.list(scope, Detail::Keys).await?;
        keys.extend(entries.into_iter().map(|entry| entry.key).filter(|key| !is_copied_policy(key)));
    }
    Ok(Vec::from_iter((!keys.is_empty()).then(|| fault(&some_of(keys)))))
}

pub fn fault(policies: &str) -> Fault {
    Fault::new(
        format!("calico-node is not running, so nothing enforces {policies}"),
        "rewrite each as a Kubernetes NetworkPolicy and delete it, or run calico-node beside the plugin",
    )
}

/// Whether a DaemonSet of Calico's is ready on every node that it is meant for.
pub async fn felix_runs(cluster: &Cluster) -> crate::error::Result<bool> {
    let sets = ApiPath::new(["apis", "apps", "v1", "daemonsets"]);
    let is_felix = |set: &Value| {
        let containers = set["spec"]["template"]["spec"]["containers"].as_array();
        let (ready, wanted) = (&set["status"]["numberReady"], &set["status"]["desiredNumberScheduled"]);
        containers.is_some_and(|all| all.iter().any(|it| it["name"] == "calico-node"))
            && ready.as_u64() > Some(0)
            && ready == wanted
    };
    Ok(!cluster.list(sets, is_felix).await?.is_empty())
}
