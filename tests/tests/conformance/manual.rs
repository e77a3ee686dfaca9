//! The table of results in docs/conformance.md.

use std::collections::BTreeMap;
use std::fs;

use tortie_tests::workspace;

use crate::suite::Findings;

/// Asserts that the table has a row for each check and no other, with its level, its section and this outcome.
#[track_caller]
pub fn assert_column(plugin: &str, findings: &Findings) {
    let manual = fs::read_to_string(workspace().join("docs/conformance.md")).unwrap();
    let table = manual.lines().skip_while(|line| !line.starts_with("| Check | Level |"));
    let mut rows = table.take_while(|line| line.starts_with('|')).map(cells);
    let column = rows.next().unwrap().iter().position(|heading| *heading == plugin).unwrap();
    let documented: BTreeMap<_, _> = rows.skip(1).map(|row| (row[0], [row[1], row[2], row[column]])).collect();

    let mut differences = Vec::new();
    for (check, finding) in findings {
        let [level, section, outcome] = ["level", "section", "outcome"].map(|key| finding[key].as_str().unwrap());
        let found = [level, section, if outcome == "not-applicable" { "n/a" } else { outcome }];
        let written = documented.get(check.as_str());
        if written != Some(&found) {
            differences.push(format!("{check}: the manual has {written:?}, the run {found:?}: {}", finding["reason"]));
        }
    }
    assert!(differences.is_empty(), "{plugin}:\n{}", differences.join("\n"));
    assert_eq!(documented.len(), findings.len(), "the manual has checks that the suite lacks");
}

fn cells(row: &str) -> Vec<&str> {
    row.trim_matches('|').split('|').map(|cell| cell.trim_matches([' ', '`', '*'])).collect()
}
