//! Network namespaces. Work in one is done on a thread of its own, so no other thread ever moves.

use std::fs::{self, File};
use std::{io, thread};

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, setns, unshare};
use rtnetlink::Handle;

const THIS_THREADS: &str = "/proc/thread-self/ns/net";

#[derive(Clone)]
pub struct Netns {
    path: String,
}

impl Netns {
    /// The namespace of whichever thread uses the value.
    pub fn current() -> Self {
        Self::at(THIS_THREADS)
    }

    /// Only a path: there may be no namespace behind it.
    pub fn at(path: impl Into<String>) -> Self {
        Self { path: path.into() }
    }

    /// A new namespace with its loopback up. It lasts until it is unmounted or the mount namespace ends.
    pub fn create(path: String) -> io::Result<Self> {
        File::create_new(&path)?;
        on_new_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)?;
            Ok(mount(Some(THIS_THREADS), path.as_str(), None::<&str>, MsFlags::MS_BIND, None::<&str>)?)
        })?;
        let netns = Self { path };
        netns.raise("lo")?;
        Ok(netns)
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// Ends the namespace and leaves an empty file at its path.
    pub fn unmount(&self) -> io::Result<()> {
        Ok(umount2(self.path(), MntFlags::MNT_DETACH)?)
    }

    pub fn remove_file(&self) -> io::Result<()> {
        fs::remove_file(&self.path)
    }

    pub fn run<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        on_new_thread(|| {
            setns(File::open(&self.path)?, CloneFlags::CLONE_NEWNET)?;
            work()
        })
    }

    /// The socket is closed on return, since an open one would keep the namespace alive.
    pub(super) fn netlink<T: Send>(
        &self,
        work: impl AsyncFnOnce(Handle) -> Result<T, rtnetlink::Error> + Send,
    ) -> io::Result<T> {
        self.run(|| {
            tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
                let (connection, handle, _) = rtnetlink::new_connection()?;
                tokio::spawn(connection);
                work(handle).await.map_err(io::Error::other)
            })
        })
    }
}

fn on_new_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
