//! The chart under Helm itself, on a node that is laid out otherwise.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::json;
use tortie_tests::cluster::{Cluster, Runtime, tortie_image};
use tortie_tests::{Objects, reference_plugins, run, scratch, snapshot, wait_until, workspace};

use crate::POOL;

const RUNTIMES_OWN: &str = "/opt/cni/bin";
const SECOND: &str = "/var/lib/extra/bin";
const CONF: &str = "/var/lib/extra/net.d";

/// The kubelet and containerd run in a container, as every test node's do.
#[test]
fn a_runtime_keeps_its_own_plugins_and_takes_ours_from_a_second_folder() {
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
    let own_plugins = snapshot(&node.path(RUNTIMES_OWN));

    let values = json!({
        "cni": {"binDir": SECOND, "confDir": CONF, "searchDirs": [RUNTIMES_OWN], "mtu": 1400},
        "apiServer": {"host": cluster.hub().address(), "port": cluster.api.address().port()},
        "pool": {"ipv4": POOL, "ipv6": "fd00:244::/56"},
        "sidecar": {"enabled": false},
    });
    let (folder, chart) = (scratch("values"), workspace().join("deploy/chart"));
    fs::write(folder.path().join("values"), values.to_string()).unwrap();
    let (values, chart) = (format!("--values={}/values", folder.path().display()), chart.to_str().unwrap());
    cluster.helm(&["install", "tortie", chart, &values]);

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

    cluster.delete_pods(&["server", "client"]);
    cluster.helm(&["upgrade", "tortie", chart, "--reuse-values", "--set=uninstall=true"]);
    cluster.wait_for_rollout("tortie");
    cluster.helm(&["uninstall", "tortie"]);
    Objects::Kubernetes(&cluster.api).assert_nothing_booked();
    assert!(snapshot(&node.path(SECOND)).is_empty() && snapshot(&node.path(CONF)).is_empty());
    assert_eq!(snapshot(&node.path(RUNTIMES_OWN)), own_plugins);
    wait_until("the token to go", || cluster.api.list("/api/v1/namespaces/kube-system/secrets").is_empty());
}
