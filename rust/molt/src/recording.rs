//! How one draw of a model turns animals into records, as a simulation needs to know.

use crate::levels::COMPONENT_SHARES;
use crate::timing::{Curve, Timings};

/// Without levels of its own, a model has the bins of its capture weights as levels.
pub struct Recording {
    /// The scores between the active levels, and the shares of the duration at which they fall.
    pub scores: Vec<f64>,
    pub thresholds: Vec<f64>,
    /// The share, mean and SD of each normal component of the standardised starts.
    pub components: Vec<[f64; 3]>,
    /// For animals that pause and those that do not: their share, and then their own thresholds.
    pub cohorts: Vec<Vec<f64>>,
    /// How readily each record arises from each animal. The rows are the levels as written, and
    /// then suspended. The columns are the true levels.
    pub heights: Vec<Vec<f64>>,
    /// Among the animals caught, the odds of one that always looks old, and always new.
    pub lasting_odds: [f64; 2],
}

impl Recording {
    pub fn of(timings: &Timings, draw: usize) -> Self {
        if let Some(curve) = timings.curves.get(draw) {
            return Self::with_levels(curve);
        }
        let (edges, levels) = (&timings.capture.edges, timings.capture.weights.len());
        let mut heights = vec![vec![0.0; levels]; levels + 1];
        for (level, log) in (0..levels).zip(&timings.log_weights[draw * levels..]) {
            heights[level][level] = log.exp();
        }
        Self {
            scores: edges.clone(),
            thresholds: edges.clone(),
            components: vec![[1.0, 0.0, 1.0]],
            cohorts: vec![[&[1.0], &edges[..]].concat()],
            heights,
            lasting_odds: [0.0; 2],
        }
    }

    fn with_levels(Curve { scores, form }: &Curve) -> Self {
        let new = form.kinds.new;
        let row = |kind: usize| {
            let mut row = vec![form.heights[kind].floor; new + 1];
            for &(level, height) in &form.heights[kind].above {
                row[level] += height;
            }
            row
        };
        let component =
            |(c, &share): (usize, &f64)| [share, form.means[c], form.variances[c].sqrt()];
        let cohorts = form.cohorts.iter().map(|cohort| {
            let times = form.thresholds.iter().map(|&x| cohort.time(x));
            [cohort.share].into_iter().chain(times).collect()
        });
        Self {
            cohorts: cohorts.collect(),
            scores: scores.clone(),
            thresholds: form.thresholds.clone(),
            components: COMPONENT_SHARES.iter().enumerate().map(component).collect(),
            heights: form.kinds.exclusive().map(row).collect(),
            lasting_odds: form.lasting,
        }
    }
}
