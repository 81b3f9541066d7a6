//! Clusters of steps, from which a search for the states can start.

/// Rounds of Lloyd's algorithm. A start need not converge.
const ROUNDS: usize = 6;
/// Keeps the chance of every point above zero.
const LEAST_DISTANCE: f64 = 1e-12;

fn squared_distance(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b) * (a - b)).sum()
}

fn nearest(centres: &[Vec<f64>], point: &[f64]) -> usize {
    let distances = centres.iter().map(|centre| squared_distance(centre, point));
    let closest = distances.enumerate().min_by(|a, b| a.1.total_cmp(&b.1));
    closest.map_or(0, |(index, _)| index)
}

/// Greedy k-means++ (Arthur & Vassilvitskii 2007). For each centre after the first, `chances` has
/// a uniform number for each candidate to try.
fn seed_centres(sample: &[&[f64]], first: usize, chances: &[Vec<f64>]) -> Vec<Vec<f64>> {
    let distances_with = |centre: usize, before: &[f64]| -> Vec<f64> {
        let distances = sample
            .iter()
            .map(|point| squared_distance(point, sample[centre]));
        let pairs = distances.zip(before);
        pairs
            .map(|(new, &old)| new.max(LEAST_DISTANCE).min(old))
            .collect()
    };
    let total = |distances: &[f64]| distances.iter().sum::<f64>();
    let mut centres = vec![sample[first].to_vec()];
    let mut distances = distances_with(first, &vec![f64::INFINITY; sample.len()]);
    for chances in chances {
        let candidates = chances.iter().map(|chance| {
            let mut left = chance * total(&distances);
            let drawn = distances.iter().position(|distance| {
                left -= distance;
                left < 0.0
            });
            let candidate = drawn.unwrap_or(sample.len() - 1);
            (candidate, distances_with(candidate, &distances))
        });
        if let Some((best, closer)) = candidates.min_by(|a, b| total(&a.1).total_cmp(&total(&b.1)))
        {
            centres.push(sample[best].to_vec());
            distances = closer;
        }
    }
    centres
}

/// The cluster of each point, with centres fitted to every `stride`-th one, from its `first`.
pub fn k_means(points: &[&[f64]], stride: usize, first: usize, chances: &[Vec<f64>]) -> Vec<u8> {
    let sample: Vec<&[f64]> = points.iter().copied().step_by(stride).collect();
    let mut centres = seed_centres(&sample, first, chances);
    for _ in 0..ROUNDS {
        let mut members = vec![Vec::new(); centres.len()];
        for &point in &sample {
            members[nearest(&centres, point)].push(point);
        }
        for (centre, members) in centres.iter_mut().zip(members) {
            if !members.is_empty() {
                for (axis, mean) in centre.iter_mut().enumerate() {
                    let values = members.iter().map(|point| point[axis]);
                    *mean = values.sum::<f64>() / members.len() as f64;
                }
            }
        }
    }
    points
        .iter()
        .map(|point| nearest(&centres, point) as u8)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn separate_clumps_are_found_from_any_first_point() {
        let mut random = fastrand::Rng::with_seed(1);
        let clump = |index: usize| [10.0 * (index % 3) as f64 + random.f64(), random.f64()];
        let points: Vec<[f64; 2]> = (0..60).map(clump).collect();
        let points: Vec<&[f64]> = points.iter().map(|point| &point[..]).collect();
        for first in 0..30 {
            let labels = k_means(&points, 2, first, &[vec![0.2, 0.7], vec![0.4, 0.9]]);
            assert!(labels.chunks(3).all(|triple| triple == &labels[..3]));
            assert_eq!(labels[..3].iter().map(|label| 1 << label).sum::<u8>(), 7);
        }
    }
}
