//! A call's peak memory.
//!
//! `ru_maxrss` would report our own size, which a child inherits through exec. `VmHWM` starts afresh, but is gone once
//! the process has ended, so the call is stopped on its way out.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Output, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, thread};

use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;

/// The memory is in KiB, and that of the plugin's own process.
#[allow(unsafe_code, reason = "a child asks to be traced between fork and exec")]
pub fn run(mut command: Command, input: &str, timeout: Duration) -> io::Result<(Output, u64)> {
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(|| Ok(ptrace::traceme()?)) };
    let mut child = command.stderr(Stdio::null()).spawn()?;
    let (pid, stdin, (ended, end)) =
        (Pid::from_raw(child.id().cast_signed()), child.stdin.take(), mpsc::channel::<()>());
    thread::scope(|scope| {
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input.as_bytes())));
        scope.spawn(move || {
            (end.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout)).then(|| killpg(pid, Signal::SIGKILL))
        });
        let peak = peak_at_exit(pid).inspect_err(|_| drop(child.kill()));
        let output = child.wait_with_output();
        drop(ended);
        Ok((output?, peak?))
    })
}

fn peak_at_exit(pid: Pid) -> io::Result<u64> {
    waitpid(pid, None)?;
    ptrace::setoptions(pid, Options::PTRACE_O_TRACEEXIT | Options::PTRACE_O_TRACEEXEC | Options::PTRACE_O_EXITKILL)?;
    let mut pending = None;
    loop {
        // Another of its threads may have just ended it.
        let _ = ptrace::cont(pid, pending.take());
        match waitpid(pid, None)? {
            WaitStatus::PtraceEvent(_, _, libc::PTRACE_EVENT_EXIT) => break,
            WaitStatus::PtraceEvent(..) => {}
            WaitStatus::Stopped(_, signal) => pending = Some(signal),
            _ => return Err(io::Error::other("the call ended unseen")),
        }
    }
    let status = fs::read_to_string(format!("/proc/{pid}/status"));
    ptrace::detach(pid, None)?;
    let peak = status?.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok());
    peak.ok_or_else(|| io::Error::other("the kernel gives no VmHWM"))
}
