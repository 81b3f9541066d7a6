//! Repeated animals, each summed over a lattice of its own start and duration.
//!
//! The gradient of the log of such a sum is the mean gradient of the log of its terms, so one
//! pass gives every table entry its derivative.

use std::array::from_fn;
use std::collections::HashMap;

use phenomolt_numerics::slices::Slices;

use super::Levels;
use super::form::Form;
use super::kinds::Kinds;
use super::shares::{LANES, Lanes};
use super::starts::{DurationNodes, Spread, Starts};
use super::tables::{Clock, Day, Pace, Tables};
use crate::likelihood::Accumulator;
use crate::model::Model;
use crate::population::Population;
use crate::records::{Numbering, Owner, Records};

/// Each record's day, and the row of its kind in the tables.
type Entries = Vec<(Day, usize)>;

/// Animals that were caught on the same days, and so share a denominator.
struct History {
    owner: Owner,
    caught: Entries,
    outcomes: Vec<Outcome>,
}

/// Those of them with equal records.
struct Outcome {
    count: f64,
    records: Entries,
    /// Whether an animal that always looks old, or always new, could have these records.
    suits_lasting: [bool; 2],
}

/// The histories that share a mean duration, in the order of their patterns.
#[derive(Default)]
struct Class {
    kinds: Vec<usize>,
    histories: Vec<History>,
}

pub(super) struct Histories {
    classes: Vec<Class>,
    nodes: DurationNodes,
    clock: Clock,
    stage_dates: bool,
}

#[derive(Default)]
pub(super) struct Workspace {
    tables: Tables,
    starts: Starts,
    extents: Vec<(i64, usize)>,
    caught: Products,
    records: Products,
}

/// The terms of one sum over the lattice, and where its records are in the tables.
#[derive(Default)]
struct Products {
    offsets: Vec<usize>,
    terms: Vec<Lanes>,
    sum: f64,
}

impl Class {
    fn row_of(&mut self, kind: usize) -> usize {
        let known = self.kinds.iter().position(|&other| other == kind);
        known.unwrap_or_else(|| {
            self.kinds.push(kind);
            self.kinds.len() - 1
        })
    }

    fn by_pattern(&self) -> impl Iterator<Item = &[History]> {
        (self.histories).chunk_by(|a, b| a.owner.pattern == b.owner.pattern)
    }
}

impl Histories {
    pub fn new(records: &Records, of_row: &[usize], model: &Model, levels: &Levels) -> Self {
        let (clock, kinds) = (Clock::new(levels.step), Kinds::of(levels));
        let mut animals = records.rows_by_animal();
        if levels.stage_dates {
            animals.extend(
                (0..of_row.len())
                    .filter(|&row| records.is_single(row))
                    .map(|row| vec![row]),
            );
        }
        let mut classes = Vec::<(Class, Numbering<_>, HashMap<_, usize>)>::new();
        let mut durations = Numbering::default();
        for rows in animals.iter().filter(|rows| records.count(rows[0]) != 0.0) {
            let (owner, count) = (records.owner(rows[0]), records.count(rows[0]));
            let number = durations
                .number(model.duration.signature(owner.pattern as usize))
                .0;
            classes.resize_with(classes.len().max(number + 1), Default::default);
            let (class, numbering, places) = &mut classes[number];
            let mut entries = |kind: &dyn Fn(usize) -> usize| {
                let entry = |&row: &usize| (clock.read(records.day[row]), class.row_of(kind(row)));
                let mut entries: Entries = rows.iter().map(entry).collect();
                entries.sort_unstable();
                entries
            };
            let (caught, seen) = (entries(&|_| kinds.caught), entries(&|row| of_row[row]));
            let (history, is_new) = numbering.number((owner, caught.clone()));
            if is_new {
                class.histories.push(History {
                    owner,
                    caught,
                    outcomes: Vec::new(),
                });
            }
            let outcomes = &mut class.histories[history].outcomes;
            let place = *places
                .entry((history, seen.clone()))
                .or_insert(outcomes.len());
            if place == outcomes.len() {
                let suits = |end: usize| rows.iter().all(|&x| kinds.suits_lasting(of_row[x])[end]);
                outcomes.push(Outcome {
                    count: 0.0,
                    records: seen,
                    suits_lasting: from_fn(suits),
                });
            }
            outcomes[place].count += count;
        }
        let mut classes: Vec<Class> = classes.into_iter().map(|(class, ..)| class).collect();
        for class in &mut classes {
            // Neighbours then read the same parts of the tables.
            (class.histories).sort_by_key(|history| (history.owner.pattern, history.caught[0].0));
        }
        Self {
            classes,
            nodes: DurationNodes::new(if model.variation.is_some() {
                levels.duration_nodes
            } else {
                1
            }),
            clock,
            stage_dates: levels.stage_dates,
        }
    }

    pub fn cost(&self) -> f64 {
        let of_class = |class: &Class| {
            let records: usize = (class
                .histories
                .iter()
                .map(|x| x.caught.len() * (1 + x.outcomes.len())))
            .sum();
            8.0 + class.by_pattern().count() as f64 + 0.035 * records as f64
        };
        self.classes.iter().map(of_class).sum::<f64>() * self.nodes.shares.len() as f64
    }

    /// Says whether the lattices are small enough to be summed.
    #[inline(always)]
    pub fn add_to(
        &self,
        totals: &mut Accumulator,
        form: &Form<f64>,
        slopes: &mut Form<f64>,
        population: &Population,
        work: &mut Workspace,
    ) -> bool {
        let spread = |histories: &[History]| Spread {
            form,
            population,
            pattern: histories[0].owner.pattern as usize,
            nodes: &self.nodes,
            step: self.clock.step,
        };
        for class in &self.classes {
            work.extents.clear();
            for histories in class.by_pattern() {
                let Some(extent) = spread(histories).extent() else {
                    return false;
                };
                work.extents.push(extent);
            }
            let any_pattern = class.histories[0].owner.pattern as usize;
            let pace = Pace {
                form,
                duration: population.duration[any_pattern],
                variability: population.variability(),
                nodes: &self.nodes,
                clock: self.clock,
                kinds: &class.kinds,
                stage_dates: self.stage_dates,
            };
            let longest = work
                .extents
                .iter()
                .map(|extent| extent.1)
                .max()
                .unwrap_or(0);
            if !work
                .tables
                .evaluate(pace, longest * LANES, totals.differentiates())
            {
                return false;
            }
            for (number, histories) in class.by_pattern().enumerate() {
                work.starts
                    .evaluate(spread(histories), work.extents[number]);
                for history in histories {
                    history.add_to(totals, form, slopes, self.clock.step, work);
                }
                if totals.differentiates() {
                    (work.starts).differentiate(spread(histories), slopes, totals.adjoints);
                }
            }
            if totals.differentiates() {
                let (by_duration, by_variability) = work.tables.differentiate(pace, slopes);
                totals.adjoints.duration[any_pattern] += by_duration;
                totals.adjoints.duration_sd += by_variability.duration_sd;
                totals.adjoints.residual_sd += by_variability.residual_sd;
            }
        }
        true
    }
}

impl History {
    #[inline(always)]
    fn add_to(
        &self,
        totals: &mut Accumulator,
        form: &Form<f64>,
        slopes: &mut Form<f64>,
        step: f64,
        work: &mut Workspace,
    ) {
        let log_caught = (work.caught).multiply(&self.caught, &work.tables, &work.starts);
        let (all, mut by_log_caught) = (1.0 + form.lasting[0] + form.lasting[1], 0.0);
        for outcome in &self.outcomes {
            let log_sum = (work.records).multiply(&outcome.records, &work.tables, &work.starts);
            let suits = outcome.suits_lasting.map(f64::from);
            let lasting = suits[0] * form.lasting[0] + suits[1] * form.lasting[1];
            let (mut log_chance, mut genuine) = (log_sum - log_caught, 1.0);
            if lasting > 0.0 {
                let whole = log_chance.exp() + lasting;
                (log_chance, genuine) = (whole.ln(), 1.0 - lasting / whole);
                for (slope, suits) in slopes.lasting.iter_mut().zip(suits) {
                    *slope += outcome.count * suits / whole;
                }
            }
            totals.add(self.owner.unit, outcome.count * (log_chance - all.ln()));
            if let Some(start) = totals.starts.get_mut(self.owner.unit as usize) {
                *start = work.starts.moments(&work.records.terms, step);
            }
            if totals.differentiates() {
                slopes.lasting = slopes.lasting.map(|slope| slope - outcome.count / all);
                by_log_caught -= outcome.count * genuine;
                (work.records).hand_back(
                    outcome.count * genuine,
                    &mut work.tables,
                    &mut work.starts,
                );
            }
        }
        if totals.differentiates() {
            (work.caught).hand_back(by_log_caught, &mut work.tables, &mut work.starts);
        }
    }
}

impl Products {
    #[inline(always)]
    fn slices<'a>(offsets: &'a [usize], tables: &Tables, starts: &Starts) -> Slices<'a> {
        Slices {
            offsets,
            row_length: starts.length * LANES,
            stride: tables.node_stride,
        }
    }

    /// Adds the derivatives of so many times the log of the sum.
    #[inline(always)]
    fn hand_back(&self, times: f64, tables: &mut Tables, starts: &mut Starts) {
        Self::slices(&self.offsets, tables, starts).hand_back(
            times / self.sum,
            self.terms.as_flattened(),
            starts.adjoints.as_flattened_mut(),
            &mut tables.adjoints,
        );
    }

    /// Returns the log of the sum. `terms` and `sum` keep only a multiple of theirs.
    #[inline(always)]
    fn multiply(&mut self, entries: &Entries, tables: &Tables, starts: &Starts) -> f64 {
        let offset = |&(day, row): &(Day, usize)| tables.offset(row, day, starts.first);
        self.offsets.clear();
        self.offsets.extend(entries.iter().map(offset));
        self.terms.resize(starts.shares.len(), [0.0; LANES]);
        let (sum, log) = Self::slices(&self.offsets, tables, starts).multiply(
            starts.shares.as_flattened(),
            &tables.values,
            self.terms.as_flattened_mut(),
        );
        self.sum = sum;
        log
    }
}
