//! Stops a process just before one of its steps: a system call that changes a file, or sends to the kernel or a server.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::time::Instant;

use nix::libc;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::Pid;

use crate::{Call, Node, Outcome, full_run};

const STEPS: &[libc::c_long] = &[
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_mkdirat,
    libc::SYS_renameat,
    libc::SYS_renameat2,
    libc::SYS_symlinkat,
    libc::SYS_unlinkat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_mkdir,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_symlink,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_unlink,
];

pub enum Then {
    Kill,
    Resume,
}

/// Runs a call up to its step of this number, and asks `meanwhile` what next. A call with fewer steps runs to its end.
#[expect(unsafe_code)]
pub fn interrupt(node: &Node, call: &Call, step: usize, meanwhile: impl FnOnce() -> Then + Send) -> Outcome {
    // Only the thread that started a process may trace it.
    node.enter(|| {
        let start = Instant::now();
        // SAFETY: the closure makes one system call.
        let mut child = call.spawn_here(|command| _ = unsafe { command.pre_exec(|| Ok(ptrace::traceme()?)) });
        let pid = Pid::from_raw(child.id().try_into().unwrap());
        waitpid(pid, None).unwrap();
        let then = if run_to(pid, step) { meanwhile() } else { Then::Resume };
        if let Then::Kill = then {
            child.kill().unwrap();
            // It stops once more, on its way out.
            waitpid(pid, None).unwrap();
        }
        ptrace::detach(pid, None).unwrap();
        outcome_of(child, start)
    })
}

/// Kills a child that is running already at its step of this number, counted from when `attached` is called. Returns
/// false if it ends by itself first.
pub fn kill_at_step(pid: u32, step: usize, attached: impl FnOnce()) -> bool {
    let pid = Pid::from_raw(pid.cast_signed());
    ptrace::seize(pid, Options::empty()).unwrap();
    ptrace::interrupt(pid).unwrap();
    waitpid(pid, None).unwrap();
    attached();
    let is_reached = run_to(pid, step);
    if is_reached {
        kill(pid, Signal::SIGKILL).unwrap();
        waitpid(pid, None).unwrap();
    }
    ptrace::detach(pid, None).unwrap();
    // Its sockets and locks go only now. Whoever started it reaps it.
    waitid(Id::Pid(pid), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT).unwrap();
    is_reached
}

pub fn outcome_of(child: Child, start: Instant) -> Outcome {
    let output = child.wait_with_output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
    Outcome { status: output.status, stdout, stderr, elapsed: start.elapsed() }
}

/// Returns false if the process came to its exit first. Either way it is left stopped.
fn run_to(pid: Pid, mut step: usize) -> bool {
    let options = Options::PTRACE_O_TRACESYSGOOD | Options::PTRACE_O_TRACEEXIT | Options::PTRACE_O_EXITKILL;
    ptrace::setoptions(pid, options).unwrap();
    let (mut entering, mut signal) = (false, None::<Signal>);
    loop {
        ptrace::syscall(pid, signal.take()).unwrap();
        match waitpid(pid, None).unwrap() {
            WaitStatus::PtraceSyscall(_) => entering = !entering,
            WaitStatus::PtraceEvent(..) => return false,
            WaitStatus::Stopped(_, received) => signal = Some(received),
            other => panic!("the traced call got away: {other:?}"),
        }
        if entering && signal.is_none() && is_at_step(pid) {
            let Some(left) = step.checked_sub(1) else { return true };
            step = left;
        }
    }
}

fn is_at_step(pid: Pid) -> bool {
    let line = fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap();
    let fields: Vec<&str> = line.split(' ').collect();
    let number = fields[0].parse().unwrap();
    let wakes_its_event_loop = number == libc::SYS_write && fields[3] == "0x8";
    STEPS.contains(&number) && !wakes_its_event_loop
}

/// The steps to try, without end: every one in a full run, and otherwise one in `stride`.
pub fn steps(stride: usize) -> impl Iterator<Item = usize> {
    let stride = if full_run() { 1 } else { stride };
    (seeded().usize(..stride)..).step_by(stride)
}

pub fn seeded() -> fastrand::Rng {
    let seed = std::env::var("TORTIE_TEST_SEED").map_or(1, |text| text.parse().expect("a number in TORTIE_TEST_SEED"));
    println!("TORTIE_TEST_SEED={seed}");
    fastrand::Rng::with_seed(seed)
}
