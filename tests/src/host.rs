//! An isolated machine: its own network, mounts and host name, with no route out.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::{io, thread};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::{prctl, signal::Signal};
use tempfile::TempDir;

use crate::timing::join;
use crate::{Daemon, run, scratch, search_path, tool};

/// The folders that each host has its own, empty, copy of.
const PRIVATE: [&str; 3] = ["/run", "/var/lib", "/var/log"];

type Job = Box<dyn FnOnce() + Send>;

/// Clones are the same host. It lasts until the last one is dropped, or the process ends.
#[derive(Clone)]
pub struct Host(Arc<Inner>);

struct Inner {
    name: String,
    address: OnceLock<Ipv4Addr>,
    next_port: AtomicU16,
    namespaces: Arc<Namespaces>,
    /// A thread that stays on the host and starts its daemons, which the kernel kills when that thread ends.
    keeper: mpsc::Sender<Job>,
    disk: TempDir,
}

impl Host {
    /// A host whose only link is loopback. [`crate::Lan`] makes hosts that reach each other.
    pub fn new(name: &str) -> Self {
        let disk = scratch(name);
        let (keeper, jobs) = mpsc::channel::<Job>();
        let (report, booted) = mpsc::channel();
        let (hostname, root) = (name.to_owned(), disk.path().to_owned());
        thread::spawn(move || {
            report.send(boot(&hostname, &root)).unwrap();
            jobs.into_iter().for_each(|job| job());
        });
        let namespaces = Arc::new(booted.recv().expect("the host's namespaces"));
        let next_port = AtomicU16::new(20000);
        let host = Self(Arc::new(Inner {
            name: name.to_owned(),
            address: OnceLock::new(),
            next_port,
            namespaces,
            keeper,
            disk,
        }));
        host.run("ip link set lo up");
        host
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its address on the LAN, or 127.0.0.1 if it is on none.
    pub fn address(&self) -> Ipv4Addr {
        self.0.address.get().copied().unwrap_or(Ipv4Addr::LOCALHOST)
    }

    pub(crate) fn set_address(&self, address: Ipv4Addr) {
        self.0.address.set(address).unwrap();
    }

    /// An address and port to listen on, which no one else is given.
    pub fn unused_port(&self) -> SocketAddr {
        (self.address(), self.0.next_port.fetch_add(1, Ordering::Relaxed)).into()
    }

    /// Where the test finds a file that the host has under `/run`, `/var/run`, `/var/lib` or `/var/log`.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        let path = path.strip_prefix("/var/run").map_or_else(|_| path.to_owned(), |rest| Path::new("/run").join(rest));
        assert!(PRIVATE.iter().any(|folder| path.starts_with(folder)), "{} is not private to the host", path.display());
        self.0.disk.path().join(path.strip_prefix("/").unwrap())
    }

    /// Writes one of those files, and the folders above it.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Reads any file as the host sees it, `/proc/sys/net` included.
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = path.as_ref();
        self.enter(|| fs::read_to_string(path)).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// Runs `work` on the host. Sockets, threads and processes that it makes belong to the host.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| {
            join(scope.spawn(|| {
                unshare(CloneFlags::CLONE_FS).unwrap();
                self.0.namespaces.enter().expect("enter the host");
                work()
            }))
        })
    }

    /// Runs async code on the host, in a tokio runtime of its own: `host.block_on(async || { ... })`.
    pub fn block_on<T: Send>(&self, work: impl AsyncFnOnce() -> T + Send) -> T {
        self.enter(|| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work()))
    }

    /// A command that will run on the host, in `/`, with only `PATH` and `HOME` in its environment.
    #[expect(unsafe_code)]
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(tool(program));
        command.env_clear().env("PATH", search_path()).env("HOME", "/var/lib/home");
        let namespaces = self.0.namespaces.clone();
        // SAFETY: the closure makes system calls and nothing else.
        unsafe { command.pre_exec(move || namespaces.enter()) };
        command
    }

    /// Runs a shell line that must succeed, and returns its output.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        run(self.command("sh").args(["-ec", line]))
    }

    /// Starts a server on the host. It ends with the [`Daemon`], or with this process however that ends.
    pub fn spawn(&self, command: Command) -> Daemon {
        Daemon::start(self, command)
    }

    #[expect(unsafe_code)]
    pub(crate) fn spawn_tied(&self, mut command: Command) -> io::Result<Child> {
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };
        let (report, spawned) = mpsc::channel();
        self.0.keeper.send(Box::new(move || report.send(command.spawn()).unwrap())).unwrap();
        spawned.recv().unwrap()
    }

    /// Names the host's network namespace to other processes, as in `ip link set X netns PATH`.
    pub fn netns(&self) -> &Path {
        &self.0.namespaces.net_path
    }
}

struct Namespaces {
    handles: [File; 3],
    net_path: PathBuf,
}

impl Namespaces {
    fn enter(&self) -> io::Result<()> {
        Ok(self.handles.iter().try_for_each(|handle| setns(handle, CloneFlags::empty()))?)
    }
}

/// Moves the calling thread into a new host.
fn boot(name: &str, disk: &Path) -> Namespaces {
    unshare(CloneFlags::CLONE_FS | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWUTS)
        .expect("these tests make namespaces: run them as root, or through scripts/unshare-root.sh");
    let none = None::<&str>;
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none).expect("make the mounts private");
    mount(Some("sysfs"), "/sys", Some("sysfs"), MsFlags::empty(), none).expect("mount /sys");
    for folder in PRIVATE {
        let copy = disk.join(&folder[1..]);
        fs::create_dir_all(&copy).unwrap();
        bind(&copy, Path::new(folder));
    }
    nix::unistd::sethostname(name).expect("set the host name");
    let handles = ["net", "uts", "mnt"].map(|kind| File::open(format!("/proc/thread-self/ns/{kind}")).unwrap());
    Namespaces { handles, net_path: fs::canonicalize("/proc/thread-self").unwrap().join("ns/net") }
}

pub(crate) fn bind(source: &Path, target: &Path) {
    mount(Some(source), target, None::<&str>, MsFlags::MS_BIND, None::<&str>)
        .unwrap_or_else(|error| panic!("cannot bind {} over {}: {error}", source.display(), target.display()));
}
