//! Feeds the view from the watches.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use ipnetwork::IpNetwork;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::sleep;
use tortie_datastore::kubernetes::{ApiPath, ObjectName};
use tortie_datastore::model::{Block, FelixConfiguration, Node};
use tortie_datastore::{Entry, Error as StoreError, Event, Key, Mirror, Scope};
use tortie_ipam::{Allocation, Pool, block_allocations, covers};
use tortie_topology::Usage;

use super::{BlockFacts, Dirty, KubernetesNode, Peer, View};
use crate::agent::Agent;
use crate::error::Error;

const PART: &str = "datastore";
/// A watch that is back within this time is routine: an API server or an etcd member has restarted.
const OUTAGE_AFTER: Duration = Duration::from_secs(5);
const OUTAGE_CHECK: Duration = Duration::from_secs(1);

enum Update {
    Stored(Scope, Event<Key, Entry>),
    KubernetesNode(Event<ObjectName, KubernetesNode>),
}

pub async fn follow(agent: &Agent) -> Result<Infallible, Error> {
    agent.health.starting(PART);
    let help = "How long a watch of the datastore has been cut off, or 0";
    let lag: Gauge<f64, AtomicU64> = agent.metrics.register("sync_lag_seconds", help, Gauge::default());
    let breaks: Counter = agent.metrics.register("watch_interruptions", "Watches cut off", Counter::default());
    let mut updates = stream::select_all(watches(agent));
    let (mut cause, mut is_current) = (None, false);
    loop {
        let update = tokio::select! {
            update = updates.next() => update,
            () = sleep(OUTAGE_CHECK), if !is_current => None,
        };
        if let Some(Update::Stored(_, Event::Interrupted(error))) = &update {
            breaks.inc();
            cause = Some(error.to_string());
        }
        if let Some(update) = update {
            apply(agent, update);
        }
        let view = agent.cluster.view();
        let stale_for = view.stale_since().map(|since| since.elapsed());
        lag.set(stale_for.unwrap_or_default().as_secs_f64());
        is_current = view.is_synced() && stale_for.is_none();
        if is_current {
            cause = None;
            agent.health.pass(PART);
        } else if !view.is_synced() || stale_for.is_some_and(|time| time >= OUTAGE_AFTER) {
            cause.take().inspect(|cause| agent.health.fail(PART, cause));
        }
    }
}

fn watches(agent: &Agent) -> Vec<BoxStream<'static, Update>> {
    let of_scope =
        |scope: Scope| agent.store.watch(scope.clone()).map(move |event| Update::Stored(scope.clone(), event));
    let scopes = [Scope::Blocks, Scope::Nodes, Scope::FelixConfigurations];
    let mut watches = Vec::from(scopes.map(|scope| of_scope(scope).boxed()));
    // Without its pools the view is not synced, so nothing acts on a store that a migration has left, or half filled.
    let (mut is_in_place, pools) = (agent.cluster.is_in_place.subscribe(), of_scope(Scope::Pools));
    let pools_when_in_place = async move {
        let _ = is_in_place.wait_for(|is_in_place| *is_in_place).await;
        pools
    };
    watches.push(stream::once(pools_when_in_place).flatten().boxed());
    // A node's name holds none of the characters that a selector would need escaped.
    let own =
        ApiPath::new(["api", "v1", "nodes"]).with_query("fieldSelector", &format!("metadata.name={}", agent.name));
    watches.extend(agent.api.as_ref().map(|api| api.watch(own).map(Update::KubernetesNode).boxed()));
    watches
}

fn apply(agent: &Agent, update: Update) {
    let subscribers = &agent.cluster.subscribers;
    let view = &mut *agent.cluster.view.borrow_mut();
    let (scope, event) = match update {
        Update::Stored(scope, event) => (scope, event),
        Update::KubernetesNode(event) => {
            if let Event::Interrupted(error @ StoreError::Denied(_)) = &event {
                agent.health.fail("kubernetes", error);
            } else {
                agent.health.pass("kubernetes");
            }
            if matches!(event, Event::Listed) | !view.kubernetes_node.apply(event).is_empty() {
                subscribers.mark(|dirty| dirty.kubernetes_node = true);
            }
            return;
        }
    };
    let resynced = matches!(event, Event::Listed | Event::Resumed);
    let mut found = Dirty { resynced, ..Dirty::default() };
    match scope {
        Scope::Pools => {
            if matches!(event, Event::Put(..) | Event::Delete(_) | Event::Listed) {
                agent.cluster.note_ipam_change();
            }
            found.pools = !mirror(&mut view.pools, event, name_of, Pool::parse).is_empty();
            if found.pools {
                count_afresh(view);
            }
        }
        Scope::Blocks => found.blocks = apply_block(view, &agent.name, event),
        Scope::Nodes => {
            let before = view.own_labels.clone();
            found.nodes = apply_node(view, &agent.name, event);
            if view.own_labels != before {
                agent.cluster.note_ipam_change();
            }
        }
        _ => {
            let spec_of = |entry: &Entry| Ok(entry.parse::<FelixConfiguration>()?.value.spec);
            found.pools = !mirror(&mut view.felix, event, name_of, spec_of).is_empty();
        }
    }
    if found != Dirty::default() {
        subscribers.mark(|dirty| {
            dirty.pools |= found.pools;
            dirty.resynced |= found.resynced;
            dirty.blocks.extend(&found.blocks);
            dirty.nodes.extend(found.nodes.iter().cloned());
        });
    }
}

fn apply_block(view: &mut View, node: &str, event: Event<Key, Entry>) -> BTreeSet<IpNetwork> {
    let View { blocks, own_blocks, totals, .. } = view;
    let cidr_of = |key: &Key| if let Key::Block(cidr) = key { Some(*cidr) } else { None };
    let projected = project(blocks, event, cidr_of, |entry| {
        let block = entry.parse::<Block>()?.value;
        let facts = BlockFacts::of(&block);
        let ours = facts.nodes().any(|holder| holder == node).then(|| block_allocations(&block)).into_iter().flatten();
        let reserve: Vec<Allocation> = ours.filter(|held| held.is_reserve() && held.node() == Some(node)).collect();
        if facts.node.as_deref() == Some(node) || !reserve.is_empty() {
            own_blocks.insert(block.cidr, reserve);
        } else {
            own_blocks.remove(&block.cidr);
        }
        Ok(facts)
    });
    let mut changed = BTreeSet::new();
    let Some(projected) = projected else { return changed };
    blocks.apply_with(projected, |cidr, old, new| {
        old.inspect(|old| count(totals, *cidr, old, -1.0));
        match new {
            Some(new) => count(totals, *cidr, new, 1.0),
            None => drop(own_blocks.remove(cidr)),
        }
        changed.insert(*cidr);
    });
    changed
}

fn count(totals: &mut BTreeMap<IpNetwork, (f64, f64)>, cidr: IpNetwork, block: &BlockFacts, sign: f64) {
    for (_, (used, claimed)) in totals.iter_mut().filter(|(pool, _)| covers(**pool, cidr)) {
        *used += sign * block.in_use as f64;
        *claimed += sign * Usage::size_of(cidr);
    }
}

fn count_afresh(view: &mut View) {
    view.totals = view.pools.values().map(|pool| (pool.cidr, (0.0, 0.0))).collect();
    view.blocks.iter().for_each(|(cidr, block)| count(&mut view.totals, *cidr, block, 1.0));
}

fn apply_node(view: &mut View, own: &str, event: Event<Key, Entry>) -> BTreeSet<String> {
    let View { nodes, own_labels, .. } = view;
    let changed = mirror(nodes, event, name_of, |entry| {
        let node = entry.parse::<Node>()?.value;
        if name_of(&entry.key).as_deref() == Some(own) {
            *own_labels = Some(node.metadata.labels.clone());
        }
        Ok(Peer::of(&node))
    });
    own_labels.take_if(|_| !nodes.contains_key(own));
    changed.into_iter().collect()
}

fn name_of(key: &Key) -> Option<String> {
    match key {
        Key::Pool(name) | Key::Node(name) | Key::FelixConfiguration(name) => Some(name.clone()),
        _ => None,
    }
}

fn mirror<K: Ord + Clone, V: PartialEq + Clone>(
    mirror: &mut Mirror<K, V>,
    event: Event<Key, Entry>,
    key_of: impl Fn(&Key) -> Option<K>,
    value_of: impl FnOnce(&Entry) -> Result<V, StoreError>,
) -> Vec<K> {
    project(mirror, event, key_of, value_of).map(|event| mirror.apply(event)).unwrap_or_default()
}

/// An object that turns corrupt keeps its last good value, so that its routes stay.
fn project<K: Ord, V: Clone>(
    mirror: &Mirror<K, V>,
    event: Event<Key, Entry>,
    key_of: impl Fn(&Key) -> Option<K>,
    value_of: impl FnOnce(&Entry) -> Result<V, StoreError>,
) -> Option<Event<K, V>> {
    match event {
        Event::Put(key, entry) => key_of(&key).and_then(|key| {
            let value = value_of(&entry).inspect_err(|error| log::warn!("{error}")).ok();
            value.or_else(|| mirror.get(&key).cloned()).map(|value| Event::Put(key, value))
        }),
        Event::Delete(key) => key_of(&key).map(Event::Delete),
        Event::Listing => Some(Event::Listing),
        Event::Listed => Some(Event::Listed),
        Event::Interrupted(error) => Some(Event::Interrupted(error)),
        Event::Resumed => Some(Event::Resumed),
    }
}
