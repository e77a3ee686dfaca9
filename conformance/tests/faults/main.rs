//! Every check can fail: a sound plugin passes them all, and each is tripped by one fault added to that plugin.
//!
//! Started under another name, this binary is the plugin.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic fails the test")]

mod faults;
mod plugin;
mod tricks;

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs};

use libtest_mimic::{Arguments, Trial};
use serde_json::{Value, json};

use faults::FAULTS;
use plugin::Request;

const SUITE: &str = env!("CARGO_BIN_EXE_cni-conformance");
const PLUGIN: &str = "mended-ptp";
const IPAM: &str = "mended-host-local";
/// Names the check whose fault the plugin is to have.
const FAULT_VARIABLE: &str = "FAULT";

fn main() -> ExitCode {
    let program = env::args().next().unwrap();
    let fault = env::var(FAULT_VARIABLE).unwrap_or_default();
    match Path::new(&program).file_name().unwrap().to_str().unwrap() {
        PLUGIN => {
            let found = FAULTS.iter().find(|(check, _)| *check == fault);
            found.map_or(plugin::sound as faults::Fault, |(_, fault)| *fault)(Request::read()).finish()
        }
        IPAM => faults::ipam(&fault, Request::read()).finish(),
        _ => libtest_mimic::run(&Arguments::from_args(), trials()).exit_code(),
    }
}

fn trials() -> Vec<Trial> {
    fn trial(name: &str, test: impl FnOnce() + Send + 'static) -> Trial {
        Trial::test(name, || {
            test();
            Ok(())
        })
    }
    let mut trials = vec![
        trial("the_sound_plugin_passes_every_check", the_sound_plugin_passes_every_check),
        trial("every_check_has_a_fault", every_check_has_a_fault),
    ];
    trials
        .extend(FAULTS.iter().map(|(check, _)| trial(&format!("its_fault_trips_{check}"), || its_fault_trips(check))));
    trials
}

fn the_sound_plugin_passes_every_check() {
    let (code, checks) = run(&["--strict"]);
    let others: Vec<_> = checks.iter().filter(|check| check["outcome"] != "pass").collect();
    assert!(others.is_empty(), "{others:#?}");
    assert_eq!((code, checks.len()), (0, FAULTS.len()));
}

fn every_check_has_a_fault() {
    let list = String::from_utf8(Command::new(SUITE).arg("list").output().unwrap().stdout).unwrap();
    let checks: BTreeSet<_> = list.lines().skip(1).map(|line| line.split_whitespace().nth(1).unwrap()).collect();
    assert_eq!(checks, FAULTS.iter().map(|(check, _)| *check).collect());
}

fn its_fault_trips(check: &str) {
    let (code, checks) = run(&["--only", check, "--env", &format!("{FAULT_VARIABLE}={check}"), "--parallel", "4"]);
    let [finding] = checks.as_slice() else { panic!("{checks:#?}") };
    assert_eq!(finding["outcome"], "fail", "{finding:#}");
    assert_eq!(code, i32::from(finding["level"] == "MUST"), "only a MUST decides the exit code");
    // A fault that made the plugin panic would trip nearly any check.
    assert!(!finding["reason"].as_str().unwrap().contains("RUST_BACKTRACE"), "{finding:#}");
}

fn run(arguments: &[&str]) -> (i32, Vec<Value>) {
    let reference = Path::new(env!("CARGO_MANIFEST_DIR")).join("../.tools/cni");
    assert!(reference.join("ptp").is_file(), "the reference plugins are missing: run scripts/tools.sh test");
    let folder = tempfile::tempdir().unwrap();
    for name in [PLUGIN, IPAM] {
        symlink(env::current_exe().unwrap(), folder.path().join(name)).unwrap();
    }
    let ipam = json!({"type": IPAM, "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]});
    let config = folder.path().join("pods.conf");
    fs::write(
        &config,
        json!({"cniVersion": "1.0.0", "name": "pods", "type": PLUGIN, "mtu": 1400, "ipam": ipam}).to_string(),
    )
    .unwrap();

    let mut command = Command::new(SUITE);
    command.args(["run", "--format", "json", "--config"]).arg(config).args(arguments);
    let output = command.arg("--plugin-dir").arg(folder.path()).arg("--plugin-dir").arg(reference).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    (output.status.code().unwrap(), report["checks"].as_array().unwrap().clone())
}
