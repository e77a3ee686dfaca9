//! A host that plays a container runtime's part.

use std::fs;
use std::ops::Deref;
use std::path::Path;

use serde_json::{Value, json};

use crate::host::bind;
use crate::{Call, Host, Inspect, Outcome, Pod, merged, plugin_dir, tool, wait_until};

const BOOT_ID: &str = "/var/lib/boot_id";

#[derive(Clone)]
pub struct Node {
    host: Host,
}

impl Node {
    /// The plugin's default, which is private to each host.
    pub const STATE_DIR: &str = "/var/lib/tortie";

    /// Gives the host a boot id of its own, and turns on IPv6 forwarding, which has no switch for a single link.
    pub fn new(host: Host) -> Self {
        let node = Self { host };
        node.new_boot_id();
        node.enter(|| {
            bind(Path::new(BOOT_ID), Path::new("/proc/sys/kernel/random/boot_id"));
            fs::write("/proc/sys/net/ipv6/conf/all/forwarding", "1").expect("a kernel with IPv6");
        });
        node
    }

    /// A new sandbox that Kubernetes knows nothing of.
    pub fn sandbox(&self) -> Pod {
        Pod::new(self)
    }

    pub fn call(&self, verb: &str, config: &Value) -> Call {
        Call::new(self, verb, config)
    }

    pub fn add(&self, config: &Value, pod: &Pod) -> Outcome {
        self.call("ADD", config).pod(pod).run()
    }

    pub fn del(&self, config: &Value, pod: &Pod) -> Outcome {
        self.call("DEL", config).pod(pod).run()
    }

    pub fn check(&self, config: &Value, pod: &Pod, result: &Value) -> Outcome {
        self.call("CHECK", &merged(config, json!({"prevResult": result}))).pod(pod).run()
    }

    pub fn status(&self, config: &Value) -> Outcome {
        self.call("STATUS", config).run()
    }

    pub fn gc(&self, config: &Value, valid: &[&Pod]) -> Outcome {
        let valid: Vec<_> =
            valid.iter().map(|pod| json!({"containerID": pod.container_id, "ifname": pod.ifname})).collect();
        self.call("GC", &merged(config, json!({"cni.dev/valid-attachments": valid}))).run()
    }

    /// The real cnitool, with a plugin's config or a list of them. It makes its own container id from the netns path.
    pub fn cnitool(&self, verb: &str, config: &Value, pod: &Pod) -> Call {
        let name = config["name"].as_str().unwrap();
        let list = match config.get("plugins") {
            Some(_) => config.clone(),
            None => json!({"cniVersion": config["cniVersion"], "name": name, "plugins": [config]}),
        };
        let folder = format!("/run/net.d/{}", pod.container_id);
        self.write(format!("{folder}/{name}.conflist"), list.to_string());
        let call = Call::bare(self, tool("cnitool")).arg(verb).arg(name).arg(&pod.netns);
        call.env("NETCONFPATH", folder)
            .env("CNI_PATH", plugin_dir())
            .env("CNI_IFNAME", &pod.ifname)
            .env("CNI_ARGS", pod.cni_args())
    }

    /// The host's ends of its pods' links.
    pub fn pod_links(&self) -> Vec<String> {
        let veths = self.ip("link show type veth");
        veths
            .iter()
            .filter_map(|link| link["ifname"].as_str())
            .filter(|name| *name != "eth0")
            .map(String::from)
            .collect()
    }

    /// The plugin's attachment records, queued releases and address marks.
    pub fn records(&self) -> Vec<String> {
        let in_folder = |folder: &'static str| {
            let entries = fs::read_dir(self.path(Self::STATE_DIR).join(folder)).into_iter().flatten().flatten();
            entries.map(move |entry| format!("{folder}/{}", entry.file_name().display()))
        };
        ["attachments", "releases", "addresses"].into_iter().flat_map(in_folder).collect()
    }

    /// Asserts that no pod's link, route or record is left.
    #[track_caller]
    pub fn assert_clean(&self) {
        let routes = self.routes().into_iter().filter(|route| !route.ends_with(" dev eth0")).collect();
        let left = [self.pod_links(), routes, self.records()].concat();
        assert!(left.is_empty(), "left on {}: {left:?}", self.name());
    }

    /// Ends every pod with no DEL, empties `/run`, and changes the boot id.
    pub fn reboot(&self) {
        for entry in fs::read_dir(self.path("/run/netns")).into_iter().flatten().flatten() {
            crate::pod::unmount(self, &Path::new("/run/netns").join(entry.file_name()));
        }
        self.run("find /run -mindepth 1 -delete");
        wait_until("the pods' links to go", || self.pod_links().is_empty());
        self.new_boot_id();
    }

    fn new_boot_id(&self) {
        self.write(BOOT_ID, self.read("/proc/sys/kernel/random/uuid"));
    }
}

impl Deref for Node {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}
