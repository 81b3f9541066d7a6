//! The log probabilities of terms along lattices of starts, shared wherever that saves work.

use phenomolt_numerics::normal::BLOCK;
use phenomolt_numerics::vector;

use super::Animals;
use super::history::Term;
use crate::batch::Batch;
use crate::likelihood::Accumulator;
use crate::population::Population;
use crate::records::{Numbering, key};

/// Lattices have a multiple of this many points, so that loops over them vectorise whole.
pub(super) const LANES: usize = 4;

/// The starts (first + i)·step. The step is a power of two, so that whole days fall in few phases.
#[derive(Clone, Copy)]
pub(super) struct Lattice {
    pub first: i64,
    pub length: usize,
    pub step: f64,
}

impl Lattice {
    pub fn covering(from: f64, to: f64, step: f64) -> Self {
        let points = ((to - from) / step) as usize + 1;
        Self {
            first: floor(from / step) + 1,
            length: points.next_multiple_of(LANES),
            step,
        }
    }
}

/// `f64::floor` is a library call on the baseline instruction set.
fn floor(value: f64) -> i64 {
    let truncated = value as i64;
    truncated - i64::from(truncated as f64 > value)
}

/// Entries j of one term kind, where day minus start is (phase − j)·step.
#[derive(Clone, Copy)]
struct Segment {
    kind: usize,
    deviate: f64,
    phase: f64,
    entries: Lattice,
    /// Where the entries are stored.
    position: usize,
}

/// The hull of the requests that could share a segment, and their total length.
struct Demand {
    hull: Segment,
    length: usize,
}

impl Demand {
    fn is_shared(&self) -> bool {
        self.hull.entries.length <= self.length
    }
}

struct Request {
    demand: usize,
    entries: Lattice,
    position: usize,
}

pub(super) struct Tables {
    numbering: Numbering<(usize, [u64; 3])>,
    demands: Vec<Demand>,
    requests: Vec<Request>,
    requested: usize,
    segments: Vec<Segment>,
    pub values: Vec<f64>,
    /// The derivative of the log-likelihood with respect to each value.
    pub adjoints: Vec<f64>,
    batch: Box<Batch>,
}

impl Default for Tables {
    fn default() -> Self {
        Self {
            numbering: Numbering::default(),
            demands: Vec::new(),
            requests: Vec::new(),
            requested: 0,
            segments: Vec::new(),
            values: Vec::new(),
            adjoints: Vec::new(),
            batch: Batch::new(false),
        }
    }
}

impl Tables {
    pub fn clear(&mut self) {
        self.numbering.clear();
        self.demands.clear();
        self.requests.clear();
        self.segments.clear();
        self.requested = 0;
    }

    pub fn request_count(&self) -> usize {
        self.requests.len()
    }

    /// The total length of the requests.
    pub fn requested(&self) -> usize {
        self.requested
    }

    /// After `allocate`, where a request's entries are in `values` and `adjoints`.
    #[inline(always)]
    pub fn position(&self, request: usize) -> usize {
        self.requests[request].position
    }

    pub fn request(&mut self, term: Term, deviate: f64, starts: &Lattice) {
        let steps = term.day / starts.step;
        let whole = floor(steps);
        let phase = steps - whole as f64;
        let entries = Lattice {
            first: starts.first - whole,
            ..*starts
        };
        let identity = (term.kind, [deviate, phase, starts.step].map(key));
        let (demand, is_new) = self.numbering.number(identity);
        if is_new {
            let hull = Segment {
                kind: term.kind,
                deviate,
                phase,
                entries,
                position: 0,
            };
            self.demands.push(Demand { hull, length: 0 });
        }
        let Demand { hull, length } = &mut self.demands[demand];
        let end = |lattice: Lattice| lattice.first + lattice.length as i64;
        let last = end(hull.entries).max(end(entries));
        hull.entries.first = hull.entries.first.min(entries.first);
        hull.entries.length = (last - hull.entries.first) as usize;
        *length += entries.length;
        self.requested += entries.length;
        self.requests.push(Request {
            demand,
            entries,
            position: 0,
        });
    }

    /// Gives each request a place, in a shared segment or in one of its own.
    pub fn allocate(&mut self) {
        let mut size = 0;
        let mut place = |segment: Segment| {
            let position = size;
            size += segment.entries.length;
            self.segments.push(Segment {
                position,
                ..segment
            });
            position
        };
        for demand in self.demands.iter_mut().filter(|demand| demand.is_shared()) {
            demand.hull.position = place(demand.hull);
        }
        for request in &mut self.requests {
            let (demand, entries) = (&self.demands[request.demand], request.entries);
            let hull = demand.hull;
            request.position = match demand.is_shared() {
                true => hull.position + (entries.first - hull.entries.first) as usize,
                false => place(Segment { entries, ..hull }),
            };
        }
        self.values.resize(size, 0.0);
        self.adjoints.clear();
        self.adjoints.resize(size, 0.0);
    }

    /// Without an accumulator, fills `values`. With one, carries `adjoints` back to the parameters:
    /// evaluating again is cheaper than storing every derivative.
    pub fn sweep(
        &mut self,
        animals: &Animals,
        population: &Population,
        parameters: &[f64],
        mut totals: Option<&mut Accumulator>,
    ) {
        let batch = &mut *self.batch;
        batch.input.variance.fill(population.residual_sd.powi(2));
        let mut selected = None;
        for segment in &self.segments {
            let kind = &animals.kinds[segment.kind];
            let shape = &animals.shapes[kind.shape];
            if selected.replace(kind.shape) != Some(kind.shape) {
                batch.select(shape, parameters);
            }
            let duration = population.own_duration(kind.pattern, segment.deviate);
            batch.input.duration.fill(duration);
            if kind.ends != [0.0; 2] {
                batch.ends = kind.ends.map(|end| [end; BLOCK]);
            }

            let Lattice {
                first,
                length,
                step,
            } = segment.entries;
            for offset in (0..length).step_by(BLOCK) {
                let count = BLOCK.min(length - offset);
                let span = segment.position + offset..segment.position + offset + count;
                let latest = (segment.phase - (first + offset as i64) as f64) * step;
                vector::widest(
                    #[inline(always)]
                    || {
                        for (i, elapsed) in batch.input.elapsed.iter_mut().enumerate() {
                            *elapsed = latest - i as f64 * step;
                        }
                        batch.narrow(shape, count);
                        batch.evaluate(shape, parameters, count);
                        let Some(totals) = &mut totals else {
                            return self.values[span].copy_from_slice(&batch.values[..count]);
                        };
                        batch.differentiate(shape, &self.adjoints[span], totals.gradient);
                        let by_duration = vector::sum(&batch.slopes.duration[..count]);
                        let slopes = [by_duration, vector::sum(&batch.slopes.variance[..count])];
                        totals.add_term_slopes(population, kind.pattern, segment.deviate, slopes);
                    },
                );
            }
        }
    }
}
