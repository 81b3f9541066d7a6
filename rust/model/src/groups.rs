//! Group effects, in coordinates that have no funnel.
//!
//! Each effect is scaled by its approximate posterior SD given the group SD. That is the centred
//! form for a level with many records and the non-centred form for one with few. The effects'
//! common shift, which only the prior tells apart from the fixed effect, is always non-centred.

use std::ops::Add;

use phenomolt_numerics::tape::{Tape, Var};
use phenomolt_numerics::vector;

use crate::{ModelError, Scalar, correlation, require};

/// The intercepts, or the slopes on one column, of all levels.
#[derive(Clone, Debug)]
pub struct Effect {
    pub sd: Scalar,
    /// The parameter of the first level; the others follow it.
    pub first: usize,
    /// Roughly minus the second derivative of the log-likelihood, by level. It affects only the
    /// sampler's efficiency.
    pub information: Vec<f64>,
    /// The fixed effect on the same column, if it is estimated.
    pub fixed_effect: Option<usize>,
}

/// An effect's levels in units of their SD, as they would be without correlations.
struct Placed<'t> {
    deviates: Vec<Var<'t>>,
    /// The log determinant of the map from the coordinates.
    log_slope: Var<'t>,
    shift: Option<(usize, Var<'t>)>,
}

impl Effect {
    /// By level, the posterior precision over the prior's.
    fn sharpenings(&self, sd: f64) -> impl Iterator<Item = f64> {
        (self.information.iter()).map(move |information| 1.0 + sd * sd * information)
    }

    /// How many SDs a level stays behind when its prior mean moves by one unit.
    fn resistance<'t>(&self, level: usize, sd: Var<'t>) -> Var<'t> {
        sd * self.information[level] / (sd.square() * self.information[level] + 1.0)
    }

    fn deviates<'t>(&self, sd: Var<'t>, coordinates: &[Var<'t>]) -> Placed<'t> {
        let (mut deviates, mut common) = (Vec::with_capacity(coordinates.len()), sd * 0.0);
        let (mut log_slope, mut by_sd) = (0.0, 0.0);
        let levels = self.sharpenings(sd.value).zip(&self.information);
        for (&coordinate, (sharpening, information)) in coordinates.iter().zip(levels) {
            let (root, growth) = (sharpening.sqrt(), sd.value * information / sharpening);
            (log_slope, by_sd) = (log_slope - root.ln(), by_sd - growth);
            let root = sd.map(root, root * growth);
            deviates.push(coordinate / root);
            common = common + coordinate * root;
        }
        let mut log_slope = sd.map(log_slope, by_sd);
        let shift = self.fixed_effect.map(|fixed_effect| {
            let count = coordinates.len() as f64;
            let total = sd.square() * vector::sum(&self.information) + count;
            let widening = (total / count).sqrt();
            let shift = (widening - 1.0) * common / total;
            deviates.iter_mut().for_each(|x| *x = *x + shift);
            log_slope = log_slope + widening.ln();
            (fixed_effect, shift * sd)
        });
        Placed {
            deviates,
            log_slope,
            shift,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Group {
    pub effects: Vec<Effect>,
    /// The correlations of effects (1, 0), (2, 0), (2, 1) and so on.
    pub correlations: Vec<usize>,
    /// Whether the likelihood integrates over the effects, which then have no coordinates.
    pub is_integrated: bool,
}

impl Group {
    pub(crate) fn validate(&self) -> Result<(), ModelError> {
        let size = self.effects.len();
        require(size > 0 && self.level_count() > 0, "an empty group")?;
        let pairs = correlation::pairs(size).count();
        require(self.correlations.len() == pairs, "correlations")?;
        let mut counts = self.effects.iter().map(|effect| effect.information.len());
        require(counts.all(|count| count == self.level_count()), "levels")
    }

    /// The correlations and then the effects. The first `dimension` of them have coordinates.
    pub(crate) fn parameters(&self) -> impl Iterator<Item = usize> {
        let levels = |effect: &Effect| effect.first..effect.first + effect.information.len();
        (self.correlations.iter().copied()).chain(self.effects.iter().flat_map(levels))
    }

    fn level_count(&self) -> usize {
        self.effects[0].information.len()
    }

    /// The number of coordinates besides those of the SDs.
    pub(crate) fn dimension(&self) -> usize {
        let levels = usize::from(!self.is_integrated) * self.level_count();
        self.correlations.len() + self.effects.len() * levels
    }

    /// Sets the correlations and effects, given the SDs, and returns their log prior density in
    /// these coordinates. `shifts` receives what the fixed effects' coordinates must give up.
    pub(crate) fn constrain<'t>(
        &self,
        tape: &'t Tape,
        coordinates: &[Var<'t>],
        parameters: &mut [Var<'t>],
        shifts: &mut Vec<(usize, Var<'t>)>,
    ) -> Var<'t> {
        let (partials, coordinates) = coordinates.split_at(self.correlations.len());
        let (factor, mut log_density) = self.correlation_factor(tape, partials, parameters);
        let mut earlier: Vec<Vec<Var>> = Vec::new();
        let by_effect = coordinates.chunks(self.level_count());
        for ((effect, row), own) in (self.effects.iter().zip(&factor)).zip(by_effect) {
            let sd = parameters[effect.sd.parameter];
            let free_sd = sd * row[earlier.len()];
            let placed = effect.deviates(free_sd, own);
            let mut deviates = placed.deviates;
            log_density = log_density + placed.log_slope;
            shifts.extend(placed.shift);
            for (level, deviate) in deviates.iter_mut().enumerate() {
                let terms = earlier.iter().zip(row).map(|(x, &r)| x[level] * r * sd);
                parameters[effect.first + level] = match terms.reduce(Add::add) {
                    None => *deviate * free_sd,
                    Some(mean) => {
                        *deviate = *deviate - mean * effect.resistance(level, free_sd);
                        *deviate * free_sd + mean
                    }
                };
                let x = deviate.value;
                log_density = log_density + deviate.map(-0.5 * x * x, -x);
            }
            earlier.push(deviates);
        }
        log_density
    }

    /// The inverse of `constrain`, which appends to `position`.
    pub(crate) fn unconstrain(
        &self,
        parameters: &[f64],
        position: &mut Vec<f64>,
        shifts: &mut Vec<(usize, f64)>,
    ) {
        let (size, tape) = (self.effects.len(), Tape::default());
        let correlations: Vec<f64> = self.correlations.iter().map(|&i| parameters[i]).collect();
        position.extend(correlation::coordinates(size, &correlations));
        if self.is_integrated {
            return;
        }
        let factor = correlation::factor_of(size, 1.0, &correlations);
        let mut earlier: Vec<Vec<f64>> = Vec::new();
        for (effect, row) in self.effects.iter().zip(factor) {
            let sd = parameters[effect.sd.parameter].max(f64::MIN_POSITIVE);
            let free_sd = sd * row[earlier.len()];
            let (mut deviates, mut steps) = (Vec::new(), Vec::new());
            for level in 0..self.level_count() {
                let mean: f64 = earlier
                    .iter()
                    .zip(&row)
                    .map(|(x, r)| x[level] * r * sd)
                    .sum();
                let resistance = effect.resistance(level, tape.leaf(free_sd)).value;
                deviates.push((parameters[effect.first + level] - mean) / free_sd);
                steps.push(deviates[level] + mean * resistance);
            }
            let sharpenings: Vec<f64> = effect.sharpenings(free_sd).collect();
            let (total, mut shift) = (vector::sum(&sharpenings), 0.0);
            if let Some(fixed_effect) = effect.fixed_effect {
                let widening = (total / steps.len() as f64).sqrt();
                shift = (1.0 - 1.0 / widening) * vector::dot(&steps, &sharpenings) / total;
                shifts.push((fixed_effect, shift * free_sd));
            }
            position.extend((steps.iter().zip(sharpenings)).map(|(x, s)| (x - shift) * s.sqrt()));
            earlier.push(deviates);
        }
    }

    /// The Cholesky factor of the correlation matrix, from canonical partial correlations, with
    /// the log density that makes the matrix uniform (Lewandowski, Kurowicka and Joe 2009).
    fn correlation_factor<'t>(
        &self,
        tape: &'t Tape,
        coordinates: &[Var<'t>],
        parameters: &mut [Var<'t>],
    ) -> (Vec<Vec<Var<'t>>>, Var<'t>) {
        let size = self.effects.len();
        let factor = correlation::factor(size, tape.leaf(1.0), coordinates);
        for (&parameter, value) in
            (self.correlations.iter()).zip(correlation::correlations(&factor))
        {
            parameters[parameter] = value;
        }
        let mut log_density = tape.leaf(0.0);
        for ((_, column), coordinate) in correlation::pairs(size).zip(coordinates) {
            let x = coordinate.value;
            let log_sech = coordinate.map(-x.cosh().ln(), -x.tanh());
            log_density = log_density + log_sech * (size - column) as f64;
        }
        (factor, log_density)
    }
}
