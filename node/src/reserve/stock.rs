//! The addresses that are ready to be handed out.
//!
//! They are known only to the process that booked them. Its successor releases them and books others, so no write
//! that is still on its way can free an address under a pod.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use ipnetwork::IpNetwork;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Notify;
use tokio::time::Instant;
use tortie_ipam::{Need, Release};

use crate::cluster::View;
use crate::observe::Metrics;

/// A write that the watch has not shown by then is taken for lost.
const WATCH_PATIENCE: Duration = Duration::from_secs(10);

pub struct Stock {
    /// The oldest first, each with when it was booked.
    addresses: RefCell<Vec<(Release, Instant)>>,
    /// Blocks whose reserve an ADD has asked to have back, and until when their pools are left alone.
    withheld: RefCell<BTreeMap<IpNetwork, Instant>>,
    /// The last pass found nothing to add, or failed, so an ADD need not wait for the next.
    pub is_stalled: Cell<bool>,
    pub last_taken: Cell<Instant>,
    /// Of the latest refill, which may be booked and not in stock yet.
    pub last_attempt: RefCell<Option<String>>,
    pub changed: Notify,
    /// An ADD is waiting.
    pub wanted: Notify,
    count: Gauge,
}

impl Stock {
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            addresses: RefCell::default(),
            withheld: RefCell::default(),
            is_stalled: Cell::new(false),
            last_taken: Cell::new(Instant::now()),
            last_attempt: RefCell::default(),
            changed: Notify::new(),
            wanted: Notify::new(),
            count: metrics.register("reserve_addresses", "Addresses that are ready for pods", Gauge::default()),
        }
    }

    pub fn all(&self) -> Vec<Release> {
        self.addresses.borrow().iter().map(|(release, _)| release.clone()).collect()
    }

    pub fn has_any_for(&self, need: &Need) -> bool {
        self.addresses.borrow().iter().any(|(release, _)| need.touches(release.address.into()))
    }

    pub fn add(&self, releases: impl IntoIterator<Item = Release>) {
        self.addresses.borrow_mut().extend(releases.into_iter().map(|release| (release, Instant::now())));
    }

    pub fn remove(&self, view: &View, releases: &[Release]) {
        self.addresses.borrow_mut().retain(|(release, _)| !releases.contains(release));
        self.show(view);
    }

    /// One for each need, or none at all. Only those count that the watch shows as the reserve's.
    pub fn take(&self, view: &View, needs: &[Need]) -> Option<Vec<Release>> {
        let mut taken: Vec<Release> = Vec::new();
        for need in needs {
            let addresses = self.addresses.borrow();
            let mut fitting = addresses.iter().map(|(release, _)| release).filter(|it| need.touches(it.address.into()));
            let found =
                fitting.find(|it| !taken.contains(it) && view.reserved(it).is_some_and(|it| !it.is_wanted()))?;
            taken.push(found.clone());
        }
        self.remove(view, &taken);
        self.last_taken.set(Instant::now());
        Some(taken)
    }

    /// Forgets those that someone has released, or that a restore has undone.
    pub fn drop_lost(&self, view: &View) {
        let may_be_coming = |release: &Release, booked: &Instant| {
            let is_behind = view.blocks().get(&release.block).is_none_or(|it| it.sequence_number <= release.stamp);
            is_behind && (booked.elapsed() < WATCH_PATIENCE || !view.has_current_blocks())
        };
        self.addresses.borrow_mut().retain(|(it, booked)| view.reserved(it).is_some() || may_be_coming(it, booked));
        self.show(view);
    }

    pub fn withhold(&self, block: IpNetwork, until: Instant) {
        self.withheld.borrow_mut().retain(|_, until| *until > Instant::now());
        self.withheld.borrow_mut().insert(block, until);
    }

    /// Whether another ADD has lately been short of the addresses that would meet this need.
    pub fn is_withheld(&self, need: &Need) -> bool {
        self.withheld.borrow().iter().any(|(block, until)| need.touches(*block) && *until > Instant::now())
    }

    fn show(&self, view: &View) {
        self.count.set(self.addresses.borrow().iter().filter(|(it, _)| view.reserved(it).is_some()).count() as i64);
    }
}
