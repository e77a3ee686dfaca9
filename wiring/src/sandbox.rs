//! The pod's network namespace.

use std::os::fd::{AsRawFd, RawFd};
use std::{fs, io};

use netns_rs::NetNs;
use nix::errno::Errno;

use super::Netlink;
use crate::error::{Error, Result};

pub struct Sandbox {
    netns: NetNs,
    /// The node's, to come back to.
    own: NetNs,
    pub netlink: Netlink,
}

impl Sandbox {
    pub fn open(path: &str) -> Result<Self> {
        let unusable = |problem: &str| Error::UnusableSandbox(format!("CNI_NETNS {path:?} {problem}"));
        let not_a_netns = || unusable("is not a network namespace; give the path of the container's");
        let metadata = fs::metadata(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Error::MissingSandbox(format!(
                "CNI_NETNS {path:?} does not exist; create the container's namespace first"
            )),
            _ => unusable(&format!("cannot be read: {error}; check the path")),
        })?;
        // Opening a pipe would hang.
        if !metadata.is_file() {
            return Err(not_a_netns());
        }
        let netns = netns_rs::get_from_path(path)
            .map_err(|error| unusable(&format!("cannot be opened: {error}; check the path")))?;
        let own = netns_rs::get_from_current_thread().map_err(cannot_enter)?;
        if own == netns {
            return Err(unusable("is the node's own namespace; give the path of the container's"));
        }
        // The socket's task starts later, on the node's side. The socket itself stays in the pod.
        match inside(&netns, &own, Netlink::open) {
            Err(error) if error.is_errno(libc::EINVAL) => Err(not_a_netns()),
            netlink => Ok(Self { netlink: netlink?, netns, own }),
        }
    }

    pub(super) fn fd(&self) -> RawFd {
        self.netns.file().as_raw_fd()
    }

    /// Runs `work` in the pod's namespace. It must not wait: the whole thread is there meanwhile.
    pub(super) fn inside<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        inside(&self.netns, &self.own, work)
    }
}

fn inside<T>(netns: &NetNs, own: &NetNs, work: impl FnOnce() -> Result<T>) -> Result<T> {
    netns.enter().map_err(cannot_enter)?;
    let outcome = work();
    own.enter().map_err(cannot_enter)?;
    outcome
}

fn cannot_enter(error: netns_rs::Error) -> Error {
    let source = match error {
        netns_rs::Error::SetnsError(errno) => Errno::from_raw(errno as i32).into(),
        other => io::Error::other(other),
    };
    Error::Kernel { step: "enter the container's namespace".to_owned(), source }
}
