//! Families of numbers above zero.

use crate::channels::{Estimate, Observations, Sufficient};
use crate::dual::Dual;

/// ln mean, ln shape
pub struct Gamma;

impl Sufficient for Gamma {
    const FEATURES: usize = 2;

    fn new(_: Observations) -> Self {
        Self
    }

    fn size(&self) -> usize {
        2
    }

    fn features(value: f64) -> [f64; 2] {
        [value, value.ln()]
    }

    fn coefficients(&self, point: &[Dual], table: &mut Vec<Dual>) {
        let (shape, ln_rate) = (point[1].exp(), point[1] - point[0]);
        let constant = shape * ln_rate - shape.ln_gamma();
        table.extend([constant, -ln_rate.exp(), shape - 1.0]);
    }

    /// Thom (1958).
    fn estimate(&self, sums: &[f64], coordinates: &mut [f64]) -> Estimate {
        let (mean, mean_log) = (sums[1] / sums[0], sums[2] / sums[0]);
        let gap = (mean.ln() - mean_log).max(1e-12);
        coordinates[0] = mean.ln();
        coordinates[1] = ((1.0 + (1.0 + 4.0 * gap / 3.0).sqrt()) / (4.0 * gap)).ln();
        Estimate::Rough
    }
}
