//! Group effects, in coordinates that have no funnel.
//!
//! Each effect is scaled by its approximate posterior SD given the group SD. That is the centred
//! form for a level with many records and the non-centred form for one with few. The effects'
//! common shift, which only the prior tells apart from the fixed effect, is always non-centred.

use phenomolt_numerics::tape::{Tape, Var};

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

#[derive(Clone, Debug)]
pub struct Group {
    pub effects: Vec<Effect>,
    /// The correlations of effects (1, 0), (2, 0), (2, 1) and so on.
    pub correlations: Vec<usize>,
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

    /// The correlations and then the effects, in the order of their coordinates.
    pub(crate) fn parameters(&self) -> impl Iterator<Item = usize> {
        let levels = |effect: &Effect| effect.first..effect.first + effect.information.len();
        (self.correlations.iter().copied()).chain(self.effects.iter().flat_map(levels))
    }

    fn level_count(&self) -> usize {
        self.effects[0].information.len()
    }

    /// The number of coordinates besides those of the SDs.
    pub(crate) fn dimension(&self) -> usize {
        self.correlations.len() + self.effects.len() * self.level_count()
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
        let levels = self.level_count();
        let zero = tape.leaf(0.0);
        let mut deviates: Vec<Vec<Var>> = Vec::new();
        for ((effect, row), own) in
            (self.effects.iter().zip(&factor)).zip(coordinates.chunks(levels))
        {
            let sd = parameters[effect.sd.parameter];
            let free_sd = sd * row[deviates.len()];
            let free_variance = free_sd.square();

            let (mut expected, mut placed) = (Vec::new(), Vec::new());
            let (mut total, mut common) = (zero, zero);
            for (level, (&coordinate, &information)) in
                own.iter().zip(&effect.information).enumerate()
            {
                let earlier = deviates.iter().zip(row);
                let mean = earlier.fold(zero, |sum, (deviate, &r)| sum + deviate[level] * r * sd);
                let sharpening = free_variance * information + 1.0;
                let step = coordinate / sharpening.sqrt();
                log_density = log_density - sharpening.ln() * 0.5;
                (total, common) = (total + sharpening, common + step * sharpening);
                expected.push(mean);
                placed.push(step * free_sd + mean / sharpening);
            }
            let mut shift = zero;
            if let Some(fixed_effect) = effect.fixed_effect {
                let widening = (total / levels as f64).sqrt();
                shift = (widening - 1.0) * free_sd * common / total;
                log_density = log_density + widening.ln();
                shifts.push((fixed_effect, shift));
            }

            let mut standardised = Vec::with_capacity(levels);
            for (level, (placed, mean)) in placed.into_iter().zip(expected).enumerate() {
                let value = placed + shift;
                parameters[effect.first + level] = value;
                standardised.push((value - mean) / free_sd);
                log_density = log_density - standardised[level].square() * 0.5;
            }
            deviates.push(standardised);
        }
        log_density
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
