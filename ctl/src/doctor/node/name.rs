//! Whether the plugin, the agent and Kubernetes agree on what this node is called.

use std::net::IpAddr;

use serde_json::Value;
use tortie::Setup;
use tortie_datastore::kubernetes::ApiPath;
use tortie_datastore::{Key, model};
use tortie_ipam::Family;

use super::Machine;
use super::access::Access;
use super::files::Files;
use crate::doctor::report::{Fault, Verdict};
use crate::output::some_of;

const RENAME: &str = "set nodename in the network config, and the agent's NODENAME, to the name that the kubelet \
                      registers; then restart the node's pods";

pub fn of_host() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().trim().to_lowercase()
}

pub fn of_plugin(files: &Files, setup: &Setup) -> String {
    let in_file = || files.first_text(&setup.name_files).map(|(_, name)| name);
    setup.node.name.clone().or_else(in_file).or_else(|| setup.node.old_style_name.clone()).unwrap_or_else(of_host)
}

pub fn against_agent(Machine { name, agent, .. }: &Machine<'_>) -> Vec<Fault> {
    let cause = |other| {
        format!("the plugin books addresses for {name:?}, but the agent runs as {other:?}, so no route leads to them")
    };
    agent.name.iter().filter(|other| *other != name).map(|other| Fault::new(cause(other), RENAME)).collect()
}

pub async fn against_kubernetes(machine: &Machine<'_>, access: &Access, kubelet_name: Option<&str>) -> Verdict {
    let Some(api) = access.api.clone()? else { return Ok(Vec::new()) };
    let name = in_kubernetes(machine, access).await?;
    let problem = match kubelet_name {
        Some(real) => (real != name).then(|| format!("the kubelet registers it as {real:?}")),
        None => match api.get::<Value>(&ApiPath::node(&name)).await.map_err(|error| error.to_string())? {
            None => Some("Kubernetes has no such Node".to_owned()),
            Some(node) => elsewhere(machine, &node).await?,
        },
    };
    Ok(Vec::from_iter(
        problem.map(|it| Fault::new(format!("the plugin takes this node for {name:?}, but {it}"), RENAME)),
    ))
}

/// In etcd a node may have a name of its own, and refer to the Kubernetes one.
async fn in_kubernetes(machine: &Machine<'_>, access: &Access) -> Result<String, String> {
    let Machine { setup, name, .. } = machine;
    let mut referred = None;
    if matches!(setup.datastore.kind, Some(tortie::StoreKind::Etcd { .. }))
        && let Some(store) = access.store.clone()?
    {
        let stored = store.get::<model::Node>(&Key::Node(name.clone())).await.map_err(|error| error.to_string())?;
        referred = stored.and_then(|node| node.value.kubernetes_name().map(str::to_owned));
    }
    Ok(referred.or_else(|| setup.node.kubernetes_name.clone()).unwrap_or_else(|| name.clone()))
}

/// Says so if the Node has addresses, and none of them is this machine's.
async fn elsewhere(machine: &Machine<'_>, node: &Value) -> Result<Option<String>, String> {
    let internal = node["status"]["addresses"].as_array().into_iter().flatten().filter(|it| it["type"] == "InternalIP");
    let addresses: Vec<IpAddr> = internal.filter_map(|it| it["address"].as_str()?.parse().ok()).collect();
    for address in &addresses {
        let own = machine.netlink.addresses(Family::of(*address)).await.map_err(|error| error.to_string())?;
        if own.iter().any(|(_, own)| own == address) {
            return Ok(None);
        }
    }
    Ok((!addresses.is_empty()).then(|| format!("that Node is another machine, at {}", some_of(addresses))))
}
