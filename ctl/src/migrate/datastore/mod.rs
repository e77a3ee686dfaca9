//! `migrate datastore`: from etcd to the Kubernetes API or back. `docs/migrate-datastore.md` has the steps.
//!
//! All progress is in the two stores' notes, which the nodes also follow: see [`tortie_datastore::moving`].

mod copy;
mod course;
mod install;
mod nodes;
mod patches;
mod plan;
mod sides;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::Duration;

use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};
use tortie_datastore::moving::{Note, Stage, Standing};

use self::course::{Kind, Notes, Work};
use self::install::Installed;
use self::plan::Plan;
use self::sides::Side;
use crate::cluster::{self, Cluster};
use crate::consent::Consent;
use crate::error::{Answer, Error, Result};
use crate::output::{Format, notice};
use crate::snapshot::{Pairing, Snapshot, parse_pair};

#[derive(clap::Args)]
pub struct Options {
    /// The datastore to move to
    #[arg(long, value_name = "TYPE", ignore_case = true, required_unless_present = "rollback")]
    to: Option<Kind>,
    /// Call off the move that is under way, or move back after the last one
    #[arg(long, conflicts_with = "to")]
    rollback: bool,
    /// What a node is to be called afterwards, where that cannot be found out
    #[arg(long = "node", value_name = "OLD=NEW", value_parser = parse_pair)]
    nodes: Vec<Pairing>,
    /// The Secret, in Tortie's namespace, with the nodes' TLS files for etcd [default: tortie-etcd-tls]
    #[arg(long, value_name = "NAME")]
    etcd_secret: Option<String>,
    /// Replace the pools and addresses that the new datastore holds already
    #[arg(long)]
    overwrite: bool,
    /// How long to wait for each node
    #[arg(long, value_name = "SECONDS", default_value = "180", value_parser = clap::value_parser!(u32).range(1..))]
    node_timeout: u32,
    #[command(flatten)]
    consent: Consent,
}

impl Options {
    fn patience(&self) -> Duration {
        Duration::from_secs(self.node_timeout.into())
    }
}

struct Move<'a> {
    options: &'a Options,
    flags: &'a cluster::Options,
    cluster: Cluster,
    install: Option<Installed>,
    to: Kind,
    source: Side,
    target: Side,
    pair: String,
    run: String,
    is_rollback: bool,
    names: BTreeMap<String, String>,
    names_back: BTreeMap<String, String>,
    /// The write that opens the target has been sent.
    may_have_switched: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    #[serde(flatten)]
    plan: Plan,
    done: bool,
    /// For how long this run kept new pods waiting.
    locked_seconds: Option<f64>,
}

pub async fn run(options: &Options, flags: &cluster::Options, format: Format) -> Result<Answer> {
    let (mut moving, work) = Move::find(options, flags).await?;
    let (plan, source) = moving.plan(work).await?;
    let mut report = Report { plan, done: false, locked_seconds: None };
    if !options.consent.dry_run {
        notice(report.plan.to_string().trim_end());
    }
    if options.consent.confirm("Go ahead")? {
        let outcome = tokio::select! {
            outcome = moving.carry_out(work, &report.plan, source) => outcome,
            error = interruption() => Err(error),
        };
        if outcome.is_err() {
            let stuck = |error| notice(format_args!("the old store may be locked, so run this again soon: {error}"));
            moving.reopen().await.unwrap_or_else(stuck);
        }
        (report.locked_seconds, report.done) = (outcome?.map(copy::seconds), true);
    }
    format.print(&report).map(|()| Answer::Yes)
}

async fn interruption() -> Error {
    let signals = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
    let [Ok(mut interrupt), Ok(mut terminate), Ok(mut hang_up)] = signals else { return std::future::pending().await };
    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hang_up.recv() => {}
    }
    Error::Refused("interrupted; run this again to finish".to_owned())
}

impl<'a> Move<'a> {
    async fn find(options: &'a Options, flags: &'a cluster::Options) -> Result<(Self, Work)> {
        let cluster = flags.connect()?;
        let (install, kubernetes) = (Installed::find(&cluster).await?, Side::kubernetes(&cluster, flags).await?);
        let last = kubernetes.note.as_ref().map(|note| &note.peer);
        let etcd = Side::etcd(&cluster, flags, options, install.as_ref(), last).await?;
        let notes = Notes { kubernetes: kubernetes.note.as_ref(), etcd: etcd.note.as_ref() };
        let (to, work) = options.to.map_or_else(|| notes.rollback(), |to| Ok((to, notes.work_towards(to)?)))?;
        let (run, are_paired) = (format!("{:x}", jiff::Timestamp::now().as_nanosecond()), notes.are_paired());
        let (source, target) = if to == Kind::Etcd { (kubernetes, etcd) } else { (etcd, kubernetes) };
        let pair = source.note.as_ref().filter(|_| are_paired).map_or(run.clone(), |note| note.pair.clone());
        let names_in = |side: &Side| side.note.as_ref().map(|note| note.names.clone()).unwrap_or_default();
        let (names, names_back, is_rollback) = (names_in(&source), names_in(&target), options.rollback);
        let may_have_switched = false;
        let found = Self {
            options,
            flags,
            cluster,
            install,
            to,
            source,
            target,
            pair,
            run,
            is_rollback,
            names,
            names_back,
            may_have_switched,
        };
        Ok((found, work))
    }

    /// Returns for how long the cluster was locked.
    async fn carry_out(&mut self, work: Work, plan: &Plan, source: Snapshot) -> Result<Option<Duration>> {
        if work == Work::CallOff {
            self.take_over_from_the_move().await?;
        }
        if work == Work::Copy && self.target.stage() == Some(Stage::Leaving) {
            // The move that is rolled back was stopped between its two last writes.
            self.target.write(self.target_note(Stage::Left), false).await?;
        }
        let locked = if work == Work::Copy { Some(self.copy_and_switch(plan, source).await?) } else { None };
        self.settle().await?;
        let locked_for = locked.map(|since| since.elapsed());
        notice(format_args!("{} forwards every node to {}", self.source.place, self.target.place));
        if let Some(install) = &self.install {
            install.point_at(&self.target.place, self.options.patience()).await?;
        }
        self.clear_answers().await?;
        self.check_settled().await.map(|()| locked_for)
    }

    /// Starts the move that is called off afresh, which stops any other run of it and opens the store in use.
    async fn take_over_from_the_move(&mut self) -> Result<()> {
        let turn_round = |this: &mut Self| {
            std::mem::swap(&mut this.source, &mut this.target);
            std::mem::swap(&mut this.names, &mut this.names_back);
            this.is_rollback = !this.is_rollback;
        };
        turn_round(self);
        self.announce().await?;
        turn_round(self);
        Ok(())
    }

    async fn settle(&mut self) -> Result<()> {
        self.may_have_switched = true;
        if self.source.stage() != Some(Stage::Left) {
            self.source.write(self.source_note(Stage::Left), false).await?;
        }
        if self.target.stage() != Some(Stage::Arrived) {
            self.target.write(self.target_note(Stage::Arrived), true).await?;
        }
        Ok(())
    }

    async fn check_settled(&self) -> Result<()> {
        let (source, target) = (&self.source, &self.target);
        if Standing::read(&source.datastore.store).await?.forwarding().is_none() {
            return Err(Error::Refused(format!(
                "{} has been unlocked since the move; set datastoreReady to false there at once",
                source.place
            )));
        }
        match Standing::read(&target.datastore.store).await?.is_locked {
            true => Err(Error::Refused(format!("something has locked {} since the move", target.place))),
            false => Ok(()),
        }
    }

    fn source_note(&self, stage: Stage) -> Note {
        self.note(stage, &self.target, &self.names)
    }

    fn target_note(&self, stage: Stage) -> Note {
        self.note(stage, &self.source, &self.names_back)
    }

    fn note(&self, stage: Stage, peer: &Side, names: &BTreeMap<String, String>) -> Note {
        let mut note = Note::new(self.pair.clone(), self.run.clone(), stage, peer.place.clone());
        (note.names, note.is_rollback) = (names.clone(), self.is_rollback);
        note
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Plan { from, to, install, .. } = &self.plan;
        if !self.done {
            return write!(f, "{}This was a dry run, and nothing was changed.", self.plan);
        }
        writeln!(f, "The addresses are in {to}, and no node can allocate from {from}.")?;
        self.locked_seconds
            .iter()
            .try_for_each(|time| writeln!(f, "This run kept new pods waiting for {time:.1} s."))?;
        match install {
            Some(_) => write!(f, "Every node is done. Make the same change in your Helm values or manifest."),
            None => write!(f, "The nodes follow by themselves. Keep {from} up until their configs name {to}."),
        }
    }
}
