//! A runtime's environment, and what others have left on the host.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::fixtures::*;

on_each_store!(the_runtimes_environment_does_not_change_the_result);

fn the_runtimes_environment_does_not_change_the_result(store: Datastore) {
    let site = Site::in_kubernetes(store);
    let (config, pod) = (site.ipv4(json!({})), site.pod("nginx"));
    let dead = format!("http://{}", site.hub().unused_port());
    site.node.write("/var/lib/home/.kube/config", "not: [yaml");
    let call = |verb| {
        let mut call = site.node.call(verb, &config).pod(&pod).cni_arg("K8S_POD_UID=1;Unknown=a b").without("PATH");
        for name in [
            "HTTPS_PROXY",
            "https_proxy",
            "HTTP_PROXY",
            "http_proxy",
            "ALL_PROXY",
            "ETCD_ENDPOINTS",
            "CALICO_ETCD_ENDPOINTS",
            "K8S_API_ENDPOINT",
        ] {
            call = call.env(name, &dead);
        }
        for name in [
            "KUBECONFIG",
            "ETCD_CA_CERT_FILE",
            "K8S_CA_FILE",
            "SSL_CERT_FILE",
            "TMPDIR",
            "DATASTORE_TYPE",
            "NODENAME",
            "K8S_CURRENT_CONTEXT",
        ] {
            call = call.env(name, "/run/absent");
        }
        call.env("FELIX_INTERFACEPREFIX", "tap").env("RUST_LOG", "trace").env("LANG", OsStr::from_bytes(b"\xff")).run()
    };
    let added = call("ADD");
    assert_eq!((added.ip(), host_link(&added.ok())), (ip("10.244.0.2"), NGINX_LINK));
    assert_eq!(site.objects().allocations()[0].owner["node"], "node-a");
    call("DEL").ok();
    site.assert_clean();
}

#[test]
fn variables_say_where_the_datastore_is_when_the_config_does_not() {
    let site = Site::new(Datastore::Etcd);
    let config = site.ipv4(json!({"datastore_type": null, "etcd_endpoints": null}));
    for name in ["ETCD_ENDPOINTS", "CALICO_ETCD_ENDPOINTS"] {
        let address =
            site.node.call("ADD", &config).pod(&site.node.sandbox()).env(name, &site.etcd().endpoints()[0]).run().ip();
        assert!(site.objects().booked().contains(&address));
    }

    let site = Site::new(Datastore::Kubernetes);
    let call =
        site.node.call("ADD", &site.ipv4(json!({"datastore_type": null, "kubernetes": null}))).pod(&site.pod("web"));
    let call = call.env("DATASTORE_TYPE", "kubernetes").env("KUBECONFIG", site.api().kubeconfig(User::Plugin));
    assert_eq!(call.run().ips(), site.objects().booked());
}

#[test]
fn the_hosts_leftovers_do_not_change_the_result() {
    let site = Site::new(Datastore::Local);
    let (node, config, pod) = (&site.node, site.ipv4(json!({})), site.pod("nginx"));
    node.run(&format!(
        "ip link add {NGINX_LINK} type veth peer name orphan
         ip route add blackhole 10.244.0.0/26
         echo 1 | tee /proc/sys/net/ipv4/conf/all/rp_filter /proc/sys/net/ipv6/conf/default/disable_ipv6
         mkdir -p /var/lib/tortie/attachments/folder /var/lib/tortie/releases /var/lib/cni/networks/pods
         cd /var/lib; echo junk | tee tortie/attachments/notes.txt tortie/releases/.swp tortie/ipam.lock cni/networks/pods/10.244.0.2"
    ));
    let added = node.add(&config, &pod);
    assert_eq!((added.ip(), node.pod_links()), (ip("10.244.0.2"), vec![NGINX_LINK.to_owned()]));
    assert!(node.pings(added.ip()));
    node.gc(&config, &[&pod]).ok();
    node.del(&config, &pod).ok();
    assert_eq!((node.pod_links(), node.ip("route show type blackhole").len()), (vec![], 1));
    site.objects().assert_nothing_booked();
}

#[test]
fn an_address_that_another_plugins_pod_still_has_is_passed_over() {
    let site = Site::new(Datastore::Local);
    let ptp =
        json!({"cniVersion": "1.0.0", "name": "old", "type": "ptp", "ipam": {"type": "host-local", "subnet": SUBNET}});
    let theirs = site.add(&ptp, "theirs").ip();
    let ours = site.add(&site.ipv4(json!({})), "ours").ip();
    assert_ne!(ours, theirs);
    assert!(site.node.pings(theirs) && site.node.pings(ours));
}

#[test]
fn a_lax_umask_leaves_nothing_open_to_other_users_writes() {
    let site = Site::new(Datastore::Local);
    let call = site.node.call("ADD", &site.ipv4(json!({}))).pod(&site.pod("web"));
    call.program("/bin/sh").arg("-c").arg(r#"umask 0; exec "$CNI_PATH/tortie""#).run().ok();
    assert_eq!(site.node.run("find /var/lib/tortie /var/log/tortie ! -type l -perm /022"), "");
}
