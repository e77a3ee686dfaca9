//! What the plugin publishes for Felix.

use crate::fixtures::*;

on_each_store!(the_pod_is_annotated_and_del_empties_its_addresses);

const ENDPOINTS: &str = "/calico/resources/v3/projectcalico.org/workloadendpoints";

fn the_pod_is_annotated_and_del_empties_its_addresses(store: Datastore) {
    let site = Site::in_kubernetes(store);
    let (config, pod) = (site.dual_stack(json!({})), site.pod("web"));
    site.node.add(&config, &pod).ok();
    let both = "10.244.0.2/32,fd00:244::2/128";
    assert_eq!(
        site.annotations("web"),
        json!({"podIP": "10.244.0.2/32", "podIPs": both, "containerID": pod.container_id})
    );
    site.node.del(&config, &pod).ok();
    assert_eq!(site.annotations("web"), json!({"podIP": "", "podIPs": "", "containerID": pod.container_id}));
}

#[test]
fn on_etcd_a_pod_that_may_not_be_annotated_starts_and_ends_all_the_same() {
    let site = Site::in_kubernetes(Datastore::Etcd);
    let (config, pod) =
        (site.ipv4(json!({"kubernetes": {"kubeconfig": site.api().kubeconfig(User::Reader)}})), site.pod("web"));
    site.node.add(&config, &pod).ok();
    assert_eq!((site.annotations("web"), site.objects().list(Kind::Endpoint).len()), (json!({}), 1));
    site.node.del(&config, &pod).ok();
    site.assert_clean();
}

#[test]
fn a_pods_workload_endpoint_is_the_one_that_calico_writes() {
    let site = Site::in_kubernetes(Datastore::Etcd);
    let ports = json!([{"name": "http", "containerPort": 8080}, {"containerPort": 9090}, {"containerPort": 53, "hostPort": 5353, "protocol": "UDP"}]);
    let object = json!({
        "metadata": {"generateName": "ngin", "labels": {"app": "web"}},
        "spec": {"serviceAccountName": "robot", "containers": [{"name": "main", "image": "none", "ports": ports}]},
    });
    let pod = site.pod_on(&site.node, "nginx", object);
    site.node.add(&site.dual_stack(json!({})), &pod).ok();

    let endpoint = &site.objects().list(Kind::Endpoint)[&format!("{ENDPOINTS}/default/node--a-k8s-nginx-eth0")];
    assert!(endpoint["metadata"]["uid"].is_string() && endpoint["metadata"]["creationTimestamp"].is_string());
    let expected = json!({
        "kind": "WorkloadEndpoint", "apiVersion": "projectcalico.org/v3",
        "metadata": {
            "name": "node--a-k8s-nginx-eth0", "generateName": "ngin", "namespace": "default",
            "labels": {
                "app": "web", "projectcalico.org/namespace": "default",
                "projectcalico.org/orchestrator": "k8s", "projectcalico.org/serviceaccount": "robot",
            },
        },
        "spec": {
            "orchestrator": "k8s", "node": "node-a", "containerID": pod.container_id, "pod": "nginx", "endpoint": "eth0",
            "serviceAccountName": "robot", "profiles": ["kns.default", "ksa.default.robot"],
            "ipNetworks": ["10.244.0.2/32", "fd00:244::2/128"],
            "interfaceName": NGINX_LINK, "mac": pod.link("eth0").unwrap()["address"],
            "ports": [
                {"name": "http", "protocol": "TCP", "port": 8080, "hostPort": 0, "hostIP": ""},
                {"name": "", "protocol": "UDP", "port": 53, "hostPort": 5353, "hostIP": ""},
            ],
        },
    });
    assert_eq!(merged(endpoint, json!({"metadata": {"uid": null, "creationTimestamp": null}})), expected);
    assert_eq!(site.objects().list(Kind::Profile).len(), 0);
}

#[test]
fn outside_kubernetes_the_endpoint_is_named_after_the_container() {
    let site = Site::new(Datastore::Etcd);
    let (config, pod) = (site.ipv4(json!({})), site.node.sandbox().with_id("cnitool-77ab"));
    for (argument, namespace) in
        [("Other=1", "default"), ("K8S_POD_NAME=half", "default"), ("CNI_TEST_NAMESPACE=lab", "lab")]
    {
        let result = site.node.call("ADD", &config).pod(&pod).cni_arg(argument).run().ok();
        let endpoint =
            &site.objects().list(Kind::Endpoint)[&format!("{ENDPOINTS}/{namespace}/node--a-cni-cnitool--77ab-eth0")];
        assert_eq!(
            [&endpoint["spec"]["orchestrator"], &endpoint["spec"]["interfaceName"]],
            ["cni", host_link(&result)]
        );
        assert_eq!(endpoint["spec"]["profiles"], json!(["pods"]));
        site.node.del(&config, &pod).ok();
        site.assert_clean();
    }
}

#[test]
fn the_networks_profile_is_created_once_and_only_without_a_policy_type() {
    let site = Site::new(Datastore::Etcd);
    let add = |patch: Value| site.node.add(&site.ipv4(patch), &site.node.sandbox()).ok();
    add(json!({"policy": {"type": "other"}}));
    assert_eq!(site.objects().specs(Kind::Profile), [Value::Null; 0]);
    add(json!({}));
    let profile = &site.objects().specs(Kind::Profile)[0];
    assert_eq!((&profile["labelsToApply"], &profile["egress"][0]["action"]), (&json!({"pods": ""}), &json!("Allow")));
    assert_eq!(profile["ingress"][0]["source"]["selector"], "has(pods)");

    let edited = json!({"ingress": [{"action": "Deny"}]});
    site.objects().put(Kind::Profile, "pods", edited.clone());
    add(json!({}));
    assert_eq!(site.objects().specs(Kind::Profile), [edited]);
}
