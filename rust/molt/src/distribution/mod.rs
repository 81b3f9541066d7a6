//! The distribution of scores on given days, in the population or among the animals caught.
//!
//! Results run through the patterns of each draw in turn.

mod exact;
mod levels;

use std::sync::Arc;

use phenomolt_model::{ModelError, require};

use crate::timing::{Timing, Timings};

/// A prediction far beyond the fitted covariates can have any duration at all.
const SHORTEST_DURATION: f64 = 1e-3;
/// Quadrature nodes for each SD of start that fits into the duration, and the limits for a molt.
const NODES_PER_SD: f64 = 2.0;
const FEWEST_NODES: f64 = 4.0;
const MOST_NODES: f64 = 204.0;

/// The shares of the four classes add up to 1.
pub trait Distribution: Send + Sync {
    /// The numbers of draws and of patterns.
    fn shape(&self) -> [usize; 2];

    fn len(&self) -> usize {
        self.shape().iter().product()
    }

    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn old_share(&self) -> Vec<f64>;
    fn active_share(&self) -> Vec<f64>;
    fn new_share(&self) -> Vec<f64>;

    fn suspended_share(&self) -> Vec<f64> {
        vec![0.0; self.len()]
    }

    /// The share that is old, or active with at most this score, given one for each result.
    fn up_to(&self, scores: &[f64]) -> Result<Vec<f64>, ModelError>;

    /// Old animals count as 0 and new ones as 1. Suspended wings do not count.
    fn mean_score(&self) -> Vec<f64>;
}

/// Among the animals that are `caught` on each pattern's day, or else among all.
pub fn distribution(
    timings: Arc<Timings>,
    days: Vec<f64>,
    caught: bool,
) -> Result<Box<dyn Distribution>, ModelError> {
    require(days.len() == timings.pattern_count, "days")?;
    Ok(match timings.curves.is_empty() {
        true => Box::new(exact::ExactScores::new(timings, days, caught)),
        false => Box::new(levels::LevelScores::new(timings, &days, caught)),
    })
}

fn with_positive_duration(timing: Timing) -> Timing {
    let duration = timing.duration.clamp(SHORTEST_DURATION, f64::INFINITY);
    Timing { duration, ..timing }
}

/// All results share one rule of quadrature, so that differences between draws are smooth.
fn nodes_per_molt(timings: &Timings) -> f64 {
    let sds_per_molt = |_, timing| with_positive_duration(timing).duration / timing.sd_at(0.0);
    let sharpest = (timings.column(sds_per_molt).into_iter()).fold(0.0, f64::max);
    (FEWEST_NODES + NODES_PER_SD * sharpest).min(MOST_NODES)
}
