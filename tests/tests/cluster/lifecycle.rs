//! From empty nodes to running pods and back, with the plain manifests, on each datastore.

use std::fs;
use std::io::{Read, Write};
use std::net::{IpAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use ipnetwork::IpNetwork;
use serde_json::{Value, json};
use tortie_tests::cluster::{Cluster, Runtime, pack_image, tortie_image};
use tortie_tests::{Etcd, EtcdOptions, Identity, Objects, run, scratch, wait_until, workspace};

use crate::{POOL, cni_folders};

const NODES: [&str; 2] = ["node-a", "node-b.internal"];
const PODS: [&str; 3] = ["server", "client", "far"];
const NEXT_RELEASE: &str = "localhost/tortie:next";

#[test]
fn one_apply_networks_the_cluster_on_the_kubernetes_datastore() {
    let Some(cluster) = cluster() else { return };
    let kubeadm = format!("apiVersion: kubeadm.k8s.io/v1beta4\nnetworking:\n  podSubnet: {POOL}\n");
    cluster.put_system_config_map("kubeadm-config", json!({"ClusterConfiguration": kubeadm}));
    live_and_leave(&cluster, &manifest("tortie.yaml"), &Objects::Kubernetes(&cluster.api), || {});
    assert!(!cluster.api.list("/apis/crd.projectcalico.org/v1/ippools").is_empty(), "uninstall keeps the data");
}

#[test]
fn one_apply_networks_the_cluster_on_etcd() {
    let Some(cluster) = cluster() else { return };
    let etcd = Etcd::start_with(cluster.hub(), EtcdOptions { tls: true, ..EtcdOptions::default() });
    put_etcd_secret(&cluster, &etcd, &etcd.tls().client);
    cluster.put_system_config_map("kube-proxy", json!({"config.conf": format!("clusterCIDR: {POOL}")}));
    let manifest = manifest("tortie-etcd.yaml").replace("https://etcd.invalid:2379", &etcd.endpoints().join(","));
    live_and_leave(&cluster, &manifest, &Objects::Etcd(&etcd), || {
        let rotated = etcd.tls().authority.client("rotated");
        put_etcd_secret(&cluster, &etcd, &rotated);
        let key = fs::read(&rotated.key_file).unwrap();
        wait_until("the new key to reach every node", || {
            cluster.nodes.iter().all(|node| fs::read(node.path("/etc/cni/net.d/tortie-tls/etcd-key")).unwrap() == key)
        });
    });
}

fn live_and_leave(cluster: &Cluster, manifest: &str, objects: &Objects, once_running: impl FnOnce()) {
    let empty: Vec<_> = cluster.nodes.iter().map(cni_folders).collect();
    cluster.create_pod("server", NODES[0], json!({"ports": [{"containerPort": 80, "hostPort": 8080}]}));
    cluster.create_pod("client", NODES[0], json!({}));
    cluster.create_pod("far", NODES[1], json!({}));
    assert_eq!(cluster.ready_nodes(), 0);

    cluster.apply(manifest);
    wait_until("the nodes to be Ready", || cluster.ready_nodes() == NODES.len());
    let mut addresses = PODS.map(|pod| cluster.wait_for_pod(pod)[0]);
    cluster.wait_for_rollout("tortie");
    assert_server_is_reached(cluster, addresses[0]);
    addresses.sort();
    assert!(addresses.iter().all(|address| POOL.parse::<IpNetwork>().unwrap().contains(*address)));
    assert_eq!(objects.booked(), addresses);

    once_running();
    update_during_churn(cluster);
    assert_eq!(cluster.sandbox_failures(), [""; 0]);
    cluster.delete_pods(&PODS);
    objects.assert_nothing_booked();

    cluster.apply(&self::manifest("tortie-uninstall.yaml"));
    cluster.wait_for_rollout("tortie");
    tortie_tests::run_with_input(cluster.api.kubectl().args(["delete", "--filename=-"]), manifest);
    assert_eq!(cluster.nodes.iter().map(cni_folders).collect::<Vec<_>>(), empty);
}

fn assert_server_is_reached(cluster: &Cluster, address: IpAddr) {
    let service = json!({"metadata": {"name": "web"}, "spec": {"selector": {"name": "server"}, "ports": [{"port": 81, "targetPort": 80}]}});
    let service = cluster.api.apply("/api/v1/namespaces/default/services", &service);
    let cluster_ip: IpAddr = service["spec"]["clusterIP"].as_str().unwrap().parse().unwrap();
    let host_port = (IpAddr::from(cluster.nodes[0].address()), 8080);
    for target in [(address, 80), (cluster_ip, 81), host_port] {
        assert_eq!(cluster.fetch("client", target), "server");
    }
    let mut outsider = cluster.hub().enter(|| TcpStream::connect(host_port).unwrap());
    outsider.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    let mut page = String::new();
    outsider.read_to_string(&mut page).unwrap();
    assert!(page.ends_with("server\n"), "{page}");
}

/// Pods come and go on every node from before the update until the API server has forgotten the old pods' tokens.
fn update_during_churn(cluster: &Cluster) {
    let plugins = || cluster.nodes.iter().map(|node| fs::read(node.path("/opt/cni/bin/tortie")).unwrap());
    let (old_plugin, updated) = (plugins().next().unwrap(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        for (index, node) in NODES.iter().cycle().take(4).enumerate() {
            let updated = &updated;
            scope.spawn(move || {
                for round in (0..).take_while(|round| *round == 0 || !updated.load(Ordering::Relaxed)) {
                    let name = format!("churn-{index}-{round}");
                    cluster.create_pod(&name, node, json!({}));
                    cluster.wait_for_pod(&name);
                    cluster.delete_pods(&[name]);
                }
            });
        }
        let update = scope.spawn(|| {
            cluster.kubectl([
                "--namespace=kube-system",
                "set",
                "image",
                "daemonset/tortie",
                &format!("*={NEXT_RELEASE}"),
            ]);
            cluster.wait_for_rollout("tortie");
            // How long the API server goes on trusting a token that it has once accepted.
            std::thread::sleep(std::time::Duration::from_secs(10));
        });
        let outcome = update.join();
        updated.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
    assert!(plugins().all(|plugin| plugin != old_plugin));
    let restarts = cluster
        .api
        .list("/api/v1/pods")
        .into_iter()
        .map(|pod| pod["status"]["containerStatuses"][0]["restartCount"].clone());
    assert_eq!(restarts.collect::<Vec<_>>(), vec![Value::from(0); PODS.len() + NODES.len()]);
}

fn cluster() -> Option<Cluster> {
    let mut cluster = Cluster::start()?;
    cluster.add_nodes(&NODES, &Runtime::default(), &[tortie_image(), next_release()]);
    Some(cluster)
}

/// The image again, with a plugin that differs by one byte.
fn next_release() -> PathBuf {
    let root = scratch("next-release");
    run(Command::new("cp").arg("-a").arg(workspace().join("dist/image-root/.")).arg(root.path()));
    fs::File::options().append(true).open(root.path().join("opt/cni/bin/tortie")).unwrap().write_all(b"2").unwrap();
    pack_image(NEXT_RELEASE, root.path(), json!({"Entrypoint": ["/opt/cni/bin/install-cni"]}))
}

fn manifest(name: &str) -> String {
    fs::read_to_string(workspace().join("deploy").join(name)).unwrap()
}

fn put_etcd_secret(cluster: &Cluster, etcd: &Etcd, client: &Identity) {
    let read = |path: &PathBuf| fs::read_to_string(path).unwrap();
    let files = json!({"ca.crt": read(&etcd.tls().authority.ca_file()), "tls.crt": read(&client.cert_file), "tls.key": read(&client.key_file)});
    let secret = json!({"metadata": {"name": "tortie-etcd-tls"}, "stringData": files});
    cluster.api.apply("/api/v1/namespaces/kube-system/secrets", &secret);
}
