//! Our image in a DaemonSet of Calico's shape: its commands, variables, mounts and rights, and no sidecar.

use std::fs;

use serde_json::{Value, json};
use tortie_tests::cluster::{BUSYBOX, Cluster, Runtime, tortie_image};
use tortie_tests::{Objects, wait_until, workspace, write_executable};

use crate::{POOL, cni_folders};

const IMAGE: &str = concat!("localhost/tortie:", env!("CARGO_PKG_VERSION"));
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

#[test]
fn changing_calicos_image_alone_switches_the_plugin_and_pods_start_after_its_pod_is_gone() {
    let Some(mut cluster) = Cluster::start() else { return };
    cluster.add_nodes(&["node-a"], &Runtime::default(), &[tortie_image()]);
    let (node, objects) = (&cluster.nodes[0], Objects::Kubernetes(&cluster.api));
    cluster.api.install_crds();
    objects.put_pool("default-ipv4-ippool", json!({"cidr": POOL}));
    for name in ["calico", "calico-ipam"] {
        write_executable(&node.path("/opt/cni/bin").join(name), "#!/bin/sh\nexit 1\n");
    }
    fs::write(node.path("/etc/cni/net.d/10-calico.conflist"), template().replace("__CNI_MTU__", "0")).unwrap();
    fs::write(node.path("/etc/cni/net.d/calico-kubeconfig"), "Calico's").unwrap();
    let calicos = cni_folders(node);

    grant_calicos_rights(&cluster);
    cluster.api.apply("/apis/apps/v1/namespaces/kube-system/daemonsets", &daemon_set());
    cluster.wait_for_rollout("calico-node");
    cluster.kubectl(["--namespace=kube-system", "delete", "daemonset/calico-node", "--cascade=foreground"]);
    wait_until("its pod to go", || cluster.api.list("/api/v1/pods").is_empty());

    cluster.create_pod("server", "node-a", json!({}));
    cluster.create_pod("client", "node-a", json!({}));
    let [server, _] = ["server", "client"].map(|pod| cluster.wait_for_pod(pod)[0]);
    assert_eq!(cluster.fetch("client", (server, 80)), "server");
    assert_eq!(cluster.pod("server")["metadata"]["annotations"]["cni.projectcalico.org/podIP"], format!("{server}/32"));
    cluster.delete_pods(&["server", "client"]);
    objects.assert_nothing_booked();
    assert_eq!(cluster.sandbox_failures(), [""; 0]);

    cluster.apply(&fs::read_to_string(workspace().join("deploy/tortie-uninstall.yaml")).unwrap());
    cluster.wait_for_rollout("tortie");
    assert_eq!(cni_folders(node), calicos);
}

fn template() -> String {
    let calico = json!({
        "type": "calico", "datastore_type": "kubernetes", "nodename": "__KUBERNETES_NODE_NAME__", "mtu": "__CNI_MTU__",
        "log_level": "info", "log_file_path": "/var/log/calico/cni/cni.log", "ipam": {"type": "calico-ipam"},
        "policy": {"type": "k8s"}, "kubernetes": {"kubeconfig": "__KUBECONFIG_FILEPATH__"},
    });
    let portmap = json!({"type": "portmap", "snat": true, "capabilities": {"portMappings": true}});
    let list = json!({"name": "k8s-pod-network", "cniVersion": "0.3.1", "plugins": [calico, portmap]});
    list.to_string().replace("\"__CNI_MTU__\"", "__CNI_MTU__")
}

fn daemon_set() -> Value {
    let node_name = json!({"name": "KUBERNETES_NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}});
    let variable = |name: &str, value: &str| json!({"name": name, "value": value});
    let mount = |name: &str, path: &str| json!({"name": name, "mountPath": path});
    let volume =
        |name: &str, path: &str| json!({"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}});
    let upgrade = json!({
        "name": "upgrade-ipam", "image": IMAGE, "command": ["/opt/cni/bin/calico-ipam", "-upgrade"], "env": [node_name],
        "volumeMounts": [mount("leases", "/var/lib/cni/networks"), mount("bin", "/host/opt/cni/bin")],
    });
    let install = json!({
        "name": "install-cni", "image": IMAGE, "command": ["/opt/cni/bin/install"],
        "env": [
            node_name, variable("SLEEP", "false"), variable("CNI_MTU", "0"),
            variable("CNI_CONF_NAME", "10-calico.conflist"), variable("CNI_NETWORK_CONFIG", &template()),
        ],
        "volumeMounts": [mount("bin", "/host/opt/cni/bin"), mount("conf", "/host/etc/cni/net.d")],
    });
    let pod = json!({
        "serviceAccountName": "calico-node", "hostNetwork": true, "tolerations": [{"operator": "Exists"}],
        "initContainers": [upgrade, install],
        "containers": [{"name": "stand-in", "image": BUSYBOX}],
        "volumes": [volume("bin", "/opt/cni/bin"), volume("conf", "/etc/cni/net.d"), volume("leases", "/var/lib/cni/networks")],
    });
    let labels = json!({"k8s-app": "calico-node"});
    json!({
        "metadata": {"name": "calico-node"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}

fn grant_calicos_rights(cluster: &Cluster) {
    let rule = |group: &str, resources: &str, verbs: &str| {
        let list = |words: &str| json!(words.split(' ').collect::<Vec<_>>());
        json!({"apiGroups": [group], "resources": list(resources), "verbs": list(verbs)})
    };
    let mut tokens = rule("", "serviceaccounts/token", "create");
    tokens["resourceNames"] = json!(["calico-cni-plugin"]);
    let stored = "blockaffinities clusterinformations ipamblocks ipamconfigs ipamhandles ippools ipreservations";
    let plugin = json!([
        rule("", "namespaces nodes pods", "get"),
        rule("", "pods/status", "patch"),
        rule("crd.projectcalico.org", stored, "create delete get list update"),
    ]);
    for (name, rules) in [("calico-node", json!([tokens])), ("calico-cni-plugin", plugin)] {
        let metadata = json!({"name": name});
        let subjects = json!([{"kind": "ServiceAccount", "name": name, "namespace": "kube-system"}]);
        let binding =
            json!({"metadata": metadata, "roleRef": {"kind": "ClusterRole", "name": name}, "subjects": subjects});
        cluster.api.apply("/api/v1/namespaces/kube-system/serviceaccounts", &json!({"metadata": metadata}));
        cluster.api.apply(&format!("{RBAC}/clusterroles"), &json!({"metadata": metadata, "rules": rules}));
        cluster.api.apply(&format!("{RBAC}/clusterrolebindings"), &binding);
    }
}
