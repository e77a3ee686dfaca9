//! The addresses that are in use now. A backup knows nothing of those given out since, and calls them free.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::Path;

use ipnetwork::IpNetwork;
use tortie_attachments::{Datastore as Named, Folder, Loaded, StateDir};
use tortie_bookkeeping::boot_id;
use tortie_datastore::model::Endpoint;
use tortie_datastore::{Entry, Key, Revision, Store};
use tortie_ipam::{Allocation, Holder, PodName, Pool, Rebooked, Release, block_owners, enclosing, rebook};

use crate::cluster::{Cluster, Install, PodFacts};
use crate::error::{Error, Result};
use crate::output::Progress;
use crate::snapshot::Snapshot;
use crate::target::host_of;

/// As a boot id it is no node's, so the node frees the address once no interface has it.
const RESTORED: &str = "restored";

struct InUse {
    holder: Holder,
    release: Release,
    is_routed: bool,
}

#[derive(Default)]
pub struct Live {
    /// Those that `wanted` does not give to their holders.
    unbooked: Vec<InUse>,
    /// By `namespace/name`.
    pods: BTreeMap<String, PodFacts>,
}

impl Live {
    /// For the local store.
    pub fn on_this_node(state_dir: &Path, wanted: &Snapshot) -> Result<Self> {
        let failed = |error: &dyn std::fmt::Display| Error::Access(error.to_string());
        let (state, boot) = (StateDir::new(state_dir), boot_id().map_err(|error| failed(&error))?);
        let (mut live, booked) = (Self::default(), Booked::of(wanted));
        for name in state.list_all(Folder::Attachments).map_err(|error| failed(&error))? {
            let Loaded::Whole(record) = state.load(Folder::Attachments, &name).map_err(|error| failed(&error))? else {
                continue;
            };
            if record.holder.boot_id == boot && record.datastore.as_ref().is_none_or(|named| *named == Named::Local) {
                let lacking = record
                    .bookings()
                    .filter(|it| booked.holders.get(&it.address).is_none_or(|(handle, _)| *handle != it.handle));
                let is_routed = record.host_link.is_some();
                live.unbooked.extend(lacking.map(|it| InUse {
                    holder: record.holder.clone(),
                    release: it.clone(),
                    is_routed,
                }));
            }
        }
        Ok(live)
    }

    pub async fn in_cluster(cluster: &Cluster, wanted: &Snapshot) -> Result<Self> {
        let (mut live, booked) = (Self::default(), Booked::of(wanted));
        let note = |name: String, pod: PodFacts| {
            let is_its = |address: &IpAddr| booked.holders.get(address).is_some_and(|(_, holder)| *holder == name);
            // One that is terminating may have given its address up, so it has no claim against another.
            let may_claim = |address: &IpAddr| !pod.is_terminating || !booked.holders.contains_key(address);
            let lacking =
                pod.addresses.iter().filter(|address| !pod.has_finished && !is_its(address) && may_claim(address));
            live.unbooked.extend(lacking.filter_map(|address| booked.stand_in(&name, &pod, *address)));
            live.pods.insert(name, pod);
        };
        cluster.each_pod(note).await?;
        Ok(live)
    }

    pub fn count(&self) -> usize {
        self.unbooked.len()
    }

    /// Takes out the backup's endpoints whose addresses have been freed since, or have gone to others.
    pub fn drop_stale_endpoints(&self, wanted: &mut Snapshot, held: &Snapshot) {
        let booked = Booked::of(wanted);
        let reused: BTreeSet<IpAddr> = self.unbooked.iter().map(|it| it.release.address).collect();
        let is_stale = |Endpoint { spec, .. }: Endpoint| {
            let mut addresses = spec.ip_networks.iter().filter_map(|text| host_of(text));
            addresses.any(|address| match booked.holders.get(&address) {
                Some((handle, _)) => reused.contains(&address) || !handle.ends_with(&spec.container_id),
                None => booked.blocks.iter().any(|block| block.contains(address)),
            })
        };
        let restored = |key: &&Key| matches!(key, Key::Endpoint { .. }) && !held.objects.contains_key(key);
        let stale = wanted.objects.keys().filter(restored).filter(|key| wanted.get(key).is_some_and(is_stale));
        for key in stale.cloned().collect::<Vec<_>>() {
            wanted.objects.remove(&key);
        }
    }

    /// A pod that is starting has no address in its status yet.
    fn may_have(&self, pod: &PodName, address: IpAddr) -> bool {
        let is_starting = |pod: &PodFacts| pod.addresses.is_empty() && !pod.has_finished;
        self.pods.get(&pod.to_string()).is_some_and(|pod| is_starting(pod) || pod.addresses_in_use().contains(&address))
    }

    /// `before` is what the store held by itself. Returns a line for each address that two holders have.
    pub async fn book(&self, store: &Store, before: &Snapshot) -> Result<Vec<String>> {
        let (before, progress, mut clashes) =
            (Booked::of(before), Progress::start("booking", Some(self.count())), Vec::new());
        let is_stale = async |other: &Allocation| {
            Ok(match other.pod() {
                Some(pod) => !self.may_have(&pod, other.address),
                None => !before.holders.contains_key(&other.address),
            })
        };
        for InUse { holder, release, is_routed } in &self.unbooked {
            let who = holder.pod.as_ref().map_or_else(|| holder.handle(), |pod| format!("pod {pod}"));
            match rebook(store, holder, *is_routed, release, is_stale).await {
                Ok(Rebooked::Lost(other))
                    if self.pods.is_empty()
                        || holder.pod.as_ref().is_some_and(|pod| self.may_have(pod, release.address)) =>
                {
                    clashes.push(format!(
                        "{who} has {}, and so has {}; delete one",
                        release.address,
                        other.describe_holder()
                    ));
                }
                Err(error @ tortie_ipam::Error::Unassignable { .. }) => clashes.push(format!("{who}: {error}")),
                outcome => drop(outcome?),
            }
            progress.advance(1);
        }
        Ok(clashes)
    }
}

struct Booked {
    /// The handle, and the pod if there is one.
    holders: BTreeMap<IpAddr, (String, String)>,
    blocks: BTreeSet<IpNetwork>,
    /// Those with a block. In one with none, addresses may come from another IPAM.
    pools: Vec<Pool>,
    /// The datastore's name for each Kubernetes Node that it has another for.
    nodes: BTreeMap<String, String>,
    network: String,
}

impl Booked {
    fn of(objects: &Snapshot) -> Self {
        let (mut holders, mut blocks) = (BTreeMap::new(), BTreeSet::new());
        for block in objects.blocks() {
            for (address, owner) in block_owners(&block) {
                let pod = owner.attribute("namespace").zip(owner.attribute("pod"));
                let pod = pod.map(|(namespace, name)| format!("{namespace}/{name}")).unwrap_or_default();
                holders.insert(address, (owner.handle().unwrap_or_default().to_owned(), pod));
            }
            blocks.insert(block.cidr);
        }
        let pool = |(key, value): (&Key, &Vec<u8>)| {
            Pool::parse(&Entry { key: key.clone(), value: value.clone(), revision: Revision::new("") }).ok()
        };
        let pools = objects.objects.iter().filter(|(key, _)| matches!(key, Key::Pool(_))).filter_map(pool);
        let pools = pools.filter(|pool| blocks.iter().any(|block| pool.cidr.contains(block.ip()))).collect();
        let all = objects.nodes();
        let alias = |(name, node): (&String, &tortie_datastore::model::Node)| {
            Some((node.kubernetes_name()?.to_owned(), name.clone()))
        };
        let nodes = all.iter().filter_map(alias).filter(|(theirs, _)| !all.contains_key(theirs)).collect();
        let of_pod = holders.values().find(|(_, pod)| !pod.is_empty()).and_then(|(handle, _)| handle.rsplit_once('.'));
        let network = of_pod.map_or(Install::NETWORK, |(network, _)| network).to_owned();
        Self { holders, blocks, pools, nodes, network }
    }

    /// A booking that holds the address until the node's agent puts the exact one in its place.
    fn stand_in(&self, name: &str, pod: &PodFacts, address: IpAddr) -> Option<InUse> {
        let pool = self.pools.iter().find(|pool| pool.cidr.contains(address))?;
        let existing = self.blocks.iter().find(|block| block.contains(address)).copied();
        let block = existing.or_else(|| enclosing(address, pool.block_size))?;
        let (namespace, name) = name.split_once('/')?;
        let holder = Holder {
            network: self.network.clone(),
            container_id: format!("{RESTORED}-{namespace}-{name}"),
            interface: "eth0".to_owned(),
            node: self.nodes.get(&pod.node).unwrap_or(&pod.node).clone(),
            pod: Some(PodName { namespace: namespace.to_owned(), name: name.to_owned() }),
            boot_id: RESTORED.to_owned(),
            attempt: RESTORED.to_owned(),
        };
        let (interface, attempt) = (Some(holder.interface.clone()), Some(holder.attempt.clone()));
        let release = Release { address, block, stamp: 0, handle: holder.handle(), interface, attempt };
        Some(InUse { holder, release, is_routed: false })
    }
}
