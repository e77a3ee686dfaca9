//! Real Calico: where it is, and what calico-node and its installer would have prepared for it.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;
use std::{env, thread};

use serde_json::{Value, json};
use tortie_tests::{Inspect, Node, Pod, User, run, run_with_input, workspace};

use crate::cluster::Cluster;
use crate::server::{CONTROLLERS, Store};

/// Calico's name for the host link of the pod `default/nginx`.
pub const NGINX_LINK: &str = "calic440f455693";

pub fn binaries() -> Option<PathBuf> {
    folder("CALICO_BIN")
}

pub fn source() -> Option<PathBuf> {
    folder("CALICO_SRC").or_else(|| Some(binaries()?.join("src")).filter(|folder| folder.is_dir()))
}

fn folder(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|folder| !folder.is_empty()).map(|folder| workspace().join(folder))
}

/// Says that the test is skipped, if it is.
pub fn has_binaries() -> bool {
    is_present(binaries(), "CALICO_BIN, a folder with Calico's binaries")
}

/// Says that the test is skipped, if it is.
pub fn has_source() -> bool {
    is_present(source(), "CALICO_SRC, Calico's source tree")
}

fn is_present(folder: Option<PathBuf>, wanted: &str) -> bool {
    if folder.is_none() {
        let note = format!("skipped: {} needs {wanted}\n", thread::current().name().unwrap_or("a test"));
        // Written directly, since the test runner swallows what `eprintln!` prints.
        io::stderr().write_all(note.as_bytes()).unwrap();
    }
    folder.is_some()
}

/// Gives a sandbox the link and host routes that Calico would, for tests that run without it.
pub fn wire_as_calico(node: &Node, pod: &Pod, link: &str, addresses: &[&str]) {
    node.run(&format!("ip link add {link} up type veth peer name eth0 netns {}", pod.netns));
    pod.sh("ip link set eth0 up");
    for address in addresses {
        pod.sh(&format!("ip address add {address} dev eth0"));
        node.run(&format!("ip route add {address} dev {link}"));
    }
}

impl Cluster {
    /// A cluster with no pool yet, or nothing if the test must be skipped.
    pub fn with_calico(store: Store) -> Option<Self> {
        if !has_binaries() || (store.needs_source() && !has_source()) {
            return None;
        }
        let cluster = Self::new(store);
        // `ipam check` needs the first. Any create also writes the ClusterInformation, which Calico's plugin needs.
        let mut resources = vec![resource(CONTROLLERS.0, "default", json!({"controllers": {}}))];
        if store == Store::Etcd {
            resources.extend([&cluster.a, &cluster.b].map(|node| resource("Node", node.name(), json!({}))));
        }
        cluster.create(&resources);
        Some(cluster)
    }

    pub fn create_pools(&self, pools: &[(&str, u8)]) {
        let pool = |(index, (cidr, block_size))| {
            resource("IPPool", &format!("pool-{index}"), json!({"cidr": cidr, "blockSize": block_size}))
        };
        self.create(&pools.iter().copied().enumerate().map(pool).collect::<Vec<_>>());
    }

    pub fn create(&self, resources: &[Value]) {
        run_with_input(&mut self.calicoctl_command("create --filename=-"), json!(resources).to_string());
    }

    #[track_caller]
    pub fn calicoctl(&self, arguments: &str) -> String {
        run(&mut self.calicoctl_command(arguments))
    }

    /// The objects that `calicoctl get` finds.
    #[track_caller]
    pub fn calicoctl_get(&self, arguments: &str) -> Vec<Value> {
        let mut list: Value = serde_json::from_str(&self.calicoctl(&format!("get {arguments} --output=json"))).unwrap();
        serde_json::from_value(list["items"].take()).unwrap()
    }

    fn calicoctl_command(&self, arguments: &str) -> Command {
        let mut command = self.a.command(binaries().unwrap().join("calicoctl"));
        command.args(arguments.split(' ')).env("KUBECONFIG", self.api.kubeconfig(User::Admin));
        match &self.etcd {
            Some(etcd) => command.env("DATASTORE_TYPE", "etcdv3").env("ETCD_ENDPOINTS", &etcd.endpoints()[0]),
            None => command.env("DATASTORE_TYPE", "kubernetes"),
        };
        command
    }
}

pub fn resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "projectcalico.org/v3", "kind": kind, "metadata": {"name": name}, "spec": spec})
}
