//! Changing pools: all the edits are checked before the first is made.

use std::fmt::{self, Display};

use ipnetwork::IpNetwork;
use serde::Serialize;
use tortie_datastore::model;
use tortie_datastore::{Change, Key, Revision, Store, Write};
use tortie_ipam::{Pool, covers, overlap, parse_cidr};

use super::spec::differences;
use super::stored::StoredPool;
use super::surroundings;
use super::vacating::{Occupants, Range};
use crate::cluster::Datastore;
use crate::consent::Consent;
use crate::error::{Error, Result};
use crate::output::{counted, notice};

pub struct Edit {
    name: String,
    before: Option<StoredPool>,
    /// `None` deletes it.
    after: Option<model::Pool>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    name: String,
    action: Action,
    cidr: Option<IpNetwork>,
    changes: Vec<String>,
    dry_run: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
enum Action {
    Created,
    Changed,
    Unchanged,
    Deleted,
}

/// Pushes each edit's outcome as it is made, so that those before a failure can be told.
pub async fn make(
    datastore: &Datastore,
    pools: &[StoredPool],
    mut edits: Vec<Edit>,
    consent: Consent,
    done: &mut Vec<Outcome>,
) -> Result<()> {
    datastore.refuse_if_locked().await?;
    // One pool may take what another gives up.
    edits.sort_by_key(|edit| edit.given_up(pools).is_none());
    let untouched = pools.iter().filter(|pool| edits.iter().all(|edit| edit.name != pool.name));
    let in_the_end: Vec<_> = ranges(untouched).chain(edits.iter().filter_map(Edit::range)).collect();
    let mut losses = Vec::new();
    for edit in &edits {
        edit.refuse_overlap(datastore, &in_the_end).await?;
        edit.refuse_surroundings(datastore).await?;
        losses.extend(edit.loss(datastore, pools).await?);
    }
    let may_write = if losses.is_empty() { !consent.dry_run } else { consent.confirm(losses.join(". "))? };
    for edit in &edits {
        let outcome = edit.outcome(!may_write);
        if may_write && outcome.action != Action::Unchanged {
            edit.write(datastore).await?;
        }
        done.push(outcome);
    }
    Ok(())
}

fn ranges<'a>(pools: impl IntoIterator<Item = &'a StoredPool>) -> impl Iterator<Item = (&'a str, IpNetwork)> {
    pools.into_iter().filter_map(|pool| Some((pool.name.as_str(), pool.cidr()?)))
}

fn is_routed(pool: &model::Pool) -> bool {
    !Pool::from_model("", pool).is_ok_and(|pool| pool.load_balancer_only || pool.is_for_other_plugin())
}

impl Edit {
    pub fn new(name: &str, after: Option<model::Pool>, pools: &[StoredPool]) -> Self {
        Self { name: name.to_owned(), before: pools.iter().find(|pool| pool.name == name).cloned(), after }
    }

    fn range(&self) -> Option<(&str, IpNetwork)> {
        Some((&self.name, parse_cidr(&self.after.as_ref()?.spec.cidr)?))
    }

    /// Its range, unless the nodes would no longer route that.
    fn routed_range(&self) -> Option<(&str, IpNetwork)> {
        self.range().filter(|_| self.after.as_ref().is_some_and(is_routed))
    }

    fn old_cidr(&self) -> Option<IpNetwork> {
        self.before.as_ref()?.cidr()
    }

    /// Its CIDR, if that has addresses that it had not.
    fn taken(&self) -> Option<IpNetwork> {
        self.range().map(|(_, new)| new).filter(|new| !self.old_cidr().is_some_and(|old| covers(old, *new)))
    }

    fn given_up(&self, pools: &[StoredPool]) -> Option<Range> {
        let was_routed = self.before.as_ref()?.value.as_ref().is_some_and(is_routed);
        let remaining = if was_routed { self.routed_range() } else { self.range() };
        let whole = self.old_cidr().filter(|old| !remaining.is_some_and(|(_, new)| covers(new, *old)))?;
        let others = ranges(pools).filter(|(name, _)| *name != self.name);
        Some(Range { whole, kept: others.chain(remaining).map(|(_, cidr)| cidr).collect() })
    }

    async fn refuse_overlap(&self, datastore: &Datastore, all: &[(&str, IpNetwork)]) -> Result<()> {
        let Some(cidr) = self.taken() else { return Ok(()) };
        let Some((rival, theirs)) = all.iter().find(|(name, other)| *name != self.name && overlap(*other, cidr)) else {
            return Ok(());
        };
        let shared = Range { whole: if covers(cidr, *theirs) { *theirs } else { cidr }, kept: Vec::new() };
        // The refusal stands even for one who may not see the pods.
        let occupants = shared.occupants(datastore).await.unwrap_or_default();
        let in_use = if occupants.is_empty() { String::new() } else { format!(". In use there:{occupants}") };
        Err(Error::Refused(format!(
            "pool {} ({cidr}) would overlap pool {rival} ({theirs}); choose another range, or resize or delete \
             {rival}{in_use}",
            self.name
        )))
    }

    async fn refuse_surroundings(&self, datastore: &Datastore) -> Result<()> {
        let Some(cidr) = self.taken().filter(|_| self.routed_range().is_some()) else { return Ok(()) };
        surroundings::clash(datastore, cidr).await?.map_or(Ok(()), |clash| {
            Err(Error::Refused(format!("pool {} ({cidr}) would overlap {clash}; choose another range", self.name)))
        })
    }

    /// A corrupt pool's range is unknown, so any address that no other pool has may be its own.
    async fn refuse_strays(&self, datastore: &Datastore, pools: &[StoredPool]) -> Result<()> {
        let kept: Vec<_> = ranges(pools).chain(self.range()).map(|(_, cidr)| cidr).collect();
        for whole in ["0.0.0.0/0", "::/0"].into_iter().filter_map(parse_cidr) {
            let strays = Range { whole, kept: kept.clone() }.booked(&datastore.store).await?;
            if !strays.is_empty() {
                let (name, advice) = (&self.name, "replace it with pool apply, with a range that has them");
                return Err(Error::Refused(format!("the corrupt pool {name} may hold these; {advice}:{strays}")));
            }
        }
        Ok(())
    }

    /// What to ask first if the pool's pods would lose their way between nodes, or out of the cluster, for a while.
    fn disruption(&self) -> Option<String> {
        let is_felt =
            |change: &String| ["ipipMode", "vxlanMode", "natOutgoing"].iter().any(|it| change.starts_with(it));
        let felt: Vec<_> = self.outcome(true).changes.into_iter().filter(is_felt).collect();
        (!felt.is_empty()).then(|| format!("Change how pool {}'s pods connect ({})", self.name, felt.join(", ")))
    }

    /// What to ask first, if the edit destroys something. It fails if that is in use.
    async fn loss(&self, datastore: &Datastore, pools: &[StoredPool]) -> Result<Option<String>> {
        let name = &self.name;
        if self.before.is_some() && self.old_cidr().is_none() {
            self.refuse_strays(datastore, pools).await?;
            return Ok(self.after.is_none().then(|| format!("Delete the corrupt pool {name}")));
        }
        let Some(range) = self.given_up(pools) else { return Ok(self.disruption()) };
        let action = match self.routed_range() {
            Some((_, new)) => format!("Change pool {name} from {} to {new}", range.whole),
            None if self.after.is_some() => format!("Take pool {name} ({}) from the pods", range.whole),
            None => format!("Delete pool {name} ({})", range.whole),
        };
        let occupants = range.occupants(datastore).await?;
        self.refuse_occupants(&occupants)?;
        if occupants.tunnels > 0 {
            let tunnels = counted(occupants.tunnels, "tunnel address");
            notice(format_args!("note: the agents will give up {tunnels} there, and take others if a pool has them"));
        }
        Ok(Some(format!("{action} in {datastore}")))
    }

    fn refuse_occupants(&self, occupants: &Occupants) -> Result<()> {
        if occupants.is_empty() {
            return Ok(());
        }
        let (name, count) = (&self.name, occupants.count());
        Err(Error::Refused(match self.routed_range() {
            Some((_, new)) => format!("pool {name} has {count} in use outside {new}; delete these first:{occupants}"),
            None => format!("pool {name} has {count} in use; disable it, and delete these first:{occupants}"),
        }))
    }

    fn outcome(&self, dry_run: bool) -> Outcome {
        let old = self.before.as_ref().and_then(|pool| pool.value.as_ref());
        let changes = old.zip(self.after.as_ref()).map(|(old, new)| differences(old, new));
        let action = match (&self.before, &self.after, &changes) {
            (_, None, _) => Action::Deleted,
            (None, ..) => Action::Created,
            (_, _, Some(changes)) if changes.is_empty() => Action::Unchanged,
            _ => Action::Changed,
        };
        let cidr = self.range().map(|(_, cidr)| cidr).or(self.old_cidr());
        Outcome { name: self.name.clone(), action, cidr, changes: changes.unwrap_or_default(), dry_run }
    }

    /// Writes, and then looks for what raced with that. A pool that is to go is only disabled until then.
    async fn write(&self, datastore: &Datastore) -> Result<()> {
        let (store, old) = (&datastore.store, self.before.as_ref().and_then(|pool| pool.value.as_ref()));
        let mut first = self.after.clone();
        if first.is_none() {
            first = old.cloned();
            first.iter_mut().for_each(|pool| pool.spec.disabled = true);
        }
        let revision = self.put(store, first.as_ref(), self.before.as_ref().map(|pool| pool.revision.clone())).await?;
        match self.look_again(datastore).await {
            Ok(()) if self.after.is_none() && first.is_some() => self.put(store, None, revision).await.map(drop),
            Ok(()) => Ok(()),
            Err(error) => {
                if let Err(failure) = self.put(store, old, revision).await {
                    notice(format_args!("warning: pool {} could not be put back as it was: {failure}", self.name));
                }
                Err(error)
            }
        }
    }

    async fn look_again(&self, datastore: &Datastore) -> Result<()> {
        let now = StoredPool::all(&datastore.store).await?;
        self.refuse_overlap(datastore, &ranges(&now).collect::<Vec<_>>()).await?;
        match self.given_up(&now) {
            Some(range) => self.refuse_occupants(&range.fence(&datastore.store).await?),
            None => Ok(()),
        }
    }

    /// With no value, deletes.
    async fn put(&self, store: &Store, value: Option<&model::Pool>, at: Option<Revision>) -> Result<Option<Revision>> {
        let key = Key::Pool(self.name.clone());
        let write = match (value, at) {
            (Some(value), at) => Some(Write::replace(key, value, at)),
            (None, at) => at.map(|revision| Write { key, change: Change::Delete(revision) }),
        };
        Ok(store.commit(write.as_slice()).await?.pop())
    }
}

impl Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.action {
            Action::Created => "created",
            Action::Changed => "changed",
            Action::Unchanged => "unchanged",
            Action::Deleted => "deleted",
        };
        let cidr = self.cidr.map(|cidr| format!(" ({cidr})")).unwrap_or_default();
        let tense = if self.dry_run && self.action != Action::Unchanged { "would be " } else { "" };
        write!(f, "pool {}{cidr} {tense}{verb}", self.name)?;
        self.changes.iter().try_for_each(|change| write!(f, "\n  {change}"))
    }
}
