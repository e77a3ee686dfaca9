//! The pools, blocks and nodes, read once and kept as small as the agent keeps them.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::stream::{self, StreamExt, TryStreamExt};
use ipnetwork::IpNetwork;
use tortie_datastore::{Detail, Entry, Error, Key, Scope, Store, model};
use tortie_ipam::Pool;
use tortie_topology::{BlockFacts, Peer};

use super::report::Fault;

const READS_AT_ONCE: usize = 16;

#[derive(Default)]
pub struct Survey {
    /// Those of routed pods.
    pub pools: Vec<(Pool, model::PoolSpec)>,
    pub blocks: BTreeMap<IpNetwork, BlockFacts>,
    pub nodes: BTreeMap<String, Peer>,
    /// Objects that cannot be read, and are left out.
    pub corrupt: Vec<Fault>,
}

impl Survey {
    /// `own` is a node that must not be missed.
    pub async fn read(store: &Store, own: Option<&str>) -> Result<Self, Error> {
        let mut survey = Self::default();
        survey.scan(store, Scope::Pools).await?;
        survey.scan(store, Scope::Blocks).await?;
        match survey.scan(store, Scope::Nodes).await {
            // The plugin may get a node, but not list them.
            Err(Error::Denied(_)) if own.is_some() => survey.get_nodes(store, own).await?,
            outcome => outcome?,
        }
        Ok(survey)
    }

    pub fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.pools.iter().map(|(pool, _)| pool)
    }

    async fn scan(&mut self, store: &Store, scope: Scope) -> Result<(), Error> {
        let mut scan = store.scan(scope, Detail::Values);
        while let Some(page) = scan.next_page().await? {
            page.iter().for_each(|entry| self.add(entry));
        }
        Ok(())
    }

    async fn get_nodes(&mut self, store: &Store, own: Option<&str>) -> Result<(), Error> {
        let names = self.blocks.values().flat_map(BlockFacts::nodes).chain(own);
        let keys: BTreeSet<Key> = names.map(|name| Key::Node(name.to_owned())).collect();
        let mut entries = stream::iter(&keys).map(|key| store.entry(key)).buffer_unordered(READS_AT_ONCE);
        while let Some(found) = entries.try_next().await? {
            found.iter().for_each(|entry| self.add(entry));
        }
        Ok(())
    }

    fn add(&mut self, entry: &Entry) {
        if let Err(error) = self.parse(entry) {
            self.corrupt.push(Fault::told(error, "repair it"));
        }
    }

    fn parse(&mut self, entry: &Entry) -> Result<(), Error> {
        match &entry.key {
            Key::Block(cidr) => _ = self.blocks.insert(*cidr, BlockFacts::of(&entry.parse()?.value)),
            Key::Node(name) => _ = self.nodes.insert(name.clone(), Peer::of(&entry.parse()?.value)),
            _ => {
                let pool = Pool::parse(entry)?;
                if !pool.load_balancer_only && !pool.is_for_other_plugin() {
                    self.pools.push((pool, entry.parse::<model::Pool>()?.value.spec));
                }
            }
        }
        Ok(())
    }
}

/// Reads the one object that every ADD does.
pub async fn try_datastore(store: &Store) -> Result<Vec<Fault>, Error> {
    let locked = Fault::new(
        "the datastore is locked, as it is during a migration, so new pods wait",
        "finish the migration or roll it back; if there is none, set datastoreReady to true in ClusterInformation",
    );
    Ok(Vec::from_iter(tortie_ipam::is_locked(store).await?.then_some(locked)))
}
