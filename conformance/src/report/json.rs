//! The report for programs.

use serde_json::{Value, json};

use super::{Finding, Outcome, Report};
use crate::checks::Level;

pub fn render(report: &Report) -> String {
    let totals = |level| {
        json!({
            "pass": report.count(level, Outcome::Pass),
            "fail": report.count(level, Outcome::Fail),
            "not-applicable": report.count(level, Outcome::NotApplicable),
            "blocked": report.count(level, Outcome::Blocked),
        })
    };
    let document = json!({
        "network": report.network,
        "plugins": report.plugins,
        "claimedVersions": report.claimed.iter().map(|version| version.as_str()).collect::<Value>(),
        "checkedVersion": report.version.as_str(),
        "note": report.note,
        "totals": {"MUST": totals(Level::Must), "SHOULD": totals(Level::Should)},
        "checks": report.findings.iter().map(entry).collect::<Value>(),
    });
    format!("{document:#}\n")
}

fn entry(finding: &Finding) -> Value {
    json!({
        "id": finding.check.id,
        "level": finding.check.level.as_str(),
        "section": finding.check.section,
        "since": finding.check.since.as_str(),
        "rule": finding.check.rule,
        "outcome": finding.outcome(),
        "reason": finding.reason(),
        "milliseconds": finding.time.as_millis(),
    })
}
