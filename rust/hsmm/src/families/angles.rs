//! Families of angles in radians.

use std::f64::consts::TAU;

use crate::channels::{Estimate, Observations, Pointwise, Sufficient};
use crate::dual::Dual;

/// The direction of the mean unit vector, on the turn of the circle nearest to `near`.
fn mean_direction([cos, sin]: [f64; 2], near: f64) -> f64 {
    let turn = sin.atan2(cos) - near;
    near + turn - TAU * (turn / TAU).round()
}

/// The length of the mean unit vector, kept short of 1.
fn mean_length([cos, sin]: [f64; 2]) -> f64 {
    cos.hypot(sin).min(1.0 - 1e-12)
}

/// mean, ln concentration
pub struct VonMises;

impl Sufficient for VonMises {
    const FEATURES: usize = 2;

    fn new(_: Observations) -> Self {
        Self
    }

    fn size(&self) -> usize {
        2
    }

    fn features(angle: f64) -> [f64; 2] {
        [angle.cos(), angle.sin()]
    }

    fn coefficients(&self, point: &[Dual], table: &mut Vec<Dual>) {
        let (mean, concentration) = (point[0], point[1].exp());
        let constant = -ln_bessel(concentration) - TAU.ln();
        table.extend([
            constant,
            concentration * mean.cos(),
            concentration * mean.sin(),
        ]);
    }

    /// Banerjee et al. (2005).
    fn estimate(&self, sums: &[f64], coordinates: &mut [f64]) -> Estimate {
        let means = [sums[1] / sums[0], sums[2] / sums[0]];
        let length = mean_length(means);
        coordinates[0] = mean_direction(means, coordinates[0]);
        coordinates[1] = (length * (2.0 - length * length) / (1.0 - length * length)).ln();
        Estimate::Rough
    }
}

/// ln I₀, by its power series or, for large arguments, its asymptotic series.
fn ln_bessel(x: Dual) -> Dual {
    let small = x.value < 25.0;
    let (mut term, mut sum, mut order) = (Dual::from(1.0), Dual::from(1.0), 0.0);
    while term.value > 1e-17 * sum.value {
        order += 1.0;
        let odd: f64 = 2.0 * order - 1.0;
        term = if small {
            term * x * x / (4.0 * order * order)
        } else {
            term * (odd * odd) / (x * (8.0 * order))
        };
        sum = sum + term;
    }
    if small {
        sum.ln()
    } else {
        sum.ln() + x - (x * TAU).ln() / 2.0
    }
}

/// mean, logit concentration
pub struct WrappedCauchy;

impl Pointwise for WrappedCauchy {
    const SIZE: usize = 2;

    fn features(angle: f64) -> [f64; 2] {
        [angle.cos(), angle.sin()]
    }

    /// (1 - ρ²) / 2π over 1 + ρ² - 2ρ cos(y - mean), in a form that stays precise as ρ nears 1.
    fn log_density(point: &[Dual]) -> impl Fn([f64; 2]) -> Dual {
        let (mean_cos, mean_sin) = (point[0].cos(), point[0].sin());
        let (rho, ln_gap) = (point[1].ln_logistic().exp(), (-point[1]).ln_logistic());
        let (constant, squared_gap) = (ln_gap + (rho + 1.0).ln() - TAU.ln(), (ln_gap * 2.0).exp());
        move |[cos, sin]| {
            let (across, up) = (mean_cos - cos, mean_sin - sin);
            constant - (squared_gap + rho * (across * across + up * up)).ln()
        }
    }

    /// The concentration is the length of the mean unit vector.
    fn estimate(means: [f64; 2], coordinates: &mut [f64]) {
        let length = mean_length(means);
        coordinates[0] = mean_direction(means, coordinates[0]);
        coordinates[1] = (length / (1.0 - length)).ln();
    }
}
