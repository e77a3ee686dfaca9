//! The chores' metrics.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use tortie_ipam::Reclaimed;
use tortie_topology::Usage;

use crate::observe::{Labels, Metrics};

/// Floating, since an IPv6 pool outgrows any integer.
type ByPool = Family<Labels, Gauge<f64, AtomicU64>>;

const KINDS: [&str; 7] = ["node", "address", "block", "affinity", "handle", "endpoint", "empty_block"];

pub struct Tally {
    pub leading: Gauge,
    pub quarantined: Gauge,
    pub failures: Counter,
    reclaimed: Family<Labels, Counter>,
    size: ByPool,
    used: ByPool,
    unclaimed: ByPool,
}

impl Tally {
    pub fn new(metrics: &Metrics) -> Self {
        let by_pool = |name, help| metrics.register(name, help, ByPool::default());
        let gauge = |name, help| metrics.register(name, help, Gauge::default());
        let tally = Self {
            leading: gauge("chores_leader", "1 while this agent does the cluster's chores"),
            quarantined: gauge("quarantined_nodes", "Deleted nodes that still hold addresses or blocks"),
            failures: metrics.register("chores_failures", "Chores that failed, to be tried again", Counter::default()),
            reclaimed: metrics.register("chores_reclaimed", "What this agent has given back", Family::default()),
            size: by_pool("pool_addresses", "Addresses in the pool"),
            used: by_pool("pool_used_addresses", "Addresses of the pool that are taken"),
            unclaimed: by_pool("pool_unclaimed_blocks", "Blocks of the pool that are yet to be claimed"),
        };
        KINDS.into_iter().for_each(|kind| tally.count(kind, 0));
        tally
    }

    pub fn count(&self, kind: &'static str, number: u64) {
        self.reclaimed.get_or_create(&vec![("kind", kind.to_owned())]).inc_by(number);
    }

    pub fn count_all(&self, done: Reclaimed) {
        self.count("address", done.addresses);
        self.count("block", done.blocks);
        self.count("affinity", done.affinities);
        self.count("handle", done.handles);
    }

    pub fn show_pools(&self, pools: &[Usage]) {
        [&self.size, &self.used, &self.unclaimed].into_iter().for_each(Family::clear);
        for usage in pools {
            let labels = vec![("pool", Metrics::text(&usage.pool))];
            self.size.get_or_create(&labels).set(usage.size);
            self.used.get_or_create(&labels).set(usage.used);
            self.unclaimed.get_or_create(&labels).set(usage.unclaimed_blocks);
        }
    }

    /// The cluster's figures come from the leader alone, so that a sum over all agents is right.
    pub fn step_down(&self) {
        self.leading.set(0);
        self.quarantined.set(0);
        self.show_pools(&[]);
    }
}
