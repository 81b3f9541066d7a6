//! Rank-normalised R-hat and effective sample sizes.
//!
//! The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021),
//! Bayesian Analysis 16, 667-718.

use std::f64::consts::{SQRT_2, TAU};
use std::sync::{Arc, Mutex, PoisonError};

use phenomolt_numerics::vector::dot;

use crate::estimate::{Estimate, moments, quantile, sort_key};

/// What the draws of one quantity say. Diagnostics that the draws cannot support are NaN.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    pub estimate: Estimate,
    pub ess_bulk: f64,
    pub ess_tail: f64,
    pub r_hat: f64,
}

const MIN_DRAWS: usize = 4;

/// Summarises `chains` equally long, non-empty chains laid end to end, with a central interval of
/// probability `level`.
pub fn summarize(draws: &[f64], chains: usize, level: f64) -> Summary {
    let ranked = rank(draws);
    let estimate = Estimate::with_order_statistics(draws, level, |rank| ranked[rank].0);
    let mut summary = Summary {
        estimate,
        ess_bulk: f64::NAN,
        ess_tail: f64::NAN,
        r_hat: f64::NAN,
    };
    let length = draws.len() / chains;
    if estimate.sd == 0.0 || length < MIN_DRAWS || estimate.mean.is_nan() {
        return summary;
    }

    let half = length / 2;
    let split: Vec<f64> = draws
        .chunks_exact(length)
        .flat_map(|chain| chain[..half].iter().chain(&chain[length - half..]))
        .copied()
        .collect();
    let [low, high] = [0.05, 0.95].map(|probability| {
        let cut = quantile(draws.len(), probability, |rank| ranked[rank].0);
        let is_below = split.iter().map(|&draw| f64::from(draw <= cut));
        Chains::new(is_below.collect(), half).effective_size()
    });
    let ranked = if split.len() == draws.len() {
        ranked
    } else {
        rank(&split)
    };
    let bulk = Chains::new(normal_scores(&ranked), half);
    let folded = Chains::new(normal_scores(&fold(ranked)), half);
    summary.ess_bulk = bulk.effective_size();
    summary.ess_tail = low.min(high);
    summary.r_hat = bulk.r_hat().max(folded.r_hat());
    summary
}

/// A value and its place among the draws.
type Ranked = (f64, usize);

fn rank(draws: &[f64]) -> Vec<Ranked> {
    let mut keys: Vec<(i64, usize)> = draws.iter().map(|&draw| sort_key(draw)).zip(0..).collect();
    keys.sort_unstable_by_key(|&(key, _)| key);
    keys.into_iter()
        .map(|(_, place)| (draws[place], place))
        .collect()
}

/// Ranks by distance from the median.
fn fold(mut ranked: Vec<Ranked>) -> Vec<Ranked> {
    let middle = ranked.len() / 2;
    let median = 0.5 * (ranked[middle - 1].0 + ranked[middle].0);
    for (value, _) in &mut ranked {
        *value = (*value - median).abs();
    }
    // The stable sort merges two ascending runs in one pass.
    ranked[..middle].reverse();
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    ranked
}

/// Equation 14, in the order of the draws. Ties share their mean rank.
fn normal_scores(ranked: &[Ranked]) -> Vec<f64> {
    let table = score_table(ranked.len());
    let mut scores = vec![0.0; ranked.len()];
    let mut first = 0;
    for ties in ranked.chunk_by(|a, b| a.0 == b.0) {
        for &(_, place) in ties {
            scores[place] = table[2 * first + ties.len() - 1];
        }
        first += ties.len();
    }
    scores
}

/// The scores of ranks 1, 1.5, 2 and so on up to `count`. They cost more than all the rest of a
/// summary, and the next one nearly always needs the same.
fn score_table(count: usize) -> Arc<[f64]> {
    static LATEST: Mutex<Option<Arc<[f64]>>> = Mutex::new(None);
    let mut latest = LATEST.lock().unwrap_or_else(PoisonError::into_inner);
    latest.take_if(|table| table.len() != 2 * count - 1);
    let table = latest.get_or_insert_with(|| {
        let lower: Vec<f64> = (0..count)
            .map(|step| lower_normal_quantile((0.5 * step as f64 + 0.625) / (count as f64 + 0.25)))
            .collect();
        let upper = lower.iter().rev().skip(1).map(|score| -score);
        lower.iter().copied().chain(upper).collect()
    });
    Arc::clone(table)
}

/// Abramowitz and Stegun's 26.2.23, then a Halley step, for probabilities up to a half.
fn lower_normal_quantile(probability: f64) -> f64 {
    let t = (-2.0 * probability.ln()).sqrt();
    let z = (2.515517 + t * (0.802853 + t * 0.010328))
        / (1.0 + t * (1.432788 + t * (0.189269 + t * 0.001308)))
        - t;
    let excess = (0.5 * libm::erfc(-z / SQRT_2) - probability) * TAU.sqrt() * (0.5 * z * z).exp();
    z - excess / (1.0 + 0.5 * z * excess)
}

/// Split chains, each centred on its own mean.
struct Chains {
    centred: Vec<f64>,
    length: usize,
    within_variance: f64,
    total_variance: f64,
}

impl Chains {
    fn new(mut values: Vec<f64>, length: usize) -> Self {
        let mut means = Vec::new();
        for chain in values.chunks_exact_mut(length) {
            let mean = chain.iter().sum::<f64>() / length as f64;
            chain.iter_mut().for_each(|value| *value -= mean);
            means.push(mean);
        }
        let squares = dot(&values, &values);
        Self {
            within_variance: squares / (values.len() - means.len()) as f64,
            total_variance: squares / values.len() as f64 + moments(&means).1,
            centred: values,
            length,
        }
    }

    /// Equation 4.
    fn r_hat(&self) -> f64 {
        (self.total_variance / self.within_variance).sqrt()
    }

    /// Equation 10.
    fn autocorrelation(&self, lag: usize) -> f64 {
        if lag == 0 {
            return 1.0;
        }
        let chains = self.centred.chunks_exact(self.length);
        let products: f64 = chains.map(|chain| dot(chain, &chain[lag..])).sum();
        1.0 - (self.within_variance - products / self.centred.len() as f64) / self.total_variance
    }

    /// Equations 11 to 13: Geyer's initial monotone sequence, which seldom needs more than a few
    /// lags. Past lag 1,024 the correlations are smooth, and are sampled ever more sparsely.
    fn effective_size(&self) -> f64 {
        let count = self.centred.len() as f64;
        if self.total_variance == 0.0 {
            return count;
        }
        let (mut lag, mut time, mut ceiling) = (0, -1.0, f64::INFINITY);
        loop {
            let even = self.autocorrelation(lag);
            let pair = even + self.autocorrelation(lag + 1);
            if pair <= 0.0 || lag + 4 >= self.length {
                time += if pair >= 0.0 { even } else { even.max(0.0) };
                return count / time.max(count.log10().recip());
            }
            let pairs = (1 + lag / 1024).pow(2).min((self.length - lag - 2) / 2);
            ceiling = ceiling.min(pair);
            time += 2.0 * ceiling * pairs as f64;
            lag += 2 * pairs;
        }
    }
}
