//! The writers' lock. The kernel frees it when its holder dies.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

/// How many times in one patience a waiter looks for progress.
const LOOKS: u32 = 8;

pub struct Lock(File);

impl Lock {
    /// Waits for as long as the lock keeps changing hands. Gives `None` once one holder has kept it for `patience`.
    pub async fn acquire(path: &Path, patience: Duration) -> io::Result<Option<Self>> {
        let file = File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)?;
        let lock = match file.try_lock() {
            Ok(()) => Some(Self(file)),
            Err(TryLockError::WouldBlock) => Self::queue(file, patience).await?,
            Err(TryLockError::Error(error)) => return Err(error),
        };
        if let Some(Self(file)) = &lock {
            // Only waiters read the mark, and a full disk must not stop the delete that would make room.
            let _ = file.write_all_at(format!("{:016x}\n", fastrand::u64(..)).as_bytes(), 0);
        }
        Ok(lock)
    }

    /// Blocks on a thread, since a hundred pollers would take the processor from the holder. If we give up, the
    /// thread frees the lock as soon as it gets it.
    async fn queue(file: File, patience: Duration) -> io::Result<Option<Self>> {
        let watched = file.try_clone()?;
        let (sender, mut granted) = oneshot::channel();
        std::thread::Builder::new().stack_size(64 << 10).spawn(move || drop(sender.send(Self::block(file))))?;

        let (mut holder, mut since) = (holder_mark(&watched)?, Instant::now());
        while since.elapsed() < patience {
            if let Ok(outcome) = timeout(patience / LOOKS, &mut granted).await {
                return outcome.map_err(io::Error::other)?.map(Some);
            }
            let mark = holder_mark(&watched)?;
            if mark != holder {
                (holder, since) = (mark, Instant::now());
            }
        }
        Ok(None)
    }

    fn block(file: File) -> io::Result<Self> {
        loop {
            match file.lock() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => return outcome.map(|()| Self(file)),
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a forked child shares the descriptor.
        let _ = self.0.unlock();
    }
}

fn holder_mark(file: &File) -> io::Result<[u8; 16]> {
    let mut mark = [0; 16];
    file.read_at(&mut mark, 0).map(|_| mark)
}
