//! Probabilities with a fixed sum. The parameters are their logarithms.

use phenomolt_numerics::tape::Var;

/// The coordinates are the log ratios of the later entries to the first.
#[derive(Clone, Debug)]
pub struct Simplex {
    pub entries: Vec<usize>,
    /// Of the Dirichlet prior, one for each entry.
    pub concentrations: Vec<f64>,
    /// What the entries add up to, which is less than 1 if others are fixed.
    pub total: f64,
}

impl Simplex {
    pub(crate) fn dimension(&self) -> usize {
        self.entries.len() - 1
    }

    /// Sets the entries, and returns their log prior density in these coordinates.
    pub(crate) fn constrain<'t>(&self, ratios: &[Var<'t>], parameters: &mut [Var<'t>]) -> Var<'t> {
        let add_in_logs = |sum: Var<'t>, &ratio: &Var<'t>| sum + (ratio - sum).softplus();
        let log_sum = ratios[1..].iter().fold(ratios[0].softplus(), add_in_logs);
        let first = -log_sum + self.total.ln();
        parameters[self.entries[0]] = first;
        let mut log_density = first * self.concentrations[0];
        let later = self.entries[1..].iter().zip(&self.concentrations[1..]);
        for ((&entry, &concentration), &ratio) in later.zip(ratios) {
            parameters[entry] = first + ratio;
            log_density = log_density + parameters[entry] * concentration;
        }
        log_density
    }

    pub(crate) fn unconstrain(&self, parameters: &[f64]) -> impl Iterator<Item = f64> {
        let first = parameters[self.entries[0]];
        (self.entries[1..].iter()).map(move |&entry| parameters[entry] - first)
    }
}
