//! Sampling effort: what the days on which an animal was not caught say about its start.
//!
//! When capture weights differ, an animal's start has the density N(s)·exp(−Λ(s)), where Λ(s) is
//! its expected number of captures that season. Λ is replaced here by its best quadratic
//! approximation. The product is then normal again, so the whole effect is an offset to the start,
//! duration and sd that the likelihood sees, and every closed form survives.
//!
//! The days of all captures give the shape of Λ. Its level comes from Robbins' (1956) identity:
//! animals caught n times had a mean expectation of (n + 1)·f(n + 1)/f(n), where f counts animals.
//! That holds however much animals differ in catchability, so transients and trap-happy animals
//! need no model.

mod design;
mod grid;

use std::borrow::Cow;

use phenomolt_model::{ModelError, require};
use phenomolt_numerics::normal::BLOCK;
use phenomolt_numerics::vector;

use crate::batch::{Batch, Moments};
use crate::event::{Event, Shape};
use crate::levels::Form;
use crate::model::{Model, Weight};
use crate::timing::{Timing, Timings};
pub use design::{Captures, capture_bands};
use design::{Design, Season};
use grid::Grid;

/// Λ is smoothed over this share of an SD, so that no detail falls between the grid's starts.
const SMOOTHING: f64 = 0.25;
/// No animal on the grid molts in less than this share of the mean duration.
const SHORTEST_SHARE: f64 = 0.05;
/// Keeps divisions and logarithms finite where no animal could be caught.
const TINY: f64 = 1e-300;
const LEVEL_ROUNDS: usize = 8;
/// Effort may widen the spread of starts at most twofold.
const LEAST_PRECISION: f64 = 0.25;
/// Forward differences: in days, and in log weights of up to 1.
const TIMING_STEP: f64 = 1e-3;
const WEIGHT_STEP: f64 = 1e-4;

/// What sampling effort adds to each pattern's linear predictors.
///
/// The start gains `start` plus each slope times its parameter. It thus follows the parameters to
/// first order, so that intervals include the uncertainty of Λ.
pub struct Effort {
    pub start: Vec<f64>,
    pub duration: Vec<f64>,
    pub log_sd: Vec<f64>,
    pub start_slopes: Vec<(usize, Vec<f64>)>,
}

/// The timing of animals given their number of captures, less that of the population.
struct Offset {
    start: f64,
    duration: f64,
    log_sd: f64,
}

impl Effort {
    /// Estimates the effort at these parameters of a model that has none.
    pub fn new(model: &Model, captures: &Captures, parameters: &[f64]) -> Result<Self, ModelError> {
        require(
            parameters.len() == model.parameter_count,
            "parameter counts",
        )?;
        let model = &*with_edges_in_time(model, parameters)?;
        let design = Design::new(captures, &Timings::new(model, parameters)?)?;
        let here = offsets(&design, model, parameters)?;
        let by_pattern = |by_class: &dyn Fn(usize) -> f64| -> Vec<f64> {
            design
                .pattern_classes
                .iter()
                .copied()
                .map(by_class)
                .collect()
        };
        let mut effort = Self {
            start: by_pattern(&|class| here[class].start),
            duration: by_pattern(&|class| here[class].duration),
            log_sd: by_pattern(&|class| here[class].log_sd),
            start_slopes: Vec::new(),
        };

        let intercepts = [&model.start, &model.duration, &model.sd];
        let intercepts = intercepts.map(|predictor| (predictor.intercept, TIMING_STEP));
        let weights = (model.capture.weights.iter()).filter_map(|weight| match *weight {
            Weight::Estimated(index) => {
                Some((index, WEIGHT_STEP * parameters[index].abs().max(1.0)))
            }
            Weight::Zero | Weight::One => None,
        });
        for (index, step) in intercepts.into_iter().chain(weights) {
            let mut nudged = parameters.to_vec();
            nudged[index] += step;
            let there = offsets(&design, model, &nudged)?;
            let slopes = by_pattern(&|class| (there[class].start - here[class].start) / step);
            for (start, slope) in effort.start.iter_mut().zip(&slopes) {
                *start -= slope * parameters[index];
            }
            effort.start_slopes.push((index, slopes));
        }
        Ok(effort)
    }
}

/// The bins of a capture curve are levels of the score, which take more or less of the time.
fn with_edges_in_time<'m>(
    model: &'m Model,
    parameters: &[f64],
) -> Result<Cow<'m, Model>, ModelError> {
    model.validate()?;
    let Some(levels) = model
        .levels
        .as_ref()
        .filter(|x| x.edges == model.capture.edges)
    else {
        return Ok(Cow::Borrowed(model));
    };
    let mut timed = model.clone();
    timed.capture.edges = Form::at(model, levels, parameters).thresholds;
    Ok(Cow::Owned(timed))
}

/// By class.
fn offsets(design: &Design, model: &Model, parameters: &[f64]) -> Result<Vec<Offset>, ModelError> {
    let patterns = Timings::new(model, parameters)?;
    let timings = design.class_timings(&patterns);
    let grid = Grid::new(patterns.durations_vary());
    let caught = Shape::of(Event::Caught, model);
    let mut relative = vec![Vec::new(); timings.len()];
    for season in &design.seasons {
        let animals =
            (season.classes.iter()).flat_map(|&class| grid_moments(&grid, timings[class]));
        let totals = relative_captures(
            design,
            season,
            &grid,
            animals.collect(),
            &caught,
            parameters,
        );
        for (&class, totals) in season.classes.iter().zip(totals.chunks(grid.len())) {
            relative[class] = totals.to_vec();
        }
    }
    let (expected, weights) = expected_captures(design, &grid, &relative);
    let offset = |class: usize| offset(&grid, timings[class], &expected[class], &weights[class]);
    Ok((0..timings.len()).map(offset).collect())
}

/// For the animal at each point of the grid, on day 0.
fn grid_moments(grid: &Grid, timing: Timing) -> impl Iterator<Item = Moments<f64>> {
    let variability = timing.variability;
    grid.points.iter().map(move |point| {
        let duration = timing.duration + variability.extra_duration(point.later, point.longer);
        Moments {
            elapsed: -(timing.start + timing.sd * point.later),
            duration: duration.max(SHORTEST_SHARE * timing.duration),
            variance: variability.residual_sd.powi(2) + (SMOOTHING * timing.sd).powi(2),
            covariance: 0.0,
            duration_variance: 0.0,
        }
    })
}

/// Λ up to its level, for the `animals` on the grids of a season's classes. Each day's captures
/// are shared out among them in proportion to their capture weights.
fn relative_captures(
    design: &Design,
    season: &Season,
    grid: &Grid,
    animals: Vec<Moments<f64>>,
    caught: &Shape,
    parameters: &[f64],
) -> Vec<f64> {
    let classes = season.classes.iter().map(|&class| &design.classes[class]);
    let shares: Vec<f64> = classes
        .flat_map(|class| (grid.weights.iter()).map(|weight| class.season_share * weight))
        .collect();
    let mut batch = Batch::new(false);
    batch.select(caught, parameters);
    let (mut totals, mut rates) = (vec![TINY; animals.len()], vec![0.0; animals.len()]);
    for visit in &season.visits {
        for (animals, rates) in animals.chunks(BLOCK).zip(rates.chunks_mut(BLOCK)) {
            for (i, animal) in animals.iter().enumerate() {
                let elapsed = animal.elapsed + visit.day;
                batch.input.set(i, Moments { elapsed, ..*animal });
            }
            batch.evaluate_widest(caught, parameters, animals.len());
            rates.copy_from_slice(&batch.values[..animals.len()]);
        }
        vector::exp(&mut rates);
        let effort = visit.captures / vector::dot(&shares, &rates).max(TINY);
        for (total, rate) in totals.iter_mut().zip(&rates) {
            *total += effort * rate;
        }
    }
    totals
}

/// Λ on each class's grid, and where on that grid the class's animals lie.
///
/// An animal that was caught n times lies at a point in proportion to prior · Λⁿ · exp(−Λ). Over
/// the animals of a stratum, the mean of Λ must be Robbins' estimate. The two are found in turn.
fn expected_captures(
    design: &Design,
    grid: &Grid,
    relative: &[Vec<f64>],
) -> (Vec<Vec<f64>>, Vec<Vec<f64>>) {
    let mut log_odds = relative.to_vec();
    for (class, logs) in design.classes.iter().zip(&mut log_odds) {
        vector::ln(logs);
        for (log, log_prior) in logs.iter_mut().zip(&grid.log_weights) {
            *log = log_prior + design.strata[class.stratum].mean_captures() * *log;
        }
    }
    let mut expected = relative.to_vec();
    let mut weights = vec![grid.weights.clone(); relative.len()];
    for _ in 0..LEVEL_ROUNDS {
        let mut means = vec![0.0; design.strata.len()];
        for (number, class) in design.classes.iter().enumerate() {
            let mean = vector::dot(&weights[number], &relative[number]);
            means[class.stratum] += class.stratum_share * mean;
        }
        for (number, class) in design.classes.iter().enumerate() {
            let level = design.strata[class.stratum].mean_expectation() / means[class.stratum];
            let (expected, weights) = (&mut expected[number], &mut weights[number]);
            for point in 0..grid.len() {
                expected[point] = level * relative[number][point];
                weights[point] = log_odds[number][point] - expected[point];
            }
            vector::exp_below_top(weights);
            let total = vector::sum(weights);
            weights.iter_mut().for_each(|weight| *weight /= total);
        }
    }
    (expected, weights)
}

/// Multiplies the population's normal density by exp(−Λ), with Λ taken to be quadratic.
fn offset(grid: &Grid, timing: Timing, expected: &[f64], weights: &[f64]) -> Offset {
    let fitted = grid.fit_quadratic(expected, weights);
    let precision = (1.0 + fitted.curvature).clamp(LEAST_PRECISION, f64::INFINITY);
    let (later, longer) = (-fitted.by_later / precision, -fitted.by_longer);
    Offset {
        start: timing.sd * later,
        duration: timing.variability.extra_duration(later, longer),
        log_sd: -0.5 * precision.ln(),
    }
}
