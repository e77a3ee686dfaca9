//! The last step on a node, after `install-cni uninstall` and `tortie-node uninstall`: the plugin's own files go, and
//! then nothing of ours may be found.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use tortie_attachments::ContainerLocks;
use tortie_nftables::Family;
use tortie_nftables::foreign::{IPTABLES_CHAIN, Ruleset};
use tortie_topology::TunnelKind;
use tortie_wiring::ROUTE_PROTOCOL;

use crate::error::{Answer, Error, Result};
use crate::kernel::{Kernel, failed};
use crate::migrate::adoption::abandon;
use crate::output::counted;

/// By name, since the folder is the operator's choice and may hold more. `store/` is data, and stays.
const STATE: [&str; 9] = [
    "attachments",
    "releases",
    "grants",
    "addresses",
    "freed",
    "recent-blocks",
    "inheritance",
    "ipam.lock",
    "containers.lock",
];
const AGENTS_STATE: [&str; 3] = ["agent.sock", "calls.sock", "agent.lock"];
/// Each is the last to go of the files that it stands for.
const TELLTALES: [&str; 3] =
    ["opt/cni/bin/.tortie-installed", "etc/cni/net.d/.tortie-installed", "etc/NetworkManager/conf.d/tortie.conf"];

pub async fn finish(root: &Path, state_dir: &Path, state_in_parent: Option<&Path>) -> Result<Answer> {
    let left = traces(root).await?;
    if !left.is_empty() {
        return Err(Error::Refused(format!("the node still has {}; stop what puts them back", left.join(", "))));
    }
    // A call that began before the plugin went would write its files again.
    let locks = ContainerLocks::open(state_dir).map_err(failed("lock the node's state"))?;
    while !locks.try_lock_all().map_err(failed("lock the node's state"))? {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    abandon(root, state_dir).await?;
    STATE.iter().chain(&AGENTS_STATE).try_for_each(|name| remove(&state_dir.join(name)))?;
    let logs = root.join("var/log/tortie");
    for entry in fs::read_dir(&logs).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with("cni.log") {
            remove(&entry.path())?;
        }
    }
    for folder in [&logs, state_in_parent.unwrap_or(state_dir)] {
        // It fails if someone else keeps a file there, or has mounted it.
        let _ = fs::remove_dir(folder);
    }
    Ok(Answer::Yes)
}

fn remove(path: &Path) -> Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(failed(format!("remove {path:?}"))(error)),
        _ => Ok(()),
    }
}

async fn traces(root: &Path) -> Result<Vec<String>> {
    let files = TELLTALES.iter().filter(|path| root.join(path).exists());
    let mut found: Vec<_> = files.map(|path| format!("the file /{path}")).collect();
    let kernel = Kernel::open()?;
    for name in TunnelKind::ALL.map(TunnelKind::link_name) {
        found.extend(kernel.link_index(name).await?.map(|_| format!("the link {name}")));
    }
    let routes = kernel.routes().await?.iter().filter(|route| route.header.protocol == ROUTE_PROTOCOL).count();
    found.extend((routes > 0).then(|| counted(routes, "route")));
    found.extend(rules().map_err(failed("read the node's rules"))?);
    Ok(found)
}

fn rules() -> Result<Vec<String>, tortie_nftables::Error> {
    let ruleset = Ruleset::open()?;
    let is_ours = |name: &str| ["tortie", "tortie-hostports", "tortie-policy"].contains(&name);
    let tables = ruleset.tables()?.into_iter().filter(|table| is_ours(&table.name));
    let mut found: Vec<_> = tables.map(|table| format!("the table {table}")).collect();
    for family in Family::BOTH {
        let forward = ruleset.iptables_forward(family)?.unwrap_or_default();
        if forward.rules_of(IPTABLES_CHAIN).iter().any(|rule| rule.comment.starts_with("tortie:")) {
            found.push("rules in iptables' FORWARD chain".to_owned());
        }
    }
    Ok(found)
}
