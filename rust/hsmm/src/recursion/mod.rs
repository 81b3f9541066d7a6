//! Forward-backward, Viterbi and path sampling on tables of probabilities.
//!
//! A stay that begins at step `s` and ends before step `t` has the weight
//! `entry(s) * pmf(t - s) * run(t) / run(s)`, where `run` is the running product of the state's
//! emissions. With `entry(s) / run(s)` stored, the sum over `s` is a plain dot product with the
//! pmf. Both factors keep their own exponents, so nothing underflows. A beginning is dropped only
//! when a later one outweighs it by 2^64 at every future step, so no stay is ever truncated.

mod backward;
mod blocks;
mod forward;
mod kernels;
mod stay;
mod trace;

pub use backward::{Counts, StayCounts};
pub use forward::{Lattice, TableTooShort};
pub use stay::{Lengths, StayTable};

use crate::refill;
use crate::wide::Wide;

/// The hidden process: everything but the emissions.
#[derive(Default)]
pub struct HiddenChain {
    initial: Vec<Wide>,
    /// For each state, the states that lead to it and with what probability.
    sources: Vec<Vec<(usize, f64)>>,
    /// Whether each state's stays last one step, which needs no sum over beginnings.
    is_markov: Vec<bool>,
    can_leave: Vec<bool>,
    /// `None` is a state that lasts for ever. Call [`Self::connect`] after changing these.
    pub stays: Vec<Option<StayTable>>,
}

impl HiddenChain {
    /// `transitions` is `[from][to]`. A diagonal entry begins a new stay in the same state.
    pub fn connect(&mut self, initial: &[f64], transitions: &[f64]) {
        let states = self.states();
        self.initial.clear();
        self.initial.extend(initial.iter().copied().map(Wide::new));
        self.sources.resize(states, Vec::new());
        self.sources.iter_mut().for_each(Vec::clear);
        refill(&mut self.is_markov, states, false);
        refill(&mut self.can_leave, states, false);
        for (from, (stay, row)) in self
            .stays
            .iter()
            .zip(transitions.chunks(states))
            .enumerate()
        {
            let Some(stay) = stay else { continue };
            self.is_markov[from] = stay.longest == 1;
            for (sources, &share) in self.sources.iter_mut().zip(row) {
                if share > 0.0 {
                    sources.push((from, share));
                    self.can_leave[from] = true;
                }
            }
        }
    }

    /// The longest stay in each state's table.
    pub fn horizons(&self) -> impl ExactSizeIterator<Item = usize> {
        let horizon = |stay: &Option<StayTable>| stay.as_ref().map_or(0, |stay| stay.horizon);
        self.stays.iter().map(horizon)
    }

    fn states(&self) -> usize {
        self.stays.len()
    }
}
