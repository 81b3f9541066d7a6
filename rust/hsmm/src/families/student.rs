//! Student's t family.

use std::f64::consts::PI;

use phenomolt_numerics::vector;

use crate::channels::{Channel, Estimate, Observations, Scratch};
use crate::dual::Dual;

const BATCH: usize = 512;

/// location, ln scale, ln degrees of freedom
struct Student {
    values: Vec<f64>,
}

/// The log density at the location with a scale of 1, and its derivative by ln freedom.
fn height(ln_freedom: f64) -> Dual {
    let freedom = Dual {
        value: ln_freedom,
        slope: 1.0,
    }
    .exp();
    ((freedom + 1.0) / 2.0).ln_gamma() - (freedom / 2.0).ln_gamma() - (freedom * PI).ln() / 2.0
}

/// Calls `visit` with each index, its z = (y - location) / (scale √freedom), and ln(1 + z²).
fn visit_distances(values: &[f64], coordinates: &[f64], mut visit: impl FnMut(usize, f64, f64)) {
    let inverse_width = (-coordinates[1] - coordinates[2] / 2.0).exp();
    let distance = |y: f64| (y - coordinates[0]) * inverse_width;
    let mut logs = [0.0; BATCH];
    for (batch, values) in values.chunks(BATCH).enumerate() {
        for (log, &y) in logs.iter_mut().zip(values) {
            *log = if y.is_nan() {
                1.0
            } else {
                1.0 + distance(y).powi(2)
            };
        }
        vector::ln(&mut logs[..values.len()]);
        for (index, (&log, &y)) in logs.iter().zip(values).enumerate() {
            if !y.is_nan() {
                visit(batch * BATCH + index, distance(y), log);
            }
        }
    }
}

pub fn channel(observations: Observations) -> Box<dyn Channel> {
    let values = observations.values.to_vec();
    Box::new(Student { values })
}

impl Channel for Student {
    fn size(&self) -> usize {
        3
    }

    fn add_log_density(&self, coordinates: &[f64], sums: &mut [f64], _: &mut Scratch) {
        let constant = height(coordinates[2]).value - coordinates[1];
        let power = (coordinates[2].exp() + 1.0) / 2.0;
        visit_distances(&self.values, coordinates, |row, _, log| {
            sums[row] += constant - power * log
        });
    }

    /// The values that have weight, and then their weights.
    fn statistics(&self, weights: &[f64], statistics: &mut Vec<f64>) {
        let rows = self.values.iter().zip(weights);
        let counted = rows.filter(|&(y, &weight)| weight > 0.0 && !y.is_nan());
        statistics.clear();
        statistics.extend(counted.clone().map(|(y, _)| y));
        statistics.extend(counted.map(|(_, weight)| weight));
    }

    fn expected(
        &self,
        coordinates: &[f64],
        statistics: &[f64],
        gradient: &mut [f64],
        _: &mut Scratch,
    ) -> f64 {
        let (values, weights) = statistics.split_at(statistics.len() / 2);
        let (mut total, mut logs, mut pull, mut stretch) = (0.0, 0.0, 0.0, 0.0);
        visit_distances(values, coordinates, |row, z, log| {
            let pulled = weights[row] * z / (1.0 + z * z);
            total += weights[row];
            logs += weights[row] * log;
            pull += pulled;
            stretch += pulled * z;
        });
        let (height, freedom) = (height(coordinates[2]), coordinates[2].exp());
        gradient[0] = (freedom + 1.0) * pull * (-coordinates[1] - coordinates[2] / 2.0).exp();
        gradient[1] = (freedom + 1.0) * stretch - total;
        gradient[2] = total * height.slope + ((freedom + 1.0) * stretch - freedom * logs) / 2.0;
        total * (height.value - coordinates[1]) - (freedom + 1.0) / 2.0 * logs
    }

    /// One step of iterative reweighting.
    fn estimate(&self, statistics: &[f64], coordinates: &mut [f64]) -> Estimate {
        let (values, weights) = statistics.split_at(statistics.len() / 2);
        let (mut total, mut sum, mut squares) = (0.0, 0.0, 0.0);
        visit_distances(values, coordinates, |row, z, _| {
            let weight = weights[row] / (1.0 + z * z);
            total += weight;
            sum += weight * z;
            squares += weight * z * z;
        });
        let (mean, ln_width) = (sum / total, coordinates[1] + coordinates[2] / 2.0);
        coordinates[0] += mean * ln_width.exp();
        coordinates[1] = ln_width + 0.5 * (squares / total - mean * mean).ln();
        Estimate::Rough
    }
}
