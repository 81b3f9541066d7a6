//! Log probabilities of one shape of event, and their derivatives, a block at a time.
//!
//! Pr(x > a) = Φ((e − aτ)/√v(a)), where e is the day minus the mean start, and
//! v(a) = variance + 2a·covariance + a²·duration variance.

use std::ops::Range;

use phenomolt_numerics::normal::{BLOCK, Block, NEGLIGIBLE, Step, log_step_mean};
use phenomolt_numerics::vector;

use crate::event::{Edge, Shape};
use crate::model::Weight;

/// The terms of Pr(x > a), or derivatives with respect to them.
#[derive(Clone, Copy)]
pub(crate) struct Moments<T> {
    pub elapsed: T,
    pub duration: T,
    pub variance: T,
    pub covariance: T,
    pub duration_variance: T,
}

impl Moments<f64> {
    #[inline(always)]
    pub fn variance_at(&self, progress: f64) -> f64 {
        self.variance + progress * (2.0 * self.covariance + progress * self.duration_variance)
    }

    #[inline(always)]
    pub fn deviate(&self, progress: f64) -> f64 {
        (self.elapsed - progress * self.duration) / self.variance_at(progress).sqrt()
    }
}

impl Moments<Block> {
    const ZEROS: Self = Self {
        elapsed: [0.0; BLOCK],
        duration: [0.0; BLOCK],
        variance: [0.0; BLOCK],
        covariance: [0.0; BLOCK],
        duration_variance: [0.0; BLOCK],
    };

    #[inline(always)]
    pub fn get(&self, i: usize) -> Moments<f64> {
        Moments {
            elapsed: self.elapsed[i],
            duration: self.duration[i],
            variance: self.variance[i],
            covariance: self.covariance[i],
            duration_variance: self.duration_variance[i],
        }
    }

    #[inline(always)]
    pub fn set(&mut self, i: usize, moments: Moments<f64>) {
        self.elapsed[i] = moments.elapsed;
        self.duration[i] = moments.duration;
        self.variance[i] = moments.variance;
        self.covariance[i] = moments.covariance;
        self.duration_variance[i] = moments.duration_variance;
    }
}

pub(crate) struct Batch {
    pub input: Moments<Block>,
    pub ends: [Block; 2],
    /// Whether durations vary. If not, the covariance and duration variance must be zero.
    pub varies: bool,
    pub values: Block,
    /// The derivatives of the weighted values.
    pub slopes: Moments<Block>,
    heights: Vec<f64>,
    /// The shape's edges that matter to the block.
    in_play: Range<usize>,
    steps: Vec<Step>,
    progress: Vec<Block>,
    inverse_sd: Vec<Block>,
    whole: Block,
}

impl Batch {
    pub fn new(varies: bool) -> Box<Self> {
        Box::new(Self {
            input: Moments::ZEROS,
            ends: [[0.0; BLOCK]; 2],
            varies,
            values: [0.0; BLOCK],
            slopes: Moments::ZEROS,
            heights: Vec::new(),
            in_play: 0..0,
            steps: Vec::new(),
            progress: Vec::new(),
            inverse_sd: Vec::new(),
            whole: [0.0; BLOCK],
        })
    }

    /// Prepares for any number of blocks of one shape.
    pub fn select(&mut self, shape: &Shape, parameters: &[f64]) {
        self.heights.clear();
        (self.heights).extend(shape.heights.iter().map(|height| height.value(parameters)));
        let edges = shape.edges.len();
        self.in_play = 0..edges;
        if self.steps.len() < edges {
            self.steps.resize(edges, Step::default());
            self.progress.resize(edges, [0.0; BLOCK]);
            self.inverse_sd.resize(edges, [0.0; BLOCK]);
        }
    }

    /// Leaves out the edges of a curve that are far from a block with one duration and variance,
    /// whose elapsed days descend.
    pub fn narrow(&mut self, shape: &Shape, count: usize) {
        let (edges, input) = (&shape.edges, &self.input);
        if edges.len() <= 2 {
            return;
        }
        let reach = NEGLIGIBLE * input.variance[0].sqrt() / input.duration[0];
        let progress = |i: usize| (input.elapsed[i] / input.duration[0]).clamp(0.0, 1.0);
        let ends = self.ends.each_ref().map(|end| end[0]);
        let below = |limit: f64| edges.partition_point(|edge| edge.value(&[], ends) < limit);
        let last = edges.len() - 1;
        let first = below(progress(count - 1).min(edges[last].value(&[], ends)) - reach);
        let end = below(progress(0).max(edges[0].value(&[], ends)) + reach);
        self.in_play = first.min(last)..end.max(first.min(last) + 1);
    }

    /// Fills `values` for the first `count` inputs.
    #[inline(always)]
    pub fn evaluate(&mut self, shape: &Shape, parameters: &[f64], count: usize) {
        let (input, count) = (&self.input, count.min(BLOCK));
        // Whole vectors run faster than a ragged end, and the surplus is never read.
        let padded = count.next_multiple_of(4).min(BLOCK);
        for (k, edge) in shape.edges[self.in_play.clone()].iter().enumerate() {
            let progress = &mut self.progress[k];
            match *edge {
                Edge::Own(end) => *progress = self.ends[end],
                shared => progress[..padded].fill(shared.value(parameters, [0.0; 2])),
            }
            if self.varies || k == 0 {
                let variances = &mut self.inverse_sd[k][..padded];
                for (i, variance) in variances.iter_mut().enumerate() {
                    *variance = input.get(i).variance_at(progress[i]);
                }
                vector::inverse_sqrt(variances);
            }
            let inverse_sd = &self.inverse_sd[if self.varies { k } else { 0 }];
            for (i, z) in self.steps[k].z[..padded].iter_mut().enumerate() {
                *z = (input.elapsed[i] - progress[i] * input.duration[i]) * inverse_sd[i];
            }
        }
        let steps = &mut self.steps[..self.in_play.len()];
        log_step_mean(
            &self.heights[self.in_play.start..=self.in_play.end],
            steps,
            count,
            &mut self.values,
            &mut self.whole,
        );
    }

    /// `evaluate`, for callers that are not themselves compiled for the best instruction set.
    pub fn evaluate_widest(&mut self, shape: &Shape, parameters: &[f64], count: usize) {
        vector::widest(
            #[inline(always)]
            || self.evaluate(shape, parameters, count),
        );
    }

    /// After `evaluate`, fills `slopes` for the values times `weights`, and adds the derivatives
    /// with respect to capture weights and cut points to `gradient`.
    #[inline(always)]
    pub fn differentiate(&mut self, shape: &Shape, weights: &[f64], gradient: &mut [f64]) {
        let count = weights.len().min(BLOCK);
        let slopes = &mut self.slopes;
        slopes.elapsed[..count].fill(0.0);
        slopes.duration[..count].fill(0.0);
        slopes.variance[..count].fill(0.0);
        if self.varies {
            slopes.covariance[..count].fill(0.0);
            slopes.duration_variance[..count].fill(0.0);
        }
        for (k, edge) in shape.edges[self.in_play.clone()].iter().enumerate() {
            let (step, progress) = (&self.steps[k], &self.progress[k]);
            let inverse_sd = &self.inverse_sd[if self.varies { k } else { 0 }];
            let by_elapsed = |i: usize| weights[i] * step.slope[i] * inverse_sd[i];
            let by_variance = |i: usize| -0.5 * by_elapsed(i) * step.z[i] * inverse_sd[i];
            for (i, a) in progress[..count].iter().enumerate() {
                slopes.elapsed[i] += by_elapsed(i);
                slopes.duration[i] -= by_elapsed(i) * a;
                slopes.variance[i] += by_variance(i);
            }
            if self.varies {
                for (i, a) in progress[..count].iter().enumerate() {
                    slopes.covariance[i] += by_variance(i) * 2.0 * a;
                    slopes.duration_variance[i] += by_variance(i) * a * a;
                }
            }
            if let Edge::Estimated(index) = *edge {
                let input = &self.input;
                for (i, a) in progress[..count].iter().enumerate() {
                    let widening = 2.0 * (input.covariance[i] + a * input.duration_variance[i]);
                    gradient[index] +=
                        by_variance(i) * widening - by_elapsed(i) * input.duration[i];
                }
            }
        }
        if (shape.heights.iter()).any(|height| matches!(height, Weight::Estimated(_))) {
            self.differentiate_heights(shape, weights, gradient);
        }
    }

    fn differentiate_heights(&self, shape: &Shape, weights: &[f64], gradient: &mut [f64]) {
        let (steps, first) = (&self.steps[..self.in_play.len()], self.in_play.start);
        let mut before = vector::dot(weights, &self.whole);
        for (k, height) in shape.heights[first..=self.in_play.end].iter().enumerate() {
            let after = (steps.get(k)).map_or(0.0, |step| vector::dot(weights, &step.above));
            if let Weight::Estimated(index) = *height {
                gradient[index] += self.heights[first + k] * (before - after);
            }
            before = after;
        }
    }
}
