//! A datastore's objects held in memory, to be put into another: what `restore` and `migrate datastore` share.

mod index;
mod names;
mod rename;
mod replica;

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};
use tortie_datastore::kubernetes::{Api, crds, create_missing_crds, felix_crd};
use tortie_datastore::model::{Affinity, Block, Handle, IpamConfig, Node};
use tortie_datastore::{Detail, Entry, Error as StoreError, Key, Object, Scope, Store};

pub use self::names::{Names, Pairing, parse_pair};
pub use self::replica::Replica;
use crate::error::Result;
use crate::output::Progress;

/// What decides who gets which address. With the IPAM config, it is all that must be read under a lock.
pub const TRUTH: [Scope; 4] = [Scope::Pools, Scope::Reservations, Scope::FelixConfigurations, Scope::Blocks];
/// What follows from the blocks, or is published again by the nodes.
pub const DERIVED: [Scope; 3] = [Scope::AllAffinities, Scope::Handles, Scope::Nodes];

/// Values are kept as JSON text, a tenth of the size of a parsed block.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    pub objects: BTreeMap<Key, Vec<u8>>,
}

impl Snapshot {
    /// Reads `scopes` and the IPAM config afresh, and keeps the rest. It fails on a corrupt object that nothing else
    /// can stand in for.
    pub async fn refresh(&mut self, store: &Store, scopes: &[Scope]) -> Result<()> {
        self.objects.retain(|key, _| !is_among(key, scopes));
        each_entry(store, scopes, |entry| match self.insert(entry.key.clone(), &entry.value) {
            Err(_) if matches!(entry.key, Key::Handle(_) | Key::Affinity { .. }) => Ok(()),
            outcome => Ok(outcome?),
        })
        .await
    }

    pub fn insert(&mut self, key: Key, value: &[u8]) -> Result<(), StoreError> {
        let portable = portable(&key, value).map_err(|cause| StoreError::Corrupt { key: key.clone(), cause })?;
        self.objects.extend(portable.map(|value| (key, value)));
        Ok(())
    }

    pub fn get<T: Object>(&self, key: &Key) -> Option<T> {
        T::decode(self.objects.get(key)?).ok()
    }

    pub fn put(&mut self, key: Key, value: &impl Serialize) {
        self.objects.insert(key, text_of(value));
    }

    /// Parsed one at a time.
    pub fn blocks(&self) -> impl Iterator<Item = Block> {
        self.objects.keys().filter(|key| matches!(key, Key::Block(_))).filter_map(|key| self.get(key))
    }

    pub fn nodes(&self) -> BTreeMap<String, Node> {
        let node = |key: &Key| if let Key::Node(name) = key { Some((name.clone(), self.get(key)?)) } else { None };
        self.objects.keys().filter_map(node).collect()
    }

    /// As the Kubernetes store shows them, which takes no CRD.
    pub async fn kubernetes_nodes(store: &Store) -> Result<BTreeMap<String, Node>> {
        let entries = store.list(Scope::Nodes, Detail::Values).await?;
        let named = |entry: &Entry| entry.parse::<Node>().map(|node| (node.value.metadata.name.clone(), node.value));
        Ok(entries.iter().map(named).collect::<Result<_, _>>()?)
    }

    pub fn count(&self, scope: &Scope) -> usize {
        self.objects.keys().filter(|key| scope.contains(key)).count()
    }

    pub fn addresses(&self) -> usize {
        self.blocks().map(|block| block.allocations.iter().flatten().count()).sum()
    }

    /// Creates the CRDs that Kubernetes lacks to hold these objects.
    pub async fn provide_crds(&self, api: &Api) -> Result<()> {
        let felix = (self.count(&Scope::FelixConfigurations) > 0).then(felix_crd);
        create_missing_crds(api, crds().into_iter().chain(felix).collect(), |_| {}).await?;
        Ok(())
    }
}

fn is_among(key: &Key, scopes: &[Scope]) -> bool {
    *key == Key::IpamConfig || scopes.iter().any(|scope| scope.contains(key))
}

/// The IPAM config and then `scopes`, a page at a time.
pub async fn each_entry(store: &Store, scopes: &[Scope], mut take: impl FnMut(Entry) -> Result<()>) -> Result<()> {
    let progress = Progress::start("reading", None);
    store.entry(&Key::IpamConfig).await?.map(&mut take).transpose()?;
    for scope in scopes {
        let mut scan = store.scan(scope.clone(), Detail::Values);
        while let Some(page) = scan.next_page().await? {
            progress.advance(page.len());
            page.into_iter().try_for_each(&mut take)?;
        }
    }
    Ok(())
}

fn text_of(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).unwrap_or_default()
}

/// One spelling of a value, whichever store it came from. `None` for what is as good as deleted.
fn portable(key: &Key, value: &[u8]) -> Result<Option<Vec<u8>>, String> {
    fn parsed<T: Object>(key: &Key, value: &[u8]) -> Result<T, String> {
        let object = T::decode(value).map_err(|error| error.to_string())?;
        object.validate(key).map(|()| object)
    }
    Ok(Some(match key {
        Key::Block(_) => {
            let mut block: Block = parsed(key, value)?;
            if block.deleted {
                return Ok(None);
            }
            // Kubernetes keeps neither.
            block.other.retain(|name, value| name != "strictAffinity" && !value.is_null());
            text_of(&block)
        }
        Key::Affinity { .. } => text_of(&parsed::<Affinity>(key, value)?),
        Key::Handle(_) => text_of(&parsed::<Handle>(key, value)?),
        Key::IpamConfig => text_of(&parsed::<IpamConfig>(key, value)?),
        Key::Node(_) => text_of(&portable_resource(json!(parsed::<Node>(key, value)?))?),
        _ => text_of(&portable_resource(serde_json::from_slice(value).map_err(|error| error.to_string())?)?),
    }))
}

/// An owner or a finalizer means something only where it was set, and a missing owner would get the object deleted.
fn portable_resource(mut resource: Value) -> Result<Value, String> {
    const LOCAL: [&str; 6] =
        ["resourceVersion", "generation", "managedFields", "ownerReferences", "finalizers", "deletionTimestamp"];
    let metadata = resource.as_object_mut().ok_or("it is no JSON object")?.get_mut("metadata");
    if let Some(metadata) = metadata.and_then(Value::as_object_mut) {
        metadata.retain(|name, _| !LOCAL.contains(&name.as_str()));
    }
    Ok(resource)
}

#[cfg(test)]
pub mod samples {
    use super::*;

    /// A /30 whose first addresses these handles hold on these nodes.
    pub fn block(cidr: &str, node: &str, holders: &[(&str, &str)]) -> (Key, Vec<u8>) {
        let owner = |(handle, node): &(&str, &str)| json!({"handle_id": handle, "secondary": {"node": node}});
        let block = json!({
            "cidr": cidr,
            "affinity": format!("host:{node}"),
            "allocations": (0..4).map(|at| (at < holders.len()).then_some(at)).collect::<Vec<_>>(),
            "unallocated": (holders.len()..4).collect::<Vec<_>>(),
            "attributes": holders.iter().map(owner).collect::<Vec<_>>(),
        });
        (Key::Block(cidr.parse().unwrap()), text_of(&block))
    }

    pub fn node(name: &str, spec: Value) -> (Key, Vec<u8>) {
        (Key::Node(name.to_owned()), text_of(&json!({"metadata": {"name": name}, "spec": spec})))
    }

    pub fn snapshot(objects: impl IntoIterator<Item = (Key, Vec<u8>)>) -> Snapshot {
        let mut snapshot = Snapshot::default();
        objects.into_iter().for_each(|(key, value)| snapshot.insert(key, &value).unwrap());
        snapshot
    }
}
