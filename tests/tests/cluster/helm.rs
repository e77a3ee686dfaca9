//! The chart under Helm itself, on a node that is laid out otherwise: first the plugin alone, then with the agent.

use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::{Value, json};
use tortie_tests::cluster::{Cluster, Runtime, addresses_of, tortie_image};
use tortie_tests::{Inspect, Objects, SteadyPing, merged, reference_plugins, run, snapshot, wait_until, workspace};

use crate::agents_traces;

const RUNTIMES_OWN: &str = "/opt/cni/bin";
const SECOND: &str = "/var/lib/extra/bin";
const CONF: &str = "/var/lib/extra/net.d";

/// The kubelet and containerd run in a container, as every test node's do.
#[test]
fn a_runtime_takes_our_plugin_from_a_second_folder_and_an_upgrade_adds_the_agent() {
    let Some(mut cluster) = Cluster::start() else { return };
    let bin_dirs = if Runtime::takes_several_bin_dirs() { vec![RUNTIMES_OWN, SECOND] } else { vec![RUNTIMES_OWN] };
    cluster.add_nodes(&["node-a"], &Runtime { bin_dirs: bin_dirs.clone(), conf_dir: CONF }, &[tortie_image()]);
    let node = &cluster.nodes[0];
    for plugin in ["bridge", "loopback", "portmap"] {
        run(Command::new("cp").arg(reference_plugins().join(plugin)).arg(node.path(RUNTIMES_OWN)));
    }
    if bin_dirs.len() == 1 {
        // An older containerd searches one folder, so its operator links our plugin from there.
        symlink(format!("{SECOND}/tortie"), node.path(RUNTIMES_OWN).join("tortie")).unwrap();
    }
    // With no agent to turn it on, forwarding is the operator's job.
    node.run("cd /proc/sys/net; echo 1 >ipv4/ip_forward; echo 1 >ipv6/conf/all/forwarding");
    let own_plugins = snapshot(&node.path(RUNTIMES_OWN));

    let values = json!({
        "cni": {"binDir": SECOND, "confDir": CONF, "searchDirs": [RUNTIMES_OWN], "mtu": 1400},
        "apiServer": {"host": cluster.hub().address(), "port": cluster.api.address().port()},
        "sidecar": {"enabled": false},
    });
    cluster.install_chart(merged(&values, json!({"agent": {"enabled": false}})));

    cluster.create_pod("server", "node-a", json!({"ports": [{"containerPort": 80, "hostPort": 8080}]}));
    cluster.create_pod("client", "node-a", json!({}));
    let [server, _] = ["server", "client"].map(|pod| cluster.wait_for_pod(pod));
    for target in [(server[0], 80), (server[1], 80), (node.address().into(), 8080)] {
        assert_eq!(cluster.fetch("client", target), "server");
    }
    assert_eq!(cluster.kubectl(["exec", "client", "--", "cat", "/sys/class/net/eth0/mtu"]), "1400\n");
    assert!(!node.path(SECOND).join("portmap").exists() && node.path(SECOND).join("tuning").exists());

    // With no sidecar, the token is the Secret's, which has no expiry.
    let kubeconfig = fs::read_to_string(node.path(CONF).join("tortie-kubeconfig")).unwrap();
    let secret = cluster.api.get("/api/v1/namespaces/kube-system/secrets/tortie-plugin-token");
    let token = data_encoding::BASE64.decode(secret["data"]["token"].as_str().unwrap().as_bytes()).unwrap();
    assert!(kubeconfig.contains(str::from_utf8(&token).unwrap()) && kubeconfig.contains(&cluster.api.url()));

    assert_eq!(agents_traces(node), [""; 0]);
    add_the_agent(&cluster, values, server[0]);

    cluster.delete_pods(&["successor", "client"]);
    let chart = workspace().join("deploy/chart");
    cluster.helm(&["upgrade", "tortie", chart.to_str().unwrap(), "--reuse-values", "--set=uninstall=true"]);
    cluster.wait_for_rollout("tortie");
    cluster.helm(&["uninstall", "tortie"]);
    assert!(Objects::Kubernetes(&cluster.api).allocations().iter().all(|it| it.owner["pod"].is_null()));
    assert_eq!(agents_traces(node), [""; 0]);
    assert!(snapshot(&node.path(SECOND)).is_empty() && snapshot(&node.path(CONF)).is_empty());
    assert_eq!(snapshot(&node.path(RUNTIMES_OWN)), own_plugins);
    wait_until("the token to go", || cluster.api.list("/api/v1/namespaces/kube-system/secrets").is_empty());
}

/// Running pods keep their traffic and their host ports, and gain the way out. portmap's rules go with its last pod.
fn add_the_agent(cluster: &Cluster, values: Value, server: IpAddr) {
    let (node, client) = (&cluster.nodes[0], cluster.sandbox("default", "client"));
    let ping = SteadyPing::start(node, &client, server);
    cluster.install_chart(values);
    cluster.wait_for_rollout("tortie");
    ping.assert_nothing_lost();
    assert!(addresses_of(cluster.outside()).iter().all(|outside| client.pings(*outside)));
    assert_eq!(cluster.fetch("client", (node.address(), 8080)), "server");

    let portmap_has_rules = || node.run("iptables-save -t nat").contains("--dport 8080");
    assert!(portmap_has_rules());
    cluster.delete_pods(&["server"]);
    assert!(!portmap_has_rules());
    cluster.create_pod("successor", "node-a", json!({"ports": [{"containerPort": 80, "hostPort": 8080}]}));
    cluster.wait_for_pod("successor");
    assert_eq!(cluster.fetch("client", (node.address(), 8080)), "successor");
}
