//! What another network plugin has left on the node.

use std::collections::BTreeSet;

use tortie_nftables::foreign::Forward;

use super::configs::Configs;
use super::firewall::forward_chains;
use super::{Machine, processes};
use crate::doctor::report::{Fault, Verdict};

struct Plugin {
    name: &'static str,
    daemons: &'static [&'static str],
    /// Its `type` in a network config.
    kind: &'static str,
    links: &'static [&'static str],
    /// How the names of its chains and tables start, in lower case.
    rules: &'static [&'static str],
}

const CALICO: &str = "Calico";
#[rustfmt::skip]
const PLUGINS: [Plugin; 7] = [
    Plugin { name: "flannel", daemons: &["flanneld"], kind: "flannel", rules: &["flannel-"],
        links: &["flannel.1", "flannel-v6.1", "flannel0", "flannel.ipip", "flannel-wg", "flannel-wg-v6"] },
    Plugin { name: CALICO, daemons: processes::FELIX, kind: "calico", rules: &["cali-", "calico"],
        links: &["vxlan.calico", "vxlan-v6.calico", "wireguard.cali", "wg-v6.cali"] },
    Plugin { name: "Cilium", daemons: &["cilium-agent"], kind: "cilium-cni", rules: &["cilium_"],
        links: &["cilium_host", "cilium_vxlan", "cilium_geneve", "cilium_wg0"] },
    Plugin { name: "Weave", daemons: &["weaver"], kind: "weave-net", rules: &["weave-"], links: &["weave", "vxlan-6784"] },
    Plugin { name: "kube-router", daemons: &["kube-router"], kind: "", rules: &["kube-router-"], links: &["kube-bridge"] },
    Plugin { name: "Antrea", daemons: &["antrea-agent"], kind: "antrea", rules: &["antrea-"], links: &["antrea-gw0"] },
    // A config for it is often a runtime's own, and harmless.
    Plugin { name: "the bridge plugin", daemons: &[], kind: "", rules: &[], links: &["cni0"] },
];

pub async fn examine(machine: &Machine<'_>, configs: &Configs) -> Verdict {
    let chains = forward_chains().map_err(|error| error.to_string())?;
    let uses_bridge =
        configs.ours.iter().flat_map(|ours| ours.binaries()).any(|it| ["bridge", "flannel"].contains(&it));
    let mut faults = Vec::new();
    for plugin in &PLUGINS {
        let is_running = processes::runs(machine.processes, plugin.daemons);
        // It routes for us, or enforces policy beside us.
        let is_partner = is_running && (!machine.agent.routes || plugin.name == CALICO);
        if is_partner || (plugin.daemons.is_empty() && uses_bridge) {
            continue;
        }
        let mut found = Vec::new();
        for link in plugin.links {
            if machine.netlink.link_named(link).await.map_err(|error| error.to_string())?.is_some() {
                found.push((format!("the link {link}"), format!("`ip link delete {link}`")));
            }
        }
        let rules: BTreeSet<_> = chains.iter().flat_map(|(forward, _)| plugin.rules_in(forward)).collect();
        found.extend(rules.into_iter().map(|rules| (rules.clone(), format!("delete {rules} and its kin"))));
        let files = configs.later.iter().filter(|(_, network)| network.chain().contains(plugin.kind));
        found.extend(files.map(|(path, _)| (path.display().to_string(), format!("delete {}", path.display()))));
        faults.extend(plugin.fault(found, is_running));
    }
    Ok(faults)
}

impl Plugin {
    fn rules_in(&self, forward: &Forward) -> Vec<String> {
        let is_its = |name: &&str| self.rules.iter().any(|start| name.to_ascii_lowercase().starts_with(start));
        if is_its(&forward.table.as_str()) {
            return vec![format!("the nftables table {}", forward.table)];
        }
        let entered = forward.rules_of(&forward.chain).iter().filter_map(|rule| rule.action.chain());
        entered.filter(is_its).map(|chain| format!("the iptables chain {chain}")).collect()
    }

    /// `found` pairs each thing with what removes it.
    fn fault(&self, found: Vec<(String, String)>, is_running: bool) -> Option<Fault> {
        let (things, steps): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        let (state, first) = if is_running { ("is still running, with", "stop it, and ") } else { ("has left", "") };
        let cause = format!("{} {state} {}", self.name, things.join(", "));
        (!things.is_empty()).then(|| Fault::new(cause, format!("{first}once no pod uses them: {}", steps.join("; "))))
    }
}
