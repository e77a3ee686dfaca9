//! From Calico's plugin and the state that Felix leaves, to Tortie and back.

use std::io::Write;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::unix::fs::symlink;
use std::time::Duration;
use std::{env, fs, io};

use ipnetwork::IpNetwork;
use serde_json::{Value, json};
use tortie_tests::cluster::{BUSYBOX, Cluster, Machine, POD_RANGES, Runtime, tortie_image};
use tortie_tests::felix::{self, TunnelEnd};
use tortie_tests::{Inspect, Kind, Objects, User, binary, reference_plugins, wait_until, workspace};

use crate::rig::{self, Pings, Resident};

const MIGRATE: &str = "migrate from-calico --yes";
const CALICOS_CONFIG: &str = "/etc/cni/net.d/10-calico.conflist";
const HOST_PORT: u16 = 18080;

#[test]
fn each_node_goes_from_calico_to_tortie_and_back_under_its_running_pods() {
    let Some(mut cluster) = Cluster::start() else { return };
    cluster.add_nodes(&["node-a", "node-b"], &Runtime::default(), &[tortie_image()]);
    let (cluster, a) = (&cluster, &cluster.nodes[0]);
    install_calico(cluster);
    cluster.create_pod("guarded", "node-a", json!({}));
    cluster.create_pod("ported", "node-a", json!({"ports": [{"containerPort": 80, "hostPort": HOST_PORT}]}));
    let residents = Resident::on_each_node(cluster, "old");
    let [guarded, ported] = ["guarded", "ported"].map(|pod| cluster.wait_for_pod(pod));
    act_as_felix(cluster, &residents);
    residents.iter().flat_map(|it| &it.addresses).chain(&ported).chain(&guarded).for_each(|it| admit(cluster, *it));
    residents[1].reaches(guarded[0]);
    isolate(cluster, guarded[0]);
    let mut knock = residents[1].sandbox.exec("ping".as_ref());
    knock.args(["-n", "-O", "-i0.05", &guarded[0].to_string()]);
    let (knocking, pings) = (a.spawn(knock), Pings::between(&residents));
    cluster.install_chart(json!({"nodeSelector": {"tortie/network": "tortie"}}));

    let check = |address| {
        admit(cluster, address);
        residents[1].reaches(address);
    };
    cluster.during_churn(check, || {
        for step in ["node-a: handing over", "node-a: confirming", "node-b: stopping"] {
            rig::kill_at(cluster, MIGRATE, step);
        }
        // A pod of Tortie's and one of Calico's, while Felix's state serves the second.
        assert_eq!(felix::traces(a), [""; 0]);
        assert!(!felix::traces(&cluster.nodes[1]).is_empty());
        cluster.create_pod("new", "node-a", json!({}));
        cluster.wait_for_pod("new").into_iter().for_each(|address| residents[1].reaches(address));
        rig::kill_at(cluster, MIGRATE, "node-b: starting");
        assert!(rig::ctl(cluster, MIGRATE).contains("Done."));
    });
    eprintln!("the longest outage of the hand-over: {:?}", pings.longest_outage());
    assert!(pings.longest_outage() <= Duration::from_secs(5));
    assert!(knocking.log().contains("no answer") && !knocking.log().contains("bytes from"), "policy had a gap");
    assert_eq!(cluster.nodes.iter().flat_map(|node| felix::traces(node)).collect::<Vec<_>>(), [""; 0]);
    assert!(cluster.nodes.iter().all(|node| !node.path(CALICOS_CONFIG).exists()));
    assert_calicos_pod_is_served_to_its_end(cluster, &ported);
    rig::assert_ipam_is_clean(cluster);

    rig::kill_at(cluster, &format!("{MIGRATE} --rollback"), "node-a: starting");
    assert!(rig::ctl(cluster, &format!("{MIGRATE} --rollback")).contains("Done."));
    for node in &cluster.nodes {
        let shown = node.sh("ip -brief link; ip -4 route; ip -6 route; nft list tables");
        assert!(shown.contains("vxlan.calico") && !shown.contains("tortie") && !shown.contains("proto 116"), "{shown}");
        assert!(node.path(CALICOS_CONFIG).exists() && !node.path("/opt/cni/bin/tortie").exists());
    }
    eprintln!("the longest outage, with the rollback: {:?}", pings.longest_outage());
    assert!(pings.longest_outage() <= Duration::from_secs(5));
    cluster.delete_pods(&["new"]);
    residents.iter().for_each(|resident| resident.assert_undisturbed(cluster));
    rig::assert_ipam_is_clean(cluster);
}

/// Its hostPort works, and its DEL, which Tortie gets, takes the port and the addresses away.
fn assert_calicos_pod_is_served_to_its_end(cluster: &Cluster, addresses: &[IpAddr]) {
    let (node, objects) = (&cluster.nodes[0], Objects::Kubernetes(&cluster.api));
    let port = SocketAddr::new(node.addresses()[0], HOST_PORT);
    cluster.outside().enter(|| TcpStream::connect_timeout(&port, Duration::from_secs(30))).unwrap();
    let has_rules = || node.sh("iptables-save 2>/dev/null").contains(&format!("port {HOST_PORT}"));
    assert!(has_rules() && objects.booked().contains(&addresses[0]));
    cluster.delete_pods(&["ported"]);
    wait_until("its addresses to be freed", || !objects.booked().iter().any(|it| addresses.contains(it)));
    assert!(!has_rules());
}

fn install_calico(cluster: &Cluster) {
    let objects = Objects::Kubernetes(&cluster.api);
    cluster.api.install_crds();
    objects.set_datastore_ready(true);
    for (name, cidr) in ["default-ipv4-ippool", "default-ipv6-ippool"].iter().zip(POD_RANGES) {
        let size = if cidr.contains(':') { 122 } else { 26 };
        let spec = json!({"cidr": cidr, "blockSize": size, "vxlanMode": "Always", "natOutgoing": true});
        objects.put_pool(name, spec);
    }
    let calicos = env::var_os("CALICO_BIN").filter(|folder| !folder.is_empty()).map(|it| workspace().join(it));
    if calicos.is_none() {
        io::stderr().write_all(b"note: without CALICO_BIN, our plugin stands in for Calico's\n").unwrap();
    }
    for node in &cluster.nodes {
        let bin = node.path("/opt/cni/bin");
        for name in ["calico", "calico-ipam"] {
            symlink(calicos.as_ref().map_or_else(|| binary("tortie"), |it| it.join(name)), bin.join(name)).unwrap();
        }
        for name in ["loopback", "portmap"] {
            fs::copy(reference_plugins().join(name), bin.join(name)).unwrap();
        }
        node.write("/var/lib/calico/nodename", node.name());
        node.run("cd /proc/sys/net; echo 1 >ipv4/ip_forward; echo 1 >ipv6/conf/all/forwarding");
        fs::write(node.path(CALICOS_CONFIG), config(cluster, node).to_string()).unwrap();
    }
    let variables = [("DATASTORE_TYPE", "kubernetes"), ("CALICO_NETWORKING_BACKEND", "vxlan")];
    let env = variables.map(|(name, value)| json!({"name": name, "value": value}));
    let pod = json!({
        "hostNetwork": true, "tolerations": [{"operator": "Exists"}], "terminationGracePeriodSeconds": 0,
        "containers": [{"name": "calico-node", "image": BUSYBOX, "env": env}],
    });
    let labels = json!({"k8s-app": "calico-node"});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let daemon_set = json!({"metadata": {"name": "calico-node"}, "spec": spec});
    cluster.api.apply("/apis/apps/v1/namespaces/kube-system/daemonsets", &daemon_set);
}

fn config(cluster: &Cluster, node: &Machine) -> Value {
    let calico = json!({
        "type": "calico", "datastore_type": "kubernetes", "nodename": node.name(), "mtu": 1430,
        "ipam": {"type": "calico-ipam", "assign_ipv4": "true", "assign_ipv6": "true"},
        "policy": {"type": "k8s"}, "kubernetes": {"kubeconfig": cluster.api.kubeconfig(User::Admin)},
        // Calico's ignores it. Ours, standing in, must leave no record where Tortie looks.
        "state_dir": "/var/lib/calico/stand-in",
    });
    let portmap = json!({"type": "portmap", "snat": true, "capabilities": {"portMappings": true}});
    json!({"name": "k8s-pod-network", "cniVersion": "0.3.1", "plugins": [calico, portmap]})
}

/// node-a has iptables-nft, and node-b legacy iptables.
fn iptables(node: &Machine, address: IpAddr) -> String {
    let kind = if node.name() == "node-a" { "nft" } else { "legacy" };
    format!("ip{}tables-{kind}", if address.is_ipv6() { "6" } else { "" })
}

fn act_as_felix(cluster: &Cluster, residents: &[Resident]) {
    for (family, pool) in POD_RANGES.iter().enumerate() {
        let ends: Vec<_> = residents.iter().map(|resident| publish(cluster, resident, family)).collect();
        for (index, node) in cluster.nodes.iter().enumerate() {
            felix::route(node, &ends[index], &ends[1 - index]);
            felix::filter(node, &iptables(node, ends[index].outer), pool);
        }
    }
    cluster.nodes.iter().for_each(|node| felix::add_tables(node));
}

/// Books a tunnel address in the resident's block, and publishes it, as calico-node does when it starts.
fn publish(cluster: &Cluster, resident: &Resident, family: usize) -> TunnelEnd {
    let (objects, node) = (Objects::Kubernetes(&cluster.api), resident.node.name());
    let (prefix, outer_prefix, infix, kind, version) =
        [(26, 24, "", "vxlanTunnelAddress", 4), (122, 64, "-v6", "vxlanV6TunnelAddress", 6)][family];
    let block = IpNetwork::new(IpNetwork::new(resident.addresses[family], prefix).unwrap().network(), prefix).unwrap();
    let (handle, address) = (format!("vxlan{infix}-tunnel-addr-{node}"), block.iter().last().unwrap());
    objects.put(Kind::Handle, &handle, json!({"handleID": handle, "block": {block.to_string(): 1}}));
    objects.edit_block(&block.to_string(), |spec| {
        spec["allocations"][63] = spec["attributes"].as_array().unwrap().len().into();
        spec["unallocated"].as_array_mut().unwrap().retain(|ordinal| ordinal != 63);
        let owner = json!({"handle_id": handle, "secondary": {"node": node, "type": kind}});
        spec["attributes"].as_array_mut().unwrap().push(owner);
    });
    let outer = resident.node.addresses()[family];
    let annotations = json!({
        format!("projectcalico.org/IPv{version}Address"): format!("{outer}/{outer_prefix}"),
        format!("projectcalico.org/IPv{version}VXLANTunnelAddr"): address,
    });
    cluster.api.must("PATCH", &format!("/api/v1/nodes/{node}"), &json!({"metadata": {"annotations": annotations}}));
    TunnelEnd { node: node.to_owned(), outer, address, block }
}

/// Only where calico-node has not been stopped.
fn admit(cluster: &Cluster, address: IpAddr) {
    for node in &cluster.nodes {
        let side = &cluster.api.get(&format!("/api/v1/nodes/{}", node.name()))["metadata"]["labels"]["tortie/network"];
        if let Some(link) = link_to(node, address).filter(|_| side.is_null() || side == "previous") {
            felix::admit(node, &iptables(node, address), &link);
        }
    }
}

fn link_to(node: &Machine, address: IpAddr) -> Option<String> {
    let routes = node.ip(&format!("-{} route show {address}", if address.is_ipv4() { 4 } else { 6 }));
    Some(routes.first()?["dev"].as_str()?.to_owned())
}

/// A NetworkPolicy, and the rule that Felix would make of it.
fn isolate(cluster: &Cluster, address: IpAddr) {
    let spec = json!({"podSelector": {"matchLabels": {"name": "guarded"}}, "policyTypes": ["Ingress"]});
    let policy = json!({"metadata": {"name": "guard"}, "spec": spec});
    cluster.api.apply("/apis/networking.k8s.io/v1/namespaces/default/networkpolicies", &policy);
    let node = &cluster.nodes[0];
    node.run(&format!("iptables-nft -A cali-to-wl-dispatch -o {} -j DROP", link_to(node, address).unwrap()));
}
