//! A server process that cannot outlive its test.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::{Host, scratch, wait_until};

/// Made by [`Host::spawn`], and killed when dropped.
pub struct Daemon {
    child: Child,
    name: String,
    dir: TempDir,
    host: Host,
}

impl Daemon {
    pub(crate) fn start(host: &Host, mut command: Command) -> Self {
        let (name, dir) = (command.get_program().to_string_lossy().into_owned(), scratch("daemon"));
        let log = File::create(dir.path().join("log")).unwrap();
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let child = host.spawn_tied(command).unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        Self { child, name, dir, host: host.clone() }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.path().join("log")).unwrap()).into_owned()
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn signal(&mut self, signal: Signal) {
        assert_eq!(self.exit_status(), None, "{} has ended:\n{}", self.name, self.log());
        kill(Pid::from_raw(self.pid().try_into().unwrap()), signal).unwrap();
    }

    /// Waits for a condition, and fails with the log if the daemon ends first.
    pub fn wait_until(&mut self, what: &str, mut holds: impl FnMut() -> bool) {
        wait_until(&format!("{} {what}", self.name), || {
            assert_eq!(self.exit_status(), None, "{} has ended:\n{}", self.name, self.log());
            holds()
        });
    }

    pub fn wait_until_listening(&mut self, address: SocketAddr) {
        let host = self.host.clone();
        self.wait_until("to listen", || host.enter(|| TcpStream::connect(address).is_ok()));
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
