//! What the chart's values make of the agent, and of the config that goes with it.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tortie_tests::{Host, Installer};

use crate::chain_of;
use crate::chart::{find, render};

struct Release(Vec<Value>);

impl Release {
    fn of(values: Value) -> Self {
        Self(render(&values).unwrap())
    }

    fn container(&self, name: &str) -> Option<&Value> {
        let pod = &find(&self.0, "DaemonSet", "tortie")["spec"]["template"]["spec"];
        let all = ["initContainers", "containers"].into_iter().flat_map(|list| pod[list].as_array().unwrap());
        all.into_iter().find(|container| container["name"] == name)
    }

    /// Those that do not depend on the pod.
    fn variables(&self, container: &str) -> BTreeMap<&str, &str> {
        let shared = find(&self.0, "ConfigMap", "tortie-settings")["data"].as_object().unwrap();
        let shared = shared.iter().map(|(name, value)| (name.as_str(), value.as_str().unwrap()));
        let own = self.container(container).unwrap()["env"].as_array().unwrap().iter();
        shared.chain(own.filter_map(|it| Some((it["name"].as_str()?, it["value"].as_str()?)))).collect()
    }

    /// The init container, outside a pod, on an IPv4 cluster.
    fn installer(&self) -> Installer {
        let variables = self.variables("install-cni");
        let key = variables["CNI_NETWORK_CONFIG_FILE"].strip_prefix("/etc/tortie/").unwrap();
        assert!(self.variables("sidecar")["CNI_NETWORK_CONFIG_FILE"].ends_with(&format!("/{key}")));
        let mut installer = Installer::new(&Host::new("node"));
        installer.set("CNI_NETWORK_CONFIG", self.templates()[key].as_str().unwrap());
        installer.set("CNI_CONF_NAME", variables["CNI_CONF_NAME"]).set("CALICO_IPV4POOL_CIDR", "10.244.0.0/16");
        installer
    }

    fn templates(&self) -> &Value {
        &find(&self.0, "ConfigMap", "tortie-template")["data"]
    }

    /// The config that it installs, which the plugin has accepted with no warning of its own.
    fn config(&self) -> Value {
        let installer = self.installer();
        let log = installer.install();
        assert!(!log.contains("ignored"), "{log}");
        installer.config(crate::CONFIG)
    }
}

#[test]
fn the_config_demands_of_the_agent_only_what_it_does() {
    for (values, mtu_file, agent) in [
        (json!({}), true, true),
        (json!({"agent": {"policy": "audit"}}), true, false),
        (json!({"agent": {"policy": false}}), true, false),
        (json!({"provider": "policy-only"}), false, true),
    ] {
        let config = Release::of(values).config();
        let entry = &config["plugins"][0];
        assert_eq!([&entry["require_mtu_file"], &entry["require_agent"]], [mtu_file, agent]);
        assert_eq!((chain_of(&config), &entry["capabilities"]), (vec!["tortie"], &json!({"portMappings": true})));
    }
}

#[test]
fn the_agent_is_told_the_plugins_cooldown() {
    for seconds in [0, 120] {
        let release = Release::of(json!({"cni": {"settings": {"ipam": {"cooldown_seconds": seconds}}}}));
        assert_eq!(release.variables("agent")["TORTIE_COOLDOWN_SECONDS"], seconds.to_string());
    }
    assert!(!Release::of(json!({})).variables("agent").contains_key("TORTIE_COOLDOWN_SECONDS"));
}

#[test]
fn without_the_agent_portmap_maps_the_ports_and_the_installer_creates_the_pool() {
    let release = Release::of(json!({"agent": {"enabled": false}}));
    let config = release.config();
    assert_eq!(chain_of(&config), ["tortie", "portmap"]);
    assert!(
        ["capabilities", "require_agent", "require_mtu_file"].iter().all(|key| config["plugins"][0][key].is_null())
    );
    assert!(release.container("agent").is_none() && !json!(release.0).to_string().contains("tortie-agent"));
    assert_eq!(release.variables("install-cni").get("CREATE_POOLS"), None);

    // A sidecar that a rollout has yet to replace follows the same ConfigMap, and must see no change in it.
    let with_agent = Release::of(json!({}));
    assert_eq!(release.templates(), with_agent.templates());
    assert_eq!(with_agent.variables("install-cni")["CREATE_POOLS"], "false");
}

#[test]
fn canal_waits_for_flannels_mtu_and_its_config_sorts_ahead_of_flannels() {
    let release = Release::of(json!({"provider": "canal"}));
    let agent = release.variables("agent");
    assert_eq!([agent["TORTIE_ROUTING"], agent["USE_POD_CIDR"]], ["false", "true"]);

    let mut installer = release.installer();
    installer.write("host/conf/10-flannel.conflist", "{}");
    installer.refuses(&["/run/flannel/subnet.env", "FLANNEL_MTU", "cni.mtu"]);
    installer.write("subnet.env", "FLANNEL_SUBNET=10.244.1.1/24\r\nFLANNEL_MTU=8951\r\nFLANNEL_IPMASQ=true\r\n");
    let log = installer.set("FLANNEL_SUBNET_FILE", installer.path("subnet.env")).install();
    assert!(!log.contains("sorts ahead"), "{log}");
    let entry = &installer.config("10-canal.conflist")["plugins"][0];
    assert_eq!([&entry["mtu"], &entry["ipam"]["ranges"][0][0]["subnet"]], [&json!(8951), &json!("usePodCidr")]);
}

#[test]
fn each_mode_tunnels_each_family_as_it_can() {
    for (mode, expected) in [
        ("vxlan", ["Always", "Never", "Always"]),
        ("vxlan-cross-subnet", ["CrossSubnet", "Never", "CrossSubnet"]),
        ("ipip", ["Never", "Always", "Always"]),
        ("ipip-cross-subnet", ["Never", "CrossSubnet", "CrossSubnet"]),
        ("direct", ["Never", "Never", "Never"]),
    ] {
        let release = Release::of(json!({"pool": {"mode": mode}}));
        let names = ["CALICO_IPV4POOL_VXLAN", "CALICO_IPV4POOL_IPIP", "CALICO_IPV6POOL_VXLAN"];
        assert_eq!(names.map(|name| release.variables("agent")[name]), expected, "{mode}");
    }
}

#[test]
fn the_agent_knows_every_variable_that_the_chart_gives_it() {
    let agent = json!({
        "addressDetection": {"ipv4": "interface=eth.*", "ipv6": "cidr=fd00::/8"},
        "metrics": {"address": "::", "port": 9000},
        "env": {"FELIX_VXLANVNI": 16_000_000},
    });
    let etcd = json!({"endpoints": ["http://etcd:2379"]});
    let release =
        Release::of(json!({"datastore": "etcd", "etcd": etcd, "pool": {"natOutgoing": false}, "agent": agent}));
    let variables = release.variables("agent");
    assert_eq!([variables["TORTIE_LISTEN"], variables["FELIX_VXLANVNI"]], ["[::]:9000", "16000000"]);
    let probe = &release.container("agent").unwrap()["readinessProbe"]["httpGet"];
    assert_eq!(probe, &json!({"host": "::1", "port": 9000, "path": "/readyz"}));

    let help = tortie_tests::run(std::process::Command::new(tortie_tests::binary("tortie-node")).arg("--help"));
    let is_unknown = |name: &&str| !name.contains("CNI_") && !help.contains(&format!("[env: {name}"));
    assert_eq!(variables.into_keys().filter(is_unknown).collect::<Vec<_>>(), [""; 0]);
}
