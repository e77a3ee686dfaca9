//! Mistakes on the command line and in the configuration.

use std::fs;

use serde_json::json;

use crate::machine::Machine;

#[test]
fn each_mistake_exits_with_2_and_names_its_fix() {
    let machine = Machine::new();
    machine.run("").exits(2).says("no executable \"script\"").says("--plugin-dir");
    machine.plugin("script", "");
    for (arguments, message) in [
        ("--only del.twice", "cni-conformance list"),
        ("--only gc --skip gc", "no check to run"),
        ("--plugin-dir absent", "cannot use --plugin-dir \"absent\""),
        ("--plugin-dir bin/script", "name the folder"),
        ("--pods a/b,a/c,a/d,a/d", "at least 4 different pods"),
        ("--share absent", "cannot share \"absent\""),
        ("--output absent/report", "cannot write \"absent/report\""),
        ("--env CNI_ARGS=A=1", "--cni-args"),
        ("--timeout 0", "1..=3600"),
    ] {
        machine.run(arguments).exits(2).says(message);
    }
}

#[test]
fn an_endless_configuration_is_refused() {
    let machine = Machine::new();
    machine.shell("ln -sf /dev/zero net.conf");
    machine.run("").exits(2).says("over 1 MiB");
}

#[test]
fn a_syntax_error_is_reported_with_its_place() {
    let machine = Machine::new();
    fs::write(machine.path("net.conf"), "{\n\"name\": \"pods\",\n}").unwrap();
    machine.run("").exits(2).says("\"net.conf\"").says("line 3");
}

#[test]
fn a_run_that_cannot_be_made_keeps_the_last_report() {
    let machine = Machine::new();
    machine.plugin("script", "");
    fs::write(machine.path("report"), "x".repeat(100_000)).unwrap();
    machine.run("--output report --share absent").exits(2);
    assert_eq!(fs::read(machine.path("report")).unwrap().len(), 100_000);

    machine.run("--output report --format json --only add.succeeds").exits(0);
    let report: serde_json::Value = serde_json::from_slice(&fs::read(machine.path("report")).unwrap()).unwrap();
    assert_eq!(report["plugins"], json!(["script"]));
}
