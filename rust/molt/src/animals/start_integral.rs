//! One integral over an animal's start, and its normal part.

use std::ops::Range;

use phenomolt_numerics::special::LN_SQRT_2PI;

use super::Animals;
use super::closed_form::ClosedFormIndex;
use super::tables::Lattice;
use super::window::Normal;
use crate::population::Population;

/// How an integral is done, which depends on how many terms vary with it: none, one (or an
/// old and a new one, far apart), or more.
#[derive(Clone, Copy)]
pub(super) enum Method {
    Normal,
    ClosedForm(ClosedFormIndex),
    Quadrature(Lattice),
}

/// An integral over an animal's start, for one value of its duration.
pub(super) struct StartIntegral {
    pub history: usize,
    /// The animal's duration, and how many SDs that is above the mean.
    pub duration: f64,
    pub deviate: f64,
    /// The start given the duration, and then given the scores too.
    pub prior: Normal,
    pub normal: Normal,
    /// The log of every factor that does not depend on the start.
    pub log_scale: f64,
    pub method: Method,
    /// Positions among the tables' requests.
    pub requests: Range<usize>,
    /// Positions in `Plan::constant`.
    pub constant: Range<usize>,
}

impl StartIntegral {
    /// Folds a history's scores into the normal part. Its other terms are left to the plan.
    #[inline(always)]
    pub fn new(animals: &Animals, index: usize, population: &Population, deviate: f64) -> Self {
        let history = &animals.histories[index];
        let pattern = history.owner.pattern as usize;
        let (sd, correlation) = (population.sd[pattern], population.correlation);
        let duration = population.own_duration(pattern, deviate);
        let prior = Normal {
            mean: population.start[pattern] + correlation * sd * deviate,
            variance: sd * sd * (1.0 - correlation * correlation),
        };

        let (scores, residual_sd) = (&history.scores, population.residual_sd);
        let (mut normal, mut log_scale) = (prior, 0.0);
        if scores.count > 0.0 {
            let noise = residual_sd * residual_sd / scores.count;
            let (tightness, precision) = (residual_sd.powi(-2), 1.0 / (prior.variance + noise));
            let surprise = scores.day - scores.score * duration - prior.mean;
            normal.mean += surprise * prior.variance * precision;
            normal.variance *= noise * precision;
            let stretch = if animals.scales_scores { duration } else { 1.0 };
            let scatter = scores.scatter(duration) * tightness;
            let stretch = stretch * stretch * tightness;
            // One logarithm serves the usual count of one.
            let surplus = if scores.count > 1.0 {
                (scores.count - 1.0) * stretch.ln()
            } else {
                0.0
            };
            let logs = surplus + (stretch * noise * precision).ln();
            log_scale = 0.5 * (logs - scatter - surprise * surprise * precision)
                - scores.count * LN_SQRT_2PI;
        }

        Self {
            history: index,
            duration,
            deviate,
            prior,
            normal,
            log_scale,
            method: Method::Normal,
            requests: 0..0,
            constant: 0..0,
        }
    }
}
