//! `endpoint list`: the pods' interfaces, as the rest of the cluster is told of them.

use std::fmt::{self, Display};
use std::net::IpAddr;

use serde::Serialize;
use tortie_attachments::{Attachment, host_link_name};
use tortie_bookkeeping::DEFAULT_LINK_PREFIX;
use tortie_connect::DatastoreType;
use tortie_datastore::model::{Endpoint, Labels};
use tortie_datastore::{Detail, Key, Scope, Store};

use crate::cluster::{self, PodFacts};
use crate::error::{Answer, Error, Result};
use crate::ipam::booking::pod_name;
use crate::output::{Format, Progress, Table, notice};
use crate::target::host_of;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the endpoints of every namespace, or with -n of one
    List {
        /// Only this node's
        #[arg(long, value_name = "NAME")]
        node: Option<String>,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    namespace: String,
    /// Empty for a container outside Kubernetes.
    pod: String,
    container_id: String,
    node: String,
    interface: String,
    addresses: Vec<IpAddr>,
    host_link: String,
}

#[derive(Serialize)]
struct Listing {
    endpoints: Vec<Row>,
}

pub async fn run(Command::List { node }: &Command, cluster: &cluster::Options, format: Format) -> Result<Answer> {
    if cluster.namespace.as_ref().is_some_and(|name| name.is_empty() || name.contains(['/', '%', '.'])) {
        return Err(Error::Input("-n takes the name of a namespace; leave it out to list all".to_owned()));
    }
    let datastore = cluster.store().await?;
    let mut endpoints = Vec::new();
    let mut keep = |row: Row| {
        let is_in_namespace = cluster.namespace.as_ref().is_none_or(|name| *name == row.namespace);
        endpoints.extend((is_in_namespace && node.as_ref().is_none_or(|name| *name == row.node)).then_some(row));
    };
    match datastore.cluster.as_ref().filter(|_| datastore.kind == DatastoreType::Kubernetes) {
        Some(api) => {
            let visit =
                |name: String, pod, annotations| Row::of_pod(&name, pod, &annotations).into_iter().for_each(&mut keep);
            api.each_annotated_pod(cluster.namespace.as_deref(), visit).await?;
        }
        None => each_stored(&datastore.store, keep).await?,
    }
    endpoints.sort_by(|a, b| a.order().cmp(&b.order()));
    format.print(&Listing { endpoints })?;
    Ok(Answer::Yes)
}

async fn each_stored(store: &Store, mut visit: impl FnMut(Row)) -> Result<()> {
    let progress = Progress::start("Reading endpoints", None);
    let mut scan = store.scan(Scope::Endpoints, Detail::Values);
    while let Some(page) = scan.next_page().await? {
        for entry in &page {
            match (&entry.key, entry.parse::<Endpoint>()) {
                (Key::Endpoint { namespace, .. }, Ok(stored)) => visit(Row::of_stored(namespace, stored.value)),
                (_, Err(error)) => notice(format_args!("warning: {error}")),
                _ => {}
            }
        }
        progress.advance(page.len());
    }
    Ok(())
}

impl Row {
    fn of_stored(namespace: &str, Endpoint { spec, .. }: Endpoint) -> Self {
        Self {
            namespace: namespace.to_owned(),
            addresses: spec.ip_networks.iter().filter_map(|text| host_of(text)).collect(),
            pod: spec.pod,
            container_id: spec.container_id,
            node: spec.node,
            interface: spec.endpoint,
            host_link: spec.interface_name,
        }
    }

    /// On Kubernetes a pod is its own endpoint. The plugin annotates it before the kubelet reports, and DEL blanks that.
    fn of_pod(name: &str, pod: PodFacts, annotations: &Labels) -> Option<Self> {
        let addresses = match annotations.get("podIPs") {
            Some(list) => list.split(',').filter_map(host_of).collect(),
            None => pod.addresses.clone(),
        };
        let container_id = annotations.get("containerID").cloned().unwrap_or_default();
        let (name, interface) = (pod_name(name), "eth0".to_owned());
        let attachment = Attachment { network: String::new(), container_id, interface };
        (!addresses.is_empty() && !pod.has_finished).then(|| Self {
            host_link: host_link_name(DEFAULT_LINK_PREFIX, &attachment, Some(&name)),
            namespace: name.namespace,
            pod: name.name,
            container_id: attachment.container_id,
            node: pod.node,
            interface: attachment.interface,
            addresses,
        })
    }

    fn order(&self) -> [&str; 4] {
        [&self.namespace, &self.pod, &self.container_id, &self.interface].map(String::as_str)
    }
}

impl Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(&["NAMESPACE", "POD", "CONTAINER", "NODE", "INTERFACE", "ADDRESSES", "HOST-LINK"]);
        for row in &self.endpoints {
            let container: String = row.container_id.chars().take(12).collect();
            let addresses = row.addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
            table.row(&[&row.namespace, &row.pod, &container, &row.node, &row.interface, &addresses, &row.host_link]);
        }
        table.fmt(f)
    }
}
