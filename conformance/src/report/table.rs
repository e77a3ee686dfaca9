//! The report for a terminal.

use super::{Finding, Outcome, Report, printable};
use crate::checks::{Check, Level};

pub fn render(report: &Report) -> String {
    let claimed: Vec<_> = report.claimed.iter().map(|version| version.as_str()).collect();
    let mut lines = vec![
        format!("Network {}: {}", report.network, report.plugins.join(", ")),
        format!("Versions {}; checked at {}", claimed.join(", "), report.version),
    ];
    let levels = Level::ALL.into_iter().filter(|level| report.at(*level).next().is_some());
    for level in levels.clone() {
        lines.extend([String::new(), row(level.as_str(), "check", "section", "rule")]);
        lines.extend(report.at(level).flat_map(finding_lines));
    }
    lines.push(String::new());
    lines.extend(levels.map(|level| totals(report, level)));
    lines.extend(report.note.clone());
    lines.iter().map(|line| printable(line) + "\n").collect()
}

pub fn catalogue(checks: impl Iterator<Item = &'static Check>) -> String {
    let rows = checks.map(|check| row(check.level.as_str(), check.id, check.section, check.rule));
    std::iter::once(row("level", "check", "section", "rule")).chain(rows).map(|line| line + "\n").collect()
}

fn finding_lines(finding: &Finding) -> impl Iterator<Item = String> {
    let word = match finding.outcome() {
        Outcome::Pass => "pass",
        Outcome::Fail => "FAIL",
        Outcome::NotApplicable => "n/a",
        Outcome::Blocked => "BLOCKED",
    };
    let Check { id, section, rule, .. } = finding.check;
    std::iter::once(row(word, id, section, rule)).chain(finding.reason().map(|reason| format!("{:10}> {reason}", "")))
}

fn row(first: &str, id: &str, section: &str, rule: &str) -> String {
    format!("{first:<7} {id:<27} {section:<14} {rule}")
}

fn totals(report: &Report, level: Level) -> String {
    let [passed, failed, inapplicable, blocked] =
        [Outcome::Pass, Outcome::Fail, Outcome::NotApplicable, Outcome::Blocked].map(|kind| report.count(level, kind));
    format!("{}: {passed} passed, {failed} failed, {inapplicable} not applicable, {blocked} blocked", level.as_str())
}
