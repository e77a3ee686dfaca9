//! Hands the nodes from another network's DaemonSet to Tortie's, one at a time, or back.
//!
//! A label on each Node says which of the two runs there, and both select on it. All progress is in the cluster, and
//! every step can be repeated, so a run that was killed is resumed by running it again.

mod daemon_set;
mod node;
mod record;
mod report;
mod survey;
mod walk;

use serde_json::Value;
use tortie_bookkeeping::objects::Node;

pub use self::daemon_set::DaemonSet;
pub use self::node::{LABEL, Side, mark};
use self::record::Record;
pub use self::report::Plan;
use self::report::Report;
use crate::cluster::{self, Cluster, Datastore};
use crate::consent::Consent;
use crate::errand::{self, Errands};
use crate::error::{Answer, Error, Result};
use crate::output::{Format, counted, notice};

#[derive(clap::Args)]
#[group(id = "engine")]
pub struct Options {
    /// Hand the nodes back
    #[arg(long)]
    pub rollback: bool,
    /// Move only this node for now; may be repeated
    #[arg(long = "node", value_name = "NAME")]
    pub nodes: Vec<String>,
    /// The other network's DaemonSet [default: found by its name or image]
    #[arg(long, value_name = "NAMESPACE/NAME")]
    pub daemon_set: Option<String>,
    #[command(flatten)]
    pub consent: Consent,
    #[command(flatten)]
    pub errands: errand::Options,
}

/// What differs from one network to the next. Each step may be cut short and repeated, or be followed by its opposite.
pub trait Migration {
    /// Says what the steps below will do, and what forbids them. It changes nothing, and is not asked in a rollback.
    async fn plan(&self, nodes: &[Node]) -> Result<Plan>;

    /// The same for a rollback, given the nodes that are due.
    async fn plan_back(&self, _nodes: &[Node]) -> Result<Plan> {
        Ok(Plan::default())
    }

    /// Before any node moves, and again when a node has joined since.
    async fn prepare(&self, _nodes: &[Node]) -> Result<()> {
        Ok(())
    }

    /// While neither DaemonSet has a pod on the node. Tortie's comes next.
    async fn hand_over(&self, node: &Node) -> Result<()>;

    /// Once Tortie's pod is ready there.
    async fn confirm(&self, _node: &Node) -> Result<()> {
        Ok(())
    }

    /// Once every node is Tortie's.
    async fn finish(&self) -> Result<()> {
        Ok(())
    }

    /// In a rollback, while neither DaemonSet has a pod on the node. The other network's comes next.
    async fn hand_back(&self, node: &Node) -> Result<()>;

    /// Once that pod is ready there.
    async fn confirm_back(&self, _node: &Node) -> Result<()> {
        Ok(())
    }

    /// Undoes `prepare`, once every node is back.
    async fn undo(&self) -> Result<()> {
        Ok(())
    }

    /// What is wrong now that every node is on `side`.
    async fn verify(&self, side: Side) -> Result<Vec<String>>;
}

pub struct Engine<'a> {
    pub options: &'a Options,
    pub cluster: Cluster,
    pub datastore: Datastore,
    pub errands: Errands,
    pub tortie: DaemonSet,
    /// The other network's, if it has one.
    pub previous: Option<DaemonSet>,
    /// The other network, as in `from-flannel`.
    source: &'static str,
    /// Whether an earlier run has begun this migration.
    pub is_begun: bool,
    record: Record,
}

impl<'a> Engine<'a> {
    /// Changes nothing. `recognise` picks the other network's DaemonSet from all, unless `--daemon-set` names it.
    pub async fn open(
        options: &'a Options,
        cluster_options: &cluster::Options,
        source: &'static str,
        recognise: impl Fn(&Value) -> bool,
    ) -> Result<Self> {
        let cluster = cluster_options.connect()?;
        let errands = Errands::new(&cluster, &options.errands).await;
        let found = errands.map(|errands| errands.daemon_set.clone().map(|set| (DaemonSet(set), errands)));
        let (tortie, errands) = match found {
            Ok(Some(found)) => found,
            Ok(None) | Err(Error::Input(_)) => return Err(Error::Input(survey::install_first())),
            Err(error) => return Err(error),
        };
        let earlier = Record::load(&cluster, &errands.namespace, source).await?;
        let named = earlier.as_ref().and_then(|record| record.daemon_set.as_deref());
        let previous = match (named, options.daemon_set.as_deref()) {
            (Some(recorded), _) => DaemonSet::named(&cluster, recorded).await?,
            (None, Some(name)) => Some(DaemonSet::named(&cluster, name).await?.ok_or_else(|| {
                Error::Input(format!("there is no DaemonSet {name:?}; write --daemon-set as NAMESPACE/NAME"))
            })?),
            (None, None) => DaemonSet::recognised(&cluster, |set| *set != tortie.0 && recognise(set)).await?,
        };
        let is_begun = earlier.is_some();
        let record = earlier.unwrap_or_default().taken_over(source, previous.as_ref());
        let datastore = cluster_options.store().await?;
        Ok(Self { options, cluster, datastore, errands, tortie, previous, source, is_begun, record })
    }

    /// Answers yes only when every node has moved and nothing is found wrong, or when a dry run could go ahead.
    pub async fn run(&self, migration: &impl Migration, format: Format) -> Result<Answer> {
        let nodes = self.nodes().await?;
        let mut report = Report::new(self.source, self.goal(), self.plan(migration, &nodes).await?, &nodes);
        if self.options.rollback && !self.is_begun {
            notice(format_args!("no migration from {} has begun, so there is nothing to roll back", self.source));
            return format.print(&report.ended(&[], Vec::new())).map(|()| Answer::Yes);
        }
        if !report.plan.blockers.is_empty() || self.options.consent.dry_run {
            format.print(&report)?;
            return Ok(if report.plan.blockers.is_empty() { Answer::Yes } else { Answer::No });
        }
        notice(&report.plan);
        let count = counted(nodes.iter().filter(|node| self.is_due(node)).count(), "node");
        let to = if self.options.rollback { self.source } else { "Tortie" };
        self.options.consent.confirm(format_args!("Hand {count} to {to}"))?;

        let nodes = self.walk(migration).await?;
        let is_complete = nodes.iter().all(|node| node::is_settled(node, self.goal()));
        let faults = if is_complete { self.conclude(migration, &nodes).await? } else { Vec::new() };
        report = report.ended(&nodes, faults);
        format.print(&report)?;
        Ok(if report.done { Answer::Yes } else { Answer::No })
    }

    /// Whether an earlier run has moved every node, and let Tortie run on those that join.
    pub fn has_ended(&self) -> bool {
        self.is_begun && !self.tortie.is_tied_to(Side::Tortie)
    }

    fn goal(&self) -> Side {
        if self.options.rollback { Side::Previous } else { Side::Tortie }
    }

    fn is_due(&self, node: &Node) -> bool {
        let chosen = &self.options.nodes;
        let is_newcomer = self.has_ended() && Side::of(node).is_none();
        let is_settled = if is_newcomer { !self.options.rollback } else { node::is_settled(node, self.goal()) };
        !is_settled && (chosen.is_empty() || chosen.contains(&node.metadata.name))
    }
}
