//! Where each part of a model lies among its coordinates.

use std::ops::Range;

pub struct Spans {
    states: usize,
    /// By state. A state that lasts for ever has an empty one.
    pub sojourns: Vec<Range<usize>>,
    /// `[channel][state]`
    pub channels: Vec<Vec<Range<usize>>>,
    /// The number of coordinates.
    pub size: usize,
}

impl Spans {
    /// From the number of coordinates of each state's sojourn, and of each channel in one state.
    pub fn new(sojourn_sizes: &[usize], channel_sizes: &[usize]) -> Self {
        let states = sojourn_sizes.len();
        let mut size = states + states * states;
        let mut take = |count: usize| {
            size += count;
            size - count..size
        };
        let sojourns = sojourn_sizes.iter().map(|&count| take(count)).collect();
        let by_state = |&count: &usize| (0..states).map(|_| take(count)).collect();
        let channels = channel_sizes.iter().map(by_state).collect();
        Self {
            states,
            sojourns,
            channels,
            size,
        }
    }

    pub fn initial(&self) -> Range<usize> {
        0..self.states
    }

    pub fn transitions(&self) -> Range<usize> {
        self.states..self.states + self.states * self.states
    }

    pub fn transitions_from(&self, state: usize) -> Range<usize> {
        (state + 1) * self.states..(state + 2) * self.states
    }
}
