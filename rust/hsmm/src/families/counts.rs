//! Families of counts. Each distinct count is a group.

use crate::channels::{Estimate, Observations, Sufficient};
use crate::dual::Dual;

struct Count {
    value: f64,
    ln_factorial: f64,
}

/// In ascending order.
struct DistinctCounts {
    counts: Vec<Count>,
}

impl DistinctCounts {
    fn new(values: &[f64]) -> Self {
        let mut distinct: Vec<f64> = values.iter().copied().filter(|y| !y.is_nan()).collect();
        distinct.sort_unstable_by(f64::total_cmp);
        distinct.dedup();
        let count = |value: f64| Count {
            value,
            ln_factorial: libm::lgamma(value + 1.0),
        };
        let counts = distinct.into_iter().map(count).collect();
        Self { counts }
    }

    fn position(&self, value: f64) -> usize {
        self.counts.partition_point(|count| count.value < value)
    }

    fn moment(&self, weights: &[f64], power: i32) -> f64 {
        let weighted = self.counts.iter().zip(weights);
        let terms = weighted.map(|(count, weight)| weight * count.value.powi(power));
        terms.sum::<f64>() / weights.iter().sum::<f64>()
    }
}

/// ln rate
pub struct Poisson(DistinctCounts);

impl Sufficient for Poisson {
    fn new(observations: Observations) -> Self {
        Self(DistinctCounts::new(observations.values))
    }

    fn size(&self) -> usize {
        1
    }

    fn groups(&self) -> usize {
        self.0.counts.len()
    }

    fn group(&self, value: f64) -> usize {
        self.0.position(value)
    }

    fn coefficients(&self, point: &[Dual], table: &mut Vec<Dual>) {
        let (ln_rate, rate) = (point[0], point[0].exp());
        let log_pmf = |count: &Count| ln_rate * count.value - rate - count.ln_factorial;
        table.extend(self.0.counts.iter().map(log_pmf));
    }

    fn estimate(&self, weights: &[f64], coordinates: &mut [f64]) -> Estimate {
        coordinates[0] = self.0.moment(weights, 1).ln();
        Estimate::Exact
    }
}

/// ln mean, ln size
pub struct NegativeBinomial(DistinctCounts);

impl Sufficient for NegativeBinomial {
    fn new(observations: Observations) -> Self {
        Self(DistinctCounts::new(observations.values))
    }

    fn size(&self) -> usize {
        2
    }

    fn groups(&self) -> usize {
        self.0.counts.len()
    }

    fn group(&self, value: f64) -> usize {
        self.0.position(value)
    }

    fn coefficients(&self, point: &[Dual], table: &mut Vec<Dual>) {
        let (size, log_odds) = (point[1].exp(), point[0] - point[1]);
        let constant = size * (-log_odds).ln_logistic() - size.ln_gamma();
        let slope = log_odds.ln_logistic();
        let log_pmf = |count: &Count| {
            (size + count.value).ln_gamma() - count.ln_factorial + slope * count.value + constant
        };
        table.extend(self.0.counts.iter().map(log_pmf));
    }

    fn estimate(&self, weights: &[f64], coordinates: &mut [f64]) -> Estimate {
        let mean = self.0.moment(weights, 1);
        let extra_variance = (self.0.moment(weights, 2) - mean * mean - mean).max(1e-3 * mean);
        coordinates[0] = mean.ln();
        coordinates[1] = (mean * mean / extra_variance).ln();
        Estimate::Rough
    }
}
