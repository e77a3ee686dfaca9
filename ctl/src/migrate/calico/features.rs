//! Which of the features in use Tortie lacks, and what else the operator should know. Pure.

use std::collections::BTreeMap;

use serde_json::Value;
use tortie_datastore::Key;
use tortie_datastore::model::{Labels, Node};
use tortie_ipam::{Encapsulation, Pool};

use crate::cluster::Install;
use crate::output::some_of;
use crate::target::host_of;

/// The chart's. A pod's addresses, and portmap's rules for it, are found by the network's name.
const NETWORK: &str = Install::NETWORK;
const OFF: &[&str] = &["false", "0", "no", "n", "f", "none", "disabled"];
/// Felix's settings that we lack: the name, the values that mean that it is not in use, and the feature.
const LACKED: [(&str, &[&str], &str); 13] = [
    ("wireguardEnabled", OFF, "WireGuard"),
    ("wireguardEnabledV6", OFF, "WireGuard"),
    ("bpfEnabled", OFF, "eBPF"),
    ("natOutgoingAddress", OFF, "Custom NAT"),
    ("natPortRange", OFF, "Custom NAT"),
    ("natOutgoingExclusions", &["ippoolsonly"], "Custom NAT"),
    ("iptablesNATOutgoingInterfaceFilter", OFF, "Custom NAT"),
    ("floatingIPs", OFF, "Floating addresses"),
    ("workloadSourceSpoofing", OFF, "Source spoofing"),
    ("istioAmbientMode", OFF, "Istio's ambient mode"),
    ("routeSource", &["calicoipam"], "Custom routing"),
    ("deviceRouteProtocol", &["3"], "Custom routing"),
    ("interfacePrefix", &["cali"], "Custom link names"),
];
/// The agent reads these from FelixConfiguration too, but not from calico-node's variables. With their defaults.
const SHARED: [(&str, &str); 5] = [
    ("FELIX_VXLANVNI", "4096"),
    ("FELIX_VXLANPORT", "4789"),
    ("FELIX_VXLANMTU", "0"),
    ("FELIX_VXLANMTUV6", "0"),
    ("FELIX_IPINIPMTU", "0"),
];
const ADVERTISED: [&str; 3] = ["serviceClusterIPs", "serviceExternalIPs", "serviceLoadBalancerIPs"];

#[derive(Default)]
pub struct Facts {
    /// The variables of calico-node, of Calico's installer and of our agent.
    pub calico: Labels,
    pub installer: Labels,
    pub tortie: Labels,
    /// Of Tortie's datastore.
    pub is_on_etcd: bool,
    /// The spec of each FelixConfiguration, and of each BGPConfiguration.
    pub felix: BTreeMap<Key, Value>,
    pub bgp: BTreeMap<Key, Value>,
    pub peers: Vec<String>,
    pub pools: Vec<Pool>,
    /// Those of the kinds that Felix enforces and we do not.
    pub policies: Vec<String>,
    pub has_network_policies: bool,
    pub shaped_pods: Vec<String>,
    /// As the datastore has them, and as Kubernetes names them.
    pub nodes: Vec<Node>,
    pub node_names: Vec<String>,
    pub runs_cri_o: bool,
    pub proxy_config: String,
    /// The namespace of an operator that runs and owns calico-node.
    pub operator: Option<String>,
}

/// In any case, and unless it is blank.
fn variable(variables: &Labels, name: &str) -> Option<String> {
    let (_, value) = variables.iter().find(|(found, _)| found.eq_ignore_ascii_case(name))?;
    Some(value.trim().to_ascii_lowercase()).filter(|value| !value.is_empty())
}

fn about(names: impl IntoIterator<Item = String>, sentence: impl Fn(String) -> String) -> Option<String> {
    Some(some_of(names)).filter(|names| !names.is_empty()).map(sentence)
}

impl Facts {
    pub fn blockers(&self) -> Vec<String> {
        let policies = about(self.policies.clone(), |names| {
            format!("Calico's policy kinds: nothing would enforce {names}; rewrite as NetworkPolicy, then delete")
        });
        let shaped = about(self.shaped_pods.clone(), |names| {
            format!("QoS controls: nothing would limit {names}; remove the qos.projectcalico.org annotations")
        });
        let parts = [self.bgp_routing(), Vec::from_iter(policies), self.lacked_settings(), Vec::from_iter(shaped)];
        parts.into_iter().chain([self.calicos_setup(), self.tortie_setup()]).flatten().collect()
    }

    /// Each place that gives one of Felix's settings, and its value there in lower case.
    fn felix_setting(&self, name: &str) -> Vec<(String, String)> {
        let stored = self.felix.iter().filter_map(|(key, spec)| {
            let value = spec.get(name).filter(|value| !value.is_null() && *value != "")?;
            Some((key.to_string(), value.as_str().map_or_else(|| value.to_string(), str::to_ascii_lowercase)))
        });
        let given = variable(&self.calico, &format!("FELIX_{name}"));
        given.map(|value| ("calico-node's variables".to_owned(), value)).into_iter().chain(stored).collect()
    }

    fn lacked_settings(&self) -> Vec<String> {
        let in_use = |(name, unused, feature): (&str, &[&str], &str)| {
            let places = self.felix_setting(name).into_iter().filter(|(_, value)| !unused.contains(&value.as_str()));
            about(places.map(|(place, _)| place), |places| {
                format!("{feature}: Tortie has nothing like {name}, which is set in {places}; unset it first")
            })
        };
        LACKED.into_iter().filter_map(in_use).collect()
    }

    fn bgp_routing(&self) -> Vec<String> {
        let speaks_bgp = !matches!(self.backend().as_str(), "vxlan" | "none");
        let switches = self.felix_setting("programClusterRoutes");
        let felix_routes = switches.iter().all(|(_, value)| value == "enabled")
            && switches.iter().any(|(place, _)| !place.contains("\"node."));
        let needs_bgp = |pool: &&Pool| pool.vxlan == Encapsulation::Never && !pool.load_balancer_only && !felix_routes;
        let pools = about(self.pools.iter().filter(needs_bgp).map(|pool| pool.name.clone()), |names| {
            format!("BGP routing: BIRD routes the pools {names}; give them a vxlanMode, and ipipMode Never")
        });
        let peers = about(self.peers.iter().filter(|_| speaks_bgp).cloned(), |names| {
            format!("BGP routing: Tortie would announce nothing to {names}; route to pods another way, then delete")
        });
        let advertises = |spec: &Value| speaks_bgp && ADVERTISED.iter().any(|field| !spec[field][0].is_null());
        let services =
            about(self.bgp.iter().filter(|(_, spec)| advertises(spec)).map(|it| it.0.to_string()), |names| {
                format!("BGP routing: {names} advertises Services; have another speaker do so, then unset it")
            });
        [pools, peers, services].into_iter().flatten().collect()
    }

    fn backend(&self) -> String {
        variable(&self.calico, "CALICO_NETWORKING_BACKEND").unwrap_or_else(|| "bird".to_owned())
    }

    fn calicos_setup(&self) -> Vec<String> {
        let mut found = Vec::new();
        let template = self.installer.get("CNI_NETWORK_CONFIG").map_or("", String::as_str);
        if self.backend() == "none" || template.contains("\"host-local\"") {
            found
                .push("Calico's IPAM or routing is not in use; see `migrate from-host-local` or `from-flannel`".into());
        } else if !template.is_empty() && !template.contains(&format!("\"{NETWORK}\"")) {
            found.push(format!("Calico's network is not named {NETWORK}, so Tortie could not free its addresses"));
        }
        found.extend(self.operator.iter().map(|namespace| {
            format!(
                "the operator would undo each step; kubectl scale -n {namespace} deploy/tigera-operator --replicas=0"
            )
        }));
        // Its default is etcd.
        if self.is_on_etcd == variable(&self.calico, "DATASTORE_TYPE").is_some_and(|kind| kind == "kubernetes") {
            found.push("Tortie and Calico use different kinds of datastore; install Tortie with Calico's".to_owned());
        } else if self.pools.is_empty() {
            found
                .push("Tortie's datastore has no pool, so it is not Calico's; install Tortie with Calico's".to_owned());
        }
        let is_stored = |name: &&String| self.nodes.iter().any(|node| node.metadata.name == **name);
        found.extend(about(self.node_names.iter().filter(|name| !is_stored(name)).cloned(), |names| {
            format!("Calico knows {names} by other names, or not at all; `calicoctl datastore migrate` maps the names")
        }));
        found
    }

    fn tortie_setup(&self) -> Vec<String> {
        let mut found = Vec::new();
        if variable(&self.tortie, "TORTIE_ROUTING").is_none_or(|value| OFF.contains(&value.as_str())) {
            found
                .push("Tortie's agent would not route; install with agent.enabled=true and provider=tortie".to_owned());
        }
        if self.has_network_policies && variable(&self.tortie, "TORTIE_POLICY").is_some_and(|mode| mode != "enforce") {
            found.push("NetworkPolicies would no longer be enforced; install with agent.policy=enforce".to_owned());
        }
        if self.proxy_config.lines().any(|line| line.replace(['"', '\'', ' '], "") == "mode:ipvs") {
            found.push(
                "kube-proxy is in IPVS mode, beside which policy cannot work; use iptables or nftables".to_owned(),
            );
        }
        for (name, default) in SHARED {
            let [theirs, ours] =
                [&self.calico, &self.tortie].map(|it| variable(it, name).unwrap_or(default.to_owned()));
            if theirs != ours {
                found
                    .push(format!("calico-node has {name}={theirs}, and Tortie {ours}; set agent.env.{name} to match"));
            }
        }
        found
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut found = vec!["never `kubectl delete -f` Calico's manifest: its CRDs hold every allocation".to_owned()];
        if self.felix_setting("defaultEndpointToHostAction").first().is_none_or(|(_, action)| action == "drop") {
            found.push("Felix keeps pods from their own node, and Tortie does so only by egress policy".to_owned());
        }
        let moves = self.nodes.iter().filter(|node| publishes_other_address(node));
        let is_told = variable(&self.tortie, "IP_AUTODETECTION_METHOD").is_some();
        found.extend(about(moves.filter(|_| !is_told).map(|node| node.metadata.name.clone()), |names| {
            format!("the tunnels of {names} will move to the InternalIP, with a gap; see agent.addressDetection")
        }));
        let balanced = self.pools.iter().filter(|pool| pool.load_balancer_only).map(|pool| pool.name.clone());
        found.extend(about(balanced, |names| format!("keep calico-kube-controllers, which hands out {names}")));
        if self.runs_cri_o {
            found.push(
                "CRI-O deletes a pod through the plugin that added it, and Calico's token ends within a day; restart \
                 Calico's pods within 12 hours"
                    .to_owned(),
            );
        }
        found
    }
}

fn publishes_other_address(node: &Node) -> bool {
    let address = |text: &str| host_of(text).filter(std::net::IpAddr::is_ipv4);
    let published = node.spec.bgp.as_ref().and_then(|bgp| address(bgp.ipv4_address.as_ref()?));
    let mut internal = node.spec.addresses.iter().filter(|it| it.kind == "InternalIP");
    published.zip(internal.find_map(|it| address(&it.address))).is_some_and(|(published, own)| published != own)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_setting_counts_however_it_is_spelt_and_only_when_it_is_on() {
        let blockers = |name: &str, value: &str| {
            Facts { calico: [(name.to_owned(), value.to_owned())].into(), ..Facts::default() }.lacked_settings().len()
        };
        assert_eq!(["true", " True", "1", "y"].map(|value| blockers("Felix_BPFEnabled", value)), [1; 4]);
        assert_eq!(["false", "FALSE ", "0", "", "none"].map(|value| blockers("FELIX_BPFENABLED", value)), [0; 5]);
    }

    #[test]
    fn a_published_address_is_compared_without_its_prefix() {
        let moves = |published: &str| {
            let spec = json!({"bgp": {"ipv4Address": published}, "addresses": [{"type": "InternalIP", "address": "192.0.2.7"}]});
            publishes_other_address(&Node::new("a", serde_json::from_value(spec).unwrap()))
        };
        assert_eq!(["192.0.2.7/24", "192.0.2.8/24"].map(moves), [false, true]);
    }

    #[test]
    fn one_nodes_own_configuration_is_enough_to_stop() {
        let config = |name: &str, is_on| (Key::FelixConfiguration(name.into()), json!({"wireguardEnabled": is_on}));
        let facts = Facts { felix: [config("default", false), config("node.a", true)].into(), ..Facts::default() };
        let found = facts.lacked_settings();
        assert!(matches!(&found[..], [only] if only.contains("node.a") && !only.contains("default")), "{found:?}");
    }
}
