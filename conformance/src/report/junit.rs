//! The report for CI systems: one test suite for each level.

use super::{Finding, Outcome, Report, printable};
use crate::checks::Level;

pub fn render(report: &Report) -> String {
    let suites: String = Level::ALL.into_iter().map(|level| suite(report, level)).collect();
    let name = escaped(&format!("cni-conformance: {}", report.plugins.join(", ")));
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"{name}\">\n{suites}</testsuites>\n")
}

fn suite(report: &Report, level: Level) -> String {
    let [failures, errors, skipped] =
        [Outcome::Fail, Outcome::Blocked, Outcome::NotApplicable].map(|outcome| report.count(level, outcome));
    let (name, tests) = (level.as_str(), report.at(level).count());
    let counts = format!("tests=\"{tests}\" failures=\"{failures}\" errors=\"{errors}\" skipped=\"{skipped}\"");
    let cases: String = report.at(level).map(case).collect();
    let note = report.note.iter().map(|note| format!("    <system-err>{}</system-err>\n", escaped(note)));
    format!("  <testsuite name=\"{name}\" {counts}>\n{cases}{}  </testsuite>\n", note.collect::<String>())
}

fn case(finding: &Finding) -> String {
    let check = finding.check;
    let reason = escaped(finding.reason().unwrap_or_default());
    let rule = escaped(&format!("{} (section {})", check.rule, check.section));
    let element = |name| format!("      <{name} message=\"{reason}\"/>\n");
    let outcome = match finding.outcome() {
        Outcome::Pass => String::new(),
        Outcome::Fail => element("failure"),
        Outcome::Blocked => element("error"),
        Outcome::NotApplicable => element("skipped"),
    };
    let (level, id, seconds) = (check.level.as_str(), check.id, finding.time.as_secs_f64());
    let start = format!("<testcase classname=\"{level}\" name=\"{id}\" time=\"{seconds:.3}\">");
    format!("    {start}\n{outcome}      <system-out>{rule}</system-out>\n    </testcase>\n")
}

/// XML has no way to write most control characters, so those are spelt out first.
fn escaped(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
