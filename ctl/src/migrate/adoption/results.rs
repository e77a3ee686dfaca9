//! The runtime's cache of CNI results, which alone ties a container to its pod and its veth.

use std::fs;
use std::net::IpAddr;

use serde_json::Value;
use tortie_attachments::Attachment;
use tortie_ipam::PodName;

use super::NETWORK;
use super::on_node::Root;

/// libcni's own place, which containerd and CRI-O keep, and cri-dockerd's.
const FOLDERS: [&str; 2] = ["/var/lib/cni/results", "/var/lib/cni/cache/results"];

#[derive(Debug, PartialEq)]
pub struct Cached {
    /// On the network that it is adopted into.
    pub attachment: Attachment,
    /// The one that it was added to.
    pub network: String,
    pub pod: Option<PodName>,
    pub pod_uid: Option<String>,
    pub addresses: Vec<IpAddr>,
    /// Its veth's end, and any bridge.
    pub host_links: Vec<String>,
    pub has_host_ports: bool,
}

/// A file that is being written, or is of no known format, is left out.
pub fn read(root: Root) -> Vec<Cached> {
    let files = FOLDERS.iter().filter_map(|folder| fs::read_dir(root.join(folder)).ok()).flatten().flatten();
    files.filter_map(|file| parse(&serde_json::from_slice(&fs::read(file.path()).ok()?).ok()?)).collect()
}

fn parse(cached: &Value) -> Option<Cached> {
    let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    let argument = |name: &str| text(&cached["cniArgs"].as_array()?.iter().find(|pair| pair[0] == name)?[1]);
    let (container_id, interface) = (text(&cached["containerId"])?, text(&cached["ifName"])?);
    let address = |ip: &Value| ip["address"].as_str()?.split('/').next()?.parse().ok();
    let on_host = cached["result"]["interfaces"].as_array()?.iter().filter(|link| text(&link["sandbox"]).is_none());
    let pod = argument("K8S_POD_NAMESPACE").zip(argument("K8S_POD_NAME"));
    Some(Cached {
        attachment: Attachment { network: NETWORK.to_owned(), container_id, interface },
        network: text(&cached["networkName"])?,
        pod: pod.map(|(namespace, name)| PodName { namespace, name }),
        pod_uid: argument("K8S_POD_UID"),
        addresses: cached["result"]["ips"].as_array()?.iter().filter_map(address).collect(),
        host_links: on_host.filter_map(|link| text(&link["name"])).collect(),
        has_host_ports: !cached["capabilityArgs"]["portMappings"][0].is_null(),
    })
    .filter(|found| found.attachment.is_well_formed() && !found.host_links.is_empty())
}
