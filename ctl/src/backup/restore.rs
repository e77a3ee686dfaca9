//! Puts back what a datastore has lost. It is locked until every live address is booked.

use std::fmt::{self, Display};
use std::path::PathBuf;

use serde::Serialize;
use tortie_connect::DatastoreType;
use tortie_datastore::kubernetes::installed_group;
use tortie_datastore::model::ClusterInformation;
use tortie_datastore::moving::{Note, Stage};
use tortie_datastore::{Entry, Key, Revision, Store, Write};
use tortie_ipam::Pool;

use super::live::Live;
use super::merge::{Merged, merge};
use super::{FOR_CALICO, Tally, file};
use crate::cluster::{self, Datastore};
use crate::consent::Consent;
use crate::error::{Answer, Error, Result};
use crate::output::{Format, counted, notice};
use crate::snapshot::{DERIVED, Names, Pairing, Replica, Snapshot, TRUTH, parse_pair};

/// On ClusterInformation, with the format's version: the lock is a restore's, and another may take it over.
const MARK: &str = "tortie/restore";

#[derive(clap::Args)]
pub struct RestoreOptions {
    /// What `backup` wrote, or - for standard input
    file: PathBuf,
    /// What a node of the backup is called now, where that cannot be found out
    #[arg(long = "node", value_name = "OLD=NEW", value_parser = parse_pair)]
    nodes: Vec<Pairing>,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    datastore: String,
    taken: String,
    done: bool,
    objects: Tally,
    /// Those in use that the backup does not give to their holders.
    live_addresses: usize,
    warnings: Vec<String>,
    clashes: Vec<String>,
    /// Why each of the backup's objects that cannot be used is left out.
    damaged: Vec<String>,
}

struct Restore<'a> {
    flags: &'a cluster::Options,
    backup: Snapshot,
    replica: Replica,
    /// False for a Kubernetes without the CRDs.
    is_served: bool,
    report: Report,
}

pub async fn restore(options: &RestoreOptions, flags: &cluster::Options, format: Format) -> Result<Answer> {
    let (header, mut backup) = file::read(&options.file)?;
    let damaged = take_out_damaged_pools(&mut backup);
    let datastore = flags.store_or_new().await?;
    let report = Report { datastore: datastore.to_string(), taken: header.taken, damaged, ..Report::default() };
    let is_served = match datastore.cluster.as_ref().filter(|_| datastore.kind == DatastoreType::Kubernetes) {
        Some(cluster) => installed_group(&cluster.api).await?.is_some(),
        None => true,
    };
    let was_cut_short = is_served && has_our_lock(&datastore).await?;
    let backup = renamed(backup, &datastore, &options.nodes).await?;
    let mut restore = Restore { flags, backup, replica: Replica::new(datastore), is_served, report };
    let (keys, _, live) = restore.plan().await?;
    if keys.is_empty() && live.count() == 0 && !was_cut_short {
        restore.report.done = !options.consent.dry_run;
    } else {
        if !options.consent.dry_run && !options.consent.yes {
            notice(&restore.report);
        }
        if options.consent.confirm("Go ahead")? {
            restore.carry_out().await?;
        }
    }
    format.print(&restore.report)?;
    Ok(if restore.report.clashes.is_empty() && restore.report.damaged.is_empty() { Answer::Yes } else { Answer::No })
}

fn take_out_damaged_pools(backup: &mut Snapshot) -> Vec<String> {
    let mut damaged = Vec::new();
    backup.objects.retain(|key, value| {
        let entry = || Entry { key: key.clone(), value: value.clone(), revision: Revision::new("") };
        let error = matches!(key, Key::Pool(_)).then(|| Pool::parse(&entry()).err()).flatten();
        damaged.extend(error.iter().map(|error| format!("left out of the restore: {error}")));
        error.is_none()
    });
    damaged
}

async fn renamed(backup: Snapshot, datastore: &Datastore, given: &[Pairing]) -> Result<Snapshot> {
    let mut names = given.iter().cloned().collect();
    if datastore.kind == DatastoreType::Kubernetes {
        names = Names::in_kubernetes(&backup, &Snapshot::kubernetes_nodes(&datastore.store).await?, &names)?.changed;
    }
    names.retain(|old, new| old != new);
    names.iter().for_each(|(old, new)| notice(format_args!("the backup's node {old} is now {new}")));
    Ok(backup.renamed(&names))
}

/// Fails if anything else has the datastore locked, or is about to.
async fn has_our_lock(datastore: &Datastore) -> Result<bool> {
    let entry = datastore.store.entry(&Key::ClusterInformation).await?;
    let Some(information) = entry.and_then(|entry| entry.parse::<ClusterInformation>().ok()) else { return Ok(false) };
    let (is_locked, is_ours) =
        (information.value.spec.datastore_ready == Some(false), information.value.annotation(MARK).is_some());
    if (is_locked && !is_ours) || Note::of(&information.value)?.is_some_and(|note| note.stage == Stage::Leaving) {
        return Err(Error::Refused(format!(
            "{datastore} is locked, or being moved; finish that migration or roll it back"
        )));
    }
    Ok(is_ours)
}

impl Restore<'_> {
    /// The objects to write, what they are to be, and the addresses to book after that.
    async fn plan(&mut self) -> Result<(Vec<Key>, Snapshot, Live)> {
        if self.is_served {
            self.replica.refresh(&[&TRUTH[..], &DERIVED, &FOR_CALICO].concat()).await?;
        }
        let Merged { mut wanted, mut warnings } = merge(&self.replica.held, &self.backup, self.replica.is_kubernetes());
        let Datastore { kind, cluster, .. } = &self.replica.datastore;
        let live = match cluster {
            _ if *kind == DatastoreType::Local => Live::on_this_node(self.flags.state_dir(), &wanted)?,
            Some(cluster) => Live::in_cluster(cluster, &wanted).await?,
            None => {
                warnings.push(
                    "with no kubeconfig, the addresses given out since the backup are unknown here. Start no container \
                     until each node's agent has booked its own again"
                        .to_owned(),
                );
                Live::default()
            }
        };
        live.drop_stale_endpoints(&mut wanted, &self.replica.held);
        let keys = self.replica.lacking(&wanted);
        (self.report.objects, self.report.live_addresses, self.report.warnings) =
            (Tally::default(), live.count(), warnings);
        keys.iter().for_each(|key| self.report.objects.add(key));
        Ok((keys, wanted, live))
    }

    async fn carry_out(&mut self) -> Result<()> {
        let datastore = self.replica.datastore.clone();
        if let Some(cluster) = datastore.cluster.as_ref().filter(|_| self.replica.is_kubernetes()) {
            self.backup.provide_crds(&cluster.api).await?;
            self.is_served = true;
        }
        has_our_lock(&datastore).await?;
        self.set_lock(&datastore.store, true).await?;
        notice(format_args!("locked {datastore}; new pods wait until a restore has run to its end"));
        let (keys, wanted, live) = self.plan().await?;
        let before = self.replica.held.clone();
        let changed = async |key: &Key| Err(Error::Refused(format!("{key} changed during the restore; run it again")));
        self.replica.write(&keys, &wanted, changed).await?;
        notice(format_args!("wrote {}", counted(keys.len(), "object")));
        self.report.clashes = live.book(&datastore.store, &before).await?;
        self.set_lock(&datastore.store, false).await?;
        self.report.done = true;
        Ok(())
    }

    async fn set_lock(&self, store: &Store, is_locked: bool) -> Result<()> {
        let key = Key::ClusterInformation;
        let entry = store.entry(&key).await?;
        let stored = entry.as_ref().and_then(|entry| entry.parse::<ClusterInformation>().ok());
        let from_backup = || {
            ClusterInformation::new(
                "default",
                self.backup.get(&key).map(|it: ClusterInformation| it.spec).unwrap_or_default(),
            )
        };
        let mut information = stored.map_or_else(from_backup, |stored| stored.value);
        information.spec.datastore_ready = Some(!is_locked);
        information.set_annotation(MARK, is_locked.then(|| "1".to_owned()));
        store.commit(&[Write::replace(key, &information, entry.map(|entry| entry.revision))]).await?;
        Ok(())
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { datastore, taken, objects, .. } = self;
        write!(f, "{objects}")?;
        self.warnings
            .iter()
            .chain(&self.clashes)
            .chain(&self.damaged)
            .try_for_each(|warning| writeln!(f, "warning: {warning}"))?;
        let (count, live) = (counted(objects.0.values().sum(), "object"), counted(self.live_addresses, "address"));
        let (restore, book) = if self.done { ("Restored", "booked") } else { ("Would restore", "book") };
        write!(f, "{restore} {count} to {datastore} from the backup of {taken}, and {book} {live} given out since.")
    }
}
