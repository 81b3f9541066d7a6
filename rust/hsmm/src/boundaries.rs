//! Where the stays of a decoded path begin and end on paths that were drawn.
//!
//! `bounds` always holds the first step of each sequence, and then the number of steps.

use std::ops::Range;

/// The first and last step of each state in each sequence of a sequential path, counted from the
/// sequence's start. A boundary that the path does not reach is infinite.
pub fn seasons(path: &[u8], bounds: &[usize], states: usize) -> impl Iterator<Item = [f64; 2]> {
    bounds.windows(2).flat_map(move |ends| {
        let own = &path[ends[0]..ends[1]];
        let first_step = move |state: usize| match own.partition_point(|&s| usize::from(s) < state)
        {
            step if step == own.len() => f64::INFINITY,
            step => step as f64,
        };
        (0..states).map(move |state| [first_step(state), first_step(state + 1) - 1.0])
    })
}

/// The steps of each stay, in order.
fn stays(path: &[u8], bounds: &[usize]) -> impl Iterator<Item = Range<usize>> {
    let runs = |ends: &[usize]| path[ends[0]..ends[1]].chunk_by(|a, b| a == b);
    bounds.windows(2).flat_map(runs).scan(0, |end, run| {
        *end += run.len();
        Some(*end - run.len()..*end)
    })
}

/// The most certain step of each stay, and of those that are about equal the most central.
pub fn anchors(path: &[u8], bounds: &[usize], certainty: &[f64]) -> Vec<usize> {
    let anchor = |stay: Range<usize>| {
        let (middle, length) = ((stay.start + stay.end - 1) as f64 / 2.0, stay.len() as f64);
        let doubt = |step: usize| 0.01 * ((step as f64 - middle).abs() / length) - certainty[step];
        stay.min_by(|&a, &b| doubt(a).total_cmp(&doubt(b)))
    };
    stays(path, bounds).filter_map(anchor).collect()
}

/// The first and last step of the drawn stay that covers each anchor, or NaN if that stay is in
/// another state than the decoded path.
pub fn matching_stays(
    drawn: &[u8],
    decoded: &[u8],
    bounds: &[usize],
    anchors: &[usize],
) -> impl Iterator<Item = [f64; 2]> {
    let (mut later, mut stay) = (stays(drawn, bounds), 0..0);
    anchors.iter().map(move |&anchor| {
        if stay.end <= anchor {
            stay = later.find(|stay| anchor < stay.end).unwrap_or_default();
        }
        if drawn[anchor] == decoded[anchor] {
            [stay.start as f64, stay.end as f64 - 1.0]
        } else {
            [f64::NAN; 2]
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEVER: f64 = f64::INFINITY;

    #[test]
    fn a_season_that_is_skipped_is_empty_and_one_not_reached_is_infinite() {
        let found: Vec<_> = seasons(&[0, 0, 1, 1, 2, 2], &[0, 3, 6], 3).collect();
        assert_eq!(found[..3], [[0.0, 1.0], [2.0, NEVER], [NEVER, NEVER]]);
        assert_eq!(found[3..], [[0.0, -1.0], [0.0, 0.0], [1.0, NEVER]]);
    }

    #[test]
    fn a_stay_is_matched_at_its_most_certain_step() {
        let (decoded, bounds) = ([0, 0, 0, 1, 1, 1, 1, 1], [0, 5, 8]);
        let anchors = anchors(&decoded, &bounds, &[1.0, 0.9, 0.6, 0.6, 0.8, 1.0, 1.0, 1.0]);
        assert_eq!(anchors, [0, 4, 6]);
        let drawn = [0, 0, 1, 1, 1, 1, 0, 0];
        let found: Vec<_> = matching_stays(&drawn, &decoded, &bounds, &anchors).collect();
        assert_eq!(found[..2], [[0.0, 1.0], [2.0, 4.0]]);
        assert!(found[2][0].is_nan());
    }
}
