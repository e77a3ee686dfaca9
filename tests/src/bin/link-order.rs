//! Prints a linker script that gathers the functions which common calls run: `make link-order`.
//!
//! Each function of the plugin gets a breakpoint, which is removed when it is hit.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a failed call must end the run")]

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Instant;

use nix::sys::ptrace::{self, Options};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tortie_tests::tracer::outcome_of;
use tortie_tests::{Call, Datastore, Site, binary, run};

const BREAKPOINT: [u8; 1] = [0xcc];
/// The first call makes folders and claims a block, as few others do.
const UNTRACED_PODS: usize = 1;
const TRACED_PODS: usize = 3;
const HEADER: &str = "/* Made by `make link-order`; see docs/performance.md. A stale line costs only speed. */";

/// By address. A name lacks its hash, which differs from one checkout to the next.
type Functions = BTreeMap<u64, String>;

fn main() {
    let (functions, mut seen) = (functions(), BTreeSet::new());
    println!("{HEADER}\nSECTIONS {{ .text.calls : {{");
    for datastore in [Datastore::Kubernetes, Datastore::Etcd, Datastore::Local] {
        let names = names_run_on(datastore, &functions);
        let lines: String = names.difference(&seen).map(|name| format!(".text*{name}*\n")).collect();
        println!("/* {datastore:?} */ *(\n{lines})");
        seen.extend(names);
    }
    println!("}} }} INSERT BEFORE .text;");
}

fn functions() -> Functions {
    let parse = |line: &str| {
        let [address, "t" | "T", symbol] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let (name, _hash) = symbol.strip_prefix("_ZN")?.rsplit_once("17h")?;
        Some((u64::from_str_radix(address, 16).ok()?, format!("_ZN{name}17h")))
    };
    let functions: Functions = run(Command::new("nm").arg(binary("tortie"))).lines().filter_map(parse).collect();
    assert!(!functions.is_empty(), "the plugin has no symbols; run this with make link-order");
    functions
}

/// Through the agent, on a datastore that has one.
fn names_run_on(datastore: Datastore, functions: &Functions) -> BTreeSet<String> {
    let site = if datastore == Datastore::Local { Site::new(datastore) } else { Site::in_own_kubernetes(datastore) };
    let _agent = site.has_api().then(|| {
        site.objects().put_pool("pool", json!({"cidr": "10.244.0.0/16"}));
        site.agent(&site.node, &[])
    });
    let config: Value = site.config(match datastore {
        Datastore::Local => json!({"ipam": {"subnet": "10.244.0.0/16"}}),
        _ => json!({"require_agent": true, "require_mtu_file": true}),
    });
    let pods: Vec<_> = (0..UNTRACED_PODS + TRACED_PODS).map(|number| site.pod(&format!("pod-{number}"))).collect();
    let (untraced, traced) = pods.split_at(UNTRACED_PODS);
    untraced.iter().for_each(|pod| drop(site.node.add(&config, pod).ok()));
    let calls =
        ["ADD", "DEL"].map(|verb| traced.iter().map(|pod| site.node.call(verb, &config).pod(pod)).collect::<Vec<_>>());
    let addresses = calls.iter().flatten().flat_map(|call| site.node.enter(|| trace(call, functions)));
    addresses.map(|address| functions[&address].clone()).collect()
}

#[expect(unsafe_code)]
fn trace(call: &Call, functions: &Functions) -> Vec<u64> {
    // SAFETY: the closure makes one system call.
    let child = call.spawn_here(|command| _ = unsafe { command.pre_exec(|| Ok(ptrace::traceme()?)) });
    let pid = Pid::from_raw(child.id().try_into().unwrap());
    waitpid(pid, None).expect("a stop at exec");
    ptrace::setoptions(pid, Options::PTRACE_O_TRACEEXIT | Options::PTRACE_O_EXITKILL).unwrap();
    let memory = File::options().read(true).write(true).open(format!("/proc/{pid}/mem")).unwrap();
    let arm = |address: &u64| {
        let mut original = [0];
        memory.read_exact_at(&mut original, *address).unwrap();
        memory.write_all_at(&BREAKPOINT, *address).unwrap();
        (*address, original)
    };
    let originals: BTreeMap<u64, [u8; 1]> = functions.keys().map(arm).collect();
    let (mut hits, mut pending) = (Vec::new(), None::<Signal>);
    loop {
        ptrace::cont(pid, pending.take()).unwrap();
        match waitpid(pid, None).unwrap() {
            WaitStatus::Stopped(_, Signal::SIGTRAP) => {
                let address = step_back(pid);
                memory.write_all_at(&originals[&address], address).unwrap();
                hits.push(address);
            }
            WaitStatus::Stopped(_, signal) => pending = Some(signal),
            _ => break,
        }
    }
    ptrace::detach(pid, None).unwrap();
    outcome_of(child, Instant::now()).ok();
    hits
}

/// To the breakpoint that it has just run, whose address is returned.
#[cfg(target_arch = "x86_64")]
fn step_back(pid: Pid) -> u64 {
    let mut registers = ptrace::getregs(pid).unwrap();
    registers.rip -= 1;
    ptrace::setregs(pid, registers).unwrap();
    registers.rip
}

#[cfg(not(target_arch = "x86_64"))]
fn step_back(_: Pid) -> u64 {
    panic!("the order is made on x86-64, and serves other machines too")
}
