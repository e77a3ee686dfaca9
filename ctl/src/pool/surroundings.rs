//! The ranges of the nodes and the Services, which a pool of pods must keep clear of.

use ipnetwork::IpNetwork;
use tortie_datastore::{Detail, Entry, Scope, model};
use tortie_topology::{Peer, Taken};

use crate::cluster::Datastore;
use crate::error::Result;
use crate::output::notice;

/// What the range overlaps, in words.
pub async fn clash(datastore: &Datastore, range: IpNetwork) -> Result<Option<String>> {
    let entries = datastore.store.list(Scope::Nodes, Detail::Values).await?;
    let named = |node: model::Node| (node.metadata.name.clone(), Peer::of(&node));
    let nodes = entries.iter().flat_map(Entry::parse).map(|stored| named(stored.value)).collect();
    let services = match datastore.pods_cluster() {
        Some(cluster) => tortie_connect::service_ranges(&cluster.api).await.unwrap_or_else(|error| {
            notice(format_args!("note: {range} was not compared with the Services' ranges: {error}"));
            Vec::new()
        }),
        None => Vec::new(),
    };
    Ok(Taken { own: &[], nodes: &nodes, services: &services }.clash(range))
}
