//! The pools and reservations as the plugin would read them, and whether the node may still hand addresses out.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::{StreamExt, TryFutureExt, try_join};
use tokio::time::sleep;
use tortie_datastore::{Error as StoreError, Event, Key, Scope};
use tortie_ipam::Survey;

use crate::agent::Agent;
use crate::error::Error;
use crate::retry::RETRY_PAUSE;

/// The node is looked for this often within the cut-off time.
const LOOKS: u32 = 5;

#[derive(Default)]
pub struct Outlook {
    /// With the count of changes that it reflects.
    survey: RefCell<Option<(Rc<Survey>, u64)>>,
    /// When the datastore was last asked for this node, and had it. A suspended machine's `Instant` stands still.
    confirmed: Cell<Option<(Instant, SystemTime)>>,
    /// The reservations may not be watched.
    is_blind: Cell<bool>,
    has_failed: Cell<bool>,
}

/// Why no address may be handed out just now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Closed {
    #[error("it is off")]
    Off,
    #[error("the agent is reading the pools")]
    Reading,
    #[error("the agent cannot read the pools, or follow the reservations")]
    Unread,
    #[error("the datastore is locked")]
    Locked,
    #[error("this node has no Node")]
    NoNode,
    #[error("the datastore or the API server has not been reached for half of the quarantine of deleted nodes")]
    CutOff,
}

/// The node may have been deleted since it was last seen. Its addresses are safe until its quarantine ends.
fn cut_off_after(agent: &Agent) -> Duration {
    agent.settings.chores.quarantine / 2
}

impl Outlook {
    pub fn open(&self, agent: &Agent) -> Result<Rc<Survey>, Closed> {
        let (view, known) = (agent.cluster.view(), self.survey.borrow());
        let current = known.as_ref().filter(|(_, changes)| *changes == *agent.cluster.ipam_changes.borrow());
        let survey = match current {
            _ if agent.reserve.size == 0 => return Err(Closed::Off),
            _ if self.is_blind.get() => return Err(Closed::Unread),
            None => return Err(if self.has_failed.get() { Closed::Unread } else { Closed::Reading }),
            Some((survey, _)) => survey,
        };
        let is_deleted =
            !view.nodes().contains_key(&agent.name) || (agent.api.is_some() && view.kubernetes_node().is_none());
        let age = |(instant, time): (Instant, SystemTime)| instant.elapsed().max(time.elapsed().unwrap_or_default());
        // Beside etcd, the quarantine starts when the Kubernetes Node goes, which etcd does not show.
        let stale_since = agent.api.as_ref().and(view.kubernetes_node_stale_since());
        let unwatched = stale_since.map_or(Duration::ZERO, |since| since.elapsed());
        match self.confirmed.get().map(|it| age(it).max(unwatched)) {
            _ if survey.is_locked() => Err(Closed::Locked),
            _ if is_deleted || !view.is_synced() => Err(Closed::NoNode),
            None => Err(Closed::NoNode),
            Some(age) if age >= cut_off_after(agent) => Err(Closed::CutOff),
            Some(_) => Ok(survey.clone()),
        }
    }

    async fn refresh(&self, agent: &Agent) -> Result<(), Error> {
        let (changes, asked) = (*agent.cluster.ipam_changes.borrow(), (Instant::now(), SystemTime::now()));
        let is_current = self.survey.borrow().as_ref().is_some_and(|(_, known)| *known == changes);
        let read =
            async { if is_current { Ok(None) } else { Survey::read(&agent.store, &agent.name).await.map(Some) } };
        let key = Key::Node(agent.name.clone());
        let (survey, node) = try_join!(read, agent.store.entry(&key).err_into())?;
        if let Some(survey) = survey {
            self.survey.replace(Some((survey.into(), changes)));
        }
        self.confirmed.set(node.map(|_| asked));
        Ok(())
    }
}

pub async fn run(agent: &Agent) -> Infallible {
    if agent.reserve.size == 0 {
        return std::future::pending().await;
    }
    tokio::select! {
        never = keep_fresh(agent) => never,
        never = follow_reservations(agent) => never,
    }
}

async fn keep_fresh(agent: &Agent) -> Infallible {
    let (reserve, mut changes) = (&agent.reserve, agent.cluster.ipam_changes.subscribe());
    // A first list counts as a change for each object in it.
    let mut cluster = agent.cluster.subscribe();
    while !agent.cluster.view().is_synced() {
        cluster.next().await;
    }
    drop(cluster);
    loop {
        changes.mark_unchanged();
        let outcome = reserve.outlook.refresh(agent).await.inspect_err(|error| log::debug!("for the reserve: {error}"));
        reserve.outlook.has_failed.set(outcome.is_err());
        reserve.stock.changed.notify_one();
        reserve.lookahead.changed.notify_one();
        reserve.progress.send_replace(());
        let usual = (cut_off_after(agent) / LOOKS).mul_f64(0.75 + fastrand::f64() / 4.0);
        tokio::select! {
            _ = changes.changed() => {}
            () = sleep(if outcome.is_ok() { usual } else { RETRY_PAUSE.min(usual) }) => {}
        }
    }
}

async fn follow_reservations(agent: &Agent) -> Infallible {
    let (outlook, mut events) = (&agent.reserve.outlook, agent.store.watch(Scope::Reservations));
    while let Some(event) = events.next().await {
        match event {
            Event::Interrupted(error @ StoreError::Denied(_)) => {
                log::warn!("no reserve is kept: {error}");
                outlook.is_blind.set(true);
            }
            Event::Interrupted(_) | Event::Listing => {}
            Event::Resumed => outlook.is_blind.set(false),
            Event::Put(..) | Event::Delete(_) | Event::Listed => {
                outlook.is_blind.set(false);
                agent.cluster.note_ipam_change();
            }
        }
    }
    std::future::pending().await
}
