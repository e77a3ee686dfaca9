//! What plugins are given, and how the unruly ones are handled.

use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::machine::{Machine, Run, SUITE};

fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The plugins may write to `log`, which `--share log` lets through.
fn with_log() -> Machine {
    let machine = Machine::new();
    machine.shell("touch log");
    machine
}

fn log(machine: &Machine) -> Vec<String> {
    fs::read_to_string(machine.path("log")).unwrap().lines().map(str::to_owned).collect()
}

#[test]
fn a_list_is_added_in_order_and_deleted_in_reverse_with_what_a_runtime_inserts() {
    let machine = with_log();
    for name in ["first", "second"] {
        let body = format!(r#"echo "$CNI_COMMAND $(cat)" >>log; exec echo '{{"from": "{name}"}}'"#);
        machine.plugin(name, &body);
    }
    machine.configure(json!({"plugins": [{"type": "first"}, {"type": "second", "capabilities": {"mac": true}}]}));
    machine.run(r#"--only del.repeated --share log --capability-args {"mac":"m","ips":[]}"#).exits(0);

    let first = json!({"cniVersion": "1.0.0", "name": "pods", "type": "first"});
    let second = json!({"cniVersion": "1.0.0", "name": "pods", "type": "second", "runtimeConfig": {"mac": "m"}});
    let after = |config: &Value, plugin: &str| {
        let mut config = config.clone();
        config["prevResult"] = json!({"from": plugin});
        config
    };
    let expected = [
        format!("ADD {first}"),
        format!("ADD {}", after(&second, "first")),
        format!("DEL {}", after(&second, "second")),
        format!("DEL {}", after(&first, "second")),
    ];
    // The first four are the trial run's.
    assert_eq!(log(&machine)[4..8], expected);
}

#[test]
fn pods_get_their_names_and_the_arguments_and_nothing_else_of_the_callers_environment() {
    let machine = with_log();
    machine.plugin("script", r#"[ "$CNI_COMMAND" = ADD ] && echo "$CNI_ARGS $GIVEN ${STRAY-unset}" >>log"#);
    let arguments = "--only del.spares-others --share log --pods a/w,a/x,b/y,b/z --cni-args A=1;B=2; --env GIVEN=yes";
    Run::from(machine.command(SUITE).args(machine.arguments(arguments)).env("STRAY", "1").output().unwrap()).exits(0);
    let line = |name| format!("IgnoreUnknown=1;A=1;B=2;K8S_POD_NAMESPACE=a;K8S_POD_NAME={name} yes unset");
    assert_eq!(log(&machine)[1..], [line("w"), line("x")]);
}

#[test]
fn a_plugin_that_hangs_is_killed_with_its_children() {
    let machine = with_log();
    machine.plugin("script", r#"if [ "$CNI_COMMAND" = CHECK ]; then sleep 600 & echo $! >>log; wait; fi"#);
    machine.run("--only check.after-add --share log --timeout 4").exits(1).says("script CHECK did not end within 4 s");
    let status = format!("/proc/{}/status", log(&machine)[0]);
    wait_until("the child is dead", || fs::read_to_string(&status).map_or(true, |status| status.contains("zombie")));
}

#[test]
fn a_flood_of_output_gives_a_short_report() {
    let machine = Machine::new();
    machine.plugin("script", "head -c 20000000 /dev/zero | tr '\\0' x | tee /dev/stderr");
    let run = machine.run("--only add.succeeds").exits(1).says("did not print one JSON object");
    assert!(run.stdout.len() < 2000, "{}", run.stdout.len());
}

#[test]
fn a_crash_is_not_a_refusal() {
    let machine = Machine::new();
    machine.plugin("script", r#"[ -e "$CNI_NETNS" ] || kill -KILL $$"#);
    machine.run("--only add.missing-netns").exits(1).says("script ADD crashed");
}

#[test]
fn an_interrupted_run_deletes_its_pods_and_still_reports() {
    let machine = with_log();
    machine.plugin("script", r#"echo "$CNI_COMMAND" >>log; until grep -q go log; do sleep 0.05; done"#);
    let mut command = machine.command(SUITE);
    command.args(machine.arguments("--only add.succeeds --share log")).stdout(Stdio::piped());
    let suite = command.stderr(fs::File::create(machine.path("stderr")).unwrap()).spawn().unwrap();

    wait_until("ADD has begun", || log(&machine) == ["ADD"]);
    kill(Pid::from_raw(suite.id().cast_signed()), Signal::SIGINT).unwrap();
    wait_until("the signal is noticed", || fs::read_to_string(machine.path("stderr")).unwrap().contains("stopping"));
    machine.shell("echo go >>log");
    Run::from(suite.wait_with_output().unwrap()).exits(3).says("the run was interrupted");
    assert_eq!(log(&machine), ["ADD", "go", "DEL"]);
}
