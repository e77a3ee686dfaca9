//! A Kubernetes node: containerd, the kubelet and kube-proxy, in a container of their own.

use std::fs;
use std::net::IpAddr;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;
use serde_json::{Value, json};

use super::cgroup::Cgroup;
use super::image::{BUSYBOX, busybox_image};
use super::{POD_RANGES, addresses_of};
use crate::{Daemon, Host, Inspect, Pod, run, workspace};

/// Joins the cgroups in `$CGROUPS`, and only then makes one the root of a new cgroup namespace.
const ENTER: &str = r#"for list in $CGROUPS; do echo $$ >"$list"; done
exec unshare --cgroup --ipc --mount --pid --mount-proc --kill-child sh "$@""#;

/// What containerd is told of CNI.
#[derive(Clone)]
pub struct Runtime {
    /// More than one needs containerd 2.1.
    pub bin_dirs: Vec<&'static str>,
    pub conf_dir: &'static str,
}

impl Default for Runtime {
    fn default() -> Self {
        Self { bin_dirs: vec!["/opt/cni/bin"], conf_dir: "/etc/cni/net.d" }
    }
}

impl Runtime {
    pub fn takes_several_bin_dirs() -> bool {
        let banner = run(std::process::Command::new(crate::tool("containerd")).arg("--version"));
        let version = banner.split(' ').nth(2).unwrap().trim_start_matches('v').split('.');
        version.take(2).map(|number| number.parse::<u32>().unwrap()).ge([2, 1])
    }

    /// Every containerd reads version 2 of its config, but only version 3 has `bin_dirs`.
    fn config(&self) -> String {
        let (version, images, runtime, bin_dirs) = match &self.bin_dirs[..] {
            [only] => (2, r#""io.containerd.grpc.v1.cri".sandbox_image"#, "grpc.v1.cri", format!("bin_dir = {only:?}")),
            all => (
                3,
                r#""io.containerd.cri.v1.images".pinned_images.sandbox"#,
                "cri.v1.runtime",
                format!("bin_dirs = {all:?}"),
            ),
        };
        let (runtime, conf_dir) = (format!(r#""io.containerd.{runtime}""#), self.conf_dir);
        format!(
            r#"version = {version}
[plugins]
{images} = "{BUSYBOX}"
{runtime}.disable_apparmor = true
{runtime}.disable_hugetlb_controller = true
{runtime}.restrict_oom_score_adj = true
{runtime}.cni.{bin_dirs}
{runtime}.cni.conf_dir = "{conf_dir}"
"#
        )
    }
}

pub struct Machine {
    // Dropped in this order: the processes, their cgroup, their disk.
    init: Daemon,
    _cgroup: Cgroup,
    host: Host,
}

impl Machine {
    pub(super) fn boot(host: Host, kubeconfig: &Path, runtime: &Runtime, images: &[PathBuf], proxy_mode: &str) -> Self {
        host.write("/var/lib/machine/containerd.toml", runtime.config());
        host.write("/var/lib/machine/kubelet.json", kubelet_config().to_string());
        let image_dir = host.path("/var/lib/machine/images");
        for folder in [&image_dir, &disk_path(&host, runtime.conf_dir), &disk_path(&host, runtime.bin_dirs[0])] {
            fs::create_dir_all(folder).unwrap();
        }
        for (index, image) in images.iter().map(PathBuf::as_path).chain([busybox_image()]).enumerate() {
            std::os::unix::fs::symlink(image, image_dir.join(index.to_string())).unwrap();
        }
        let cgroup = Cgroup::new();
        let mut command = host.command("sh");
        command.env("CGROUPS", cgroup.member_lists().collect::<Vec<_>>().join(" ")).args(["-ec", ENTER, "sh"]);
        command.arg(workspace().join("tests/src/cluster/boot.sh")).arg(kubeconfig);
        command.arg(addresses_of(&host).map(|address| address.to_string()).join(","));
        command.args(["--proxy-mode", proxy_mode, "--cluster-cidr", &POD_RANGES.join(",")]);
        Self { init: host.spawn(command), _cgroup: cgroup, host }
    }

    /// Where the test finds a file that the node has under `/etc/cni`, `/opt/cni`, `/var/lib` or `/var/log`.
    pub fn path(&self, path: &str) -> PathBuf {
        disk_path(&self.host, path)
    }

    pub fn addresses(&self) -> [IpAddr; 2] {
        addresses_of(&self.host)
    }

    /// The process of the agent that this node's kubelet runs, as the test's PID namespace numbers it.
    pub fn agent_pid(&self) -> Option<Pid> {
        let netns = fs::read_link(self.host.netns()).unwrap();
        fs::read_dir("/proc").unwrap().flatten().find_map(|process| {
            let is_here = fs::read_link(process.path().join("ns/net")).ok()? == netns;
            let is_agent = is_here && fs::read_to_string(process.path().join("comm")).ok()? == "tortie-node\n";
            process.file_name().to_str()?.parse().ok().filter(|_| is_agent).map(Pid::from_raw)
        })
    }

    /// The sandbox that has this address.
    pub(super) fn sandbox(&self, address: &str) -> Option<Pod> {
        let folder = fs::read_dir(format!("/proc/{}/root/run/netns", self.init.pid())).ok()?;
        let mut pods = folder.flatten().map(|entry| Pod::existing(&self.host, entry.path().display().to_string()));
        // Other sandboxes may be coming or going.
        pods.find(|pod| {
            let shown = pod.exec("ip".as_ref()).args(["address", "show", "to", address]).output().unwrap();
            !shown.stdout.is_empty()
        })
    }

    pub(super) fn init(&mut self) -> &mut Daemon {
        &mut self.init
    }

    /// The end of each log, for a test that has failed.
    pub(super) fn logs(&self) -> String {
        let tails = "cd /var/log; tail -n 15 *.log tortie/cni.log pods/kube-system_*/*/*.log 2>&1 | cut -c -400";
        format!("{}:\n{}{}", self.name(), self.init.log(), self.host.run(tails))
    }
}

impl Deref for Machine {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

fn disk_path(host: &Host, path: &str) -> PathBuf {
    let is_cni = path.starts_with("/etc/cni") || path.starts_with("/opt/cni");
    host.path(if is_cni { format!("/var/lib/machine{path}") } else { path.to_owned() })
}

fn kubelet_config() -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "resolvConf": "",
        // A full node, and the network's own pod.
        "maxPods": 120,
        // Only the test's own hosts can reach it.
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        // It shares the machine: it must change no kernel setting, and not mind swap, a full disk or a fixed OOM score.
        "protectKernelDefaults": true,
        "featureGates": {"KubeletInUserNamespace": true},
        "failSwapOn": false,
        "failCgroupV1": false,
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,
        // Readiness, and changes to Secrets and ConfigMaps, show in seconds.
        "nodeStatusUpdateFrequency": "2s",
        "syncFrequency": "5s",
    })
}
