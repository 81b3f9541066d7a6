//! How standard normal deviates, one for each group effect, move the linear predictors.
//!
//! A level's effects are Λ times its deviates, where ΛΛᵀ is their covariance (Bates and others
//! 2015). Nothing then breaks as an SD goes to zero.

use phenomolt_linalg::sparse::Sparsity;
use phenomolt_numerics::tape::{Tape, Var};

use crate::patterned::{Blocks, Patterned};
use crate::{Group, ModelError, correlation, require};

/// Factoring and inverting more than this would take minutes for each gradient.
const MOST_FACTOR_ENTRIES: usize = 20_000_000;

/// One effect of one group. Each pattern has one of its levels.
pub(super) struct Slot {
    /// The first level's parameter and deviate. The others follow.
    pub parameter: usize,
    pub deviate: usize,
    pub level_count: usize,
    /// The slot of its group's first effect.
    pub leader: usize,
    levels: Vec<u32>,
    /// Each predictor that has this effect, and the column that it multiplies there.
    columns: Vec<(usize, Vec<f64>)>,
}

impl Slot {
    pub fn deviates(&self) -> impl Iterator<Item = usize> {
        (self.levels.iter()).map(|&level| self.deviate + level as usize)
    }

    /// The slots whose deviates this one, number `own`, is made from.
    pub fn sources(&self, own: usize) -> std::ops::RangeInclusive<usize> {
        self.leader..=own
    }
}

pub(super) struct Design {
    groups: Vec<Group>,
    pub slots: Vec<Slot>,
    pub sparsity: Sparsity,
    pub pattern_count: usize,
    /// By pair of slots and then pattern, where their deviates meet in the sparse matrices.
    places: Vec<Vec<u32>>,
}

/// What one unit of a slot's deviate adds to one predictor of each pattern, by way of one effect.
pub(super) struct Loading<'d> {
    pub predictor: usize,
    pub effect: usize,
    pub slot: usize,
    pub scale: f64,
    pub column: &'d [f64],
}

impl Design {
    pub fn new<L: Patterned>(likelihood: &L, groups: &[Group]) -> Result<Self, ModelError> {
        let (mut slots, mut size) = (Vec::<Slot>::new(), 0);
        for group in groups {
            let leader = slots.len();
            for effect in &group.effects {
                let own = effect.first..effect.first + effect.information.len();
                let mut slot = Slot {
                    parameter: own.start,
                    deviate: size,
                    level_count: own.len(),
                    leader,
                    levels: Vec::new(),
                    columns: Vec::new(),
                };
                for (number, (predictor, _)) in likelihood.predictors().into_iter().enumerate() {
                    for (indices, column) in &predictor.lookups {
                        if indices.iter().all(|&index| own.contains(&(index as usize))) {
                            slot.levels = indices.iter().map(|x| x - own.start as u32).collect();
                            slot.columns.push((number, column.clone()));
                        }
                    }
                }
                require(!slot.columns.is_empty(), "an effect in no predictor")?;
                size += own.len();
                slots.push(slot);
            }
        }
        let pairs = || (0..slots.len()).flat_map(|a| (0..=a).map(move |b| (a, b)));
        let meetings = |(a, b): (usize, usize)| {
            (slots[a].deviates().zip(slots[b].deviates())).map(<[usize; 2]>::from)
        };
        // A level that has no pattern still has a covariance of its effects.
        let within = pairs().filter(|&(a, b)| slots[a].leader == slots[b].leader);
        let within = within.flat_map(|(a, b)| {
            let (a, b) = (&slots[a], &slots[b]);
            (0..a.level_count).map(|level| [a.deviate + level, b.deviate + level])
        });
        let sparsity = Sparsity::new(size, pairs().flat_map(meetings).chain(within))
            .filter(|sparsity| sparsity.factor_entry_count() <= MOST_FACTOR_ENTRIES)
            .ok_or(ModelError("groups that cross in too many ways"))?;
        let places = |pair| meetings(pair).map(|x| sparsity.place(x) as u32).collect();
        Ok(Self {
            groups: groups.to_vec(),
            places: pairs().map(places).collect(),
            pattern_count: likelihood.pattern_count(),
            slots,
            sparsity,
        })
    }

    /// By pattern.
    pub fn places(&self, first: &Loading, second: &Loading) -> impl Iterator<Item = usize> {
        let (a, b) = (first.slot.max(second.slot), first.slot.min(second.slot));
        (self.places[a * (a + 1) / 2 + b].iter()).map(|&place| place as usize)
    }

    /// The SDs and correlations, in the order in which `scales` puts them first on its tape.
    pub fn variance_parameters(&self) -> impl Iterator<Item = usize> {
        self.groups.iter().flat_map(|group| {
            let sds = group.effects.iter().map(|effect| effect.sd.parameter);
            sds.chain(group.correlations.iter().copied())
        })
    }

    /// For each slot, its row of Λ up to the diagonal.
    pub fn scales<'t>(&self, tape: &'t Tape, parameters: &[f64]) -> Vec<Vec<Var<'t>>> {
        let leaves = self.variance_parameters().map(|i| tape.leaf(parameters[i]));
        let mut leaves = leaves.collect::<Vec<_>>().into_iter();
        let mut rows = Vec::new();
        for group in &self.groups {
            let sds: Vec<_> = leaves.by_ref().take(group.effects.len()).collect();
            let correlations: Vec<_> = leaves.by_ref().take(group.correlations.len()).collect();
            let factor = correlation::factor_of(sds.len(), tape.leaf(1.0), &correlations);
            let scaled = |(row, sd): (Vec<Var<'t>>, _)| row.into_iter().map(|x| x * sd).collect();
            rows.extend(factor.into_iter().zip(sds).map(scaled));
        }
        rows
    }

    pub fn loadings(&self, scales: &[Vec<f64>]) -> Vec<Loading<'_>> {
        let mut loadings = Vec::new();
        for (effect, (own, row)) in self.slots.iter().zip(scales).enumerate() {
            for (slot, &scale) in own.sources(effect).zip(row) {
                loadings.extend(own.columns.iter().map(|(predictor, column)| Loading {
                    predictor: *predictor,
                    effect,
                    slot,
                    scale,
                    column,
                }));
            }
        }
        loadings
    }

    /// Overwrites the effects among `parameters` with Λ·deviates.
    pub fn place_effects(&self, scales: &[Vec<f64>], deviates: &[f64], parameters: &mut [f64]) {
        for (number, (slot, row)) in self.slots.iter().zip(scales).enumerate() {
            let effects = &mut parameters[slot.parameter..][..slot.level_count];
            effects.fill(0.0);
            for (source, scale) in self.slots[slot.sources(number)].iter().zip(row) {
                for (effect, deviate) in effects.iter_mut().zip(&deviates[source.deviate..]) {
                    *effect += scale * deviate;
                }
            }
        }
    }

    /// From a gradient in the parameters, that in the deviates.
    pub fn by_deviates(&self, scales: &[Vec<f64>], gradient: &[f64]) -> Vec<f64> {
        let mut totals = vec![0.0; self.sparsity.size()];
        for (number, (slot, row)) in self.slots.iter().zip(scales).enumerate() {
            let slopes = &gradient[slot.parameter..][..slot.level_count];
            for (source, scale) in self.slots[slot.sources(number)].iter().zip(row) {
                for (total, slope) in totals[source.deviate..].iter_mut().zip(slopes) {
                    *total += scale * slope;
                }
            }
        }
        totals
    }

    /// Minus the Hessian of the log joint density in the deviates.
    pub fn precision(&self, loadings: &[Loading], blocks: &Blocks) -> Vec<f64> {
        let mut matrix = vec![0.0; self.sparsity.entry_count()];
        (0..self.sparsity.size()).for_each(|at| matrix[self.sparsity.place([at, at])] = 1.0);
        for first in loadings {
            for second in loadings.iter().filter(|second| second.slot <= first.slot) {
                let block = blocks.between(first.predictor, second.predictor);
                let scale = first.scale * second.scale;
                for (at, place) in self.places(first, second).enumerate() {
                    matrix[place] += scale * first.column[at] * block[at] * second.column[at];
                }
            }
        }
        matrix
    }
}
