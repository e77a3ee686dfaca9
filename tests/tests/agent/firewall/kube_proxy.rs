//! Beside the real kube-proxy, which needs no kubelet.

use serde_json::json;
use tortie_tests::{Daemon, Datastore, Host, Inspect, Site, User, wait_until};

use super::scene::{POOLS, Scene, ips_of, port};
use super::witness::seen_by;

fn kube_proxy(site: &Site, node: &Host, mode: &str, flags: &[&str]) -> Daemon {
    let mut command = node.command("kube-proxy");
    command.arg("--kubeconfig").arg(site.api().kubeconfig(User::Admin));
    // Left to itself, kube-proxy would resize the whole machine's conntrack table.
    command.args(["--conntrack-max-per-core", "0", "--oom-score-adj", "0", "--proxy-mode", mode]).args(flags);
    node.spawn(command)
}

#[test]
fn a_host_reaches_a_service_across_the_tunnel_at_the_first_attempt_in_both_modes() {
    let scene = Scene::on(Site::in_kubernetes(Datastore::Etcd), 2);
    let (api, hub) = (scene.site.api(), scene.site.hub());
    let ports = json!([port("tcp", 8080, ""), port("udp", 8080, "")]);
    let pods = [0, 1].map(|node| scene.pod_with(node, &format!("web-{node}"), ports.clone(), None));
    pods[0].wait_to_reach(&pods[1]);
    let services = [0, 1].map(|node| {
        let name = format!("web-{node}");
        let ports = json!(["TCP", "UDP"].map(|it| json!({"name": it.to_lowercase(), "protocol": it, "port": 80})));
        let service = api.apply(
            "/api/v1/namespaces/default/services",
            &json!({"metadata": {"name": name}, "spec": {"ports": ports}}),
        );
        api.apply(
            "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices",
            &json!({
                "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
                "addressType": "IPv4", "ports": ports, "endpoints": [{"addresses": [pods[node].ips[0]]}],
            }),
        );
        service["spec"]["clusterIP"].as_str().unwrap().parse().unwrap()
    });
    for node in &scene.nodes {
        let address = json!({"status": {"addresses": [{"type": "InternalIP", "address": node.address()}]}});
        api.must("PATCH", &format!("/api/v1/nodes/{}/status", node.name()), &address);
        node.run(
            "iptables-nft -P FORWARD DROP
             nft 'add table inet watch; add chain inet watch c { type filter hook postrouting priority 200; };
                  add rule inet watch c udp dport 4789 meta mark != 0 drop'",
        );
    }

    // Told the pods' range, kube-proxy marks and masquerades a host's packets. Otherwise it is left to us.
    for flags in [&["--cluster-cidr", POOLS[0]][..], &[]] {
        let modes = [(0, "iptables"), (1, "nftables")];
        let mut proxies = modes.map(|(node, mode)| kube_proxy(&scene.site, &scene.nodes[node], mode, flags));
        for (here, there) in [(0, 1), (1, 0)] {
            let node = &scene.nodes[here];
            let is_healthy = || {
                node.exec("busybox".as_ref()).args(["wget", "-qO-", "http://127.0.0.1:10249/metrics"]).output().unwrap()
            };
            proxies[here].wait_until("to write its rules", || {
                let metrics = String::from_utf8(is_healthy().stdout).unwrap();
                let synced = "kubeproxy_sync_proxy_rules_last_timestamp_seconds{ip_family=\"IPv4\"} 1";
                metrics.contains(synced)
            });
            wait_until("our accept rules", || node.run("iptables-nft -S FORWARD").trim_end().ends_with("-j ACCEPT"));
            let tunnel_address = node.addresses("vxlan.tortie")[0].replace("/32", "");
            assert_eq!(node.enter(|| seen_by(services[there], 80)).to_string(), tunnel_address);
            assert_eq!(pods[here].pod.enter(|| seen_by(services[there], 80)), pods[here].ips[0]);
            assert_eq!(hub.enter(|| seen_by(ips_of(node)[0], 8080)), ips_of(hub)[0]);
            pods[here].pod.enter(|| seen_by(services[here], 80));
        }
        for proxy in &proxies {
            assert!(!proxy.log().to_lowercase().contains("sync failed"), "{}", proxy.log());
        }
    }
    assert!(scene.agents.iter().all(|agent| !agent.log().contains("blocks forwarded")));
}
