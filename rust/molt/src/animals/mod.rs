//! Repeated animals, each integrated over its own start, and its own duration if those vary.
//!
//! An animal's scores and the population's spread multiply to a normal density of its start.
//! Its other records are terms that depend on day minus start. Their product is summed over a
//! lattice of starts, on which animals share tables of those terms. The integrands are smooth
//! and vanish at both ends, so the sums converge geometrically, however many peaks there are.

mod closed_form;
mod history;
mod integral;
mod plan;
mod spacing;
mod start_integral;
mod tables;
mod window;

use phenomolt_numerics::vector;

use crate::event::Shape;
use crate::likelihood::Accumulator;
use crate::population::Population;
use history::{History, Term, TermKind};

pub(crate) struct Animals {
    shapes: Vec<Shape>,
    kinds: Vec<TermKind>,
    terms: Vec<Term>,
    histories: Vec<History>,
    durations_vary: bool,
    /// Whether scores have a density in progress, and not in days as in the published form.
    scales_scores: bool,
}

#[derive(Default)]
pub(crate) struct Workspace {
    plan: plan::Plan,
    tables: tables::Tables,
    integrals: integral::Integrals,
}

/// Histories are integrated this many lattice points at a time, which bounds the memory.
const POINTS_PER_ROUND: usize = 1 << 21;

impl Accumulator<'_> {
    /// Adds derivatives with respect to an animal's own duration and to the residual variance.
    #[inline(always)]
    fn add_term_slopes(
        &mut self,
        population: &Population,
        pattern: usize,
        deviate: f64,
        slopes: [f64; 2],
    ) {
        self.adjoints.duration[pattern] += slopes[0];
        self.adjoints.duration_sd += slopes[0] * deviate;
        self.adjoints.residual_sd += 2.0 * population.residual_sd * slopes[1];
    }
}

impl Animals {
    pub fn cost(&self) -> f64 {
        let durations = if self.durations_vary { 15.0 } else { 1.0 };
        0.04 * durations * (self.histories.len() + self.terms.len()) as f64
    }

    pub fn add_to(
        &self,
        totals: &mut Accumulator,
        population: &Population,
        parameters: &[f64],
        work: &mut Workspace,
    ) {
        if self.histories.is_empty() {
            return;
        }
        let Workspace {
            plan,
            tables,
            integrals,
        } = work;
        plan.prepare(self, parameters);
        for index in 0..self.histories.len() {
            plan.add(self, index, population, tables);
            if tables.requested() > POINTS_PER_ROUND || index + 1 == self.histories.len() {
                tables.allocate();
                tables.sweep(self, population, parameters, None);
                plan.closed_forms.sweep(self, population, parameters, None);
                vector::widest(
                    #[inline(always)]
                    || integrals.add_to(totals, self, population, plan, tables),
                );
                if totals.differentiates() {
                    tables.sweep(self, population, parameters, Some(totals));
                    plan.closed_forms
                        .sweep(self, population, parameters, Some(totals));
                }
                plan.clear();
                tables.clear();
            }
        }
    }
}
