//! Families of one column whose likelihood takes a pass over the rows.

use std::marker::PhantomData;

use super::{Channel, Estimate, Observations, Scratch};
use crate::dual::{self, Dual};

/// Any smooth log density. Dual numbers supply the gradient.
pub trait Pointwise: Send + Sync + 'static {
    /// The number of coordinates.
    const SIZE: usize;

    /// What the density needs of a value, which is worked out once.
    fn features(value: f64) -> [f64; 2];

    /// The log density at these coordinates, as a function of a value's features.
    fn log_density(point: &[Dual]) -> impl Fn([f64; 2]) -> Dual;

    /// Overwrites `coordinates` with rough ones, from the weighted mean of each feature.
    fn estimate(means: [f64; 2], coordinates: &mut [f64]);
}

struct PointwiseChannel<F> {
    /// The index and the features of each row that is not missing.
    rows: Vec<(usize, [f64; 2])>,
    family: PhantomData<F>,
}

pub fn pointwise<F: Pointwise>(observations: Observations) -> Box<dyn Channel> {
    let values = observations.values.iter().enumerate();
    let present = values.filter(|(_, value)| !value.is_nan());
    Box::new(PointwiseChannel::<F> {
        rows: present
            .map(|(row, &value)| (row, F::features(value)))
            .collect(),
        family: PhantomData,
    })
}

impl<F> PointwiseChannel<F> {
    /// The weight and the features of each row that has weight.
    fn weighted(&self, weights: &[f64]) -> impl Iterator<Item = (f64, [f64; 2])> {
        let rows = self
            .rows
            .iter()
            .map(|&(row, features)| (weights[row], features));
        rows.filter(|&(weight, _)| weight > 0.0)
    }
}

impl<F: Pointwise> Channel for PointwiseChannel<F> {
    fn size(&self) -> usize {
        F::SIZE
    }

    fn add_log_density(&self, coordinates: &[f64], sums: &mut [f64], scratch: &mut Scratch) {
        let log_density = F::log_density(dual::constants(coordinates, &mut scratch.point));
        for &(row, features) in &self.rows {
            sums[row] += log_density(features).value;
        }
    }

    fn expected(
        &self,
        coordinates: &[f64],
        weights: &[f64],
        gradient: &mut [f64],
        scratch: &mut Scratch,
    ) -> f64 {
        dual::differentiate(coordinates, gradient, &mut scratch.point, |point| {
            let log_density = F::log_density(point);
            let rows = self.weighted(weights);
            rows.map(|(weight, features)| log_density(features) * weight)
                .sum()
        })
    }

    fn estimate(&self, weights: &[f64], coordinates: &mut [f64]) -> Estimate {
        let (mut total, mut sums) = (0.0, [0.0; 2]);
        for (weight, features) in self.weighted(weights) {
            total += weight;
            sums[0] += weight * features[0];
            sums[1] += weight * features[1];
        }
        if total > 0.0 {
            F::estimate(sums.map(|sum| sum / total), coordinates);
        }
        Estimate::Rough
    }
}
