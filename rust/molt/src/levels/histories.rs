//! Repeated animals, each summed over a lattice of its own start and duration.
//!
//! The gradient of the log of such a sum is the mean gradient of the log of its terms, so one
//! pass gives every table entry its derivative.

use std::array::from_fn;

use phenomolt_numerics::vector;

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

/// Products of this many heights cannot underflow, and are then scaled up again.
const RECORDS_AT_ONCE: usize = 8;
const NEGLIGIBLE: f64 = 1e-100;

/// Animals with equal records. Their denominator is a history too, with a negative count.
struct History {
    owner: Owner,
    count: f64,
    /// Each record's day, and the row of its kind in the tables.
    records: Vec<(Day, usize)>,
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
    offsets: Vec<usize>,
    products: Vec<Lanes>,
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
        let mut classes = Vec::<(Class, Numbering<_>)>::new();
        let mut durations = Numbering::default();
        for rows in animals.iter().filter(|rows| records.count(rows[0]) != 0.0) {
            let (owner, count) = (records.owner(rows[0]), records.count(rows[0]));
            let number = durations
                .number(model.duration.signature(owner.pattern as usize))
                .0;
            classes.resize_with(classes.len().max(number + 1), Default::default);
            let (class, numbering) = &mut classes[number];
            for count in [count, -count] {
                let kind = |row: usize| {
                    if count > 0.0 {
                        of_row[row]
                    } else {
                        kinds.caught
                    }
                };
                let record = |&row: &usize| (clock.read(records.day[row]), class.row_of(kind(row)));
                let mut seen: Vec<_> = rows.iter().map(record).collect();
                seen.sort_unstable();
                let suits =
                    |end: usize| rows.iter().all(|&row| kinds.suits_lasting(kind(row))[end]);
                match numbering.number((owner, seen.clone())) {
                    (known, false) => class.histories[known].count += count,
                    (_, true) => class.histories.push(History {
                        owner,
                        count,
                        records: seen,
                        suits_lasting: from_fn(suits),
                    }),
                }
            }
        }
        let mut classes: Vec<Class> = classes.into_iter().map(|(class, _)| class).collect();
        for class in &mut classes {
            class.histories.sort_by_key(|history| history.owner.pattern);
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
        let (sum, log_scale) = self.multiply(work);
        let later_records = self.records.len() as f64 - 1.0;
        // A lasting stray is caught again as readily as the class that it looks like.
        let lasting: [f64; 2] = from_fn(|end| {
            let (odds, weight) = (form.lasting[end].odds, form.lasting[end].weight);
            match self.suits_lasting[end] && odds > 0.0 && weight > 0.0 {
                true if log_scale == 0.0 => odds * weight.powi(later_records as i32),
                true => odds * (later_records * weight.ln() - log_scale).min(600.0).exp(),
                false => 0.0,
            }
        });
        let whole = sum + lasting[0] + lasting[1];
        totals.add(self.owner.unit, self.count * (whole.ln() + log_scale));
        if self.count > 0.0
            && let Some(start) = totals.starts.get_mut(self.owner.unit as usize)
        {
            *start = work.starts.moments(&work.products, step);
        }
        if !totals.differentiates() {
            return;
        }
        let by_whole = self.count / whole;
        for end in (0..2).filter(|&end| lasting[end] > 0.0) {
            slopes.lasting[end].odds += by_whole * lasting[end] / form.lasting[end].odds;
            slopes.lasting[end].weight +=
                by_whole * lasting[end] * later_records / form.lasting[end].weight;
        }
        add_scaled(&mut work.starts.adjoints, &work.products, by_whole);
        for (node, products) in work.products.chunks(work.starts.length).enumerate() {
            for offset in &work.offsets {
                let adjoints = &mut work.tables.adjoints[node * work.tables.node_stride + offset..];
                add_scaled(adjoints.as_chunks_mut().0, products, by_whole);
            }
        }
    }

    /// Fills `products` and `offsets`. Returns the products' sum, and the log of their scale.
    #[inline(always)]
    fn multiply(&self, work: &mut Workspace) -> (f64, f64) {
        let (tables, starts) = (&work.tables, &work.starts);
        work.offsets.clear();
        (work.offsets).extend(
            self.records
                .iter()
                .map(|&(day, row)| tables.offset(row, day, starts.first)),
        );
        work.products.clone_from(&starts.shares);
        let (mut sum, mut log_scale) = (1.0_f64, 0.0);
        for (round, offsets) in work.offsets.chunks(RECORDS_AT_ONCE).enumerate() {
            if round > 0 {
                log_scale += sum.ln();
                let scale = 1.0 / sum;
                for product in work.products.as_flattened_mut() {
                    *product = if *product * scale > NEGLIGIBLE {
                        *product * scale
                    } else {
                        0.0
                    };
                }
            }
            for (node, products) in work.products.chunks_mut(starts.length).enumerate() {
                for offset in offsets {
                    let heights = tables.values[node * tables.node_stride + offset..]
                        .as_chunks::<LANES>()
                        .0;
                    for (product, height) in products.iter_mut().zip(heights) {
                        *product = from_fn(|i| product[i] * height[i]);
                    }
                }
            }
            sum = vector::sum(work.products.as_flattened());
        }
        (sum, log_scale)
    }
}

#[inline(always)]
fn add_scaled(totals: &mut [Lanes], terms: &[Lanes], factor: f64) {
    for (total, term) in totals.iter_mut().zip(terms) {
        *total = from_fn(|i| total[i] + factor * term[i]);
    }
}
