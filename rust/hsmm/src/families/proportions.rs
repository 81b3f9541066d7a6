//! Families of numbers from 0 to 1.

use std::ops::Range;

use crate::channels::{Estimate, Observations, Sufficient};
use crate::dual::Dual;

/// logit mean, ln precision, and ln Pr of exactly 0, of exactly 1 and of a value between
pub struct Beta;

impl Sufficient for Beta {
    const FEATURES: usize = 2;

    fn new(_: Observations) -> Self {
        Self
    }

    fn size(&self) -> usize {
        5
    }

    fn simplex(&self) -> Range<usize> {
        2..5
    }

    /// Values between, zeros, and ones.
    fn groups(&self) -> usize {
        3
    }

    fn group(&self, value: f64) -> usize {
        match value {
            0.0 => 1,
            1.0 => 2,
            _ => 0,
        }
    }

    fn features(value: f64) -> [f64; 2] {
        match value {
            0.0 | 1.0 => [0.0; 2],
            _ => [value.ln(), (-value).ln_1p()],
        }
    }

    fn coefficients(&self, point: &[Dual], table: &mut Vec<Dual>) {
        let [logit_mean, ln_precision, ln_zero, ln_one, ln_between] =
            std::array::from_fn(|index| point[index]);
        let a = (logit_mean.ln_logistic() + ln_precision).exp();
        let b = ((-logit_mean).ln_logistic() + ln_precision).exp();
        let constant = ln_between + (a + b).ln_gamma() - a.ln_gamma() - b.ln_gamma();
        let no_slope = Dual::default();
        table.extend([constant, a - 1.0, b - 1.0]);
        table.extend([ln_zero, no_slope, no_slope]);
        table.extend([ln_one, no_slope, no_slope]);
    }

    /// From the geometric means of y and 1 - y, with digamma(x) close to ln(x - 1/2).
    fn estimate(&self, sums: &[f64], coordinates: &mut [f64]) -> Estimate {
        let means = [sums[1], sums[2]].map(|sum| (sum / sums[0]).exp());
        let gap = (1.0 - means[0] - means[1]).max(1e-12);
        let [a, b] = means.map(|mean| 0.5 + mean / (2.0 * gap));
        coordinates[0] = (a / b).ln();
        coordinates[1] = (a + b).ln();
        Estimate::Rough
    }
}
