//! Chooses how to do each integral for the present parameters.

use phenomolt_numerics::special::LN_SQRT_2PI;

use super::Animals;
use super::closed_form::ClosedForms;
use super::history::Term;
use super::spacing::{duration_lattice, start_lattice};
use super::start_integral::{Method, StartIntegral};
use super::tables::Tables;
use super::window::{Constraint, ShapeBounds, Window, locate, plain_span};
use crate::model::Weight;
use crate::population::Population;

/// With this many residual SDs of starts between an old and a new record, both cannot fail at
/// once, and together they act as one interval.
const BRACKET_ROOM: f64 = 7.5;
/// Durations whose integrand is this far below the best, in log units, are left out.
const DURATION_DEPTH: f64 = 10.0;
const MOST_DURATIONS: i32 = 100;
/// Two old or two new records cannot pinch the start between them, so they count as this many.
const SAME_SIDE_CROWDING: f64 = 1.4;

#[derive(Default)]
pub(super) struct Plan {
    pub integrals: Vec<StartIntegral>,
    /// The estimated capture weights of terms that are constant over the likely starts.
    pub constant: Vec<usize>,
    pub closed_forms: ClosedForms,
    varying: Vec<Term>,
    shape_bounds: Vec<ShapeBounds>,
    kind_bounds: Vec<ShapeBounds>,
    constraints: Vec<Constraint>,
}

impl Plan {
    pub fn prepare(&mut self, animals: &Animals, parameters: &[f64]) {
        let shapes = &animals.shapes;
        self.shape_bounds.clear();
        (self.shape_bounds).extend(
            shapes
                .iter()
                .map(|shape| ShapeBounds::of(shape, parameters)),
        );
        self.kind_bounds.clear();
        self.kind_bounds.extend(animals.kinds.iter().map(|kind| {
            self.shape_bounds[kind.shape].bounded(&shapes[kind.shape], parameters, kind.ends)
        }));
    }

    pub fn clear(&mut self) {
        self.integrals.clear();
        self.constant.clear();
        self.closed_forms.clear();
    }

    pub fn add(
        &mut self,
        animals: &Animals,
        history: usize,
        population: &Population,
        tables: &mut Tables,
    ) {
        if !animals.durations_vary {
            let mut integral = self.draft(animals, history, population, 0.0);
            if self.closes_without_window(animals, &mut integral, population) {
                return self.integrals.push(integral);
            }
            let window = locate(integral.normal, &self.constraints, population.residual_sd);
            return self.commit(animals, integral, &window, population, tables);
        }
        let (centre, step) = duration_lattice(&animals.histories[history], population);
        let mut best = f64::NEG_INFINITY;
        for (first, direction) in [(centre, step), (centre - step, -step)] {
            for count in 0..MOST_DURATIONS {
                let deviate = first + direction * f64::from(count);
                let mut integral = self.draft(animals, history, population, deviate);
                let window = locate(integral.normal, &self.constraints, population.residual_sd);
                integral.log_scale += step.ln() - 0.5 * deviate * deviate - LN_SQRT_2PI;
                let estimate = integral.log_scale - window.cost;
                if integral.duration <= 0.0 || estimate < best - DURATION_DEPTH {
                    break;
                }
                best = best.max(estimate);
                self.commit(animals, integral, &window, population, tables);
            }
        }
    }

    /// Begins an integral, and lists the constraints of its terms.
    #[inline(always)]
    fn draft(
        &mut self,
        animals: &Animals,
        index: usize,
        population: &Population,
        deviate: f64,
    ) -> StartIntegral {
        let integral = StartIntegral::new(animals, index, population, deviate);
        let terms = animals.terms[animals.histories[index].terms.clone()].iter();
        self.constraints.clear();
        (self.constraints).extend(
            terms.map(|term| self.kind_bounds[term.kind].on_day(term.day, integral.duration)),
        );
        integral
    }

    /// Tries the drafted integral without a window. That is safe when the varying terms have a closed
    /// form, and do not drag the start far from the normal part.
    #[inline(always)]
    fn closes_without_window(
        &mut self,
        animals: &Animals,
        integral: &mut StartIntegral,
        population: &Population,
    ) -> bool {
        let (span, drags) = plain_span(integral.normal, &self.constraints, population.residual_sd);
        let log_heights = self.split_terms(animals, integral, span);
        let drags = drags && self.varying.len() < self.constraints.len();
        if !drags && self.close(animals, integral, population) {
            integral.log_scale += log_heights;
            return true;
        }
        self.constant.truncate(integral.constant.start);
        false
    }

    /// Sorts the drafted terms into constant and varying, and returns the former's log heights.
    #[inline(always)]
    fn split_terms(
        &mut self,
        animals: &Animals,
        integral: &mut StartIntegral,
        span: [f64; 2],
    ) -> f64 {
        let terms = &animals.terms[animals.histories[integral.history].terms.clone()];
        let (first, mut log_heights) = (self.constant.len(), 0.0);
        self.varying.clear();
        for (term, constraint) in terms.iter().zip(&self.constraints) {
            match self.kind_bounds[term.kind]
                .flat
                .filter(|_| constraint.admits(span))
            {
                Some((Weight::Estimated(index), log_height)) => {
                    log_heights += log_height;
                    self.constant.push(index);
                }
                Some(_) => {}
                None => self.varying.push(*term),
            }
        }
        integral.constant = first..self.constant.len();
        log_heights
    }

    /// Gives the integral a closed form, if its varying terms have one.
    #[inline(always)]
    fn close(
        &mut self,
        animals: &Animals,
        integral: &mut StartIntegral,
        population: &Population,
    ) -> bool {
        let (term, new_day) = match self.varying[..] {
            [] => return true,
            [term] => (term, None),
            [first, second] => {
                let (old, new) = if first.day < second.day {
                    (first, second)
                } else {
                    (second, first)
                };
                let room = new.day - old.day - integral.duration;
                let [before, after] = [old, new].map(|term| &self.kind_bounds[term.kind]);
                let (true, Some(old_height), Some(new_height)) =
                    (before.is_old() && after.is_new(), before.flat, after.flat)
                else {
                    return false;
                };
                if room < BRACKET_ROOM * population.residual_sd {
                    return false;
                }
                for (height, log_height) in [old_height, new_height] {
                    integral.log_scale += log_height;
                    if let Weight::Estimated(index) = height {
                        self.constant.push(index);
                    }
                }
                integral.constant.end = self.constant.len();
                (old, Some(new.day))
            }
            _ => return false,
        };
        integral.method = Method::ClosedForm(self.closed_forms.add(
            animals,
            term,
            new_day,
            integral.deviate,
            integral.normal,
        ));
        true
    }

    /// Takes out the drafted terms that are constant over the window, and integrates the rest.
    fn commit(
        &mut self,
        animals: &Animals,
        mut integral: StartIntegral,
        window: &Window,
        population: &Population,
        tables: &mut Tables,
    ) {
        let residual_sd = population.residual_sd;
        integral.log_scale += self.split_terms(animals, &mut integral, window.span(residual_sd));
        if !self.close(animals, &mut integral, population) {
            let crowding = match self.varying[..] {
                [first, second]
                    if first.kind == second.kind && self.kind_bounds[first.kind].is_one_sided() =>
                {
                    SAME_SIDE_CROWDING
                }
                _ => self.varying.len() as f64,
            };
            let precision = 1.0 / integral.normal.variance + crowding / (residual_sd * residual_sd);
            let is_rough =
                animals.histories[integral.history].is_denominator() || animals.durations_vary;
            let lattice = start_lattice(window, precision, is_rough);
            integral.method = Method::Quadrature(lattice);
            integral.requests.start = tables.request_count();
            for term in &self.varying {
                tables.request(*term, integral.deviate, &lattice);
            }
            integral.requests.end = tables.request_count();
        }
        self.integrals.push(integral);
    }
}
