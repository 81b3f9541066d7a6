//! A small bounded Newton ascent, for M-steps that have no closed form.

use phenomolt_linalg::solve_positive;

use crate::constraint::{Constraint, any_free};

const MOST_STEPS: usize = 6;
const MOST_RETREATS: usize = 8;
const DIFFERENCE: f64 = 1e-5;
/// The largest change in one step, in units of each coordinate's scale.
const STRIDE: f64 = 2.0;
const SMALLEST_GAIN: f64 = 1e-9;

/// Newton's step, with the least ridge that makes the curvature positive definite.
fn newton_step(curvature: &[f64], slopes: &[f64]) -> Option<Vec<f64>> {
    let mut ridges = std::iter::once(0.0).chain((-6..12).map(|power| 10_f64.powi(power)));
    ridges.find_map(|ridge| {
        let mut ridged = curvature.to_vec();
        for diagonal in ridged.iter_mut().step_by(slopes.len() + 1) {
            *diagonal += ridge;
        }
        solve_positive(&ridged, slopes)
    })
}

/// Raises `objective`, which returns its value and writes its gradient. It never lowers it.
pub fn ascend(
    point: &mut [f64],
    constraints: &[Constraint],
    mut objective: impl FnMut(&[f64], &mut [f64]) -> f64,
) {
    if !any_free(constraints) {
        return;
    }
    let scale = |index: usize| constraints[index].scale;
    let (mut gradient, mut nearby) = (vec![0.0; point.len()], vec![0.0; point.len()]);
    let mut value = objective(point, &mut gradient);
    for _ in 0..MOST_STEPS {
        let can_move =
            |&index: &usize| constraints[index].can_follow(point[index], gradient[index]);
        let moving: Vec<usize> = (0..point.len()).filter(can_move).collect();
        let slopes: Vec<f64> = moving.iter().map(|&i| gradient[i] * scale(i)).collect();
        if slopes.iter().all(|slope| slope.abs() < 1e-7) {
            return;
        }

        let (mut trial, mut curvature) = (point.to_vec(), Vec::new());
        for &index in &moving {
            trial[index] += DIFFERENCE * scale(index);
            objective(&trial, &mut nearby);
            trial[index] = point[index];
            let change = |&i: &usize| (gradient[i] - nearby[i]) * scale(i) / DIFFERENCE;
            curvature.extend(moving.iter().map(change));
        }
        let Some(step) = newton_step(&curvature, &slopes) else {
            return;
        };

        let promise: f64 = step.iter().zip(&slopes).map(|(a, b)| a * b).sum();
        let mut length = STRIDE / step.iter().fold(STRIDE, |most, step| most.max(step.abs()));
        for retreats in 0.. {
            let is_worthwhile = promise * length >= SMALLEST_GAIN;
            if !is_worthwhile || retreats > MOST_RETREATS {
                return;
            }
            for (&index, step) in moving.iter().zip(&step) {
                trial[index] =
                    constraints[index].clamp(point[index] + length * step * scale(index));
            }
            let reached = objective(&trial, &mut nearby);
            if reached > value {
                point.copy_from_slice(&trial);
                gradient.copy_from_slice(&nearby);
                value = reached;
                break;
            }
            length /= 4.0;
        }
        // Newton's next gain is about the square of this one.
        if promise < 1e-4 {
            return;
        }
    }
}
