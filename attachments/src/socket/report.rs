use std::os::unix::net::UnixDatagram;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::SocketError;
use super::message::encode;
use super::path::{REPORTS, SocketPath};

/// How one CNI call ended, for the agent's metrics.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallReport {
    pub command: String,
    pub microseconds: u64,
    /// The CNI error code, if it failed.
    pub code: Option<u32>,
}

impl CallReport {
    /// Never waits: an agent that is absent or far behind misses it.
    pub fn send(&self, state_dir: &Path) -> Result<(), SocketError> {
        let target = SocketPath::existing(state_dir, REPORTS)?;
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        Ok(socket.send_to(&encode(self)?, &target.path).map(drop)?)
    }
}
