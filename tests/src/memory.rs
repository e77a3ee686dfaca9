//! The peak resident memory of one call.
//!
//! `ru_maxrss` would report our own size, which a child inherits through exec. `VmHWM` starts afresh, but is gone once
//! the process has ended, so the call is stopped on its way out.

use std::os::unix::process::CommandExt;

use nix::sys::ptrace::{self, Options};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::{Call, Host};

#[expect(unsafe_code)]
pub fn peak_kib(host: &Host, call: &Call) -> u64 {
    host.enter(|| {
        // SAFETY: the closure makes one system call.
        let child = call.spawn_here(|command| _ = unsafe { command.pre_exec(|| Ok(ptrace::traceme()?)) });
        let pid = Pid::from_raw(child.id().try_into().unwrap());
        run_until_exit(pid);
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        ptrace::detach(pid, None).unwrap();

        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "the call failed: {}", String::from_utf8_lossy(&output.stdout));
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).expect("VmHWM");
        peak.trim_end_matches("kB").trim().parse().unwrap()
    })
}

fn run_until_exit(pid: Pid) {
    waitpid(pid, None).expect("a stop at exec");
    ptrace::setoptions(pid, Options::PTRACE_O_TRACEEXIT | Options::PTRACE_O_EXITKILL).unwrap();
    let mut pending = None;
    loop {
        ptrace::cont(pid, pending).unwrap();
        match waitpid(pid, None).unwrap() {
            WaitStatus::PtraceEvent(..) => return,
            WaitStatus::Stopped(_, signal) => pending = Some(signal),
            other => panic!("the call ended unseen: {other:?}"),
        }
    }
}
