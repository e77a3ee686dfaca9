//! Locks between the calls on one node. The kernel frees them when a call dies.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use ring::digest::{SHA256, digest};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::RecordName;
use crate::dir::{options, with_parent};
use crate::error::{Error, Result};

const POLL_PAUSE: Duration = Duration::from_millis(5);
const STANDSTILL_CHECK: Duration = Duration::from_secs(1);
const STANDSTILL_CHECKS_ALLOWED: u32 = 5;

/// Holding a container's lock proves that no other call is working on it. Each is one byte of one file, so there is
/// no lock file to remove, and no race in removing it. All are freed when this is dropped.
pub struct ContainerLocks {
    file: File,
    path: PathBuf,
}

impl ContainerLocks {
    pub fn open(state_dir: &Path) -> Result<Self> {
        let path = state_dir.join("containers.lock");
        let file = with_parent(&path, || options().write(true).open(&path)).map_err(Error::io("open", &path))?;
        Ok(Self { file, path })
    }

    pub fn try_lock(&self, name: &RecordName) -> Result<bool> {
        let hash = digest(&SHA256, name.container().as_bytes());
        let offset =
            hash.as_ref().iter().take(7).fold(0, |offset: libc::off_t, byte| offset << 8 | libc::off_t::from(*byte));
        self.set(libc::F_WRLCK, offset, 1)
    }

    /// Succeeds only while no call at all is at work.
    pub fn try_lock_all(&self) -> Result<bool> {
        self.set(libc::F_WRLCK, 0, 0)
    }

    /// Waits until no call is at work on the node, and holds up those that follow.
    pub async fn lock_all(&self) -> Result<()> {
        while !self.set(libc::F_WRLCK, 0, 0)? {
            sleep(POLL_PAUSE).await;
        }
        Ok(())
    }

    pub fn unlock_all(&self) -> Result<()> {
        self.set(libc::F_UNLCK, 0, 0).map(drop)
    }

    fn set(&self, kind: libc::c_int, l_start: libc::off_t, l_len: libc::off_t) -> Result<bool> {
        let range = libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start, l_len, l_pid: 0 };
        match fcntl(&self.file, FcntlArg::F_OFD_SETLK(&range)) {
            Ok(_) => Ok(true),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
            Err(errno) => Err(Error::io("lock", &self.path)(errno.into())),
        }
    }

    pub async fn lock(&self, name: &RecordName) -> Result<()> {
        while !self.try_lock(name)? {
            sleep(POLL_PAUSE).await;
        }
        Ok(())
    }
}

/// A call's turn at the node's blocks. It only saves retries, so a call that cannot get one goes on without.
pub struct Turn {
    _lock: Option<File>,
    pub was_queued: bool,
}

impl Turn {
    /// Waits for as long as the queue moves. When it stands still, `probe` tells whether the datastore is the cause,
    /// so that a long queue does not wait out one time-out after another.
    pub async fn take<E>(path: &Path, probe: impl AsyncFn() -> Result<(), E>) -> Result<Self, E> {
        let mut was_queued = false;
        let lock = match with_parent(path, || options().write(true).open(path)).map(|file| (file.try_lock(), file)) {
            Ok((Ok(()), file)) => Some(file),
            Ok((Err(TryLockError::WouldBlock), file)) => {
                was_queued = true;
                queue(path, file, probe).await?
            }
            Ok((Err(TryLockError::Error(error)), _)) | Err(error) => {
                log::debug!("going on without {path:?}: {error}");
                None
            }
        };
        // Those behind see from the file's time that the queue has moved.
        let _ = lock.as_ref().map(|file| file.set_modified(SystemTime::now()));
        Ok(Self { _lock: lock, was_queued })
    }
}

async fn queue<E>(path: &Path, file: File, probe: impl AsyncFn() -> Result<(), E>) -> Result<Option<File>, E> {
    let (sender, mut receiver) = oneshot::channel::<io::Result<File>>();
    // If we stop waiting, the send fails and drops the file, which passes the lock on.
    let waiter = std::thread::Builder::new().spawn(move || drop(sender.send(file.lock().map(|()| file))));
    let last_turn = || std::fs::metadata(path).and_then(|metadata| metadata.modified()).ok();
    let (mut seen, mut standstills) = (last_turn(), 0);
    while waiter.is_ok() && standstills < STANDSTILL_CHECKS_ALLOWED {
        if let Ok(outcome) = timeout(STANDSTILL_CHECK, &mut receiver).await {
            return Ok(outcome.ok().and_then(io::Result::ok));
        }
        let before = std::mem::replace(&mut seen, last_turn());
        standstills = if seen == before { standstills + 1 } else { 0 };
        if standstills == 1 {
            probe().await?;
        }
    }
    log::warn!("another call has held {path:?} for too long; going on without it");
    Ok(None)
}
