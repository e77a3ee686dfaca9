//! Figures, judged and laid out.

use crate::measure::Times;

pub struct Row {
    /// What was measured, ours, the reference's, the ratio and the target.
    cells: [String; 5],
    /// The figure, and the most that it may be.
    judged: Option<(f64, f64)>,
}

impl Row {
    pub fn time(what: &str, times: Times, most: Option<f64>) -> Self {
        let ratio = times[0].div_duration_f64(times[1]);
        let [ours, reference] = times.map(|time| format!("{:.1} ms", time.as_secs_f64() * 1000.0));
        let target = most.map(|most| format!("{most:.2}")).unwrap_or_default();
        Self {
            cells: [what.to_owned(), ours, reference, format!("{ratio:.2}"), target],
            judged: most.map(|most| (ratio, most)),
        }
    }

    pub fn memory(mib: f64, most: f64) -> Self {
        let cells =
            ["Peak memory".to_owned(), format!("{mib:.1} MiB"), String::new(), String::new(), format!("{most} MiB")];
        Self { cells, judged: Some((mib, most)) }
    }

    pub fn met(&self) -> Option<bool> {
        self.judged.map(|(figure, most)| figure <= most)
    }
}

pub fn table(store: &str, rows: &[Row]) -> String {
    let line = |[what, ours, reference, ratio, target]: [&str; 5], verdict: &str| {
        format!("{what:<18}{ours:>11}{reference:>18}{ratio:>7}{target:>9}  {verdict}").trim_end().to_owned() + "\n"
    };
    let verdict = |row: &Row| row.met().map_or("", |met| if met { "pass" } else { "MISS" });
    let body: String = rows.iter().map(|row| line(row.cells.each_ref().map(String::as_str), verdict(row))).collect();
    line([store, "tortie", "ptp + host-local", "ratio", "at most"], "") + &body
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_ratio_over_its_target_is_a_miss_even_where_it_rounds_down_to_it() {
        let row = |ours, most| Row::time("ADD", [Duration::from_millis(ours), Duration::from_secs(1)], most);
        assert_eq!(
            [row(329, Some(0.33)).met(), row(331, Some(0.33)).met(), row(9000, None).met()],
            [Some(true), Some(false), None]
        );
        assert!(table("local", &[row(331, Some(0.33))]).ends_with("0.33     0.33  MISS\n"));
    }
}
