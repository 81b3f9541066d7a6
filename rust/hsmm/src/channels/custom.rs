//! A family that the caller supplies as functions.

use super::{Channel, Estimate, Scratch};

/// The relative step of central differences.
const DIFFERENCE: f64 = 1e-5;

pub trait Functions: Send + Sync {
    /// Each row's log density, which is zero for a missing row.
    fn log_density(&self, coordinates: &[f64]) -> Vec<f64>;

    /// Rough coordinates from weighted rows, with NaN for no opinion.
    fn estimate(&self, weights: &[f64]) -> Vec<f64>;
}

pub struct Custom<F> {
    pub functions: F,
    /// The size of a large change in each coordinate.
    pub scales: Vec<f64>,
}

impl<F: Functions> Custom<F> {
    fn weighted(&self, coordinates: &[f64], weights: &[f64]) -> f64 {
        let terms = self
            .functions
            .log_density(coordinates)
            .into_iter()
            .zip(weights);
        terms
            .filter(|term| *term.1 > 0.0)
            .map(|(log, weight)| log * weight)
            .sum()
    }
}

impl<F: Functions> Channel for Custom<F> {
    fn size(&self) -> usize {
        self.scales.len()
    }

    fn is_smooth(&self) -> bool {
        false
    }

    fn add_log_density(&self, coordinates: &[f64], sums: &mut [f64], _: &mut Scratch) {
        for (sum, log) in sums.iter_mut().zip(self.functions.log_density(coordinates)) {
            *sum += log;
        }
    }

    fn expected(
        &self,
        coordinates: &[f64],
        weights: &[f64],
        gradient: &mut [f64],
        scratch: &mut Scratch,
    ) -> f64 {
        for (index, slope) in gradient.iter_mut().enumerate() {
            let step = DIFFERENCE * self.scales[index];
            let [above, below] = [step, -step].map(|step| {
                let moved = &mut scratch.numbers;
                coordinates.clone_into(moved);
                moved[index] += step;
                self.weighted(moved, weights)
            });
            *slope = (above - below) / (2.0 * step);
        }
        self.weighted(coordinates, weights)
    }

    fn estimate(&self, weights: &[f64], coordinates: &mut [f64]) -> Estimate {
        for (coordinate, value) in coordinates.iter_mut().zip(self.functions.estimate(weights)) {
            *coordinate = value;
        }
        Estimate::Rough
    }
}
