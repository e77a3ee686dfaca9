//! Outcomes, exit codes and the three formats.

use serde_json::json;

use crate::machine::Machine;

const AWKWARD: &str = "<b>&\"]]>\u{1b}[2J\npass forged\u{0}";
const SPELT_OUT: &str = r#"<b>&"]]>\u{1b}[2J\npass forged\0"#;

fn with_awkward_error() -> Machine {
    let machine = Machine::new();
    machine.plugin("script", &format!("printf %s '{}'; exit 1", json!({"code": 100, "msg": AWKWARD})));
    machine
}

#[test]
fn a_plugins_text_cannot_steer_the_terminal_or_forge_a_row() {
    let table = with_awkward_error().run("--only add.succeeds").exits(1).says(SPELT_OUT).stdout;
    assert!(!table.contains(['\u{1b}', '\0']) && !table.contains("\npass"), "{table}");
}

#[test]
fn json_carries_a_plugins_text_unchanged() {
    let report = with_awkward_error().run("--only add.succeeds --format json").exits(1).json();
    assert!(report["checks"][0]["reason"].as_str().unwrap().ends_with(AWKWARD), "{report}");
}

#[test]
fn junit_is_well_formed_and_keeps_the_levels_and_outcomes_apart() {
    let run = with_awkward_error().run("--only version,add.succeeds,gc.succeeds --format junit").exits(1);
    let document = roxmltree::Document::parse(&run.stdout).unwrap();
    let suites: Vec<_> = (document.descendants().filter(|node| node.has_tag_name("testsuite")))
        .map(|suite| ["name", "tests", "failures", "errors", "skipped"].map(|key| suite.attribute(key).unwrap()))
        .collect();
    assert_eq!(suites, [["MUST", "3", "1", "0", "0"], ["SHOULD", "2", "0", "1", "1"]]);
    let failure = document.descendants().find(|node| node.has_tag_name("failure")).unwrap();
    assert_eq!(failure.parent().unwrap().attribute("name"), Some("add.succeeds"));
    assert!(failure.attribute("message").unwrap().ends_with(SPELT_OUT));
}

#[test]
fn a_plugin_that_refuses_everything_passes_no_check_that_expects_a_refusal() {
    let report = with_awkward_error().run("--only error,add.repeated --format json").exits(3).json();
    assert!(report["checks"].as_array().unwrap().iter().all(|check| check["outcome"] == "blocked"), "{report}");
}

#[test]
fn a_failed_should_changes_the_exit_code_only_when_strict() {
    let machine = Machine::new();
    machine.plugin("script", "");
    machine.run("--only check.silent").exits(0).says("SHOULD: 0 passed, 1 failed");
    machine.run("--only check.silent --strict").exits(1);
}

#[test]
fn checks_of_versions_that_are_not_claimed_do_not_apply() {
    let machine = Machine::new();
    machine.plugin("script", "");
    let report = machine.run("--only result.0.3.1,result.1.1.0,gc,status --strict --format json").exits(0).json();
    assert_eq!((&report["claimedVersions"], &report["checkedVersion"]), (&json!(["0.4.0", "1.0.0"]), &json!("1.0.0")));
    assert!(report["checks"].as_array().unwrap().iter().all(|check| check["outcome"] == "not-applicable"), "{report}");
}

#[test]
fn a_list_that_disables_check_and_gc_is_sent_neither() {
    let machine = Machine::new();
    let ptp = json!({"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}});
    machine.configure(json!({"disableCheck": true, "disableGC": true, "plugins": [ptp]}));
    let report = machine.run("--only check,gc.releases,delegate.gc,delegate.check --format json").exits(0).json();
    assert!(report["checks"].as_array().unwrap().iter().all(|check| check["outcome"] == "not-applicable"), "{report}");
}
