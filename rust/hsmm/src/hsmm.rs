//! Data and a model's structure, ready to be scored and decoded at any coordinates.

use std::ops::Range;

use fastrand::Rng;

use crate::channels::{self, Channel};
use crate::recursion::{Counts, HiddenChain, Lattice, TableTooShort};
use crate::refill;
use crate::sojourn::{self, Sojourn};
use crate::spans::Spans;

/// Past this many steps, even a state that is entered once gets a table that fits its stays.
const LONG_SEQUENCE: usize = 4096;

pub struct Hsmm {
    /// The rows of each sequence. They follow one another from row 0.
    pub(crate) sequences: Vec<Range<usize>>,
    channels: Vec<Box<dyn Channel>>,
    /// One for each state; `None` is a state that lasts for ever.
    pub(crate) sojourns: Vec<Option<Sojourn>>,
    /// (row, state) pairs that are known.
    known: Vec<(usize, usize)>,
    /// Whether each sequence starts part of the way through a stay.
    incomplete_first_stay: bool,
    pub(crate) spans: Spans,
}

/// No path can explain the sequence with this index.
#[derive(Debug)]
pub struct Impossible(pub usize);

/// All the memory of a pass over the data. Once it has grown to size, passes allocate nothing.
#[derive(Default)]
pub struct Workspace {
    chain: HiddenChain,
    /// The longest stay in each state's table.
    horizons: Vec<usize>,
    /// The initial and transition probabilities, placed as their coordinates are.
    moves: Vec<f64>,
    lattice: Lattice,
    /// `[state][row]`
    log_emissions: Vec<Vec<f64>>,
    /// By sequence.
    log_likelihoods: Vec<f64>,
    /// `[state][row]`
    pub(crate) occupancy: Vec<Vec<f64>>,
    pub(crate) counts: Counts,
    pub(crate) statistics: Vec<f64>,
    pub(crate) channel: channels::Scratch,
    pub(crate) sojourn: sojourn::Scratch,
}

impl Hsmm {
    /// `lengths` has the rows of each sequence, and none is 0.
    pub fn new(
        lengths: &[usize],
        channels: Vec<Box<dyn Channel>>,
        sojourns: Vec<Option<Sojourn>>,
        known: Vec<(usize, usize)>,
        incomplete_first_stay: bool,
    ) -> Self {
        let mut rows = 0;
        let take = |&length: &usize| {
            rows += length;
            rows - length..rows
        };
        let size = |sojourn: &Option<Sojourn>| sojourn.as_ref().map_or(0, Sojourn::size);
        let sojourn_sizes: Vec<usize> = sojourns.iter().map(size).collect();
        let channel_sizes: Vec<usize> = channels.iter().map(|channel| channel.size()).collect();
        Self {
            sequences: lengths.iter().map(take).collect(),
            spans: Spans::new(&sojourn_sizes, &channel_sizes),
            channels,
            sojourns,
            known,
            incomplete_first_stay,
        }
    }

    pub fn states(&self) -> usize {
        self.sojourns.len()
    }

    pub fn rows(&self) -> usize {
        self.sequences.last().map_or(0, |last| last.end)
    }

    /// The number of coordinates.
    pub fn size(&self) -> usize {
        self.spans.size
    }

    /// Each state that has a sojourn, with the place of its coordinates.
    pub(crate) fn sojourn_blocks(&self) -> impl Iterator<Item = (usize, &Sojourn, Range<usize>)> {
        let states = self.sojourns.iter().zip(&self.spans.sojourns).enumerate();
        states.filter_map(|(state, (sojourn, span))| Some((state, sojourn.as_ref()?, span.clone())))
    }

    /// Each state of each channel, with the place of its coordinates.
    pub(crate) fn channel_blocks(
        &self,
    ) -> impl Iterator<Item = (usize, &dyn Channel, Range<usize>)> {
        let channels = self.channels.iter().zip(&self.spans.channels);
        channels.flat_map(|(channel, spans)| {
            let states = spans.iter().enumerate();
            states.map(move |(state, span)| (state, &**channel, span.clone()))
        })
    }

    /// For a state that is run as a plain Markov one, the probability of leaving at each step.
    fn leaving(&self, coordinates: &[f64], state: usize) -> Option<f64> {
        let own = &coordinates[self.spans.sojourns[state].clone()];
        self.sojourns[state].as_ref()?.leaving(own)
    }

    fn fill_chain(&self, coordinates: &[f64], work: &mut Workspace) {
        let moves = &mut work.moves;
        let logs = &coordinates[..self.spans.transitions().end];
        moves.clear();
        moves.extend(logs.iter().map(|log| log.exp()));
        work.chain.stays.resize_with(self.states(), || None);
        for (state, sojourn, span) in self.sojourn_blocks() {
            let table = work.chain.stays[state].get_or_insert_default();
            if let Some(leaving) = self.leaving(coordinates, state) {
                let row = &mut moves[self.spans.transitions_from(state)];
                row.iter_mut().for_each(|share| *share *= leaving);
                row[state] = 1.0 - leaving;
                table.set_one_step();
            } else {
                let (horizon, opening) = (work.horizons[state], self.incomplete_first_stay);
                sojourn.tabulate(
                    &coordinates[span],
                    horizon,
                    opening,
                    table,
                    &mut work.sojourn,
                );
            }
        }
        let (initial, transitions) = moves.split_at(self.states());
        work.chain.connect(initial, transitions);
    }

    fn fill_log_emissions(&self, coordinates: &[f64], work: &mut Workspace) {
        work.log_emissions.resize(self.states(), Vec::new());
        for logs in &mut work.log_emissions {
            refill(logs, self.rows(), 0.0);
        }
        for (state, channel, span) in self.channel_blocks() {
            let logs = &mut work.log_emissions[state];
            channel.add_log_density(&coordinates[span], logs, &mut work.channel);
        }
        for &(row, known) in &self.known {
            for other in (0..self.states()).filter(|&state| state != known) {
                work.log_emissions[other][row] = f64::NEG_INFINITY;
            }
        }
    }

    fn guess_horizons(&self, coordinates: &[f64], longest: usize, horizons: &mut Vec<usize>) {
        refill(horizons, self.states(), longest);
        for (state, sojourn, span) in self.sojourn_blocks() {
            // A state that is entered once keeps its oldest beginning to the end.
            let leads_back =
                |from| coordinates[self.spans.transitions_from(from)][state].is_finite();
            if (state..self.states()).any(leads_back) || (state > 0 && longest > LONG_SEQUENCE) {
                horizons[state] = sojourn.likely_horizon(&coordinates[span]).min(longest);
            }
        }
    }

    /// Runs the forward pass on each sequence and hands it to `visit`. Where a table of stays
    /// proves too short, it begins again from the first sequence with a longer one.
    fn each_forward<const BEST: bool>(
        &self,
        coordinates: &[f64],
        work: &mut Workspace,
        mut visit: impl FnMut(&mut Workspace, Range<usize>),
    ) -> Result<(), Impossible> {
        let longest = self.sequences.iter().map(Range::len).max().unwrap_or(0);
        self.fill_log_emissions(coordinates, work);
        self.guess_horizons(coordinates, longest, &mut work.horizons);
        'attempt: loop {
            self.fill_chain(coordinates, work);
            work.log_likelihoods.clear();
            for (index, rows) in self.sequences.iter().enumerate() {
                let lattice = &mut work.lattice;
                match lattice.forward::<BEST>(&work.chain, &work.log_emissions, rows.clone()) {
                    Ok(value) if value.is_finite() => work.log_likelihoods.push(value),
                    Ok(_) => return Err(Impossible(index)),
                    Err(TableTooShort(state)) => {
                        work.horizons[state] = longest.min(8 * work.horizons[state]);
                        continue 'attempt;
                    }
                }
                visit(work, rows.clone());
            }
            return Ok(());
        }
    }

    /// The log-likelihood of each sequence.
    pub fn log_likelihoods(&self, coordinates: &[f64]) -> Result<Vec<f64>, Impossible> {
        let mut work = Workspace::default();
        self.each_forward::<false>(coordinates, &mut work, |_, _| ())?;
        Ok(work.log_likelihoods)
    }

    /// The E-step: fills the workspace's occupancy and counts, and returns the log-likelihood.
    pub(crate) fn expect(
        &self,
        coordinates: &[f64],
        work: &mut Workspace,
    ) -> Result<f64, Impossible> {
        let states = self.states();
        work.occupancy
            .resize_with(states, || vec![0.0; self.rows()]);
        self.each_forward::<false>(coordinates, work, |work, rows| {
            if rows.start == 0 {
                work.counts.reset(work.chain.horizons());
            }
            let (chain, counts) = (&work.chain, &mut work.counts);
            work.lattice
                .backward(chain, counts, &mut work.occupancy, rows.start);
        })?;
        let counts = &mut work.counts;
        counts.finish();
        for state in (0..states).filter(|&state| self.leaving(coordinates, state).is_some()) {
            // Staying on has the probability of lasting at least two steps, and leaving that of one.
            let row = &mut counts.transitions[state * states..][..states];
            let stays = &mut counts.stays[state];
            stays.reset(2);
            stays.unfinished[2] = std::mem::take(&mut row[state]);
            stays.completed[1] = row.iter().sum();
        }
        Ok(work.log_likelihoods.iter().sum())
    }

    /// The probability of each state given all the data, as `[state][row]`.
    pub fn probabilities(&self, coordinates: &[f64]) -> Result<Vec<Vec<f64>>, Impossible> {
        let mut work = Workspace::default();
        self.expect(coordinates, &mut work)?;
        Ok(work.occupancy)
    }

    /// The most probable state of each row, and the joint log probability of those and the data.
    pub fn best_path(&self, coordinates: &[f64]) -> Result<(Vec<u8>, f64), Impossible> {
        let (mut path, mut work) = (vec![0; self.rows()], Workspace::default());
        self.each_forward::<true>(coordinates, &mut work, |work, rows| {
            work.lattice.trace(&work.chain, None, &mut path[rows]);
        })?;
        Ok((path, work.log_likelihoods.iter().sum()))
    }

    /// Paths drawn from their posterior, as `[path][row]`.
    pub fn sample_paths(
        &self,
        coordinates: &[f64],
        count: usize,
        seed: u64,
    ) -> Result<Vec<u8>, Impossible> {
        let (mut paths, mut random) = (vec![0; count * self.rows()], Rng::with_seed(seed));
        self.each_forward::<false>(coordinates, &mut Workspace::default(), |work, rows| {
            for path in paths.chunks_exact_mut(self.rows()) {
                let own = &mut path[rows.clone()];
                work.lattice.trace(&work.chain, Some(&mut random), own);
            }
        })?;
        Ok(paths)
    }
}
