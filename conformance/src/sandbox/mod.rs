//! A throwaway host for each check: a thread with mount and network namespaces of its own.
//!
//! The main thread stays in the real ones, from where it relays the forwarded ports.

mod files;
mod forward;
mod mounts;
mod uplink;

use std::fs::File;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::{fs, io, thread};

use anyhow::{Context, bail};
use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::{getegid, geteuid};
use tokio::sync::oneshot;

use crate::cli::HostArgs;
use crate::kernel::Netns;
use crate::protocol::Runtime;
use files::Files;

/// The suite's own folder. It exists only inside a sandbox.
pub const SCRATCH: &str = "/run/cni-conformance";
pub const TEMP_DIR: &str = "/run/cni-conformance/tmp";

pub struct Sandbox {
    files: Files,
    forwarded: Vec<SocketAddr>,
    current_netns: bool,
}

pub struct Host {
    pub netns: Netns,
    /// The folders under which all that a plugin writes ends up, bar its logs and what is shared.
    pub written: Vec<Written>,
}

pub struct Written {
    pub stored_in: PathBuf,
    pub seen_as: PathBuf,
}

impl Sandbox {
    /// Must be called while the process has one thread, or the kernel refuses a user namespace.
    pub fn new(args: &HostArgs, runtime: &Runtime) -> anyhow::Result<Self> {
        let files = Files::plan(runtime, &args.share)?;
        if !geteuid().is_root() {
            if args.current_netns {
                bail!("--current-netns needs root; without it, use --forward to reach a datastore");
            }
            become_root_in_user_namespace()
                .context("cannot make a user namespace; allow unprivileged user namespaces, or run as root")?;
        }
        let mut forwarded = args.forward.clone();
        forwarded.sort();
        forwarded.dedup();
        Ok(Self { files, forwarded, current_netns: args.current_netns })
    }

    pub fn is_cut_off(&self) -> bool {
        self.forwarded.is_empty() && !self.current_netns
    }

    /// Does the work on a new host, which is gone afterwards.
    pub fn run<T: Send>(&self, work: impl FnOnce(&Host) -> T + Send) -> anyhow::Result<T> {
        let (listening, listeners) = oneshot::channel();
        let (working, finished) = oneshot::channel::<()>();
        thread::scope(|scope| {
            let worker = scope.spawn(move || {
                let _working = working;
                let host = self.enter()?;
                let _ = listening.send(forward::listen(&host.netns, &self.forwarded)?);
                Ok(work(&host))
            });
            forward::relay(listeners, finished).context("cannot relay the forwarded ports")?;
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn enter(&self) -> anyhow::Result<Host> {
        let network = if self.current_netns { CloneFlags::empty() } else { CloneFlags::CLONE_NEWNET };
        unshare(CloneFlags::CLONE_NEWNS | network)
            .context("cannot make namespaces; root needs CAP_SYS_ADMIN for that, so a container must be privileged")?;
        let written = self.files.isolate()?;
        let netns = Netns::current();
        if !self.current_netns {
            mounts::show_own_links_in_sysfs();
            uplink::build(&netns).context("cannot set up the host's network")?;
        }
        Ok(Host { netns, written })
    }
}

/// Moves the calling thread to the host of the process whose `/proc/PID/ns` this is. Only our own mounts are private.
pub fn join(namespaces: &Path) -> anyhow::Result<Host> {
    unshare(CloneFlags::CLONE_FS)?;
    let handles: io::Result<Vec<File>> =
        ["net", "uts", "mnt"].iter().map(|it| File::open(namespaces.join(it))).collect();
    handles?.iter().try_for_each(|handle| setns(handle, CloneFlags::empty())).context("cannot join it; run as root")?;
    unshare(CloneFlags::CLONE_NEWNS)?;
    mounts::stop_propagation()?;
    fs::create_dir_all(SCRATCH)?;
    mounts::cover_with_empty_folder(Path::new(SCRATCH))?;
    fs::create_dir(TEMP_DIR)?;
    Ok(Host { netns: Netns::current(), written: Vec::new() })
}

fn become_root_in_user_namespace() -> io::Result<()> {
    let (user, group) = (geteuid(), getegid());
    unshare(CloneFlags::CLONE_NEWUSER)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("0 {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("0 {group} 1"))
}
