//! `migrate on-node`, which the errands run.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tortie_bookkeeping::{DEFAULT_LINK_PREFIX, Machine};

use super::old_config::OldConfig;
use super::{Flannel, TASK_VERSION, Task, on_file, on_this_node};
use crate::cluster::{self, Datastore};
use crate::error::{Answer, Error, Result};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Step {
    Adopt,
    Yield,
    Restore,
}

impl Step {
    pub fn word(self) -> &'static str {
        match self {
            Self::Adopt => "adopt",
            Self::Yield => "yield",
            Self::Restore => "restore",
        }
    }
}

#[derive(clap::Args)]
pub struct Options {
    step: Step,
    /// Where the node's files are
    root: PathBuf,
    /// As JSON
    task: String,
}

/// The node's files, wherever they are mounted.
#[derive(Clone, Copy)]
pub struct Root<'a>(pub &'a Path);

impl Root<'_> {
    pub fn join(self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        // That link is absolute on most hosts, and would lead out of the mount.
        let path = path.strip_prefix("/var/run").map_or(path.to_owned(), |rest| Path::new("run").join(rest));
        self.0.join(path.strip_prefix("/").unwrap_or(&path))
    }
}

pub struct OnNode<'a> {
    pub task: Task,
    pub root: Root<'a>,
    pub machine: Machine,
    pub datastore: Datastore,
    pub old: OldConfig,
}

pub async fn run(options: &Options, cluster: &cluster::Options) -> Result<Answer> {
    let task = serde_json::from_str(&options.task).ok().filter(|task: &Task| task.version == TASK_VERSION);
    let task = task.ok_or_else(|| Error::Input("the task is not understood; use the image's own tortiectl".into()))?;
    let root = Root(&options.root);
    if OldConfig::is_absent(root, &task)? {
        let advice = "write one, or run this without --rollback to start Tortie again";
        let refusal = Error::Refused(format!("there is no config of the other network's to go back to; {advice}"));
        return if matches!(options.step, Step::Adopt) { Ok(Answer::Yes) } else { Err(refusal) };
    }
    let old = OldConfig::find(root, &task);
    let machine = Machine::open(cluster.state_dir(), DEFAULT_LINK_PREFIX).map_err(on_this_node)?;
    let old = match (old, options.step) {
        // A config that cannot be understood was never taken over.
        (Err(Error::Refused(_)), Step::Yield | Step::Restore)
            if !root.join(&task.conf_dir).join(&task.conf_name).exists() =>
        {
            return Ok(Answer::Yes);
        }
        (old, _) => old?,
    };
    let node = OnNode { old, machine, datastore: cluster.store().await?, task, root };
    match options.step {
        Step::Adopt => node.adopt().await,
        Step::Yield => node.yield_to_old().await,
        Step::Restore => node.restore().await,
    }
    .map(|()| Answer::Yes)
}

impl OnNode<'_> {
    /// Each of flannel's tunnels: its name, and the agent's.
    pub fn tunnel_names(&self) -> Vec<(String, &'static str)> {
        let Some(Flannel { vni: Some(vni), .. }) = self.task.flannel else { return Vec::new() };
        vec![(format!("flannel.{vni}"), "vxlan.tortie"), (format!("flannel-v6.{vni}"), "vxlan-v6.tortie")]
    }

    pub async fn rename_link(&self, from: &str, to: &str) -> Result<()> {
        let netlink = &self.machine.netlink;
        let Some(link) = netlink.link_named(from).await.map_err(on_this_node)? else { return Ok(()) };
        netlink.rename(&link, to).await.map_err(on_this_node)
    }

    /// The bridge's pods ask for our pods' addresses directly, and the node must answer for those.
    pub fn answer_on(&self, bridge: &str) -> Result<()> {
        let settings = [("conf", "ipv4", "proxy_arp", "1"), ("conf", "ipv6", "proxy_ndp", "1")];
        let at_once = [("neigh", "ipv4", "proxy_delay", "0"), ("neigh", "ipv6", "proxy_delay", "0")];
        for (part, family, key, value) in settings.into_iter().chain(at_once) {
            let path = self.root.join(format!("/proc/sys/net/{family}/{part}/{bridge}/{key}"));
            if family == "ipv4" || path.exists() {
                fs::write(&path, value).map_err(on_file("write", &path))?;
            }
        }
        Ok(())
    }

    /// Each network namespace has its own inodes under `net`, and reading those takes no right over the process.
    pub fn runs_flanneld(&self) -> bool {
        let network = |process: &Path| fs::metadata(process.join("net/dev")).map(|found| found.ino()).ok();
        let own = network(Path::new("/proc/self"));
        let mut processes = fs::read_dir(self.root.join("/proc")).into_iter().flatten().flatten().map(|it| it.path());
        processes.any(|it| fs::read(it.join("comm")).is_ok_and(|name| name == b"flanneld\n") && network(&it) == own)
    }
}
