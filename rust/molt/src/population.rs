//! From parameters to the timing of each covariate pattern, and back for the gradient.

use phenomolt_numerics::vector;

use crate::model::Model;
use crate::timing::Variability;

/// The timing of molt by pattern, or the derivatives of the log-likelihood with respect to it.
pub(crate) struct Population {
    pub start: Vec<f64>,
    pub duration: Vec<f64>,
    pub sd: Vec<f64>,
    pub residual_sd: f64,
    pub duration_sd: f64,
    pub correlation: f64,
}

/// No timing beyond this many days is meaningful, and lattice positions stay exact below it.
const FARTHEST: f64 = 1e7;
const SMALLEST: f64 = 1e-5;

impl Population {
    pub fn zeros(pattern_count: usize) -> Self {
        Self {
            start: vec![0.0; pattern_count],
            duration: vec![0.0; pattern_count],
            sd: vec![0.0; pattern_count],
            residual_sd: 0.0,
            duration_sd: 0.0,
            correlation: 0.0,
        }
    }

    pub fn clear(&mut self) {
        for values in [&mut self.start, &mut self.duration, &mut self.sd] {
            values.fill(0.0);
        }
        (self.residual_sd, self.duration_sd, self.correlation) = (0.0, 0.0, 0.0);
    }

    #[inline(always)]
    pub fn variability(&self) -> Variability {
        Variability {
            residual_sd: self.residual_sd,
            duration_sd: self.duration_sd,
            correlation: self.correlation,
        }
    }

    /// The duration of an animal that is `deviate` SDs slower than the mean.
    pub fn own_duration(&self, pattern: usize, deviate: f64) -> f64 {
        self.duration[pattern] + self.duration_sd * deviate
    }

    /// Sets the timing from the parameters, and says whether it is possible.
    #[inline(always)]
    pub fn update(&mut self, model: &Model, parameters: &[f64]) -> bool {
        self.update_shifted(model, parameters, &[])
    }

    /// `shifts`, if there are any, are added to the durations, the starts and the log SDs in turn.
    #[inline(always)]
    pub fn update_shifted(&mut self, model: &Model, parameters: &[f64], shifts: &[f64]) -> bool {
        for (predictor, values) in [
            (&model.start, &mut self.start),
            (&model.duration, &mut self.duration),
        ] {
            predictor.evaluate(parameters[predictor.intercept], parameters, values);
        }
        let sd = parameters[model.sd.intercept];
        if model.sd.is_constant() {
            self.sd.fill(sd);
        } else {
            // Finite differences at the boundary step to a negative sd, and must get numbers.
            model.sd.evaluate(sd.abs().ln(), parameters, &mut self.sd);
            vector::exp(&mut self.sd);
        }
        if let Some((of_days, of_log_sds)) = shifts.split_at_checked(2 * self.sd.len()) {
            let days = self.duration.iter_mut().chain(&mut self.start);
            days.zip(of_days).for_each(|(day, shift)| *day += shift);
            for (sd, shift) in self.sd.iter_mut().zip(of_log_sds).filter(|x| *x.1 != 0.0) {
                *sd *= shift.exp();
            }
        }
        let mut possible = (sd > 0.0)
            & all_within(&self.start, -FARTHEST)
            & all_within(&self.duration, SMALLEST)
            & all_within(&self.sd, SMALLEST);
        if let Some(recaptures) = model.recaptures {
            self.residual_sd = parameters[recaptures.residual_sd];
            possible &= all_within(&[self.residual_sd], SMALLEST);
        }
        if let Some(variation) = model.variation {
            self.duration_sd = parameters[variation.duration_sd];
            self.correlation = parameters[variation.correlation];
            possible &= all_within(&[self.duration_sd], 0.0) && self.correlation.abs() < 1.0;
        }
        possible
    }

    /// Adds what `adjoints` imply for the parameters to `gradient`, spoiling them.
    #[inline(always)]
    pub fn differentiate(
        &self,
        model: &Model,
        parameters: &[f64],
        adjoints: &mut Self,
        gradient: &mut [f64],
    ) {
        for (adjoint, sd) in adjoints.sd.iter_mut().zip(&self.sd) {
            *adjoint *= sd;
        }
        for (predictor, adjoints, scale) in [
            (&model.start, &adjoints.start, 1.0),
            (&model.duration, &adjoints.duration, 1.0),
            (&model.sd, &adjoints.sd, parameters[model.sd.intercept]),
        ] {
            let total = predictor.differentiate(adjoints, gradient);
            gradient[predictor.intercept] += total / scale;
        }
        if let Some(recaptures) = model.recaptures {
            gradient[recaptures.residual_sd] += adjoints.residual_sd;
        }
        if let Some(variation) = model.variation {
            gradient[variation.duration_sd] += adjoints.duration_sd;
            gradient[variation.correlation] += adjoints.correlation;
        }
    }
}

#[inline(always)]
fn all_within(values: &[f64], lowest: f64) -> bool {
    // No early exit, so that the loop vectorises.
    (values.iter()).fold(true, |all, &x| all & (x >= lowest) & (x <= FARTHEST))
}
