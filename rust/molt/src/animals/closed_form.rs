//! Integrals with one varying term. A term's mean over a normal start is the same term with a
//! greater variance, so these need no lattice.

use phenomolt_numerics::normal::BLOCK;
use phenomolt_numerics::vector;

use super::Animals;
use super::history::Term;
use super::window::Normal;
use crate::batch::Batch;
use crate::event::Shape;
use crate::likelihood::Accumulator;
use crate::population::Population;

pub(super) struct ClosedForm {
    term: Term,
    /// For a bracket, the day of the new record that follows the old `term`.
    new_day: Option<f64>,
    deviate: f64,
    /// The normal part.
    normal: Normal,
    pub log_mean: f64,
    /// The moments of the start, given the term too.
    pub start: Normal,
    /// The derivative of the log-likelihood with respect to `log_mean`.
    pub adjoint: f64,
}

/// Where a closed form is in `ClosedForms::by_shape`.
pub(super) type ClosedFormIndex = (usize, usize);

pub(super) struct ClosedForms {
    pub by_shape: Vec<Vec<ClosedForm>>,
    bracket: Shape,
    batch: Box<Batch>,
    discarded: Vec<f64>,
}

impl Default for ClosedForms {
    fn default() -> Self {
        Self {
            by_shape: Vec::new(),
            bracket: Shape::between(0.0, 1.0),
            batch: Batch::new(false),
            discarded: Vec::new(),
        }
    }
}

impl ClosedForms {
    pub fn clear(&mut self) {
        self.by_shape.iter_mut().for_each(Vec::clear);
    }

    pub fn add(
        &mut self,
        animals: &Animals,
        term: Term,
        new_day: Option<f64>,
        deviate: f64,
        normal: Normal,
    ) -> ClosedFormIndex {
        let brackets = animals.shapes.len();
        let shape = new_day.map_or(animals.kinds[term.kind].shape, |_| brackets);
        self.by_shape.resize_with(brackets + 1, Vec::new);
        self.by_shape[shape].push(ClosedForm {
            term,
            new_day,
            deviate,
            normal,
            log_mean: 0.0,
            start: normal,
            adjoint: 0.0,
        });
        (shape, self.by_shape[shape].len() - 1)
    }

    /// Without an accumulator, finds each term's log mean and moments. With one, adds the derivatives.
    pub fn sweep(
        &mut self,
        animals: &Animals,
        population: &Population,
        parameters: &[f64],
        mut totals: Option<&mut Accumulator>,
    ) {
        let batch = &mut *self.batch;
        self.discarded.resize(parameters.len(), 0.0);
        let shapes = animals
            .shapes
            .iter()
            .chain([&self.bracket])
            .zip(&mut self.by_shape);
        for (shape, terms) in shapes.filter(|(_, terms)| !terms.is_empty()) {
            batch.select(shape, parameters);
            for block in terms.chunks_mut(BLOCK) {
                let mut weights = [1.0; BLOCK];
                for (i, form) in block.iter().enumerate() {
                    let kind = &animals.kinds[form.term.kind];
                    let input = &mut batch.input;
                    input.elapsed[i] = form.term.day - form.normal.mean;
                    input.duration[i] = population.own_duration(kind.pattern, form.deviate);
                    if let Some(new_day) = form.new_day {
                        // The starts that fit both records are those of an active record on
                        // the last of them, in a molt as long as their span.
                        input.elapsed[i] = new_day - input.duration[i] - form.normal.mean;
                        input.duration[i] = new_day - input.duration[i] - form.term.day;
                    }
                    input.variance[i] = form.normal.variance + population.residual_sd.powi(2);
                    [batch.ends[0][i], batch.ends[1][i]] = kind.ends;
                    if totals.is_some() {
                        weights[i] = form.adjoint;
                    }
                }
                let gradient = match &mut totals {
                    Some(totals) => &mut *totals.gradient,
                    None => &mut self.discarded,
                };
                vector::widest(
                    #[inline(always)]
                    || {
                        batch.evaluate(shape, parameters, block.len());
                        batch.differentiate(shape, &weights[..block.len()], gradient);
                    },
                );
                let slopes = &batch.slopes;
                for (i, form) in block.iter_mut().enumerate() {
                    if let Some(totals) = &mut totals {
                        let pattern = animals.kinds[form.term.kind].pattern;
                        let by_duration = match form.new_day {
                            Some(_) => -slopes.elapsed[i] - slopes.duration[i],
                            None => slopes.duration[i],
                        };
                        let slopes = [by_duration, slopes.variance[i]];
                        totals.add_term_slopes(population, pattern, form.deviate, slopes);
                        continue;
                    }
                    // Tweedie's formulas, with the heat equation for the second derivative.
                    let Normal { mean, variance } = form.normal;
                    let curvature = 2.0 * slopes.variance[i] - slopes.elapsed[i].powi(2);
                    form.log_mean = batch.values[i];
                    form.start = Normal {
                        mean: mean - variance * slopes.elapsed[i],
                        variance: variance + variance * variance * curvature,
                    };
                }
            }
        }
    }
}
