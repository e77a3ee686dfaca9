//! What an uninstall will remove, what it costs, and what forbids it.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::Serialize;
use serde_json::Value;
use tortie_bookkeeping::objects::{Node, Object as Named};
use tortie_datastore::kubernetes::ApiPath;
use tortie_datastore::moving::{Note, Standing};

use super::objects::{self, Object};
use super::{Options, data};
use crate::cluster::{Cluster, Datastore};
use crate::errand::Errands;
use crate::error::{Error, Result};
use crate::migrate::calico;
use crate::migrate::engine::LABEL;
use crate::output::{Tone, counted, some_of};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// Those to clean.
    pub nodes: Vec<String>,
    objects: Vec<Object>,
    /// How many stored objects of each kind are deleted.
    data: BTreeMap<&'static str, usize>,
    /// As `helm uninstall` takes it.
    pub helm_release: Option<String>,
    warnings: Vec<String>,
    pub blockers: Vec<String>,
    pub done: bool,
}

impl Plan {
    /// `errands` is absent if there is neither a DaemonSet nor an image to clean the nodes with.
    pub async fn make(
        options: &Options,
        cluster: &Cluster,
        errands: Option<&Errands>,
        datastore: Option<&Datastore>,
    ) -> Result<Self> {
        let objects = objects::find(cluster).await?;
        let helm_release = objects.iter().find_map(Object::helm_release);
        let mut plan = Self { objects, helm_release, ..Self::default() };
        match errands {
            Some(errands) => {
                plan.add_nodes(cluster, &options.skipped).await?;
                plan.add_pods(cluster).await?;
                plan.add_migration(errands.daemon_set.as_ref());
            }
            None => plan.warnings.push(
                "with no DaemonSet of Tortie's, no node is looked at; if it was deleted by hand, pass --image".into(),
            ),
        }
        if let Some(datastore) = datastore {
            plan.add_data(cluster, datastore, options.including_calicos).await?;
        }
        Ok(plan)
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.objects.is_empty() && self.data.is_empty()
    }

    async fn add_nodes(&mut self, cluster: &Cluster, skipped: &[String]) -> Result<()> {
        let is_linux = |node: &Node| node.metadata.labels.get("kubernetes.io/os").is_some_and(|os| os == "linux");
        self.nodes = objects::nodes(cluster, is_linux).await?.into_iter().map(|node| node.metadata.name).collect();
        if let Some(name) = skipped.iter().find(|name| !self.nodes.contains(name)) {
            return Err(Error::Input(format!("there is no Linux node {name:?}; check --skip-node")));
        }
        self.nodes.retain(|node| !skipped.contains(node));
        if !skipped.is_empty() {
            self.warnings.push(format!("Tortie may stay on {}", some_of(skipped.iter().cloned())));
        }
        Ok(())
    }

    async fn add_pods(&mut self, cluster: &Cluster) -> Result<()> {
        let networked = "status.phase=Running,spec.hostNetwork=false";
        let pods = ApiPath::new(["api", "v1", "pods"]).with_query("fieldSelector", networked);
        let pods: Vec<Named> = cluster.list(pods, |_| true).await?;
        if !pods.is_empty() {
            let names =
                some_of(pods.iter().map(|Named { metadata, .. }| format!("{}/{}", metadata.namespace, metadata.name)));
            self.warnings.push(format!(
                "Tortie's routes between nodes, NAT, hostPorts and NetworkPolicy end for {} ({names}); drain first, or \
                 restart each under the next plugin",
                counted(pods.len(), "running pod")
            ));
        }
        Ok(())
    }

    fn add_migration(&mut self, installed: Option<&Value>) {
        if !self.objects.iter().any(Object::is_migration_record) {
            return;
        }
        if installed.is_some_and(|set| set["spec"]["template"]["spec"]["nodeSelector"][LABEL].is_string()) {
            self.blockers.push("a migration is under way; finish it, or undo it with its --rollback".to_owned());
        } else {
            self.warnings.push("to go back to the earlier network, use the migration's --rollback first".to_owned());
        }
    }

    async fn add_data(&mut self, cluster: &Cluster, datastore: &Datastore, including_calicos: bool) -> Result<()> {
        self.data = data::count(datastore).await?;
        if self.data.is_empty() {
            return Ok(());
        }
        if calico::runs_in(cluster).await? {
            self.blockers
                .push("calico-node runs, and may need this data; remove it, or leave out --delete-data".into());
        } else if !including_calicos && data::is_calicos(datastore).await? {
            self.blockers.push(format!(
                "Calico has used {datastore}, so its pools and allocations would go too; add --including-calicos"
            ));
        }
        if let Some(Note { peer, .. }) = Standing::read(&datastore.store).await?.note {
            self.warnings.push(format!(
                "{peer} keeps a locked copy from an earlier move, and would forward a new install; delete its pools, \
                 blocks, affinities, handles and ClusterInformation before you use it again"
            ));
        }
        self.warnings.push(format!("the data in {datastore} cannot be brought back without a `tortiectl backup`"));
        Ok(())
    }

    fn write_steps(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Tone::Strong.paint("Plan"))?;
        if !self.nodes.is_empty() {
            let (count, names) = (counted(self.nodes.len(), "node"), some_of(self.nodes.iter().cloned()));
            write!(f, "\n  - Remove Tortie's rules, routes, tunnels and files from {count}: {names}.")?;
        }
        let kinds: Vec<_> = self.data.iter().map(|(kind, count)| format!("{kind}: {count}")).collect();
        match kinds.is_empty() {
            true => f.write_str("\n  - Keep the stored data, and the CRDs.")?,
            false => write!(f, "\n  - Delete the stored data ({}), and keep the CRDs.", kinds.join(", "))?,
        }
        self.objects.iter().try_for_each(|object| write!(f, "\n  - Delete {object}."))
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.done {
            let (nodes, objects) = (counted(self.nodes.len(), "node"), counted(self.objects.len(), "object"));
            let stored = counted(self.data.values().sum(), "stored object");
            write!(f, "{} Cleaned {nodes}, and deleted {objects} and {stored}.", Tone::Good.paint("Done."))?;
            let mut release = self.helm_release.iter();
            return release.try_for_each(|it| write!(f, "\nTo drop Helm's record of it: helm uninstall {it}"));
        }
        if self.is_empty() {
            f.write_str("There is nothing to remove.")?
        } else {
            self.write_steps(f)?
        }
        self.warnings.iter().try_for_each(|text| write!(f, "\n{} {text}", Tone::Warning.paint("warning:")))?;
        self.blockers.iter().try_for_each(|text| write!(f, "\n{} {text}", Tone::Bad.paint("blocked:")))
    }
}
