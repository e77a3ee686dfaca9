//! What both migrations do to the datastore.

use tortie_bookkeeping::objects::Node as KubernetesNode;
use tortie_connect::DatastoreType;
use tortie_datastore::kubernetes::{crds, create_missing_crds};
use tortie_datastore::model::{Node, NodeSpec};
use tortie_datastore::{Change, Detail, Error as StoreError, Key, Scope, Store, Write};
use tortie_ipam::{Estate, Family, Pool, Reclaimed};

use crate::cluster::Datastore;
use crate::error::Result;

/// A kubelet writes to its Node every few seconds.
const ATTEMPTS: u32 = 8;

/// As the agent names them.
pub fn pool_name(family: Family) -> &'static str {
    if family == Family::V4 { "default-ipv4-ippool" } else { "default-ipv6-ippool" }
}

/// The installer does this too, but has yet to run on any node.
pub async fn create_crds(datastore: &Datastore) -> Result<()> {
    if let (DatastoreType::Kubernetes, Some(cluster)) = (datastore.kind, &datastore.cluster) {
        create_missing_crds(&cluster.api, crds(), |_| {}).await?;
    }
    Ok(())
}

pub async fn pools(store: &Store) -> Result<Vec<Pool>> {
    Ok(store.list(Scope::Pools, Detail::Values).await?.iter().map(Pool::parse).collect::<Result<_, _>>()?)
}

/// Changes what a node publishes to its peers.
pub async fn edit_node(store: &Store, name: &str, edit: impl Fn(&mut Node)) -> Result<()> {
    let key = Key::Node(name.to_owned());
    for _ in 0..ATTEMPTS {
        let (before, revision) = store.get::<Node>(&key).await?.map(|stored| (stored.value, stored.revision)).unzip();
        let before = before.unwrap_or_else(|| Node::new(name, NodeSpec::default()));
        let mut node = before.clone();
        edit(&mut node);
        if node == before {
            return Ok(());
        }
        match store.commit(&[Write::replace(key.clone(), &node, revision)]).await {
            Err(StoreError::Conflict(_)) => {}
            outcome => return Ok(outcome.map(drop)?),
        }
    }
    Err(StoreError::Conflict(key).into())
}

/// The other agents then send it nothing through their tunnels.
pub async fn unpublish(store: &Store, name: &str) -> Result<()> {
    let clear = |Node { spec, .. }: &mut Node| {
        (spec.bgp, spec.ipv4_vxlan_tunnel_addr, spec.ipv6_vxlan_tunnel_addr) = (None, None, None);
        (spec.vxlan_tunnel_mac_addr, spec.vxlan_tunnel_mac_addr_v6) = (None, None);
    };
    edit_node(store, name, clear).await
}

pub async fn delete(store: &Store, key: Key) -> Result<()> {
    let Some(entry) = store.entry(&key).await? else { return Ok(()) };
    Ok(store.commit(&[Write { key, change: Change::Delete(entry.revision) }]).await.map(drop)?)
}

/// For when Tortie runs on no node: the nodes' blocks, what they published, and the default pools.
pub async fn clear(datastore: &Datastore, nodes: &[KubernetesNode]) -> Result<()> {
    create_crds(datastore).await?;
    let store = &datastore.store;
    for name in nodes.iter().map(|node| &node.metadata.name) {
        unpublish(store, name).await?;
        Estate::read(store, name, Default::default()).await?.reclaim(store, &mut Reclaimed::default()).await?;
    }
    for family in [Family::V4, Family::V6] {
        delete(store, Key::Pool(pool_name(family).to_owned())).await?;
    }
    Ok(())
}
