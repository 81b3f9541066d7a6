//! Families of one column that have sufficient statistics.

use std::ops::Range;

use super::grouped::{self, Grouped};
use super::{Channel, Estimate, Observations, Scratch};
use crate::dual::{self, Dual};

/// The log density of a value is a constant plus a slope for each of its features, and those
/// coefficients depend only on the value's group. Dual numbers supply the gradient.
pub trait Sufficient: Send + Sync + Sized + 'static {
    /// 0 or 2.
    const FEATURES: usize = 0;

    fn new(observations: Observations) -> Self;

    /// The number of coordinates.
    fn size(&self) -> usize;

    /// See [`Channel::simplex`].
    fn simplex(&self) -> Range<usize> {
        0..0
    }

    fn groups(&self) -> usize {
        1
    }

    fn group(&self, _value: f64) -> usize {
        0
    }

    fn features(_value: f64) -> [f64; 2] {
        [0.0; 2]
    }

    /// Appends each group's constant and slopes.
    fn coefficients(&self, point: &[Dual], table: &mut Vec<Dual>);

    /// `sums` has each group's weight and the weighted sums of its features. NaN in the first
    /// coordinate means no opinion on any.
    fn estimate(&self, sums: &[f64], coordinates: &mut [f64]) -> Estimate;
}

struct SufficientChannel<F> {
    family: F,
    rows: Grouped,
}

pub fn sufficient<F: Sufficient>(observations: Observations) -> Box<dyn Channel> {
    let family = F::new(observations);
    let mut rows = Grouped::new(F::FEATURES, family.groups());
    for &value in observations.values {
        let group = (!value.is_nan()).then(|| family.group(value));
        rows.push(group, &F::features(value)[..F::FEATURES]);
    }
    Box::new(SufficientChannel { family, rows })
}

impl<F: Sufficient> Channel for SufficientChannel<F> {
    fn size(&self) -> usize {
        self.family.size()
    }

    fn simplex(&self) -> Range<usize> {
        self.family.simplex()
    }

    fn add_log_density(&self, coordinates: &[f64], sums: &mut [f64], scratch: &mut Scratch) {
        let point = dual::constants(coordinates, &mut scratch.point);
        scratch.coefficients.clear();
        self.family.coefficients(point, &mut scratch.coefficients);
        self.rows
            .add_log_density(&scratch.coefficients, sums, &mut scratch.numbers);
    }

    fn statistics(&self, weights: &[f64], statistics: &mut Vec<f64>) {
        self.rows.statistics(weights, statistics);
    }

    fn expected(
        &self,
        coordinates: &[f64],
        statistics: &[f64],
        gradient: &mut [f64],
        scratch: &mut Scratch,
    ) -> f64 {
        dual::differentiate(coordinates, gradient, &mut scratch.point, |point| {
            scratch.coefficients.clear();
            self.family.coefficients(point, &mut scratch.coefficients);
            grouped::weighted_log_density(&scratch.coefficients, statistics)
        })
    }

    fn estimate(&self, statistics: &[f64], coordinates: &mut [f64]) -> Estimate {
        let quality = self.family.estimate(statistics, coordinates);
        if coordinates[0].is_nan() {
            coordinates.fill(f64::NAN);
        }
        quality
    }
}
