//! The copy and the switch. All but the last changes are copied while the source is open.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use tortie_datastore::model::{Endpoint, Node, NodeSpec};
use tortie_datastore::moving::{NOTICE, Stage, Standing};
use tortie_datastore::{Key, Scope};

use super::course::Kind;
use super::plan::Plan;
use super::{Move, nodes};
use crate::error::{Error, Result};
use crate::output::{counted, notice};
use crate::snapshot::{DERIVED, Replica, Snapshot, TRUTH};

/// Few enough changes to be copied under the lock.
const FEW: usize = 64;
const MOST_CATCH_UPS: usize = 5;

struct Copier<'a> {
    plan: &'a Plan,
    source: Snapshot,
    replica: Replica,
}

impl Move<'_> {
    /// Returns with the source locked and the target open, and gives the time at which the lock began.
    pub async fn copy_and_switch(&mut self, plan: &Plan, source: Snapshot) -> Result<Instant> {
        self.prepare(plan, &source).await?;
        self.announce().await?;
        let announced = Instant::now();
        let mut copier = Copier { plan, source, replica: Replica::new(self.target.datastore.clone()) };
        self.copy_ahead(&mut copier).await?;
        tokio::time::sleep(NOTICE.saturating_sub(announced.elapsed())).await;
        self.wait_for_answers().await?;
        for _ in 0..MOST_CATCH_UPS {
            if self.catch_up(&mut copier).await?.0 <= FEW {
                break;
            }
        }

        let locked = Instant::now();
        self.source.write(self.source_note(Stage::Leaving), false).await?;
        notice(format_args!("locked {}; new pods wait from now", self.source.place));
        let (changes, wanted) = self.catch_up(&mut copier).await?;
        notice(format_args!("copied the last {}", counted(changes, "change")));
        copier.replica.refresh(&TRUTH).await?;
        self.verify(&copier.replica, &wanted)?;
        notice("verified the copy");
        self.source.check_ours().await?;
        self.may_have_switched = true;
        self.target.write(self.target_note(Stage::Arrived), true).await?;
        notice(format_args!("opened {}", self.target.place));
        Ok(locked)
    }

    async fn prepare(&mut self, plan: &Plan, source: &Snapshot) -> Result<()> {
        (self.names, self.names_back) = (plan.renamed_nodes.clone(), plan.names_back.clone());
        if self.to == Kind::Kubernetes {
            source.provide_crds(&self.cluster.api).await?;
            nodes::keep_labels(&self.cluster.api, &source.renamed(&self.names), &self.target.datastore.store).await?;
        }
        if let Some(install) = &self.install {
            install.grant(&self.target.place).await?;
        }
        notice(format_args!("prepared {}", self.target.place));
        Ok(())
    }

    /// The target comes first: once it is ours, no earlier run can switch, and the source can safely be open.
    pub async fn announce(&mut self) -> Result<()> {
        let spec = &mut self.target.information.spec;
        if spec.other.is_empty() {
            spec.other.clone_from(&self.source.information.spec.other);
        }
        self.target.write(self.target_note(Stage::Filling), false).await?;
        notice(format_args!("closed {} for the copy", self.target.place));
        self.source.write(self.source_note(Stage::Leaving), true).await?;
        notice("announced the move to the nodes");
        Ok(())
    }

    /// Handles are most of the objects, so they are read back here and not under the lock.
    async fn copy_ahead(&self, copier: &mut Copier<'_>) -> Result<()> {
        let everything = [&TRUTH[..], &DERIVED, &[Scope::Endpoints]].concat();
        copier.replica.refresh(&everything).await?;
        let (count, wanted) = self.copy(copier).await?;
        copier.replica.refresh(&everything).await?;
        self.verify(&copier.replica, &wanted)?;
        notice(format_args!("copied {} ahead", counted(count, "object")));
        copier.source.refresh(&self.source.datastore.store, &[Scope::Nodes]).await
    }

    async fn catch_up(&self, copier: &mut Copier<'_>) -> Result<(usize, Snapshot)> {
        copier.source.refresh(&self.source.datastore.store, &TRUTH).await?;
        self.copy(copier).await
    }

    /// Returns how many objects differed, and what the target is to hold.
    async fn copy(&self, Copier { plan, source, replica }: &mut Copier<'_>) -> Result<(usize, Snapshot)> {
        let mut wanted = source.renamed(&plan.renamed_nodes);
        wanted.reindex();
        if replica.is_kubernetes() {
            fit_kubernetes(&mut wanted, &replica.held)
        } else {
            fit_etcd(&mut wanted, &replica.held)
        }
        let differences = replica.differences(&wanted);
        // A later run may have opened the target, and then what is in it is live.
        self.target.check_ours().await?;
        replica.write(&differences, &wanted, async |_| self.target.check_ours().await).await?;
        Ok((differences.len(), wanted))
    }

    fn verify(&self, replica: &Replica, wanted: &Snapshot) -> Result<()> {
        // Kubernetes' Nodes come and go by themselves.
        let is_settled = |key: &Key| wanted.objects.contains_key(key) == replica.held.objects.contains_key(key);
        let counts = |key: &Key| !(replica.is_kubernetes() && matches!(key, Key::Node(_))) || is_settled(key);
        match replica.discrepancies(wanted).into_iter().find(counts) {
            None => Ok(()),
            Some(key) => Err(Error::Refused(format!(
                "{key} does not read back from {} as it was written; see that nothing else writes there, and run this again",
                self.target.place
            ))),
        }
    }

    /// After a failure. Unless the target may be open, the source is opened again, and a late lock is shut out.
    pub async fn reopen(&mut self) -> Result<()> {
        if !self.may_have_switched && self.source.is_served {
            self.source.read().await?;
            if let Some(mut note) =
                self.source.note.clone().filter(|it| it.run == self.run && it.stage == Stage::Leaving)
            {
                note.stop();
                self.source.write(note, true).await?;
                notice(format_args!(
                    "{} is open, and still in use; run this again, or with --rollback",
                    self.source.place
                ));
            }
        }
        if self.source.is_served {
            let standing = Standing::read(&self.source.datastore.store).await?;
            if standing.is_locked && standing.forwarding().is_none() {
                notice(format_args!("{} is locked: no pod starts until you run this again", self.source.place));
            }
        }
        Ok(())
    }
}

/// Only Kubernetes makes and deletes its Nodes.
fn fit_kubernetes(wanted: &mut Snapshot, held: &Snapshot) {
    wanted.objects.retain(|key, _| !matches!(key, Key::Node(_)) || held.objects.contains_key(key));
    for key in held.objects.keys() {
        if let Key::Node(name) = key
            && !wanted.objects.contains_key(key)
        {
            wanted.put(key.clone(), &Node::new(name, NodeSpec::default()));
        }
    }
}

/// An etcd that was used before keeps what Kubernetes has no place for, as far as it is still true.
fn fit_etcd(wanted: &mut Snapshot, held: &Snapshot) {
    for (name, mut node) in wanted.nodes() {
        let key = Key::Node(name.clone());
        let old = held.get(&key).unwrap_or_else(|| Node::new(&name, NodeSpec::default()));
        node.metadata = tortie_datastore::model::Metadata { labels: node.metadata.labels, ..old.metadata };
        node.spec.other = old.spec.other;
        if let Some(bgp) = old.spec.bgp.filter(|bgp| !bgp.other.is_empty()) {
            node.spec.bgp.get_or_insert_default().other = bgp.other;
        }
        wanted.put(key, &node);
    }
    let container = |key: &Key| if let Key::Handle(id) = key { Some(id.rsplit_once('.')?.1.to_owned()) } else { None };
    let containers: BTreeSet<String> = wanted.objects.keys().filter_map(container).collect();
    let is_live = |key: &Key| held.get(key).is_some_and(|it: Endpoint| containers.contains(&it.spec.container_id));
    let endpoints = held.objects.iter().filter(|(key, _)| Scope::Endpoints.contains(key) && is_live(key));
    wanted.objects.extend(endpoints.map(|(key, value)| (key.clone(), value.clone())));
}

pub fn seconds(time: Duration) -> f64 {
    (time.as_secs_f64() * 1000.0).round() / 1000.0
}
