//! All that is known of who has which address. Its parts are read side by side, so it is no snapshot.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use futures_util::stream::{self, StreamExt, TryStreamExt};
use futures_util::{TryFutureExt, try_join};
use ipnetwork::IpNetwork;
use tortie_connect::DatastoreType;
use tortie_datastore::model::{Endpoint, Node};
use tortie_datastore::{Detail, Entry, Error as StoreError, Key, Scope, Store};
use tortie_ipam::{Pool, block_node, is_locked};

use super::booking::{Booking, each_block};
use super::here::{Here, Life};
use crate::cluster::{Cluster, Datastore, NodeFacts, PodFacts};
use crate::error::Result;
use crate::target::host_of;

const READS_AT_ONCE: usize = 32;
/// Beyond this, a list is cheaper than reading each.
const MOST_SINGLE_READS: usize = 500;

#[derive(Default)]
pub struct Census {
    pub on_etcd: bool,
    /// The store serves many nodes, which come and go.
    pub is_shared: bool,
    pub is_locked: bool,
    pub pools: Vec<Pool>,
    /// Each block's node.
    pub blocks: BTreeMap<IpNetwork, Option<String>>,
    pub corrupt: BTreeMap<Key, String>,
    /// In order of address.
    pub bookings: Vec<Booking>,
    /// The handles and affinities, with their versions.
    pub indexes: HashMap<Key, String>,
    /// The datastore's Nodes, each with the name that Kubernetes has for it.
    pub stored_nodes: BTreeMap<String, Option<String>>,
    /// `None` without Kubernetes.
    pub nodes: Option<BTreeMap<String, NodeFacts>>,
    /// By `namespace/name`. Without Kubernetes the endpoints stand in, and one that is missing means nothing.
    pub pods: HashMap<String, PodFacts>,
    /// What the node that we run on says of its bookings.
    pub lives: HashMap<IpAddr, Life>,
    /// The machines that the operator knows to be off.
    pub gone_nodes: Vec<String>,
}

/// The only pods and handles that a later look needs.
#[derive(Default)]
pub struct Focus {
    pub pods: BTreeSet<String>,
    pub handles: BTreeSet<Key>,
}

impl Census {
    pub async fn take(datastore: &Datastore, here: Option<&Here>, focus: Option<&Focus>) -> Result<Self> {
        let (store, cluster) = (&datastore.store, datastore.pods_cluster());
        let (on_etcd, is_shared) = (datastore.kind == DatastoreType::Etcd, datastore.kind != DatastoreType::Local);
        let mut census = Self { on_etcd, is_shared, ..Self::default() };
        let (is_locked, pools, (), indexes, stored_nodes, nodes, pods) = try_join!(
            is_locked(store).err_into(),
            store.list(Scope::Pools, Detail::Values).err_into(),
            census.read_blocks(store),
            read_indexes(store, focus.map(|focus| &focus.handles)),
            async { if on_etcd { read_stored_nodes(store).await } else { Ok(BTreeMap::new()) } },
            async { Ok(if let Some(cluster) = cluster { Some(cluster.node_facts().await?) } else { None }) },
            read_pods(store, cluster, focus.map(|focus| &focus.pods)),
        )?;
        census = Self { is_locked, indexes, stored_nodes, nodes, pods, ..census };
        for entry in &pools {
            match Pool::parse(entry) {
                Ok(pool) => census.pools.push(pool),
                Err(error) => census.note_corrupt(error),
            }
        }
        for (here, booking) in here.iter().flat_map(|here| census.bookings.iter().map(move |it| (here, it))) {
            let life = here.life_of(booking).await?;
            census.lives.extend((life != Life::Unknown).then_some((booking.address(), life)));
        }
        Ok(census)
    }

    async fn read_blocks(&mut self, store: &Store) -> Result<()> {
        let note = |cidr, block: Result<tortie_datastore::Stored<_>, _>| match block {
            Ok(stored) => {
                self.blocks.insert(cidr, block_node(&stored.value).map(str::to_owned));
                self.bookings.extend(Booking::all_in(&stored.value));
            }
            Err(error) => self.note_corrupt(error),
        };
        each_block(store, |_| true, note).await?;
        self.bookings.sort_unstable_by_key(|booking| (booking.address(), booking.release.block));
        Ok(())
    }

    fn note_corrupt(&mut self, error: StoreError) {
        if let StoreError::Corrupt { key, cause } = error {
            self.corrupt.insert(key, cause);
        }
    }

    /// More than one only where blocks overlap.
    pub fn bookings_of(&self, address: IpAddr) -> &[Booking] {
        let rest = &self.bookings[self.bookings.partition_point(|booking| booking.address() < address)..];
        &rest[..rest.iter().take_while(|booking| booking.address() == address).count()]
    }

    pub fn life_of(&self, booking: &Booking) -> Life {
        self.lives.get(&booking.address()).copied().unwrap_or(Life::Unknown)
    }

    pub fn kubernetes_name<'a>(&'a self, node: &'a str) -> &'a str {
        self.stored_nodes.get(node).and_then(Option::as_deref).unwrap_or(node)
    }

    pub fn kubernetes_node(&self, node: &str) -> Option<&NodeFacts> {
        self.nodes.as_ref()?.get(self.kubernetes_name(node))
    }

    /// The pod that a booking names, if Kubernetes has it.
    pub fn pod_of(&self, booking: &Booking) -> Option<&PodFacts> {
        self.pods.get(booking.pod.as_ref()?).filter(|_| self.nodes.is_some())
    }

    pub fn is_confirmed(&self, booking: &Booking) -> bool {
        self.pod_of(booking).is_some_and(|pod| pod.addresses.contains(&booking.address()))
    }

    /// Each address that a pod reports, with the pod's name, in order.
    pub fn reported(&self) -> Vec<(IpAddr, &str)> {
        let each =
            self.pods.iter().flat_map(|(name, pod)| pod.addresses_in_use().iter().map(|it| (*it, name.as_str())));
        let mut all: Vec<_> = each.collect();
        all.sort_unstable();
        all
    }

    /// An etcd may be named while the kubeconfig leads to another cluster, where every pod and node would seem gone.
    pub fn is_own_cluster(&self) -> bool {
        !self.on_etcd || self.nodes.is_none() || self.bookings.iter().any(|booking| self.is_confirmed(booking))
    }
}

async fn each_entry(store: &Store, scope: Scope, detail: Detail, mut visit: impl FnMut(Entry)) -> Result<()> {
    let mut scan = store.scan(scope, detail);
    while let Some(page) = scan.next_page().await? {
        page.into_iter().for_each(&mut visit);
    }
    Ok(())
}

async fn read_indexes(store: &Store, only: Option<&BTreeSet<Key>>) -> Result<HashMap<Key, String>> {
    let mut indexes = HashMap::new();
    let mut note = |entry: Entry| drop(indexes.insert(entry.key, entry.revision.version));
    each_entry(store, Scope::AllAffinities, Detail::Keys, &mut note).await?;
    match only.filter(|keys| keys.len() <= MOST_SINGLE_READS) {
        Some(keys) => {
            let reads = stream::iter(keys).map(|key| store.entry(key)).buffer_unordered(READS_AT_ONCE);
            reads.try_collect::<Vec<_>>().await?.into_iter().flatten().for_each(note);
        }
        None => each_entry(store, Scope::Handles, Detail::Keys, note).await?,
    }
    Ok(indexes)
}

async fn read_stored_nodes(store: &Store) -> Result<BTreeMap<String, Option<String>>> {
    let mut nodes = BTreeMap::new();
    let note = |entry: Entry| {
        let alias = entry.parse::<Node>().ok().and_then(|node| node.value.kubernetes_name().map(str::to_owned));
        if let Key::Node(name) = entry.key {
            nodes.insert(name, alias);
        }
    };
    each_entry(store, Scope::Nodes, Detail::Values, note).await?;
    Ok(nodes)
}

async fn read_pods(
    store: &Store,
    cluster: Option<&Cluster>,
    only: Option<&BTreeSet<String>>,
) -> Result<HashMap<String, PodFacts>> {
    let mut pods = HashMap::new();
    match (cluster, only.filter(|names| names.len() <= MOST_SINGLE_READS)) {
        (Some(cluster), Some(names)) => {
            let read = |name| cluster.pod_facts(name).map_ok(move |pod| pod.map(|pod| (name.to_owned(), pod)));
            let reads = stream::iter(names).map(String::as_str).map(read).buffer_unordered(READS_AT_ONCE);
            pods.extend(reads.try_collect::<Vec<_>>().await?.into_iter().flatten());
        }
        (Some(cluster), None) => cluster.each_pod(|name, pod| drop(pods.insert(name, pod))).await?,
        (None, _) => {
            each_entry(store, Scope::Endpoints, Detail::Values, |entry| note_endpoint(&mut pods, &entry)).await?
        }
    }
    Ok(pods)
}

fn note_endpoint(pods: &mut HashMap<String, PodFacts>, entry: &Entry) {
    let (Key::Endpoint { namespace, .. }, Ok(stored)) = (&entry.key, entry.parse::<Endpoint>()) else { return };
    let spec = stored.value.spec;
    let name = if spec.pod.is_empty() { spec.container_id } else { format!("{namespace}/{}", spec.pod) };
    let pod = pods.entry(name).or_default();
    pod.addresses.extend(spec.ip_networks.iter().filter_map(|text| host_of(text)));
    pod.node = spec.node;
}
