//! The cluster as a whole, and each of its nodes through an errand.

use std::collections::BTreeMap;
use std::pin::pin;

use futures_util::stream::{self, StreamExt};
use serde::Deserialize;
use serde_json::Value;
use tortie_connect::DatastoreType;
use tortie_datastore::Error as StoreError;
use tortie_datastore::kubernetes::ApiPath;

use super::report::{Check, Fault, Report, Verdict};
use super::rights::{self, Right, Subject};
use super::survey::{Survey, try_datastore};
use super::{Options, policies, pools};
use crate::cluster::{self, Cluster, Datastore, Install};
use crate::errand::{Errand, Errands, NODE_ROOT, NodeFiles};
use crate::error::{Error, Result};
use crate::output::Progress;

/// Each errand lists the blocks and nodes, as an agent does when it starts.
const NODES_AT_ONCE: usize = 8;

pub async fn examine(options: &Options, access: &cluster::Options) -> Result<Report> {
    let mut report = Report::default();
    let cluster = access.connect_if_any()?;
    if !options.skip_cluster {
        match access.store().await {
            Ok(datastore) => {
                examine_datastore(&mut report, &datastore, options).await;
                if let Some(cluster) = &cluster {
                    let verdict = examine_rights(cluster, datastore.kind, options).await;
                    report.record(Check::Rbac, verdict.map_err(|error| error.to_string()));
                }
            }
            Err(error @ Error::Input(_)) => return Err(error),
            Err(error) => record_unreadable(&mut report, error),
        }
    }
    if !options.skip_nodes {
        match visit_nodes(&mut report, &cluster.map_or_else(|| access.connect(), Ok)?, options).await {
            Err(error @ Error::Input(_)) if !options.nodes.is_empty() => return Err(error),
            Err(error) => report.record(Check::Node, Err(error.to_string())),
            Ok(()) => {}
        }
    }
    Ok(report)
}

async fn examine_datastore(report: &mut Report, datastore: &Datastore, options: &Options) {
    let read = async { Ok((try_datastore(&datastore.store).await?, Survey::read(&datastore.store, None).await?)) };
    let (faults, survey) = match read.await {
        Ok(found) => found,
        Err(error) => return record_unreadable(report, Error::Cluster(error)),
    };
    report.record(Check::Datastore, Ok([faults, survey.corrupt.clone()].concat()));
    let api = datastore.cluster.as_ref().map(|cluster| &cluster.api);
    pools::examine(report, &survey, pools::service_ranges(api, &options.service_cidrs).await);
    report.record(Check::CalicoPolicies, examine_policies(datastore).await);
}

fn record_unreadable(report: &mut Report, error: Error) {
    let verdict = match error {
        // What the operator may not read, or has not named, says nothing of the cluster.
        Error::Cluster(StoreError::Denied(reason)) | Error::Access(reason) => Err(reason),
        error => Ok(vec![Fault::told(format!("from where tortiectl runs, {error}"), "check the datastore")]),
    };
    report.record(Check::Datastore, verdict);
    report
        .record_skipped(&[Check::PoolSpace, Check::PoolOverlap, Check::CalicoPolicies], "the datastore cannot be read");
}

async fn examine_policies(datastore: &Datastore) -> Verdict {
    let faults = policies::unenforced(&datastore.store).await.map_err(|error| error.to_string())?;
    match &datastore.cluster {
        _ if faults.is_empty() => Ok(faults),
        Some(cluster) if policies::felix_runs(cluster).await.map_err(|error| error.to_string())? => Ok(Vec::new()),
        Some(_) => Ok(faults),
        None => Err("there are some, and only a node knows if Felix runs; run `tortiectl doctor --here` there".into()),
    }
}

async fn examine_rights(cluster: &Cluster, kind: DatastoreType, options: &Options) -> Result<Vec<Fault>> {
    let no_install = || Error::Access("the cluster has no DaemonSet of Tortie's to take the accounts from".to_owned());
    let install = Install::find(cluster).await?.ok_or_else(no_install)?;
    let (api, namespace) = (&cluster.api, install.namespace.as_str());
    let path = ApiPath::new(["apis", "apps", "v1", "namespaces", namespace, "daemonsets", Install::DAEMON_SET]);
    let daemon_set: Value = api.get(&path).await?.ok_or_else(no_install)?;
    let pod = &daemon_set["spec"]["template"]["spec"];
    let has = |name: &str| pod["containers"].as_array().is_some_and(|all| all.iter().any(|it| it["name"] == name));
    let daemon = Subject::Account { namespace, name: pod["serviceAccountName"].as_str().unwrap_or("default") };
    let plugin = install.setting("CALICO_CNI_SERVICE_ACCOUNT").unwrap_or("tortie-plugin");
    let (is_datastore, mut faults) = (kind == DatastoreType::Kubernetes, Vec::new());
    if has("agent") {
        faults.extend(rights::AGENT.faults(api, daemon, is_datastore).await?);
        let lease = |verb| Right::named(verb, "leases", "coordination.k8s.io", namespace, "tortie-chores");
        faults.extend(
            rights::lacking(api, daemon, ["get", "patch"].map(lease).into(), "the agent", "Role tortie-agent").await?,
        );
    }
    if has("sidecar") {
        let renew = vec![Right::named("create", "serviceaccounts/token", "", namespace, plugin)];
        faults.extend(rights::lacking(api, daemon, renew, "the sidecar", "Role tortie").await?);
    }
    // A node asks with the very token that its plugin has.
    if options.skip_nodes {
        faults.extend(rights::PLUGIN.faults(api, Subject::Account { namespace, name: plugin }, is_datastore).await?);
    }
    Ok(faults)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    metadata: Metadata,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

impl Node {
    /// A node that is merely not ready runs errands, which need no pod network.
    fn has_kubelet(&self) -> bool {
        self.status.conditions.iter().any(|condition| condition.r#type == "Ready" && condition.status != "Unknown")
    }

    fn is_selected_by(&self, selector: &Value) -> bool {
        let has = |(label, value): (&String, &Value)| self.metadata.labels.get(label).is_some_and(|it| value == it);
        selector.as_object().into_iter().flatten().all(has)
    }
}

async fn visit_nodes(report: &mut Report, cluster: &Cluster, options: &Options) -> Result<()> {
    let errands = Errands::new(cluster, &options.errands).await?;
    let pod = errands.daemon_set.as_ref().map_or(&Value::Null, |set| &set["spec"]["template"]["spec"]);
    let is_wanted = |node: &Node| match &options.nodes[..] {
        [] => node.is_selected_by(&pod["nodeSelector"]),
        named => named.contains(&node.metadata.name),
    };
    let nodes = cluster.list(ApiPath::new(["api", "v1", "nodes"]), is_wanted).await?;
    if let Some(name) = options.nodes.iter().find(|name| nodes.iter().all(|node| node.metadata.name != **name)) {
        return Err(Error::Input(format!("the cluster has no node {name:?}; `kubectl get nodes` lists them")));
    }
    if nodes.is_empty() {
        return Err(Error::Access("Tortie's DaemonSet selects no node; check its nodeSelector".to_owned()));
    }
    let progress = Progress::start("Examining nodes", Some(nodes.len()));
    let visit = async |node: &Node| {
        let name = node.metadata.name.clone();
        if !node.has_kubelet() {
            return (name, Err("its kubelet is not reporting; run `tortiectl doctor --here` on it".to_owned()));
        }
        let outcome = errands.run(&name, &errand(&name, pod, options)).await.and_then(|outcome| outcome.json());
        (name, outcome.map_err(|error| error.to_string()))
    };
    let mut visits = pin!(stream::iter(&nodes).map(visit).buffered(NODES_AT_ONCE));
    while let Some((name, outcome)) = visits.next().await {
        report.add_node(&name, outcome);
        progress.advance(1);
    }
    Ok(())
}

fn errand(node: &str, pod: &Value, options: &Options) -> Errand {
    let mut errand = Errand::new(["tortiectl", "doctor", "--here", "--skip-cluster", "--output=json"]);
    errand.command.extend([format!("--root={NODE_ROOT}"), format!("--kubelet-name={node}")]);
    let volumes = pod["volumes"].as_array().into_iter().flatten();
    let folders = volumes.filter(|volume| volume["name"] == "cni-bin" || volume["name"] == "cni-conf");
    errand
        .command
        .extend(folders.filter_map(|it| Some(format!("--installed-in={}", it["hostPath"]["path"].as_str()?))));
    errand.command.extend(options.machine.folder_flags());
    Errand { node_files: NodeFiles::Read, capabilities: &["NET_RAW"], ..errand }
}
