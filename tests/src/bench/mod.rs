//! What the benchmarks share.

mod crowd;
mod report;

use std::fs;
use std::time::Duration;

pub use crowd::{Crowd, tortiectl};
pub use report::{Report, Samples};

use crate::Agent;

/// To the nanosecond, and with threads that have ended. `/proc` counts in steps of 10 ms.
pub fn cpu_time(agent: &Agent) -> Duration {
    let pid = nix::unistd::Pid::from_raw(agent.pid().try_into().unwrap());
    nix::time::clock_getcpuclockid(pid).unwrap().now().unwrap().into()
}

pub fn mebibytes(agent: &Agent, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", agent.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<f64>().unwrap() / 1024.0
}

/// The parts that the command line names, or else all. Ends the process if it names another.
pub fn chosen_parts(all: &[&'static str]) -> Vec<&'static str> {
    let named: Vec<String> = std::env::args().skip(1).collect();
    if let Some(unknown) = named.iter().find(|name| !all.contains(&name.as_str())) {
        eprintln!("{unknown:?} is not a part; choose from {}", all.join(", "));
        std::process::exit(2);
    }
    all.iter().copied().filter(|part| named.is_empty() || named.iter().any(|name| name == part)).collect()
}
