//! What the plugin does around the IPAM: a record before each write, and a release of all that it lists.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::IpAddr;
use std::rc::Rc;

use tortie_datastore::Store;
use tortie_ipam::{Allocation, Demand, Error, Holder, Host, Lease, Release, Survey};

/// One ADD's record on its node.
pub struct Record {
    pub holder: Holder,
    pub intended: RefCell<Vec<Lease>>,
    /// What the pod has, while it runs.
    pub live: RefCell<Vec<Lease>>,
    pub reclaimed: Cell<u64>,
}

impl Record {
    pub fn new(holder: Holder) -> Rc<Self> {
        Rc::new(Self { holder, intended: RefCell::default(), live: RefCell::default(), reclaimed: Cell::new(0) })
    }

    /// Only these are synced to disk.
    pub fn outlasts_power_cut(&self) -> bool {
        self.intended.borrow().iter().any(|lease| lease.borrowed)
    }
}

impl Host for Record {
    /// The node's own safety net is left out, so that the datastore protocol alone must keep addresses apart.
    async fn is_live(&self, _: IpAddr) -> io::Result<bool> {
        Ok(false)
    }

    fn intend(&self, leases: &[Lease]) -> io::Result<()> {
        self.intended.borrow_mut().extend_from_slice(leases);
        Ok(())
    }

    async fn reclaiming(&self, _: &Allocation) {
        self.reclaimed.set(self.reclaimed.get() + 1);
    }
}

pub enum Outcome {
    Added(Vec<Lease>),
    NotAdded(Error),
    Released,
    StillQueued,
}

pub async fn add(store: Store, record: Rc<Record>, demands: Vec<Demand>) -> Outcome {
    let assigned = async {
        let survey = Survey::read(&store, &record.holder.node).await?;
        let needs = survey.needs(&store, &demands, None).await?;
        tortie_ipam::assign(&store, &*record, &survey, &record.holder, &needs).await
    };
    assigned.await.map_or_else(Outcome::NotAdded, Outcome::Added)
}

pub async fn release(store: Store, record: Rc<Record>) -> Outcome {
    let releases: Vec<Release> = record.intended.borrow().iter().map(|lease| lease.release.clone()).collect();
    match tortie_ipam::release(&store, &releases).await {
        Ok(corrupt) if corrupt.is_empty() => Outcome::Released,
        _ => Outcome::StillQueued,
    }
}
