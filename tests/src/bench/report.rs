//! Figures, judged and printed as they come.

#[derive(Default)]
pub struct Report {
    missed: usize,
}

impl Report {
    pub fn judge(&mut self, what: &str, figure: &str, target: &str, met: bool) {
        self.missed += usize::from(!met);
        println!("{what:<34}{figure:<52}{target:<16}{}", if met { "pass" } else { "MISS" });
    }

    /// `what` takes `ours` against `theirs`, in milliseconds, and may take `most` times as long.
    pub fn compare(&mut self, what: &str, [ours, theirs]: [f64; 2], whose: &str, most: f64) {
        let figure = format!("{:.2} x {whose} ({ours:.2} and {theirs:.2} ms)", ours / theirs);
        self.judge(what, &figure, &format!("at most {most}"), ours / theirs <= most);
    }

    pub fn note(&self, what: &str, figure: &str) {
        println!("{what:<34}{figure}");
    }

    pub fn missed(&self) -> usize {
        self.missed
    }
}

/// Samples, in order.
pub struct Samples(Vec<f64>);

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(samples: I) -> Self {
        let mut samples: Vec<_> = samples.into_iter().collect();
        samples.sort_by(f64::total_cmp);
        Self(samples)
    }
}

impl Samples {
    pub fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }

    pub fn p99(&self) -> f64 {
        self.0[(self.0.len() * 99).div_ceil(100) - 1]
    }

    pub fn worst(&self) -> f64 {
        *self.0.last().unwrap()
    }

    /// Where the true median lies, 19 times in 20, whatever the samples' distribution.
    pub fn interval(&self) -> (f64, f64) {
        let count = self.0.len() as f64;
        let outside = (count / 2.0 - 0.98 * count.sqrt()).round().max(1.0) as usize - 1;
        (self.0[outside], self.0[self.0.len() - 1 - outside])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_over_its_target_is_a_miss_even_where_it_rounds_down_to_it() {
        let mut report = Report::default();
        [329.0, 331.0].into_iter().for_each(|ours| report.compare("ADD", [ours, 1000.0], "ptp", 0.33));
        assert_eq!(report.missed(), 1);
    }

    #[test]
    fn the_median_of_a_hundred_samples_lies_between_the_fortieth_and_the_sixty_first() {
        let samples: Samples = (1..=100).rev().map(f64::from).collect();
        assert_eq!((samples.interval(), samples.p99(), samples.worst()), ((40.0, 61.0), 99.0, 100.0));
    }
}
