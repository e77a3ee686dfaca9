//! Follows this node's pods: their hostPorts, and the conntrack entries that outlive them. It needs no datastore.

mod claims;
mod sweep;
mod table;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use tokio::sync::{Notify, oneshot, watch};
use tokio::time::{Instant, sleep_until};
use tortie_attachments::Record;
use tortie_nftables::Keeper;

use self::claims::Claims;
use self::sweep::Sweep;
use super::{REPAIR_PAUSE, stale};
use crate::agent::Agent;
use crate::error::Error;
use crate::pods::Live;
use crate::retry::time_to_retry;

pub const TABLE: &str = "tortie-hostports";
const PART: &str = "host-ports";
const GATHER_FOR: Duration = Duration::from_millis(250);

/// The ADDs that wait. Those that come during one pass share the next, and its one walk of conntrack.
#[derive(Default)]
pub struct Admissions {
    waiting: RefCell<Vec<Admission>>,
    arrived: Notify,
}

struct Admission {
    addresses: Vec<IpAddr>,
    has_ports: bool,
    reply: oneshot::Sender<Result<(), String>>,
}

impl Admissions {
    pub async fn request(&self, record: &Record) -> Result<(), Error> {
        let (reply, answer) = oneshot::channel();
        let (addresses, has_ports) = (record.addresses.clone(), !record.port_mappings.is_empty());
        self.waiting.borrow_mut().push(Admission { addresses, has_ports, reply });
        self.arrived.notify_one();
        answer.await.unwrap_or_else(|_| Err("the agent is stopping".to_owned())).map_err(Error::Refused)
    }

    /// An ADD that has stopped waiting may have a running pod by now, whose flows must stay.
    fn take(&self) -> Vec<Admission> {
        self.waiting.take().into_iter().filter(|admission| !admission.reply.is_closed()).collect()
    }
}

struct HostPorts<'a> {
    agent: &'a Agent,
    keeper: Keeper,
    is_suspect: bool,
    in_force: Claims,
    /// The ports and pods as of the last sweep.
    swept: Claims,
    addresses: BTreeSet<IpAddr>,
}

pub async fn run(agent: &Agent) -> Result<Infallible, Error> {
    agent.health.starting(PART);
    let (keeper, (in_force, swept, addresses)) = (Keeper::open(TABLE)?, Default::default());
    let (mut monitor, mut pods) = (keeper.monitor()?, agent.pods.subscribe());
    let mut ports = HostPorts { agent, keeper, is_suspect: false, in_force, swept, addresses };
    loop {
        let (live, was_suspect) = (pods.borrow_and_update().clone(), ports.is_suspect);
        let has_failed = match live {
            Some(live) => ports.step(&live).await.is_err(),
            None => false,
        };
        if was_suspect {
            tokio::time::sleep(REPAIR_PAUSE).await;
        }
        tokio::select! {
            _ = pods.changed() => ports.gather(&mut pods).await,
            () = agent.firewall.admissions.arrived.notified() => {}
            () = monitor.tampered() => ports.is_suspect = true,
            () = time_to_retry(has_failed) => {}
        }
    }
}

impl HostPorts<'_> {
    /// Each pod that goes costs a walk of conntrack, so a burst is folded into one, unless hostPorts or an ADD wait.
    async fn gather(&mut self, pods: &mut watch::Receiver<Option<Live>>) {
        let until = Instant::now() + GATHER_FOR;
        loop {
            let live = pods.borrow_and_update().clone().unwrap_or_default();
            // A pod may come and go meanwhile.
            self.addresses.extend(live.values().flat_map(|record| &record.addresses));
            if !self.in_force.is_empty() || live.values().any(|record| !record.port_mappings.is_empty()) {
                return;
            }
            tokio::select! {
                Ok(()) = pods.changed() => {}
                () = self.agent.firewall.admissions.arrived.notified() => return,
                () = sleep_until(until) => return,
            }
        }
    }

    async fn step(&mut self, live: &Live) -> Result<(), String> {
        let admissions = self.agent.firewall.admissions.take();
        let applied = self.apply(claims::settle(live.values().map(AsRef::as_ref))).map_err(|error| error.to_string());
        let swept = self.sweep(live, &admissions).await.map_err(|error| error.to_string());
        let outcome = applied.and(swept.clone());
        for admission in admissions {
            _ = admission.reply.send(if admission.has_ports { outcome.clone() } else { swept.clone() });
        }
        self.agent.health.report(PART, &outcome);
        outcome
    }

    fn apply(&mut self, claims: Claims) -> Result<(), tortie_nftables::Error> {
        self.keeper.apply(table::build(&claims))?;
        let meters = &self.agent.firewall.meters;
        meters.host_ports.set(claims.values().map(|targets| targets.len() as i64).sum());
        self.in_force = claims;
        if self.is_suspect {
            self.keeper.repair()?;
            (self.is_suspect, self.swept) = (false, Claims::new());
            log::info!("something else may have changed table inet {TABLE}; it is right again");
            meters.repairs.inc();
        }
        Ok(())
    }

    async fn sweep(&mut self, live: &Live, admissions: &[Admission]) -> Result<(), Error> {
        let addresses: BTreeSet<_> = live.values().flat_map(|record| &record.addresses).copied().collect();
        let mut sweep = Sweep::of_ports(&self.swept, &self.in_force);
        sweep.addresses.extend(self.addresses.difference(&addresses));
        sweep.addresses.extend(admissions.iter().flat_map(|admission| &admission.addresses));
        stale::clear(self.agent, sweep.filters(), move |flow, is_local| sweep.dooms(flow, is_local)).await?;
        (self.swept, self.addresses) = (self.in_force.clone(), addresses);
        Ok(())
    }
}
