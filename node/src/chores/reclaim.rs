//! Looking into one node by fresh reads, and removing what it has left.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::stream::{self, StreamExt, TryStreamExt};
use ipnetwork::IpNetwork;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tortie_datastore::kubernetes::{Api, ApiPath};
use tortie_datastore::model::{Endpoint, Node, NodeSpec, OrchestratorRef};
use tortie_datastore::{Detail, Error, Key, Scope, Store, Stored, Write};
use tortie_ipam::{Allocation, Estate, Evidence, Reclaimed, Verdict, parse_cidr};

use super::Chores;
use crate::observe::Subject;

const READS_AT_ONCE: usize = 8;

pub struct Inquiry<'a> {
    chores: &'a Chores<'a>,
    node: &'a str,
    estate: Estate,
    endpoints: Vec<Stored<Endpoint>>,
    record: Option<Stored<Node>>,
    pub holdings: Vec<Allocation>,
    pub verdict: Verdict,
}

impl<'a> Inquiry<'a> {
    /// All that may be removed is read before the Node is. Whatever a returning node writes afterwards is then safe.
    pub async fn open(
        chores: &'a Chores<'a>,
        node: &'a str,
        blocks: BTreeSet<IpNetwork>,
        endpoints: &[Key],
        was_seen_to_go: bool,
    ) -> Result<Self, Error> {
        let (store, api) = (&chores.agent.store, chores.agent.api.as_ref());
        let estate = Estate::read(store, node, blocks).await?;
        let holdings: Vec<Allocation> = estate.allocations().collect();
        let endpoints = read_endpoints(store, node, endpoints).await?;
        let record = store.get::<Node>(&Key::Node(node.to_owned())).await?;
        let kubernetes_name = record.as_ref().map_or(Some(node), |record| record.value.kubernetes_name());
        let in_kubernetes = match api.filter(|_| chores.on_etcd).zip(kubernetes_name) {
            Some((api, name)) => Some(has_node(api, name).await?),
            None => None,
        };
        let evidence = Evidence {
            on_etcd: chores.on_etcd,
            is_recorded: record.is_some(),
            in_kubernetes,
            was_seen_to_go,
            ..Evidence::of_holdings(&holdings)
        };
        let verdict = match (evidence.verdict(), api) {
            (Verdict::Deleted, Some(api)) if has_running_pod(api, node, &holdings).await? => Verdict::Spared,
            (verdict, _) => verdict,
        };
        Ok(Self { chores, node, estate, endpoints, record, holdings, verdict })
    }

    /// Writes down that the node is one of Kubernetes'.
    pub async fn record(self) -> Result<(), Error> {
        let (node_name, orchestrator) = (self.node.to_owned(), "k8s".to_owned());
        let orch_refs = vec![OrchestratorRef { node_name, orchestrator, ..OrchestratorRef::default() }];
        let record = Node::new(self.node, NodeSpec { orch_refs, ..NodeSpec::default() });
        self.chores.agent.store.commit(&[Write::create(Key::Node(self.node.to_owned()), &record)]).await.map(drop)
    }

    /// Endpoints go before their addresses can be reused, and the Node last, since it leads a later attempt here.
    pub async fn reclaim(self) -> Result<(), Error> {
        let (agent, tally) = (self.chores.agent, &self.chores.tally);
        for endpoints in self.endpoints.chunks(Store::MAX_WRITES) {
            agent.store.commit(&endpoints.iter().map(Stored::delete).collect::<Vec<_>>()).await?;
            tally.count("endpoint", endpoints.len() as u64);
        }
        let mut done = Reclaimed::default();
        let outcome = self.estate.reclaim(&agent.store, &mut done).await;
        tally.count_all(done);
        outcome?;
        agent.store.commit(self.record.as_ref().map(Stored::delete).as_slice()).await?;
        if done != Reclaimed::default() || self.record.is_some() {
            tally.count("node", 1);
            let (node, Reclaimed { addresses, blocks, .. }) = (self.node, done);
            let message =
                format!("reclaimed what the deleted node {node:?} held (addresses: {addresses}, blocks: {blocks})");
            agent.events.normal(Subject::Node(node.to_owned()), "NodeReclaimed", message);
        }
        Ok(())
    }
}

async fn has_node(api: &Api, name: &str) -> Result<bool, Error> {
    Ok(api.get::<IgnoredAny>(&ApiPath::node(name)).await?.is_some())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    #[serde(rename = "podIPs")]
    addresses: Vec<PodAddress>,
}

#[derive(Deserialize)]
struct PodAddress {
    ip: String,
}

/// Whether one of the addresses is in use on a Node that exists, which the plugin there must know by another name.
async fn has_running_pod(api: &Api, node: &str, holdings: &[Allocation]) -> Result<bool, Error> {
    let host_of = async |held: &Allocation| {
        let Some(name) = held.pod() else { return Ok(None) };
        let pod = api.get::<Pod>(&ApiPath::pod(&name.namespace, &name.name)).await?.unwrap_or_default();
        let has_it = pod.status.addresses.iter().any(|it| parse_cidr(&it.ip) == Some(held.address.into()));
        Ok(has_it.then_some(pod.spec.node_name))
    };
    let hosts: BTreeSet<Option<String>> =
        stream::iter(holdings).map(host_of).buffer_unordered(READS_AT_ONCE).try_collect().await?;
    for host in hosts.into_iter().flatten() {
        if has_node(api, &host).await? {
            log::warn!(
                "the addresses of {node:?} stay booked, since pods on {host:?} use them; correct nodename there"
            );
            return Ok(true);
        }
    }
    Ok(false)
}

/// The endpoints that may be each node's, going by their names. There is no index, so one scan serves many nodes.
pub async fn find_endpoints<'a>(store: &Store, nodes: &[&'a str]) -> Result<BTreeMap<&'a str, Vec<Key>>, Error> {
    let prefixes: Vec<(&str, String)> = nodes.iter().map(|node| (*node, node.replace('-', "--") + "-")).collect();
    let mut found: BTreeMap<&str, Vec<Key>> = BTreeMap::new();
    let mut scan = store.scan(Scope::Endpoints, Detail::Keys);
    while !nodes.is_empty()
        && let Some(page) = scan.next_page().await?
    {
        for entry in &page {
            let Key::Endpoint { name, .. } = &entry.key else { continue };
            let leads = |prefix: &str| name.strip_prefix(prefix).is_some_and(|rest| !rest.starts_with('-'));
            if let Some((node, _)) = prefixes.iter().find(|(_, prefix)| leads(prefix)) {
                found.entry(node).or_default().push(entry.key.clone());
            }
        }
    }
    Ok(found)
}

async fn read_endpoints(store: &Store, node: &str, keys: &[Key]) -> Result<Vec<Stored<Endpoint>>, Error> {
    let entries: Vec<_> = stream::iter(keys).map(|key| store.entry(key)).buffered(READS_AT_ONCE).try_collect().await?;
    let parsed = entries
        .iter()
        .flatten()
        .filter_map(|entry| entry.parse::<Endpoint>().inspect_err(|error| log::warn!("{error}")).ok());
    Ok(parsed.filter(|endpoint| endpoint.value.spec.node == node).collect())
}
