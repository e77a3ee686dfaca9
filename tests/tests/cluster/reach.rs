//! Who must reach whom, in both families and with packets as large as a pod's link allows.

use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};
use tortie_tests::cluster::{Cluster, Machine, addresses_of};
use tortie_tests::{Echo, Inspect, Pod};

const POD_PORT: u16 = 7;
const SERVICE_PORT: u16 = 70;
const HOST_PORT: u16 = 7000;
/// The uplink's 1500, less VXLAN over IPv6.
const MTU: usize = 1430;

/// A pod that echoes at its own addresses, behind a Service and behind a host port.
pub struct Member<'a> {
    pub node: &'a Machine,
    pub sandbox: Pod,
    pub addresses: [IpAddr; 2],
    service: [IpAddr; 2],
    _echo: Echo,
}

impl<'a> Member<'a> {
    pub fn create(cluster: &Cluster, name: &str, node: &Machine) {
        let port = |protocol| json!({"protocol": protocol, "containerPort": POD_PORT, "hostPort": HOST_PORT});
        cluster.create_pod(name, node.name(), json!({"ports": [port("TCP"), port("UDP")]}));
    }

    pub fn wait(cluster: &Cluster, name: &str, node: &'a Machine) -> Self {
        let addresses = cluster.wait_for_pod(name).try_into().unwrap();
        let sandbox = cluster.sandbox("default", name);
        assert_eq!(sandbox.link("eth0").unwrap()["mtu"], MTU);
        let echo = sandbox.enter(|| Echo::start(POD_PORT));
        Self { node, sandbox, addresses, service: expose(cluster, name), _echo: echo }
    }

    fn own_and_service_ports(&self) -> impl Iterator<Item = SocketAddr> {
        at_port(self.addresses, POD_PORT).chain(at_port(self.service, SERVICE_PORT))
    }

    fn host_ports(&self) -> impl Iterator<Item = SocketAddr> {
        at_port(self.node.addresses(), HOST_PORT)
    }
}

/// Each pod also calls itself, which through its Service or its host port is a hairpin.
pub fn assert_everything_is_reached(cluster: &Cluster, members: &[Member]) {
    let carries = |target| Echo::assert_carries(target, MTU);
    let outside = cluster.outside();
    let _echo = outside.enter(|| Echo::start(POD_PORT));
    for client in members {
        for server in members {
            let targets = || server.own_and_service_ports().chain(server.host_ports());
            client.sandbox.enter(|| targets().for_each(carries));
            client.node.enter(|| targets().for_each(carries));
        }
        client.sandbox.enter(|| at_port(addresses_of(outside), POD_PORT).for_each(carries));
        outside.enter(|| client.host_ports().for_each(carries));
    }
}

fn expose(cluster: &Cluster, pod: &str) -> [IpAddr; 2] {
    let port = |protocol: &str| json!({"name": protocol.to_lowercase(), "protocol": protocol, "port": SERVICE_PORT, "targetPort": POD_PORT});
    let ports: [Value; 2] = ["TCP", "UDP"].map(port);
    let spec = json!({"selector": {"name": pod}, "ipFamilyPolicy": "RequireDualStack", "ports": ports});
    let service = json!({"metadata": {"name": pod}, "spec": spec});
    let mut created = cluster.api.apply("/api/v1/namespaces/default/services", &service);
    serde_json::from_value(created["spec"]["clusterIPs"].take()).unwrap()
}

fn at_port(addresses: [IpAddr; 2], port: u16) -> impl Iterator<Item = SocketAddr> {
    addresses.into_iter().map(move |address| (address, port).into())
}
