//! What a move would do, and why it must not. Nothing here writes.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::Serialize;
use tortie_datastore::moving::{Note, Place, Stage};
use tortie_datastore::{Detail, Key, Scope};

use super::Move;
use super::course::{Kind, Work};
use crate::error::{Error, Result};
use crate::migrate::calico;
use crate::output::{Table, counted};
use crate::snapshot::{DERIVED, Names, Snapshot, TRUTH};

/// An object's annotations may total 256 KiB.
const MOST_BYTES_OF_NAMES: usize = 200 << 10;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub from: String,
    pub to: String,
    /// False once the data is where it is to be.
    pub copies: bool,
    pub pools: usize,
    pub blocks: usize,
    pub addresses: usize,
    pub renamed_nodes: BTreeMap<String, String>,
    /// The DaemonSet that is reconfigured.
    pub install: Option<String>,
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub names_back: BTreeMap<String, String>,
}

impl Move<'_> {
    /// Also gives what the source holds, if that is to be copied.
    pub async fn plan(&self, work: Work) -> Result<(Plan, Snapshot)> {
        let (from, to) = (self.source.place.to_string(), self.target.place.to_string());
        let install = self.install.as_ref().map(ToString::to_string);
        let (mut plan, mut source) = (Plan { from, to, install, ..Plan::default() }, Snapshot::default());
        self.install.as_ref().map(|install| install.check(&self.target.place)).transpose()?;
        if work == Work::CallOff
            && !self.is_paired()
            && self.source.note.as_ref().is_some_and(|it| it.peer != self.target.place)
        {
            return Err(Error::Refused(format!(
                "the move under way is not from {}; leave the etcd flags out",
                plan.to
            )));
        }
        if work != Work::Copy {
            return Ok((plan, source));
        }
        self.check_stores().await?;
        source.refresh(&self.source.datastore.store, &[&TRUTH[..], &DERIVED].concat()).await?;
        (plan.copies, plan.addresses) = (true, source.addresses());
        (plan.pools, plan.blocks) = (source.count(&Scope::Pools), source.count(&Scope::Blocks));
        if plan.pools + plan.blocks == 0 && self.source.note.is_none() {
            return Err(Error::Refused(format!("{} has no pool and no block; check --to and the flags", plan.from)));
        }
        plan.renamed_nodes = self.names(&source).await?;
        plan.names_back = Names::reversed(&plan.renamed_nodes, &source);
        plan.warnings = self.warnings().await?;
        Ok((plan, source))
    }

    fn is_paired(&self) -> bool {
        self.source.note.as_ref().zip(self.target.note.as_ref()).is_some_and(|(one, other)| one.pair == other.pair)
    }

    async fn check_stores(&self) -> Result<()> {
        let (source, target) = (&self.source, &self.target);
        let refuse = |text: String| Err(Error::Refused(text));
        if calico::runs_in(&self.cluster).await? {
            let advice = "run migrate from-calico first, or use calicoctl datastore migrate";
            return refuse(format!("calico-node runs, and would be locked out of both stores; {advice}"));
        }
        if source.is_locked() && source.stage() != Some(Stage::Leaving) {
            return refuse(format!("something else has locked {}; let that finish first", source.place));
        }
        let is_in_use = self.install.as_ref().is_some_and(|install| install.kind == self.to);
        if !source.is_served || (is_in_use && source.note.is_none()) {
            return refuse(format!("the cluster does not keep its addresses in {}; check --to", source.place));
        }
        let is_claimed =
            |note: &Note| note.stage == Stage::Filling && note.peer == source.place && self.to == Kind::Kubernetes;
        let is_ours = self.is_paired() || target.note.as_ref().is_some_and(is_claimed);
        if target.is_served && !is_ours && !self.options.overwrite {
            for scope in [Scope::Pools, Scope::Blocks] {
                if let Some(entry) = target.datastore.store.list(scope, Detail::Keys).await?.first() {
                    return refuse(format!(
                        "{} holds {} already, perhaps for another cluster; if nothing uses it, pass --overwrite",
                        target.place, entry.key
                    ));
                }
            }
        }
        Ok(())
    }

    async fn names(&self, source: &Snapshot) -> Result<BTreeMap<String, String>> {
        let used = source.node_names();
        if let Some((old, _)) = self.options.nodes.iter().find(|(old, _)| !used.contains_key(old)) {
            return Err(Error::Input(format!("{} has no node {old:?}; correct --node", self.source.place)));
        }
        // An install calls its nodes what Kubernetes does. Other configs are taken to go back to their old names.
        let noted = self.source.note.as_ref().filter(|note| match self.to {
            Kind::Kubernetes => note.stage == Stage::Leaving,
            Kind::Etcd => self.install.is_none() && self.is_paired(),
        });
        let mut names = noted.map(|note| note.names.clone()).unwrap_or_default();
        names.extend(self.options.nodes.iter().cloned());
        if self.to == Kind::Kubernetes {
            let nodes = Snapshot::kubernetes_nodes(&self.target.datastore.store).await?;
            let Names { changed, unmatched } = Names::in_kubernetes(source, &nodes, &names)?;
            if let Some(first) = unmatched.first() {
                return Err(Error::Refused(format!(
                    "no Kubernetes Node matches {unmatched:?}, so what they hold would in time be reclaimed; name each \
                     one's Node with --node {first}=NODE, or accept that with --node {first}={first}"
                )));
            }
            names = changed;
        }
        names.retain(|old, new| old != new);
        if names.iter().map(|(old, new)| old.len() + new.len() + 6).sum::<usize>() > MOST_BYTES_OF_NAMES {
            return Err(Error::Refused(format!("{} nodes are too many to rename in one move", names.len())));
        }
        Ok(names)
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        let (mut warnings, mut policies) = (Vec::new(), 0);
        for scope in [Scope::CalicoNetworkPolicies, Scope::CalicoGlobalNetworkPolicies] {
            let is_copy =
                |key: &Key| matches!(key, Key::CalicoNetworkPolicy { name, .. } if name.starts_with("knp.default."));
            let found = self.source.datastore.store.list(scope, Detail::Keys).await?;
            policies += found.iter().filter(|entry| !is_copy(&entry.key)).count();
        }
        if policies > 0 {
            warnings.push(format!("Calico's own policies ({policies}) stay behind"));
        }
        if self.install.is_none() {
            warnings.push(format!(
                "no install of Tortie's was found, so the nodes' configs are yours to change afterwards. Until then \
                 they need {} to be up, a kubeconfig, and the rights to use {}",
                self.source.place, self.target.place
            ));
        }
        if self.to == Kind::Etcd && self.flags.connection.etcd_username.is_some() {
            warnings.push("etcd's password is not passed on; a node can follow only if it needs none".to_owned());
        }
        if let Place::Etcd { endpoints, secret: None, .. } = &self.target.place
            && endpoints.iter().any(|url| url.starts_with("https://"))
        {
            warnings.push("no Secret has etcd's TLS files for the nodes; see --etcd-secret".to_owned());
        }
        Ok(warnings)
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { from, to, .. } = self;
        if self.copies {
            let [pools, blocks] = [(self.pools, "pool"), (self.blocks, "block")].map(|(count, it)| counted(count, it));
            writeln!(f, "Move {pools}, {blocks} and {} from {from} to {to}.", counted(self.addresses, "address"))?;
        } else {
            writeln!(f, "Keep the addresses in {to}, and have {from} forward to it.")?;
        }
        if !self.renamed_nodes.is_empty() {
            let mut table = Table::new(&["NODE", "BECOMES"]);
            self.renamed_nodes.iter().for_each(|(old, new)| table.row(&[old, new]));
            writeln!(f, "{}", table.to_string().trim_end())?;
        }
        self.install.iter().try_for_each(|install| writeln!(f, "Point {install} at {to}, and roll its pods."))?;
        self.warnings.iter().try_for_each(|warning| writeln!(f, "warning: {warning}"))
    }
}
