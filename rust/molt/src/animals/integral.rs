//! Sums each planned integral, and differentiates it by Fisher's identity: the gradient of the
//! log of an integral is the mean gradient of the log of its integrand.

use std::array::from_fn;
use std::ops::Range;

use phenomolt_numerics::special::LN_SQRT_2PI;
use phenomolt_numerics::vector;

use super::Animals;
use super::plan::Plan;
use super::start_integral::{Method, StartIntegral};
use super::tables::{LANES, Lattice, Tables};
use super::window::Normal;
use crate::likelihood::Accumulator;
use crate::population::Population;

struct IntegralValue {
    log_value: f64,
    /// The moments of the start, given all of the animal's records.
    start: Normal,
    /// The integrand's place in `Integrals::heights`, and its sum.
    heights: Range<usize>,
    mass: f64,
}

/// Those of one history.
#[derive(Default)]
pub(super) struct Integrals {
    all: Vec<IntegralValue>,
    heights: Vec<f64>,
}

impl Integrals {
    #[inline(always)]
    pub fn add_to(
        &mut self,
        totals: &mut Accumulator,
        animals: &Animals,
        population: &Population,
        plan: &mut Plan,
        tables: &mut Tables,
    ) {
        for of_history in plan.integrals.chunk_by(|a, b| a.history == b.history) {
            self.all.clear();
            for planned in of_history {
                let first = self.all.last().map_or(0, |last| last.heights.end);
                let closed = |log_mean, start| IntegralValue {
                    log_value: planned.log_scale + log_mean,
                    start,
                    heights: first..first,
                    mass: 1.0,
                };
                let integral = match planned.method {
                    Method::Normal => closed(0.0, planned.normal),
                    Method::ClosedForm((shape, index)) => {
                        let form = &plan.closed_forms.by_shape[shape][index];
                        closed(form.log_mean, form.start)
                    }
                    Method::Quadrature(lattice) => self.sum(planned, lattice, first, tables),
                };
                self.all.push(integral);
            }

            let history = &animals.histories[of_history[0].history];
            let total = self.log_total();
            let share = |integral: &IntegralValue| match of_history.len() {
                1 => 1.0,
                _ => (integral.log_value - total).exp(),
            };
            totals.add(history.owner.unit, history.count * total);
            if !history.is_denominator()
                && let Some(start) = totals.starts.get_mut(history.owner.unit as usize)
            {
                let mean: f64 = self.all.iter().map(|i| share(i) * i.start.mean).sum();
                let spread = |start: Normal| start.variance + (start.mean - mean).powi(2);
                let variance = self.all.iter().map(|i| share(i) * spread(i.start)).sum();
                *start = [mean, variance];
            }
            if !totals.differentiates() {
                continue;
            }
            for (planned, integral) in of_history.iter().zip(&self.all) {
                let weight = history.count * share(integral);
                differentiate(planned, integral.start, weight, animals, population, totals);
                for &index in &plan.constant[planned.constant.clone()] {
                    totals.gradient[index] += weight;
                }
                if let Method::ClosedForm((shape, index)) = planned.method {
                    plan.closed_forms.by_shape[shape][index].adjoint = weight;
                }
                let heights = &self.heights[integral.heights.clone()];
                for request in planned.requests.clone() {
                    let position = tables.position(request);
                    let adjoints = &mut tables.adjoints[position..position + heights.len()];
                    add_scaled(adjoints, heights, weight / integral.mass);
                }
            }
        }
    }

    #[inline(always)]
    fn log_total(&self) -> f64 {
        if let [only] = &self.all[..] {
            return only.log_value;
        }
        let logs = || self.all.iter().map(|integral| integral.log_value);
        let top = logs().fold(f64::MIN, f64::max);
        top + logs().map(|log| (log - top).exp()).sum::<f64>().ln()
    }

    #[inline(always)]
    fn sum(
        &mut self,
        planned: &StartIntegral,
        lattice: Lattice,
        first: usize,
        tables: &Tables,
    ) -> IntegralValue {
        let span = first..first + lattice.length;
        if self.heights.len() < span.end {
            self.heights.resize(span.end, 0.0);
        }
        let heights = &mut self.heights[span.clone()];
        let Normal { mean, variance } = planned.normal;
        let nearest = lattice.first as f64 * lattice.step - mean;
        let first_offsets: [f64; LANES] = from_fn(|lane| nearest + lane as f64 * lattice.step);
        let stride = LANES as f64 * lattice.step;

        let (mut offsets, curvature) = (first_offsets, -0.5 / variance);
        for chunk in heights.as_chunks_mut::<LANES>().0 {
            *chunk = offsets.map(|offset| curvature * offset * offset);
            offsets = offsets.map(|offset| offset + stride);
        }
        for request in planned.requests.clone() {
            let position = tables.position(request);
            add_scaled(heights, &tables.values[position..][..lattice.length], 1.0);
        }
        let top = vector::exp_below_top(heights);

        let (mut offsets, mut moments) = (first_offsets, [[0.0; LANES]; 3]);
        for chunk in heights.as_chunks::<LANES>().0 {
            let pulls: [f64; LANES] = from_fn(|lane| chunk[lane] * offsets[lane]);
            moments[0] = from_fn(|lane| moments[0][lane] + chunk[lane]);
            moments[1] = from_fn(|lane| moments[1][lane] + pulls[lane]);
            moments[2] = from_fn(|lane| moments[2][lane] + pulls[lane] * offsets[lane]);
            offsets = offsets.map(|offset| offset + stride);
        }
        let [mass, pull, squares] = moments.map(|lanes| lanes.iter().sum::<f64>());
        let shift = pull / mass;
        let area = mass * lattice.step / variance.sqrt();
        IntegralValue {
            log_value: planned.log_scale + top + area.ln() - LN_SQRT_2PI,
            start: Normal {
                mean: mean + shift,
                variance: squares / mass - shift * shift,
            },
            heights: span,
            mass,
        }
    }
}

#[inline(always)]
fn add_scaled(totals: &mut [f64], values: &[f64], scale: f64) {
    let values = values.as_chunks::<LANES>().0;
    for (total, value) in totals.as_chunks_mut::<LANES>().0.iter_mut().zip(values) {
        *total = from_fn(|lane| total[lane] + scale * value[lane]);
    }
}

/// Adds the derivatives of the normal part, which need only two moments of the start.
#[inline(always)]
fn differentiate(
    planned: &StartIntegral,
    start: Normal,
    weight: f64,
    animals: &Animals,
    population: &Population,
    totals: &mut Accumulator,
) {
    let history = &animals.histories[planned.history];
    let (pattern, adjoints) = (history.owner.pattern as usize, &mut *totals.adjoints);
    let (sd, correlation) = (population.sd[pattern], population.correlation);

    let (offset, precision) = (
        start.mean - planned.prior.mean,
        1.0 / planned.prior.variance,
    );
    let by_mean = weight * offset * precision;
    let excess = (offset * offset + start.variance) * precision - 1.0;
    let by_variance = 0.5 * weight * excess * precision;
    adjoints.start[pattern] += by_mean;
    adjoints.sd[pattern] += by_mean * correlation * planned.deviate
        + 2.0 * by_variance * sd * (1.0 - correlation * correlation);
    adjoints.correlation += sd * (by_mean * planned.deviate - 2.0 * by_variance * sd * correlation);

    let scores = &history.scores;
    if scores.count > 0.0 {
        let inverse_sd = 1.0 / population.residual_sd;
        let tightness = inverse_sd * inverse_sd;
        let residual = scores.day - scores.score * planned.duration - start.mean;
        let squares = scores.scatter(planned.duration)
            + scores.count * (residual * residual + start.variance);
        let pull = scores.pull(planned.duration) + scores.count * scores.score * residual;
        let stretch = f64::from(animals.scales_scores) * scores.count / planned.duration;
        let by_duration = weight * (pull * tightness + stretch);
        adjoints.duration[pattern] += by_duration;
        adjoints.duration_sd += by_duration * planned.deviate;
        adjoints.residual_sd += weight * (squares * tightness - scores.count) * inverse_sd;
    }
}
