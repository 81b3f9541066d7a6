//! Families of numbers above zero.

use std::f64::consts::PI;

use crate::channels::{Estimate, Observations, Pointwise, Sufficient};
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

/// ln scale, ln shape
pub struct Weibull;

impl Pointwise for Weibull {
    const SIZE: usize = 2;

    fn features(value: f64) -> [f64; 2] {
        [value.ln(), value.ln().powi(2)]
    }

    fn log_density(point: &[Dual]) -> impl Fn([f64; 2]) -> Dual {
        let (ln_scale, ln_shape, shape) = (point[0], point[1], point[1].exp());
        move |[ln_value, _]| {
            let ln_cumulative_hazard = -shape * (ln_scale - ln_value);
            ln_shape - ln_value + ln_cumulative_hazard - finite_exp(ln_cumulative_hazard)
        }
    }

    /// The log of a value follows a Gumbel distribution, whose moments give both.
    fn estimate([mean, mean_square]: [f64; 2], coordinates: &mut [f64]) {
        const EULER_GAMMA: f64 = 0.577_215_664_901_532_9;
        let shape = PI / (6.0 * (mean_square - mean * mean).max(1e-12)).sqrt();
        coordinates[0] = mean + EULER_GAMMA / shape;
        coordinates[1] = shape.ln();
    }
}

/// Where it would overflow it goes on as a line, so that a wild value is unlikely, not impossible.
fn finite_exp(x: Dual) -> Dual {
    const LARGEST: f64 = 300.0;
    if x.value < LARGEST {
        x.exp()
    } else {
        (x - (LARGEST - 1.0)) * LARGEST.exp()
    }
}
