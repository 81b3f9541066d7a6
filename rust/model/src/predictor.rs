//! A formula's value for each pattern of covariates, and its gradient.

use phenomolt_numerics::vector;

/// A linear predictor with one value for each distinct pattern of covariates.
#[derive(Clone, Debug, Default)]
pub struct Predictor {
    pub intercept: usize,
    pub offset: Option<Vec<f64>>,
    /// A parameter and the column that it multiplies.
    pub columns: Vec<(usize, Vec<f64>)>,
    /// Group effects: each pattern's own parameter, and the value that it multiplies.
    pub lookups: Vec<(Vec<u32>, Vec<f64>)>,
}

impl Predictor {
    fn vectors(&self) -> impl Iterator<Item = &Vec<f64>> {
        let columns = self.columns.iter().map(|column| &column.1);
        let lookups = self.lookups.iter().map(|lookup| &lookup.1);
        self.offset.iter().chain(columns).chain(lookups)
    }

    pub fn has_rows(&self, count: usize) -> bool {
        self.vectors().all(|values| values.len() == count)
            && self.lookups.iter().all(|lookup| lookup.0.len() == count)
    }

    pub fn parameters(&self) -> impl Iterator<Item = usize> {
        let columns = self.columns.iter().map(|column| column.0);
        let lookups = self.lookups.iter().flat_map(|lookup| &lookup.0);
        (columns.chain(lookups.map(|&index| index as usize))).chain([self.intercept])
    }

    /// Equal for patterns whose value is the same function of the parameters.
    pub fn signature(&self, pattern: usize) -> Vec<u64> {
        let values = self.vectors().map(|values| values[pattern].to_bits());
        let indices = self.lookups.iter().map(|lookup| lookup.0[pattern].into());
        values.chain(indices).collect()
    }

    pub fn is_constant(&self) -> bool {
        self.vectors().next().is_none()
    }

    #[inline(always)]
    pub fn evaluate(&self, intercept: f64, parameters: &[f64], values: &mut [f64]) {
        values.fill(intercept);
        let offset = self.offset.iter().map(|offset| (1.0, offset));
        let columns = (self.columns.iter()).map(|(index, column)| (parameters[*index], column));
        for (coefficient, column) in offset.chain(columns) {
            for (value, x) in values.iter_mut().zip(column) {
                *value += coefficient * x;
            }
        }
        for (indices, column) in &self.lookups {
            for ((value, &index), x) in values.iter_mut().zip(indices).zip(column) {
                *value += parameters[index as usize] * x;
            }
        }
    }

    /// Adds the gradient of every term but the intercept, and returns the intercept's.
    #[inline]
    pub fn differentiate(&self, adjoints: &[f64], gradient: &mut [f64]) -> f64 {
        for (index, column) in &self.columns {
            gradient[*index] += vector::dot(adjoints, column);
        }
        for (indices, column) in &self.lookups {
            for ((adjoint, &index), x) in adjoints.iter().zip(indices).zip(column) {
                gradient[index as usize] += adjoint * x;
            }
        }
        vector::sum(adjoints)
    }
}
