//! What a check works with: the plugins, a host, and as many pods as it asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};

use crate::cli::{PluginArgs, PodName};
use crate::kernel::{Link, Netns, eventually};
use crate::protocol::{AddResult, Network, Pod, Runtime, Version};
use crate::sandbox::{Host, SCRATCH, TEMP_DIR};
use crate::verdict::{Step, Stop, Verdict, not_applicable, require};

/// No check has more pods attached at once, bar the parallel ones, which make do with the names that there are.
const FEWEST_POD_NAMES: usize = 4;
/// Where plugins find `iptables` and the like; an ordinary user's PATH lacks these.
const ADMIN_PATH: &str = "/usr/local/sbin:/usr/sbin:/sbin";

/// What stays the same from check to check.
pub struct Setup {
    pub runtime: Runtime,
    /// The versions that every plugin claims, oldest first.
    pub claimed: Vec<Version>,
    pub parallel: usize,
    cni_args: Vec<String>,
    pub pod_names: Vec<PodName>,
}

impl Setup {
    pub fn load(args: &PluginArgs) -> anyhow::Result<Self> {
        let network = Network::load(&args.config).with_context(|| format!("cannot use {:?}", args.config))?;
        let runtime = Runtime {
            version: network.version.unwrap_or(Version::LATEST),
            network,
            plugin_dirs: args.plugin_dir.iter().map(plugin_dir).collect::<Result<_, _>>()?,
            env: environment(&args.env),
            capability_args: args.capability_args.clone().unwrap_or_default(),
            timeout: Duration::from_secs(args.timeout),
            measures_memory: false,
            owed: Default::default(),
        };
        for plugin in runtime.network.plugins() {
            let (binary, folders) = (&plugin.binary, &runtime.plugin_dirs);
            ensure!(runtime.find(binary).is_some(), "no executable {binary:?} in {folders:?}; check --plugin-dir");
        }
        let pod_names: Vec<_> = BTreeSet::from_iter(args.pods.iter().cloned()).into_iter().collect();
        let enough = pod_names.is_empty() || pod_names.len() >= FEWEST_POD_NAMES;
        ensure!(enough, "--pods needs at least {FEWEST_POD_NAMES} different pods, and has {}", pod_names.len());
        let most = if pod_names.is_empty() { usize::MAX } else { pod_names.len() };
        Ok(Self {
            claimed: vec![runtime.version],
            runtime,
            parallel: most.min(args.parallel.into()),
            cni_args: args.cni_args.iter().filter(|pair| !pair.is_empty()).cloned().collect(),
            pod_names,
        })
    }
}

fn plugin_dir(dir: &PathBuf) -> anyhow::Result<PathBuf> {
    let dir = dir.canonicalize().with_context(|| format!("cannot use --plugin-dir {dir:?}"))?;
    ensure!(dir.is_dir(), "--plugin-dir {dir:?} is a file; name the folder that it is in");
    ensure!(dir.to_str().is_some_and(|dir| !dir.contains(':')), "CNI_PATH cannot hold {dir:?}; rename the folder");
    Ok(dir)
}

fn environment(extra: &[(String, String)]) -> BTreeMap<String, String> {
    let path = std::env::var("PATH").unwrap_or_else(|_| "/usr/bin:/bin".to_owned());
    let own = [("PATH".to_owned(), format!("{path}:{ADMIN_PATH}")), ("TMPDIR".to_owned(), TEMP_DIR.to_owned())];
    own.into_iter().chain(extra.iter().cloned()).collect()
}

pub struct Lab<'a> {
    pub setup: &'a Setup,
    pub runtime: &'a Runtime,
    pub host: &'a Host,
    pods_made: AtomicUsize,
}

/// A pod that has been added.
pub struct Attached {
    pub pod: Pod,
    pub result: AddResult,
}

impl<'a> Lab<'a> {
    pub fn new(setup: &'a Setup, host: &'a Host) -> Self {
        Self { setup, runtime: &setup.runtime, host, pods_made: AtomicUsize::new(0) }
    }

    pub fn netns(&self) -> Verdict<Netns> {
        Ok(Netns::create(format!("{SCRATCH}/netns-{}", random_hex(12)))?)
    }

    /// A new container in a new namespace. With `--pods`, it takes the next name.
    pub fn pod(&self) -> Verdict<Pod> {
        let args = self.setup.cni_args.clone();
        let mut pod = Pod { container_id: random_hex(64), netns: self.netns()?, ifname: "eth0".to_owned(), args };
        let number = self.pods_made.fetch_add(1, Ordering::Relaxed);
        if let Some(PodName { namespace, name }) = self.setup.pod_names.iter().cycle().nth(number) {
            pod.add_optional_arg(format!("K8S_POD_NAMESPACE={namespace}"));
            pod.add_optional_arg(format!("K8S_POD_NAME={name}"));
        }
        Ok(pod)
    }

    /// A new container for the same pod, as when a kubelet replaces a sandbox.
    pub fn successor(&self, pod: &Pod) -> Verdict<Pod> {
        Ok(Pod { container_id: random_hex(64), netns: self.netns()?, ..pod.clone() })
    }

    pub fn attached(&self) -> Verdict<Attached> {
        self.attach(self.pod()?).preparing()
    }

    pub fn attach(&self, pod: Pod) -> Verdict<Attached> {
        Ok(Attached { result: self.runtime.add(&pod)?, pod })
    }

    pub fn del(&self, attached: &Attached) -> Verdict {
        self.runtime.del(&attached.pod, Some(&attached.result))
    }

    /// Ends the pod's namespace, leaving its file, and waits until the kernel has taken the veth down with it.
    pub fn unmount_netns(&self, pod: &Pod) -> Verdict {
        let peer = link_of(pod).preparing()?.peer;
        pod.netns.unmount()?;
        // A plugin's daemon may hold the namespace open, which is its right.
        let _ = eventually(|| match self.host.netns.state() {
            Ok(host) if host.links.iter().any(|link| Some(link.index) == peer) => Err(()),
            _ => Ok(()),
        });
        Ok(())
    }

    pub fn destroy_netns(&self, pod: &Pod) -> Verdict {
        self.unmount_netns(pod)?;
        Ok(pod.netns.remove_file()?)
    }

    /// Does something, and fails if the attachment loses any of its links, addresses or routes by it.
    pub fn sparing<T>(&self, attached: &Attached, action: impl FnOnce() -> Verdict<T>) -> Verdict<T> {
        let before = self.footprint(attached)?;
        let outcome = action()?;
        let after = self.footprint(attached)?;
        require!(before.is_subset(&after), "an attached pod lost: {}", listed(before.difference(&after)));
        Ok(outcome)
    }

    fn footprint(&self, attached: &Attached) -> Verdict<BTreeSet<String>> {
        let (pod, host) = (attached.pod.netns.state()?, self.host.netns.state()?);
        let addresses = attached.result.pod_addresses();
        let to_pod = host.routes.iter().filter(|route| addresses.contains(&route.destination.ip()));
        let to_pod = to_pod.map(|route| format!("the host's {}", host.describe(route)));
        Ok(pod.link_entries().into_iter().chain(pod.routing_entries()).chain(to_pod).collect())
    }
}

impl Attached {
    /// Never empty.
    pub fn addresses(&self) -> Verdict<Vec<IpAddr>> {
        let addresses = self.result.pod_addresses();
        if addresses.is_empty() { not_applicable("the result gives the pod no address") } else { Ok(addresses) }
    }
}

pub fn link_of(pod: &Pod) -> Verdict<Link> {
    let link = pod.netns.state()?.link(&pod.ifname).cloned();
    link.ok_or_else(|| Stop::Fail(format!("the pod has no interface {}", pod.ifname)))
}

/// The first few, and how many more there are.
pub fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(4).map(|item| item.to_string()).collect::<Vec<_>>().join("; ");
    match items.count() {
        0 => shown,
        more => format!("{shown}; and {more} more"),
    }
}

pub fn random_hex(digits: usize) -> String {
    (0..digits).map(|_| fastrand::digit(16)).collect()
}
