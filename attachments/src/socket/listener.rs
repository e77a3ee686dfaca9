use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tokio::net::{UnixDatagram, UnixListener};

use super::message::decode;
use super::path::{REPORTS, REQUESTS, SocketPath};
use super::{CallReport, Connection, SocketError};
use crate::dir::{options, with_parent};
use crate::error::{Error, Result};

const LOCK: &str = "agent.lock";
const LONGEST_REPORT: usize = 512;

/// The agent's end of both sockets.
pub struct Listener {
    requests: UnixListener,
    reports: UnixDatagram,
    files: [PathBuf; 3],
    _lock: File,
}

impl Listener {
    /// Gives `None` while another agent serves this `state_dir`.
    pub fn bind(state_dir: &Path) -> Result<Option<Self>> {
        let path = state_dir.join(LOCK);
        let lock = with_parent(&path, || options().write(true).open(&path)).map_err(Error::io("open", &path))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked.map_err(io::Error::from).map_err(Error::io("lock", &path))?,
        }
        let reports = bind(state_dir, REPORTS, |path| UnixDatagram::bind(path))?;
        let requests = bind(state_dir, REQUESTS, |path| UnixListener::bind(path))?;
        let files = [REQUESTS, REPORTS, LOCK].map(|name| state_dir.join(name));
        Ok(Some(Self { requests, reports, files, _lock: lock }))
    }

    /// Whether callers can still find it.
    pub fn is_in_place(&self) -> bool {
        self.files.iter().all(|path| path.exists())
    }

    pub fn remove(self) -> Result<()> {
        self.files.iter().try_for_each(|path| fs::remove_file(path).map_err(Error::io("remove", path)))
    }

    /// Hangs up on anyone but root and the agent's own user. Safe to cancel.
    pub async fn accept(&self) -> io::Result<Connection> {
        loop {
            let (stream, _) = self.requests.accept().await?;
            let user = stream.peer_cred()?.uid();
            if user == 0 || user == nix::unistd::geteuid().as_raw() {
                return Ok(Connection::new(stream));
            }
        }
    }

    /// Safe to cancel.
    pub async fn next_report(&self) -> Result<CallReport, SocketError> {
        let mut bytes = [0; LONGEST_REPORT];
        let length = self.reports.recv(&mut bytes).await?;
        decode(&bytes[..length])
    }
}

/// The socket gets its name only once it is closed to others, and takes the place of the last agent's in one step.
fn bind<T>(state_dir: &Path, name: &str, make: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
    let path = state_dir.join(name);
    let bound = SocketPath::new(state_dir, &format!("{name}.new")).and_then(|draft| {
        let _ = fs::remove_file(&draft.path);
        let socket = make(&draft.path)?;
        fs::set_permissions(&draft.path, Permissions::from_mode(0o600))?;
        fs::rename(&draft.path, &path).map(|()| socket)
    });
    bound.map_err(Error::io("listen at", &path))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::socket::Request;

    #[tokio::test]
    async fn one_agent_serves_a_folder_too_deep_for_a_socket_address() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join("d".repeat(200));
        let listener = Listener::bind(&folder).unwrap().unwrap();
        assert!(Listener::bind(&folder).unwrap().is_none());

        let mut client = Connection::open(&folder).await.unwrap();
        let serve = async {
            let mut connection = listener.accept().await.unwrap();
            assert_eq!(connection.receive().await.unwrap(), Some(Request::Status));
            connection.reply(Err("busy".into())).await.unwrap();
        };
        let (verdict, ()) = tokio::join!(client.ask(&Request::Status), serve);
        assert!(matches!(verdict, Err(SocketError::Refused(reason)) if reason == "busy"));

        let report = CallReport { command: "ADD".into(), microseconds: 1500, code: Some(11) };
        report.send(&folder).unwrap();
        assert_eq!(listener.next_report().await.unwrap(), report);

        drop(listener);
        assert!(matches!(Connection::open(&folder).await, Err(SocketError::Absent { .. })));
    }
}
