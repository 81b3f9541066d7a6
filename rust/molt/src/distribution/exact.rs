//! The distribution of progress in a model with exact scores.
//!
//! Progress falls into pieces: old, each bin between the capture edges, and new.

use std::sync::Arc;

use phenomolt_model::{ModelError, require};
use phenomolt_numerics::normal::{BLOCK, Block};
use phenomolt_numerics::quadrature::gauss_legendre;
use phenomolt_numerics::special::LN_SQRT_2PI;
use phenomolt_numerics::vector;

use super::{Distribution, nodes_per_molt, with_positive_duration};
use crate::batch::Batch;
use crate::event::Shape;
use crate::model::{Capture, Weight};
use crate::timing::Timings;

pub(super) struct ExactScores {
    timings: Arc<Timings>,
    /// By pattern.
    days: Vec<f64>,
    capture: Capture,
    /// By draw and piece.
    log_weights: Vec<f64>,
    /// By block of results and piece: the probability of the piece.
    shares: Vec<Block>,
    /// By block of results: the log of the mean capture weight, which divides the shares.
    log_totals: Vec<Block>,
}

/// Up to `BLOCK` consecutive results, whose moments are in `batch`.
struct Cells {
    block: usize,
    count: usize,
    draws: [usize; BLOCK],
    batch: Box<Batch>,
}

impl Cells {
    /// The log probability in the population of a shape of height 1.
    fn log_probability(&mut self, shape: &Shape) -> Block {
        self.batch.select(shape, &[]);
        self.batch.evaluate_widest(shape, &[], self.count);
        // With varying durations, the formula's far tail can dip below zero, which comes as NaN.
        self.batch.values.map(|log| log.max(f64::NEG_INFINITY))
    }
}

impl ExactScores {
    pub fn new(timings: Arc<Timings>, days: Vec<f64>, caught: bool) -> Self {
        let (capture, log_weights) = if caught {
            (timings.capture.clone(), timings.log_weights.clone())
        } else {
            let (edges, weights) = (vec![0.0, 1.0], vec![Weight::One; 3]);
            let log_weights = vec![0.0; weights.len() * timings.draw_count()];
            (Capture { edges, weights }, log_weights)
        };
        let mut distribution = Self {
            timings,
            days,
            capture,
            log_weights,
            shares: Vec::new(),
            log_totals: Vec::new(),
        };
        (distribution.shares, distribution.log_totals) = distribution.weigh_pieces();
        distribution
    }

    fn piece_count(&self) -> usize {
        self.capture.weights.len()
    }

    fn log_weight(&self, draw: usize, piece: usize) -> f64 {
        self.log_weights[draw * self.piece_count() + piece]
    }

    fn shares_of(&self, block: usize) -> &[Block] {
        &self.shares[block * self.piece_count()..][..self.piece_count()]
    }

    fn for_each_block(&self, mut visit: impl FnMut(&mut Cells)) {
        let mut cells = Cells {
            block: 0,
            count: 0,
            draws: [0; BLOCK],
            batch: Batch::new(self.timings.durations_vary()),
        };
        for draw in 0..self.timings.draw_count() {
            for (pattern, &day) in self.days.iter().enumerate() {
                let timing = with_positive_duration(self.timings.get(draw, pattern));
                cells.batch.input.set(cells.count, timing.moments(day));
                cells.draws[cells.count] = draw;
                cells.count += 1;
                if cells.count == BLOCK {
                    visit(&mut cells);
                    (cells.block, cells.count) = (cells.block + 1, 0);
                }
            }
        }
        if cells.count > 0 {
            visit(&mut cells);
        }
    }

    fn map_blocks(&self, mut quantity: impl FnMut(&mut Cells) -> Block) -> Vec<f64> {
        let mut results = Vec::with_capacity(self.len());
        self.for_each_block(|cells| results.extend(&quantity(cells)[..cells.count]));
        results
    }

    /// Finds `shares` and `log_totals`, in logarithms, so that far tails keep their proportions.
    fn weigh_pieces(&self) -> (Vec<Block>, Vec<Block>) {
        let edges = &self.capture.edges[..];
        let ends = [&[f64::NEG_INFINITY], edges, &[f64::INFINITY]].concat();
        let pieces: Vec<Shape> = (ends.windows(2))
            .map(|end| Shape::between(end[0], end[1]))
            .collect();
        let blocks = self.len().div_ceil(BLOCK);
        let mut shares = Vec::with_capacity(blocks * pieces.len());
        let mut log_totals = Vec::with_capacity(blocks);
        self.for_each_block(|cells| {
            for (piece, shape) in pieces.iter().enumerate() {
                let mut logs = cells.log_probability(shape);
                for (log, &draw) in logs.iter_mut().zip(&cells.draws) {
                    *log += self.log_weight(draw, piece);
                }
                shares.push(logs);
            }
            log_totals.push(normalize_logs(&mut shares[cells.block * pieces.len()..]));
        });
        (shares, log_totals)
    }

    fn total_share(&self, pieces: std::ops::Range<usize>) -> Vec<f64> {
        let blocks = self.shares.chunks_exact(self.piece_count());
        let totals = blocks.map(|shares| add_blocks(&shares[pieces.clone()]));
        let mut totals = totals.collect::<Vec<Block>>().into_flattened();
        totals.truncate(self.len());
        totals
    }

    /// Turns log probabilities in the population, each within one piece, into probabilities here.
    fn weigh(&self, cells: &Cells, logs: &mut Block, piece: impl Fn(usize) -> usize) {
        let log_totals = &self.log_totals[cells.block];
        for (i, log) in logs.iter_mut().enumerate() {
            *log += self.log_weight(cells.draws[i], piece(i)) - log_totals[i];
        }
        vector::exp(logs);
    }

    /// Progress is normal, with mean m and SD s. A bin from a to b with probability p then adds
    /// m·p + s·(φ(a) − φ(b)), where φ is the standard normal density at the deviate of each end.
    fn mean_of_truncated_normals(&self) -> Vec<f64> {
        self.map_blocks(|cells| {
            let input = &cells.batch.input;
            let log_density = |edge: f64| -> Block {
                std::array::from_fn(|i| -0.5 * input.get(i).deviate(edge).powi(2) - LN_SQRT_2PI)
            };
            let mut density_falls = [0.0; BLOCK];
            let mut lower = log_density(0.0);
            for (piece, &edge) in self.capture.edges.iter().enumerate().skip(1) {
                let mut ends = [lower, log_density(edge)];
                lower = ends[1];
                for end in &mut ends {
                    self.weigh(cells, end, |_| piece);
                }
                for (i, fall) in density_falls.iter_mut().enumerate() {
                    *fall += ends[0][i] - ends[1][i];
                }
            }
            let (shares, last) = (self.shares_of(cells.block), self.piece_count() - 1);
            let active = add_blocks(&shares[1..last]);
            std::array::from_fn(|i| {
                let days =
                    input.elapsed[i] * active[i] + input.variance[i].sqrt() * density_falls[i];
                shares[last][i] + days / input.duration[i]
            })
        })
    }

    /// A bin from a to b with probability p adds a·p and the integral of Pr(t < x ≤ b) over t.
    fn mean_by_quadrature(&self) -> Vec<f64> {
        let nodes_per_molt = nodes_per_molt(&self.timings);
        let bins = || self.capture.edges.windows(2).map(|bin| (bin[0], bin[1]));
        let rules: Vec<_> = bins()
            .map(
                |(lower, upper)| gauss_legendre(((upper - lower) * nodes_per_molt).ceil() as usize),
            )
            .collect();
        let interval = Shape::between_own_ends();
        self.map_blocks(|cells| {
            let shares = self.shares_of(cells.block);
            let mut means = shares[self.piece_count() - 1];
            for (piece, ((lower, upper), rule)) in (1..).zip(bins().zip(&rules)) {
                add_scaled(&mut means, lower, &shares[piece]);
                for (node, weight) in rule {
                    cells.batch.ends = [lower + (upper - lower) * node, upper].map(|x| [x; BLOCK]);
                    let mut beyond = cells.log_probability(&interval);
                    self.weigh(cells, &mut beyond, |_| piece);
                    add_scaled(&mut means, (upper - lower) * weight, &beyond);
                }
            }
            means
        })
    }
}

impl Distribution for ExactScores {
    fn shape(&self) -> [usize; 2] {
        [self.timings.draw_count(), self.days.len()]
    }

    fn old_share(&self) -> Vec<f64> {
        self.total_share(0..1)
    }

    fn active_share(&self) -> Vec<f64> {
        self.total_share(1..self.piece_count() - 1)
    }

    fn new_share(&self) -> Vec<f64> {
        self.total_share(self.piece_count() - 1..self.piece_count())
    }

    fn up_to(&self, progress: &[f64]) -> Result<Vec<f64>, ModelError> {
        require(progress.len() == self.len(), "lengths")?;
        let interval = Shape::between_own_ends();
        Ok(self.map_blocks(|cells| {
            let mut pieces = [1; BLOCK];
            for (i, &progress) in progress[cells.block * BLOCK..][..cells.count]
                .iter()
                .enumerate()
            {
                pieces[i] = self.capture.bin(progress);
                cells.batch.ends[0][i] = self.capture.edges[pieces[i] - 1];
                cells.batch.ends[1][i] = progress.clamp(0.0, 1.0);
            }
            let mut chances = cells.log_probability(&interval);
            self.weigh(cells, &mut chances, |i| pieces[i]);
            let shares = self.shares_of(cells.block);
            for (i, chance) in chances.iter_mut().enumerate() {
                let earlier: f64 = shares[..pieces[i]].iter().map(|share| share[i]).sum();
                *chance = (earlier + *chance).clamp(0.0, 1.0);
            }
            chances
        }))
    }

    fn mean_score(&self) -> Vec<f64> {
        let mut means = if self.timings.durations_vary() {
            self.mean_by_quadrature()
        } else {
            self.mean_of_truncated_normals()
        };
        for mean in &mut means {
            *mean = mean.clamp(0.0, 1.0);
        }
        means
    }
}

fn add_scaled(totals: &mut Block, factor: f64, terms: &Block) {
    for (total, term) in totals.iter_mut().zip(terms) {
        *total += factor * term;
    }
}

fn add_blocks(blocks: &[Block]) -> Block {
    let mut totals = [0.0; BLOCK];
    for block in blocks {
        add_scaled(&mut totals, 1.0, block);
    }
    totals
}

/// Turns logarithms into shares that add up to 1 over the blocks, and returns the log totals.
fn normalize_logs(logs: &mut [Block]) -> Block {
    let mut highest = [f64::NEG_INFINITY; BLOCK];
    for block in &*logs {
        highest = std::array::from_fn(|i| highest[i].max(block[i]));
    }
    for block in &mut *logs {
        add_scaled(block, -1.0, &highest);
        vector::exp(block);
    }
    let mut totals = add_blocks(logs);
    for block in logs {
        *block = std::array::from_fn(|i| block[i] / totals[i]);
    }
    vector::ln(&mut totals);
    add_scaled(&mut totals, 1.0, &highest);
    totals
}
