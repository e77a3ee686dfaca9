//! What an assignment must know before it touches a block, read in one round trip.

use std::collections::BTreeMap;
use std::time::SystemTime;

use futures_util::try_join;
use ipnetwork::IpNetwork;
use tortie_datastore::model::{Affinity, AffinityState, IpamConfig, Labels, Node, Reservation};
use tortie_datastore::moving::Standing;
use tortie_datastore::{Detail, Entry, Error as StoreError, Key, Scope, Store, Stored};

use crate::need::{self, Audience};
use crate::pool::Pool;
use crate::provision::NAME_PREFIX;
use crate::{Demand, Error, Need, parse_cidr};

pub(crate) type Affinities = BTreeMap<IpNetwork, Stored<Affinity>>;

/// The cluster's IPAM settings, and one node's blocks.
pub struct Survey {
    pub(crate) node: String,
    pub(crate) config: IpamConfig,
    pub(crate) affinities: Affinities,
    pub(crate) pools: Vec<Pool>,
    /// Why each pool that cannot be read is left out.
    pub(crate) corrupt_pools: Vec<String>,
    pub(crate) reserved: Vec<IpNetwork>,
    pub(crate) read_at: SystemTime,
    standing: Standing,
}

impl Survey {
    pub async fn read(store: &Store, node: &str) -> Result<Self, Error> {
        let read_at = SystemTime::now();
        let (standing, config, affinities, pool_entries, reservations) = try_join!(
            Standing::read(store),
            store.entry(&Key::IpamConfig),
            affinities(store, node),
            store.list(Scope::Pools, Detail::Values),
            store.list(Scope::Reservations, Detail::Values),
        )?;
        let (mut pools, mut corrupt_pools) = (Vec::new(), Vec::new());
        for entry in &pool_entries {
            match Pool::parse(entry) {
                Ok(pool) => pools.push(pool),
                Err(error) => {
                    log::warn!("{error}");
                    corrupt_pools.push(error.to_string());
                }
            }
        }
        let config = config.map_or_else(IpamConfig::default, |entry| parse_config(&entry));
        let reserved = reservations.iter().flat_map(reserved_by).collect();
        Ok(Self { node: node.to_owned(), config, affinities, pools, corrupt_pools, reserved, read_at, standing })
    }

    /// Whether a migration has closed the datastore to writers.
    pub fn is_locked(&self) -> bool {
        self.standing.is_locked
    }

    pub fn standing(&self) -> &Standing {
        &self.standing
    }

    /// Whether any pool was made by other means than [`crate::ensure_pool`].
    pub fn has_pools_made_by_others(&self) -> bool {
        self.pools.iter().any(|pool| !pool.name.starts_with(NAME_PREFIX))
    }

    /// Settles where each demand may be met. Without `namespace` labels, any namespace selector counts as matching.
    pub async fn needs(
        &self,
        store: &Store,
        demands: &[Demand],
        namespace: Option<&Labels>,
    ) -> Result<Vec<Need>, Error> {
        // A Node is large, and most clusters have no selector that would look at it.
        let mut node = Labels::new();
        if self.pools.iter().any(|pool| !pool.nodes.is_all()) {
            let stored = store.get::<Node>(&Key::Node(self.node.clone())).await?;
            node = stored.map(|stored| stored.value.metadata.labels).unwrap_or_default();
        }
        self.needs_of(&node, demands, namespace)
    }

    /// The same, for a caller that knows the node's labels.
    pub fn needs_of(&self, node: &Labels, demands: &[Demand], namespace: Option<&Labels>) -> Result<Vec<Need>, Error> {
        let audience = Audience { node, namespace };
        demands.iter().map(|demand| need::resolve(self, demand, &audience)).collect()
    }
}

pub(crate) async fn affinities(store: &Store, node: &str) -> Result<Affinities, StoreError> {
    let entries = store.list(Scope::Affinities { node: node.to_owned() }, Detail::Values).await?;
    let block_of = |entry: &Entry| if let Key::Affinity { block, .. } = entry.key { Some(block) } else { None };
    Ok(entries.iter().filter_map(|entry| Some((block_of(entry)?, parse_affinity(entry)))).collect())
}

/// The block says who owns it, so a corrupt affinity loses nothing: as a pending one, it is rewritten.
pub(crate) fn parse_affinity(entry: &Entry) -> Stored<Affinity> {
    entry.parse().unwrap_or_else(|error| {
        log::warn!("{error}");
        let value = Affinity { state: AffinityState::Pending, ..Affinity::default() };
        Stored { key: entry.key.clone(), value, revision: entry.revision.clone() }
    })
}

pub(crate) fn parse_config(entry: &Entry) -> IpamConfig {
    entry.parse().map(|stored| stored.value).unwrap_or_else(|error| {
        log::warn!("{error}; until then, no address is borrowed");
        IpamConfig { strict_affinity: true, ..IpamConfig::default() }
    })
}

/// A damaged reservation still reserves every address that can be made out in it.
fn reserved_by(entry: &Entry) -> Vec<IpNetwork> {
    let texts = entry.parse::<Reservation>().map(|stored| stored.value.spec.reserved_cidrs).unwrap_or_else(|error| {
        log::warn!("{error}");
        let text = String::from_utf8_lossy(&entry.value);
        let words = text.split(|c: char| !c.is_ascii_hexdigit() && !".:/".contains(c));
        words.filter(|word| parse_cidr(word).is_some()).map(str::to_owned).collect()
    });
    let parse = |text: &String| {
        parse_cidr(text).or_else(|| {
            log::warn!("{} lists {text:?}, which is neither an address nor a CIDR; correct it", entry.key);
            None
        })
    };
    texts.iter().filter_map(parse).collect()
}
