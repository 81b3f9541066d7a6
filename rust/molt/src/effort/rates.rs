//! How a season's captures are shared out among animals that differ in their timing.

use phenomolt_numerics::vector;

use super::TINY;
use super::design::Visit;

/// An animal on a grid, and the share of its season's animals that it stands for.
#[derive(Clone, Copy)]
pub(super) struct Animal {
    pub start: f64,
    pub duration: f64,
    /// Over how many days its progress is blurred.
    pub blur: f64,
    pub share: f64,
}

/// Capture weights for old, each bin between `edges`, and new; and changes to one of them at a time.
pub(super) struct Curves<'a> {
    pub edges: &'a [f64],
    pub weights: Vec<f64>,
    /// The pieces that share a weight, and what it gains.
    pub changes: Vec<(Vec<usize>, f64)>,
}

/// Λ up to its level, for each animal: under the weights as they are, and then after each change.
///
/// Each day's captures are shared out among the animals in proportion to their capture weights.
pub(super) fn relative_captures(
    animals: &[Animal],
    visits: &[Visit],
    curves: &Curves,
) -> Vec<Vec<f64>> {
    let width = animals.len().next_multiple_of(8);
    let padded = || (0..width).map(|at| &animals[at.min(animals.len() - 1)]);
    let shares: Vec<f64> = animals.iter().map(|animal| animal.share).collect();
    let sharpness: Vec<f64> = padded().map(|animal| 1.0 / animal.blur).collect();
    let sharpness = sharpness.repeat(curves.edges.len());
    let days = |&edge: &f64| padded().map(move |animal| animal.start + edge * animal.duration);
    let crossings: Vec<f64> = curves.edges.iter().flat_map(days).collect();

    let mut totals = vec![vec![TINY; animals.len()]; 1 + curves.changes.len()];
    let (mut deviates, mut densities) = (crossings.clone(), crossings.clone());
    // The share that has passed each edge, with all before the first and none after the last.
    let mut passed = [vec![1.0; width], crossings.clone(), vec![0.0; width]].concat();
    let (mut rates, mut changed) = (vec![0.0; width], vec![0.0; width]);
    vector::widest(
        #[inline(always)]
        || {
            for visit in visits {
                for ((deviate, day), sharpness) in
                    deviates.iter_mut().zip(&crossings).zip(&sharpness)
                {
                    *deviate = (visit.day - day) * sharpness;
                }
                vector::normal_cdf(
                    &deviates,
                    &mut passed[width..][..deviates.len()],
                    &mut densities,
                );
                rates.fill(0.0);
                for (piece, &weight) in curves.weights.iter().enumerate() {
                    add_piece(&mut rates, &passed[piece * width..], weight);
                }
                share_out(visit.captures, &shares, &rates, &mut totals[0]);
                for ((pieces, gain), totals) in curves.changes.iter().zip(&mut totals[1..]) {
                    changed.copy_from_slice(&rates);
                    for piece in pieces {
                        add_piece(&mut changed, &passed[piece * width..], *gain);
                    }
                    share_out(visit.captures, &shares, &changed, totals);
                }
            }
        },
    );
    totals
}

#[inline(always)]
fn add_piece(rates: &mut [f64], passed: &[f64], weight: f64) {
    let (entered, left) = passed.split_at(rates.len());
    for ((rate, entered), left) in rates.iter_mut().zip(entered).zip(left) {
        *rate += weight * (entered - left).abs();
    }
}

#[inline(always)]
fn share_out(captures: f64, shares: &[f64], rates: &[f64], totals: &mut [f64]) {
    let effort = captures / vector::dot(shares, rates).max(TINY);
    for (total, rate) in totals.iter_mut().zip(rates) {
        *total += effort * rate;
    }
}
