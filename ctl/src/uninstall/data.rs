//! The stored data: pools, allocations and what the nodes published. Calico's policies and settings are never touched.

use std::collections::BTreeMap;

use tortie_connect::DatastoreType;
use tortie_datastore::model::{ClusterInformation, Node, NodeSpec};
use tortie_datastore::{Change, Detail, Entry, Error as StoreError, Key, Scope, Write};

use crate::cluster::Datastore;
use crate::error::{Error, Result};
use crate::output::Progress;

/// Pools go first, so that nothing more is allocated.
const SCOPES: [(&str, Scope); 6] = [
    ("pools", Scope::Pools),
    ("blocks", Scope::Blocks),
    ("affinities", Scope::AllAffinities),
    ("handles", Scope::Handles),
    ("endpoints", Scope::Endpoints),
    ("reservations", Scope::Reservations),
];
/// On Kubernetes each write is a request, and one time-out covers a commit.
const WRITES_A_COMMIT: usize = 16;
const ROUNDS: usize = 5;

/// How many objects of each kind would go.
pub async fn count(datastore: &Datastore) -> Result<BTreeMap<&'static str, usize>> {
    let kinds = removals(datastore).await?.into_iter().filter(|(_, writes)| !writes.is_empty());
    Ok(kinds.map(|(kind, writes)| (kind, writes.len())).collect())
}

/// Each of Calico's programs stamps the datastore before its first other write, and its plugin insists on the stamp.
pub async fn is_calicos(datastore: &Datastore) -> Result<bool> {
    let found = datastore.store.get::<ClusterInformation>(&Key::ClusterInformation).await?;
    let is_stamp = |field: &String| ["clusterGUID", "clusterType", "calicoVersion"].contains(&field.as_str());
    Ok(found.is_some_and(|stored| stored.value.spec.other.keys().any(is_stamp)))
}

/// Ends only when a fresh look finds nothing.
pub async fn delete(datastore: &Datastore) -> Result<()> {
    for _ in 0..ROUNDS {
        let writes: Vec<Write> = removals(datastore).await?.into_iter().flat_map(|(_, writes)| writes).collect();
        if writes.is_empty() {
            return Ok(());
        }
        let progress = Progress::start("objects", Some(writes.len()));
        for some in writes.chunks(WRITES_A_COMMIT) {
            match datastore.store.commit(some).await {
                Ok(_) | Err(StoreError::Conflict(_)) => progress.advance(some.len()),
                Err(error) => return Err(error.into()),
            }
        }
    }
    Err(Error::Refused(format!("objects stay in {datastore}; stop what writes them or holds them by a finalizer")))
}

async fn removals(datastore: &Datastore) -> Result<Vec<(&'static str, Vec<Write>)>> {
    let store = &datastore.store;
    let delete = |entry: Entry| Write { key: entry.key, change: Change::Delete(entry.revision) };
    let mut kinds = Vec::new();
    for (kind, scope) in SCOPES {
        kinds.push((kind, store.list(scope, Detail::Keys).await?.into_iter().map(delete).collect()));
    }
    kinds.push(("IPAM settings", store.entry(&Key::IpamConfig).await?.into_iter().map(delete).collect()));
    let nodes = store.list(Scope::Nodes, Detail::Values).await?.into_iter();
    kinds.push(match datastore.kind {
        DatastoreType::Kubernetes => ("nodes' published addresses", nodes.filter_map(unpublish).collect()),
        _ => ("nodes", nodes.map(delete).collect()),
    });
    Ok(kinds)
}

/// On Kubernetes these are annotations of the cluster's own Node.
fn unpublish(entry: Entry) -> Option<Write> {
    let mut stored = entry.parse::<Node>().ok()?;
    let NodeSpec { addresses, orch_refs, .. } = stored.value.spec.clone();
    let bare = NodeSpec { addresses, orch_refs, ..NodeSpec::default() };
    (std::mem::replace(&mut stored.value.spec, bare.clone()) != bare).then(|| stored.update())
}
