//! The mean, standard deviation and central interval of some draws.

use phenomolt_numerics::vector::{dot, sum};

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub mean: f64,
    pub sd: f64,
    pub lower: f64,
    pub upper: f64,
}

impl Estimate {
    /// With an interval of probability `level`. There must be at least one draw.
    pub fn of(draws: &[f64], level: f64) -> Self {
        let mut keys: Vec<i64> = draws.iter().map(|&draw| sort_key(draw)).collect();
        Self::with_order_statistics(draws, level, |rank| {
            let key = *keys.select_nth_unstable(rank).1;
            f64::from_bits(flip(key) as u64)
        })
    }

    /// `ranked` gives the draw of any rank, counted from zero.
    pub(crate) fn with_order_statistics(
        draws: &[f64],
        level: f64,
        mut ranked: impl FnMut(usize) -> f64,
    ) -> Self {
        let is_constant = draws.iter().all(|&draw| draw == draws[0]);
        let (mean, variance) = if is_constant {
            (draws[0], 0.0)
        } else {
            moments(draws)
        };
        Self {
            mean,
            sd: variance.sqrt(),
            lower: quantile(draws.len(), 0.5 - 0.5 * level, &mut ranked),
            upper: quantile(draws.len(), 0.5 + 0.5 * level, &mut ranked),
        }
    }
}

/// The mean and the unbiased variance.
pub(crate) fn moments(values: &[f64]) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = sum(values) / count;
    let deviations: Vec<f64> = values.iter().map(|value| value - mean).collect();
    (mean, dot(&deviations, &deviations) / (count - 1.0))
}

/// Interpolates between order statistics (Hyndman and Fan 1996, definition 7).
pub(crate) fn quantile(count: usize, probability: f64, ranked: impl FnMut(usize) -> f64) -> f64 {
    let place = probability * (count - 1) as f64;
    let [below, above] = [place as usize, place.ceil() as usize].map(ranked);
    if below == above {
        below
    } else {
        below + place.fract() * (above - below)
    }
}

/// Integers in the order of `f64::total_cmp` sort about twice as fast as the floats do.
pub(crate) fn sort_key(draw: f64) -> i64 {
    flip(draw.to_bits() as i64)
}

/// Reverses the order of negative numbers. It is its own inverse.
fn flip(bits: i64) -> i64 {
    bits ^ ((bits >> 63) & i64::MAX)
}
