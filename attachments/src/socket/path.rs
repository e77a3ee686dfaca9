use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

pub(super) const REQUESTS: &str = "agent.sock";
pub(super) const REPORTS: &str = "calls.sock";
const LONGEST_SOCKET_PATH: usize = 107;

/// A way to a socket that fits in a socket address, however deep `state_dir` is.
pub(super) struct SocketPath {
    pub path: PathBuf,
    _folder: Option<File>,
}

impl SocketPath {
    pub fn new(state_dir: &Path, name: &str) -> io::Result<Self> {
        let path = state_dir.join(name);
        if path.as_os_str().len() <= LONGEST_SOCKET_PATH {
            return Ok(Self { path, _folder: None });
        }
        let folder = File::open(state_dir)?;
        Ok(Self { path: format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()).into(), _folder: Some(folder) })
    }

    /// On a node with no agent, this look is all that a call pays.
    pub fn existing(state_dir: &Path, name: &str) -> io::Result<Self> {
        state_dir.join(name).symlink_metadata()?;
        Self::new(state_dir, name)
    }
}
