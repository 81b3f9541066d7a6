//! Families of labels.

use std::ops::Range;

use crate::channels::{Estimate, Observations, Sufficient};
use crate::dual::Dual;

/// logit p
pub struct Bernoulli;

impl Sufficient for Bernoulli {
    fn new(_: Observations) -> Self {
        Self
    }

    fn size(&self) -> usize {
        1
    }

    fn groups(&self) -> usize {
        2
    }

    fn group(&self, value: f64) -> usize {
        usize::from(value != 0.0)
    }

    fn coefficients(&self, point: &[Dual], table: &mut Vec<Dual>) {
        table.extend([(-point[0]).ln_logistic(), point[0].ln_logistic()]);
    }

    fn estimate(&self, sums: &[f64], coordinates: &mut [f64]) -> Estimate {
        coordinates[0] = (sums[1] / sums[0]).ln();
        Estimate::Exact
    }
}

/// ln Pr of each category
pub struct Categorical {
    levels: usize,
}

impl Sufficient for Categorical {
    fn new(observations: Observations) -> Self {
        let levels = observations.levels.max(1);
        Self { levels }
    }

    fn size(&self) -> usize {
        self.levels
    }

    fn simplex(&self) -> Range<usize> {
        0..self.levels
    }

    fn groups(&self) -> usize {
        self.levels
    }

    fn group(&self, value: f64) -> usize {
        (value as usize).min(self.levels - 1)
    }

    fn coefficients(&self, point: &[Dual], table: &mut Vec<Dual>) {
        table.extend(point);
    }

    /// The M-step of a simplex is the same for every family, and leaves nothing to do here.
    fn estimate(&self, _: &[f64], _: &mut [f64]) -> Estimate {
        Estimate::Exact
    }
}
