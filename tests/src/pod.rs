//! A pod's sandbox.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::mount::{MntFlags, umount2};
use nix::sched::{CloneFlags, setns, unshare};

use crate::host::bind;
use crate::{Host, Inspect, tool};

/// A network namespace on a host, and what a runtime tells a plugin of it. It lasts until it is destroyed, or its host is.
#[derive(Clone)]
pub struct Pod {
    pub container_id: String,
    pub ifname: String,
    /// The path on the host.
    pub netns: String,
    /// The namespace and name of its Kubernetes Pod, if it has one.
    pub kubernetes: Option<(String, String)>,
    host: Host,
}

impl Pod {
    pub fn new(host: &Host) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(1);
        // Spread out, so that ids differ from their first digit on, as a runtime's do.
        let number = COUNT.fetch_add(1, Ordering::Relaxed).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let netns = format!("/run/netns/{number:016x}");
        host.write(&netns, "");
        host.enter(|| {
            unshare(CloneFlags::CLONE_NEWNET).expect("a network namespace");
            bind(Path::new("/proc/thread-self/ns/net"), Path::new(&netns));
        });
        let container_id = format!("{number:016x}").repeat(4);
        Self { container_id, ifname: "eth0".to_owned(), netns, kubernetes: None, host: host.clone() }
    }

    /// A sandbox that a real runtime made.
    pub(crate) fn existing(host: &Host, netns: String) -> Self {
        Self { container_id: String::new(), ifname: "eth0".to_owned(), netns, kubernetes: None, host: host.clone() }
    }

    /// The same sandbox, for another attachment.
    pub fn interface(&self, ifname: &str) -> Self {
        Self { ifname: ifname.to_owned(), ..self.clone() }
    }

    pub fn with_id(&self, container_id: &str) -> Self {
        Self { container_id: container_id.to_owned(), ..self.clone() }
    }

    /// Makes it a sandbox of this Kubernetes Pod. That creates no object.
    pub fn named(&self, namespace: &str, name: &str) -> Self {
        Self { kubernetes: Some((namespace.to_owned(), name.to_owned())), ..self.clone() }
    }

    /// `CNI_ARGS`, as containerd sets it.
    pub fn cni_args(&self) -> String {
        let Some((namespace, name)) = &self.kubernetes else { return String::new() };
        let id = &self.container_id;
        format!("IgnoreUnknown=1;K8S_POD_NAMESPACE={namespace};K8S_POD_NAME={name};K8S_POD_INFRA_CONTAINER_ID={id}")
    }

    /// Runs `work` in the pod. Sockets that it makes belong to the pod.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.host.enter(|| {
            setns(File::open(&self.netns).unwrap(), CloneFlags::CLONE_NEWNET).expect("enter the pod");
            work()
        })
    }

    /// Removes the namespace with no DEL, and waits for the kernel to remove the host's ends of its links.
    pub fn destroy(&self) {
        let peers: Vec<_> = self.ip("link show type veth").iter().map(|link| link["link_index"].clone()).collect();
        unmount(&self.host, Path::new(&self.netns));
        crate::wait_until("the pod's links to go", || {
            !self.host.ip("link").iter().any(|link| peers.contains(&link["ifindex"]))
        });
    }
}

pub(crate) fn unmount(host: &Host, netns: &Path) {
    host.enter(|| umount2(netns, MntFlags::MNT_DETACH)).expect("unmount the namespace");
    fs::remove_file(host.path(netns)).unwrap();
}

impl Inspect for Pod {
    fn exec(&self, program: &Path) -> Command {
        let mut command = self.host.command("nsenter");
        command.arg(format!("--net={}", self.netns)).arg(tool(program));
        command
    }
}
