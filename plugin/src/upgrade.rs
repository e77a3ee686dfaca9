//! `-upgrade`: booking the addresses that host-local gave this node's pods, before the node changes to our IPAM.
//!
//! host-local's files stay. Until the new config is in place it may still be called, and must not start afresh.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, slice};

use tortie_bookkeeping::objects::PodList;
use tortie_bookkeeping::{ANNOTATION_PREFIX, boot_id};
use tortie_datastore::kubernetes::{Api, ApiPath, KubernetesBackend};
use tortie_datastore::{KubernetesSettings, Store};
use tortie_ipam::{Allocation, Demand, Error as IpamError, Family, Holder, Host, Lease, Origin, PodName, Survey};
use tortie_wiring::Netlink;

use crate::cni::{Attachment, process_variables};
use crate::config::read_text_file;
use crate::error::{Error, Result};
use crate::verbs::new_holder;

const NETWORK: &str = "k8s-pod-network";
const HOST_LOCAL_DIR: &str = "/var/lib/cni/networks";
const SERVICE_ACCOUNT_DIR: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const TIMEOUT: Duration = Duration::from_secs(30);

/// The pods are running already, and their DEL finds the addresses by handle.
struct Adopting;

impl Host for Adopting {
    async fn is_live(&self, _: IpAddr) -> io::Result<bool> {
        Ok(false)
    }

    fn intend(&self, _: &[Lease]) -> io::Result<()> {
        Ok(())
    }

    async fn reclaiming(&self, _: &Allocation) {}
}

pub async fn adopt_host_local() -> Result<String> {
    let (netlink, mut live) = (Netlink::open()?, Vec::new());
    for (address, attachment) in reservations(&Path::new(HOST_LOCAL_DIR).join(NETWORK))? {
        // Neither the file nor the pod's status shows that the sandbox still runs. The route does.
        live.extend(netlink.link_holding(address).await?.map(|_| (address, attachment)));
    }
    if live.is_empty() {
        return Ok("no pod on this node has an address from host-local".to_owned());
    }
    let node = process_variables("KUBERNETES_NODE_NAME")
        .ok_or_else(|| Error::Environment("KUBERNETES_NODE_NAME is not set; set it to this node's name".to_owned()))?;
    let api = Api::new(&in_cluster(), TIMEOUT)?;
    let on_node = ApiPath::new(["api", "v1", "pods"]).with_query("fieldSelector", &format!("spec.nodeName={node}"));
    let pods = api.get::<PodList>(&on_node).await?.unwrap_or_default();
    let store = Store::new(KubernetesBackend::new(api, None));

    let mut adopted = 0;
    for (address, attachment) in live {
        let holder = new_holder(&attachment, pod_with(&pods, address, &attachment), node.clone(), &boot_id()?);
        adopted += usize::from(adopt(&store, &holder, address).await?);
    }
    Ok(format!("booked {adopted} addresses that host-local gave out"))
}

/// A pod's status lags behind its sandbox, so the annotation is looked at first.
fn pod_with(pods: &PodList, address: IpAddr, attachment: &Attachment) -> Option<PodName> {
    let running = || pods.items.iter().filter(|pod| !matches!(pod.status.phase.as_str(), "Succeeded" | "Failed"));
    let key = format!("{ANNOTATION_PREFIX}containerID");
    let annotated = running().find(|pod| pod.metadata.annotations.get(&key) == Some(&attachment.container_id));
    let pod = annotated
        .or_else(|| running().find(|pod| pod.status.pod_ips.iter().any(|listed| listed.ip.parse() == Ok(address))))?;
    Some(PodName { namespace: pod.metadata.namespace.clone(), name: pod.metadata.name.clone() })
}

/// Returns whether the address was not yet booked.
async fn adopt(store: &Store, holder: &Holder, address: IpAddr) -> Result<bool> {
    let survey = Survey::read(store, &holder.node).await?;
    let demand =
        Demand { origin: Origin::Pools { family: Family::of(address), named: Vec::new() }, fixed: Some(address) };
    let needs = survey.needs(store, slice::from_ref(&demand), None).await?;
    match tortie_ipam::assign(store, &Adopting, &survey, holder, &needs).await {
        Err(IpamError::Taken { allocation: Some(found), .. }) if found.node() == Some(&holder.node) => Ok(false),
        outcome => Ok(outcome.map(|_| true)?),
    }
}

/// host-local names each file after an address, and writes the container id and the interface in it.
fn reservations(folder: &Path) -> Result<Vec<(IpAddr, Attachment)>> {
    let files = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        files => files.map_err(Error::io("list", folder))?,
    };
    let mut found = Vec::new();
    for file in files.flatten() {
        let Ok(address) = file.file_name().to_string_lossy().parse() else { continue };
        let text = read_text_file(&file.path()).map_err(Error::io("read", &file.path()))?;
        let mut words = text.split_whitespace().map(str::to_owned);
        let Some(container_id) = words.next() else { continue };
        let interface = words.next().unwrap_or_else(|| "eth0".to_owned());
        found.push((address, Attachment { network: NETWORK.to_owned(), container_id, interface }));
    }
    Ok(found)
}

fn in_cluster() -> KubernetesSettings {
    let mut settings = KubernetesSettings::default();
    settings.kubeconfig = process_variables("KUBECONFIG").map(PathBuf::from);
    if let (None, Some(host)) = (&settings.kubeconfig, process_variables("KUBERNETES_SERVICE_HOST")) {
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        let port = process_variables("KUBERNETES_SERVICE_PORT").unwrap_or_else(|| "443".to_owned());
        settings.server = Some(format!("https://{host}:{port}"));
        settings.token_file = Some(Path::new(SERVICE_ACCOUNT_DIR).join("token"));
        settings.ca_file = Some(Path::new(SERVICE_ACCOUNT_DIR).join("ca.crt"));
    }
    settings
}
