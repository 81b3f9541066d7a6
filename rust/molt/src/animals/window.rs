//! Which starts matter to an animal's integral.
//!
//! A term that a start misses by d days is at most exp(−d²/2ρ²) of its peak. With the normal
//! part, that bounds the integrand from above. Starts whose bound falls far below a value that
//! the integrand really reaches can be left out.

use crate::event::Shape;
use crate::model::Weight;

/// What is left out is less than exp(−DEPTH) of the integrand's peak.
const DEPTH: f64 = 17.0;
/// A term this many residual SDs clear of its edges differs from its height by under 1e-9.
const CLEAR: f64 = 6.0;
/// A term fails with a chance under 1e-9 if it is this many SDs clear of the normal part, or if
/// another term that holds is stricter by the second, in residual SDs.
const PLAINLY_CLEAR: f64 = 6.4;
const OVERSHADOWED: f64 = 8.5;
/// Terms that miss by no more SDs than this keep the integral large beside those chances.
const MOST_DRAG: f64 = 2.0;

/// Where a shape is positive on the scale of progress, and how high.
#[derive(Clone, Copy)]
pub(super) struct ShapeBounds {
    lowest: f64,
    highest: f64,
    /// Whether active animals are excluded.
    excludes_active: bool,
    /// The log of the ratio of the greatest to the least positive height.
    log_height_ratio: f64,
    /// The height and its logarithm, if there is only one.
    pub flat: Option<(Weight, f64)>,
}

impl ShapeBounds {
    pub fn of(shape: &Shape, parameters: &[f64]) -> Self {
        let positive = || shape.heights.iter().filter(|&&h| h != Weight::Zero);
        let logs = || positive().map(|height| height.value(parameters).ln());
        let first = positive().next().copied().unwrap_or(Weight::Zero);
        let top = logs().fold(f64::MIN, f64::max);
        Self {
            lowest: f64::NEG_INFINITY,
            highest: f64::INFINITY,
            excludes_active: matches!(shape.heights[..], [_, Weight::Zero, _]),
            log_height_ratio: (top - logs().fold(f64::MAX, f64::min)).max(0.0),
            flat: positive().all(|&h| h == first).then_some((first, top)),
        }
    }

    /// Adds the shape's limits, which may be a record's own.
    pub fn bounded(mut self, shape: &Shape, parameters: &[f64], ends: [f64; 2]) -> Self {
        if let (Some(edge), Weight::Zero) = (shape.edges.first(), shape.heights[0]) {
            self.lowest = edge.value(parameters, ends);
        }
        if let (Some(edge), Some(Weight::Zero)) = (shape.edges.last(), shape.heights.last()) {
            self.highest = edge.value(parameters, ends);
        }
        self
    }

    pub fn is_old(&self) -> bool {
        (self.lowest, self.highest) == (f64::NEG_INFINITY, 0.0)
    }

    pub fn is_new(&self) -> bool {
        (self.lowest, self.highest) == (1.0, f64::INFINITY)
    }

    pub fn is_one_sided(&self) -> bool {
        self.is_old() || self.is_new()
    }

    pub fn on_day(&self, day: f64, duration: f64) -> Constraint {
        let (lowest, highest) = match self.excludes_active {
            true => (0.0, 1.0),
            false => (self.lowest, self.highest),
        };
        Constraint {
            earliest: day - highest * duration,
            latest: day - lowest * duration,
            excludes: self.excludes_active,
            log_height_ratio: self.log_height_ratio,
        }
    }
}

/// The starts that agree with a term or, if it `excludes`, those that do not.
#[derive(Clone, Copy)]
pub(super) struct Constraint {
    earliest: f64,
    latest: f64,
    excludes: bool,
    log_height_ratio: f64,
}

impl Constraint {
    /// By how many days a start misses; negative when it has room to spare.
    fn miss(&self, start: f64) -> f64 {
        let outside = (self.earliest - start).max(start - self.latest);
        if self.excludes { -outside } else { outside }
    }

    /// Whether every start of a span agrees with the term.
    pub fn admits(&self, [from, to]: [f64; 2]) -> bool {
        match self.excludes {
            true => to < self.earliest || from > self.latest,
            false => from > self.earliest && to < self.latest,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Normal {
    pub mean: f64,
    pub variance: f64,
}

#[derive(Clone, Copy)]
pub(super) struct Window {
    pub from: f64,
    pub to: f64,
    /// Roughly how far the log of the integrand's peak lies below that of the normal part.
    pub cost: f64,
}

impl Window {
    /// A term that admits all these starts is constant over them.
    pub fn span(&self, residual_sd: f64) -> [f64; 2] {
        [
            self.from - CLEAR * residual_sd,
            self.to + CLEAR * residual_sd,
        ]
    }
}

/// A quick stand-in for [`Window::span`], and whether a term drags the start, which voids it.
#[inline(always)]
pub(super) fn plain_span(
    normal: Normal,
    constraints: &[Constraint],
    residual_sd: f64,
) -> ([f64; 2], bool) {
    let sd = (normal.variance + residual_sd * residual_sd).sqrt();
    let (mut from, mut to) = (
        normal.mean - PLAINLY_CLEAR * sd,
        normal.mean + PLAINLY_CLEAR * sd,
    );
    let mut drags = false;
    for constraint in constraints {
        drags |= constraint.miss(normal.mean) > MOST_DRAG * sd;
        if !constraint.excludes {
            from = from.max(constraint.earliest - OVERSHADOWED * residual_sd);
            to = to.min(constraint.latest + OVERSHADOWED * residual_sd);
        }
    }
    ([from, to], drags)
}

struct Integrand<'a> {
    normal: Normal,
    constraints: &'a [Constraint],
    residual_sd: f64,
}

impl Integrand<'_> {
    /// The value, slope and curvature of a convex lower bound on minus the log.
    fn least_cost(&self, start: f64) -> [f64; 3] {
        let (mut squares, mut pull, mut missed) = (0.0, 0.0, 0.0);
        for constraint in self.constraints.iter().filter(|c| !c.excludes) {
            let miss = start - start.max(constraint.earliest).min(constraint.latest);
            squares += miss * miss;
            pull += miss;
            missed += f64::from(miss != 0.0);
        }
        let (offset, tightness) = (start - self.normal.mean, self.residual_sd.powi(-2));
        let precision = 1.0 / self.normal.variance;
        [
            0.5 * (offset * offset * precision + squares * tightness),
            offset * precision + pull * tightness,
            precision + missed * tightness,
        ]
    }

    /// Minus the log, erring on the high side.
    fn most_cost(&self, start: f64) -> f64 {
        let scale = 1.0 / self.residual_sd;
        let term = |constraint: &Constraint| {
            let z = constraint.miss(start) * scale;
            let missed = z.max(0.0);
            let excess = (0.7 + 0.35 * (z + missed)).clamp(0.0, 6.0);
            0.5 * missed * missed + excess + constraint.log_height_ratio
        };
        let normal = 0.5 * (start - self.normal.mean).powi(2) / self.normal.variance;
        normal + self.constraints.iter().map(term).sum::<f64>()
    }
}

pub(super) fn locate(normal: Normal, constraints: &[Constraint], residual_sd: f64) -> Window {
    let integrand = Integrand {
        normal,
        constraints,
        residual_sd,
    };
    // The bound is piecewise quadratic, so Newton's method ends in a few steps.
    let mut start = normal.mean;
    let [mut least, mut slope, mut curvature] = integrand.least_cost(start);
    for _ in 0..12 {
        if slope * slope * normal.variance < 0.01 {
            break;
        }
        start -= slope / curvature;
        [least, slope, curvature] = integrand.least_cost(start);
    }

    let mut cost = integrand.most_cost(start);
    if cost - least > 8.0 {
        // With lumped records, a peak may lie just outside a span that one of them excludes.
        for span in constraints.iter().filter(|c| c.excludes) {
            for side in [span.earliest - residual_sd, span.latest + residual_sd] {
                if 0.5 * (side - normal.mean).powi(2) < cost * normal.variance {
                    cost = cost.min(integrand.most_cost(side));
                }
            }
        }
    }

    // The bound is at least as curved as the normal part, and at least any one term's share.
    let allowed = cost + DEPTH;
    let centre = start - slope * normal.variance;
    let rise = allowed - least + 0.5 * slope * slope * normal.variance;
    let radius = (2.0 * normal.variance * rise).sqrt();
    let reach = residual_sd * (2.0 * allowed).sqrt();
    let (mut from, mut to) = (centre - radius, centre + radius);
    for constraint in constraints.iter().filter(|c| !c.excludes) {
        from = from.max(constraint.earliest - reach);
        to = to.min(constraint.latest + reach);
    }
    Window { from, to, cost }
}
