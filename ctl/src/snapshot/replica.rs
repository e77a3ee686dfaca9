//! A datastore that is being written to, with what it is known to hold, so that only differences are sent.

use std::collections::BTreeMap;

use futures_util::stream::{self, StreamExt, TryStreamExt};
use serde_json::{Value, json};
use tortie_connect::DatastoreType;
use tortie_datastore::model::{Block, Node};
use tortie_datastore::{Change, Error as StoreError, Key, Revision, Scope, Write};

use super::{Snapshot, each_entry, is_among, text_of};
use crate::cluster::Datastore;
use crate::error::Result;
use crate::output::Progress;

/// The cluster's own calls need the server too.
const COMMITS_AT_ONCE: usize = 8;
const SMALL_WRITES_A_COMMIT: usize = 32;
const MOST_CONFLICTS: u32 = 8;

pub struct Replica {
    pub datastore: Datastore,
    /// A corrupt object has a revision, and is not in here.
    pub held: Snapshot,
    revisions: BTreeMap<Key, Revision>,
}

impl Replica {
    pub fn new(datastore: Datastore) -> Self {
        Self { datastore, held: Snapshot::default(), revisions: BTreeMap::new() }
    }

    pub fn is_kubernetes(&self) -> bool {
        self.datastore.kind == DatastoreType::Kubernetes
    }

    pub async fn refresh(&mut self, scopes: &[Scope]) -> Result<()> {
        self.held.objects.retain(|key, _| !is_among(key, scopes));
        self.revisions.retain(|key, _| !is_among(key, scopes));
        each_entry(&self.datastore.store, scopes, |entry| {
            let _ = self.held.insert(entry.key.clone(), &entry.value);
            // Kubernetes' envelope is several times the size of a handle, and is read again if it is ever needed.
            let is_handle = matches!(entry.key, Key::Handle(_));
            let envelope = entry.revision.envelope.filter(|_| !is_handle);
            self.revisions.insert(entry.key, Revision { envelope, version: entry.revision.version });
            Ok(())
        })
        .await
    }

    /// The objects to be written or deleted for it to hold `wanted` and no more.
    pub fn differences(&self, wanted: &Snapshot) -> Vec<Key> {
        let surplus = self.revisions.keys().filter(|key| !wanted.objects.contains_key(key));
        self.lacking(wanted).into_iter().chain(surplus.cloned()).collect()
    }

    pub fn lacking(&self, wanted: &Snapshot) -> Vec<Key> {
        self.unlike(wanted, |key, value| comparable(key, value, self.is_kubernetes()))
    }

    /// What differs in a way that bears on addresses or routes. Another's CRD may drop or add other fields.
    pub fn discrepancies(&self, wanted: &Snapshot) -> Vec<Key> {
        let surplus = self.held.objects.keys().filter(|key| !wanted.objects.contains_key(key));
        self.unlike(wanted, essence).into_iter().chain(surplus.cloned()).collect()
    }

    fn unlike(&self, wanted: &Snapshot, view: impl Fn(&Key, &[u8]) -> Vec<u8>) -> Vec<Key> {
        let is_alike = |key: &Key, value: &Vec<u8>| {
            self.held.objects.get(key).is_some_and(|held| held == value || view(key, held) == view(key, value))
        };
        wanted.objects.iter().filter(|(key, value)| !is_alike(key, value)).map(|(key, _)| key.clone()).collect()
    }

    /// Makes each of `keys` as it is in `wanted`. Before another's write is overwritten, `may_overwrite` is asked.
    pub async fn write(
        &mut self,
        keys: &[Key],
        wanted: &Snapshot,
        may_overwrite: impl AsyncFn(&Key) -> Result<()>,
    ) -> Result<()> {
        let progress = Progress::start("writing", Some(keys.len()));
        // A block may be as large as a whole transaction, and Kubernetes has none.
        let goes_alone = |key: &Key| self.is_kubernetes() || matches!(key, Key::Block(_));
        let runs = keys.chunk_by(|key, next| !goes_alone(key) && !goes_alone(next));
        let commit = async |keys: &[Key]| {
            let written = self.commit(keys, wanted, &may_overwrite).await;
            progress.advance(keys.len());
            written
        };
        let commits = stream::iter(runs.flat_map(|run| run.chunks(SMALL_WRITES_A_COMMIT))).map(commit);
        let revisions: Vec<Revision> = commits.buffered(COMMITS_AT_ONCE).try_concat().await?;
        for (key, revision) in keys.iter().zip(revisions) {
            if let Some(value) = wanted.objects.get(key) {
                self.held.objects.insert(key.clone(), value.clone());
                self.revisions.insert(key.clone(), revision);
            } else {
                self.held.objects.remove(key);
                self.revisions.remove(key);
            }
        }
        Ok(())
    }

    /// Returns a revision for each key.
    async fn commit(
        &self,
        keys: &[Key],
        wanted: &Snapshot,
        may_overwrite: &impl AsyncFn(&Key) -> Result<()>,
    ) -> Result<Vec<Revision>> {
        let store = &self.datastore.store;
        let mut known: Vec<_> = keys.iter().map(|key| self.revisions.get(key).cloned()).collect();
        let mut conflicts = 0;
        loop {
            let writes: Vec<_> = keys.iter().zip(&known).map(|(key, at)| write_of(key, wanted, at.clone())).collect();
            match store.commit(&writes.iter().flatten().cloned().collect::<Vec<_>>()).await {
                Ok(revisions) => {
                    let mut revisions = revisions.into_iter().map(|revision| Revision::new(revision.version));
                    let revision = |write: &Option<Write>| write.as_ref().and_then(|_| revisions.next());
                    return Ok(writes.iter().map(revision).map(|it| it.unwrap_or(Revision::new(""))).collect());
                }
                Err(StoreError::Conflict(contested)) if conflicts < MOST_CONFLICTS => {
                    for (key, revision) in keys.iter().zip(&mut known) {
                        *revision = store.entry(key).await?.map(|entry| entry.revision);
                    }
                    // After the reads: a permission from before them might have lapsed.
                    may_overwrite(&contested).await?;
                    conflicts += 1;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}

fn write_of(key: &Key, wanted: &Snapshot, revision: Option<Revision>) -> Option<Write> {
    let change = match (wanted.objects.get(key).cloned(), revision) {
        (Some(value), None) => Change::Create(value),
        (Some(value), Some(revision)) => Change::Update(value, revision),
        (None, revision) => Change::Delete(revision?),
    };
    Some(Write { key: key.clone(), change })
}

/// Without what each store sets for itself.
fn comparable(key: &Key, value: &[u8], is_kubernetes: bool) -> Vec<u8> {
    match key {
        Key::Block(_) | Key::Affinity { .. } | Key::Handle(_) | Key::IpamConfig => value.to_vec(),
        Key::Node(_) if is_kubernetes => essence(key, value),
        _ => {
            let resource: Value = serde_json::from_slice(value).unwrap_or_default();
            let filled = |name: &str| resource["metadata"][name].as_object().filter(|map| !map.is_empty());
            text_of(&json!([filled("labels"), filled("annotations"), resource["spec"]]))
        }
    }
}

fn essence(key: &Key, value: &[u8]) -> Vec<u8> {
    let fields = |names: &[&str]| {
        let resource: Value = serde_json::from_slice(value).unwrap_or_default();
        names.iter().map(|name| resource["spec"][*name].clone()).collect::<Value>()
    };
    text_of(&match key {
        Key::Block(_) => json!(serde_json::from_slice(value).ok().map(|block: Block| {
            let owners: Vec<_> = block.attributes.into_iter().map(|it| (it.handle_id, it.secondary)).collect();
            (block.affinity, block.allocations, block.unallocated, block.sequence_number, block.stamps, owners)
        })),
        Key::Node(_) => json!(serde_json::from_slice(value).ok().map(|Node { spec, .. }| {
            let bgp = spec.bgp.unwrap_or_default();
            let macs = [spec.vxlan_tunnel_mac_addr, spec.vxlan_tunnel_mac_addr_v6];
            let tunnels = [spec.ipv4_vxlan_tunnel_addr, spec.ipv6_vxlan_tunnel_addr, bgp.ipv4_ipip_tunnel_addr];
            let published = [bgp.ipv4_address, bgp.ipv6_address].into_iter().chain(tunnels).chain(macs);
            published.map(Option::unwrap_or_default).collect::<Vec<_>>()
        })),
        Key::Pool(_) => fields(&["cidr", "vxlanMode", "ipipMode"]),
        Key::Reservation(_) => fields(&["reservedCIDRs"]),
        Key::FelixConfiguration(_) => fields(&["vxlanVNI", "vxlanPort"]),
        _ => Value::Null,
    })
}
