//! Configs written for Calico, from v1.10's shape to today's, under Calico's names.

use crate::fixtures::*;

/// A node as calico-node leaves it.
fn calico_site(store: Datastore, kubernetes: bool) -> Site {
    let site = if kubernetes { Site::in_kubernetes(store) } else { Site::new(store) };
    site.objects()
        .put_pool("default-ipv4-ippool", json!({"cidr": "10.48.0.0/16", "blockSize": 26, "ipipMode": "Always"}));
    site.objects().set_datastore_ready(true);
    site.node.write("/var/lib/calico/nodename", "node-a");
    site.node.write("/var/lib/calico/mtu", "1480");
    site
}

fn with_portmap(calico: Value) -> Value {
    let portmap = json!({"type": "portmap", "snat": true, "capabilities": {"portMappings": true}});
    json!({"name": "k8s-pod-network", "cniVersion": "0.3.1", "plugins": [calico, portmap]})
}

/// Adds and deletes `default/nginx` through cnitool.
#[track_caller]
fn assert_networks_a_pod(site: &Site, config: &Value, cidr: &str, mtu: u32) {
    let pod = site.pod("nginx");
    site.node.cnitool("add", config, &pod).run().ok();
    let address = ip(pod.addresses("eth0")[0].strip_suffix("/32").unwrap());
    assert_in(address, cidr);
    assert_eq!(site.node.link(NGINX_LINK).unwrap()["mtu"], mtu);
    assert_eq!(pod.routes(), DEFAULT_ROUTES);
    assert!(site.node.pings(address));
    assert_eq!(site.annotations("nginx")["podIP"], format!("{address}/32"));
    site.node.cnitool("del", config, &pod).run().ok();
    site.assert_clean();
}

#[test]
fn todays_config_for_the_kubernetes_datastore_works() {
    let site = calico_site(Datastore::Kubernetes, true);
    let calico = json!({
        "type": "calico", "log_level": "info", "log_file_path": "/var/log/calico/cni/cni.log",
        "datastore_type": "kubernetes", "nodename": "node-a", "mtu": 0,
        "ipam": {"type": "calico-ipam"}, "policy": {"type": "k8s"},
        "kubernetes": {"kubeconfig": site.api().kubeconfig(User::Plugin)},
    });
    assert_networks_a_pod(&site, &with_portmap(calico.clone()), "10.48.0.0/16", 1480);
    assert!(
        site.node.path("/var/log/calico/cni/cni.log").exists() && site.node.path("/var/run/calico/ipam.lock").exists()
    );

    site.api().apply("/api/v1/nodes", &json!({"metadata": {"name": "node-a"}, "spec": {"podCIDRs": ["10.7.0.0/24"]}}));
    let canal = merged(&calico, json!({"ipam": {"type": "host-local", "subnet": "usePodCidr"}}));
    assert_networks_a_pod(&site, &with_portmap(canal), "10.7.0.0/24", 1480);
}

#[test]
fn todays_config_for_etcd_works() {
    let site = calico_site(Datastore::Etcd, true);
    let calico = json!({
        "type": "calico", "log_level": "info", "mtu": 1440,
        "etcd_endpoints": site.etcd().endpoints()[0], "etcd_key_file": "", "etcd_cert_file": "", "etcd_ca_cert_file": "",
        "ipam": {"type": "calico-ipam"}, "policy": {"type": "k8s"},
        "kubernetes": {"kubeconfig": site.api().kubeconfig(User::Plugin)},
    });
    assert_networks_a_pod(&site, &with_portmap(calico), "10.48.0.0/16", 1440);
}

#[test]
fn a_v1_10_config_works() {
    let site = calico_site(Datastore::Etcd, true);
    let api = site.api();
    let config = json!({
        "name": "k8s-pod-network", "cniVersion": "0.1.0", "type": "calico", "log_level": "WARNING", "mtu": 1500,
        "etcd_authority": site.etcd().address(0).to_string(), "etcd_scheme": "http", "hostname": "node-a",
        "ipam": {"type": "calico-ipam", "assign_ipv4": "true", "assign_ipv6": "false", "ipv4_pools": ["10.48.0.0/16"]},
        "policy": {"type": "k8s", "k8s_api_root": format!("{}/api/v1/", api.url()), "k8s_auth_token": User::Plugin.token()},
        "kubernetes": {"kubeconfig": api.kubeconfig_with(&api.url(), json!({}))},
    });
    assert_networks_a_pod(&site, &config, "10.48.0.0/16", 1500);
}

#[test]
fn the_config_that_flannel_hands_to_calico_works() {
    let site = calico_site(Datastore::Etcd, true);
    let ipam =
        json!({"type": "host-local", "ranges": [[{"subnet": "10.7.0.0/24"}]], "routes": [{"dst": "10.7.0.0/16"}]});
    let config = site.config(json!({"type": "calico", "cniVersion": "0.3.1", "ipMasq": false, "mtu": 1450, "include_default_routes": true, "ipam": ipam}));
    let pod = site.pod("web");
    site.node.add(&config, &pod).ok();
    assert_eq!(pod.routes(), ["10.7.0.0/16 via 169.254.1.1 dev eth0", DEFAULT_ROUTES[0], DEFAULT_ROUTES[1]]);

    let outside_kubernetes = site.node.sandbox();
    site.node.add(&merged(&config, json!({"include_default_routes": false, "ipMasq": true})), &outside_kubernetes).ok();
    assert!(outside_kubernetes.routes().contains(&DEFAULT_ROUTES[1].to_owned()));
}

#[test]
fn calico_ipam_ignores_host_locals_keys_where_there_is_a_pool() {
    let site = calico_site(Datastore::Etcd, false);
    let ipam = json!({"type": "calico-ipam", "subnet": SUBNET, "routes": [{"dst": "10.96.0.0/12"}]});
    let pod = site.pod("web");
    assert_in(site.node.add(&site.config(json!({"type": "calico", "ipam": ipam})), &pod).ip(), "10.48.0.0/16");
    assert_eq!(pod.routes(), DEFAULT_ROUTES);
    assert_eq!(site.objects().list(Kind::Pool).len(), 1);
}

#[test]
fn calico_ipam_alone_gives_the_blocks_prefix_and_a_route() {
    let site = calico_site(Datastore::Etcd, false);
    let (config, pod) = (site.config(json!({"type": "calico-ipam", "ipam": {"type": "calico-ipam"}})), site.pod("web"));
    let added = site.node.add(&config, &pod);
    let (result, address) = (added.ok(), format!("{}/26", added.ip()));
    assert_eq!((&result["ips"], &result["routes"]), (&json!([{"address": address}]), &json!([{"dst": address}])));
    assert_eq!(pod.links(), [""; 0]);
    site.node.del(&config, &pod).ok();
    site.assert_clean();
}

#[test]
fn variables_fill_what_a_calico_config_leaves_out() {
    let site = calico_site(Datastore::Kubernetes, true);
    site.node.write("/var/lib/home/.kube/config", std::fs::read(site.api().kubeconfig(User::Plugin)).unwrap());
    let config = site
        .config(json!({"type": "calico", "datastore_type": null, "kubernetes": null, "ipam": {"type": "calico-ipam"}}));
    let added = site.node.call("ADD", &config).pod(&site.pod("nginx")).env("FELIX_INTERFACEPREFIX", "tap,cali").run();
    assert_eq!((added.ips(), host_link(&added.ok())), (site.objects().booked(), "tapc440f455693"));
}

#[test]
fn del_frees_an_address_that_calico_booked() {
    let site = calico_site(Datastore::Etcd, false);
    let config = site.config(json!({"type": "calico", "ipam": {"type": "calico-ipam"}}));
    let pod = site.pod("nginx");
    let link = host_link(&site.node.add(&config, &pod).ok()).to_owned();
    // Takes away all that tells our attachment from one of Calico's.
    site.node.run(&format!("rm -r /var/lib/tortie; ip link set {link} alias ''"));
    let cidr = site.objects().specs(Kind::Block)[0]["cidr"].take();
    site.objects().edit_block(cidr.as_str().unwrap(), |block| {
        block["attributes"][0]["secondary"].as_object_mut().unwrap().retain(|key, _| !key.starts_with("tortie/"));
    });
    site.node.del(&config, &pod).ok();
    site.assert_clean();
}
