//! The change of coordinates that makes a posterior look like a standard normal.
//!
//! It runs at every gradient, where these loops are two to five times as fast as faer's triangular
//! product.

use phenomolt_numerics::vector::{dot, widest};

/// The map from whitened coordinates z to a model's own: centre + factor · z.
pub struct Whitening {
    centre: Vec<f64>,
    /// The rows of a lower triangle, end to end.
    factor: Vec<f64>,
}

impl Whitening {
    /// `factor` is square and row-major; entries above its diagonal are ignored.
    pub fn new(centre: &[f64], factor: &[f64]) -> Self {
        let width = centre.len();
        let rows = (0..width).flat_map(|row| &factor[row * width..][..=row]);
        Self {
            centre: centre.to_vec(),
            factor: rows.copied().collect(),
        }
    }

    #[inline(always)]
    fn row(&self, row: usize) -> &[f64] {
        &self.factor[row * (row + 1) / 2..][..=row]
    }

    /// Entries of `whitened` past the model's dimension are padding, and have no effect.
    pub fn restore_position(&self, whitened: &[f64], position: &mut [f64]) {
        widest(
            #[inline(always)]
            || {
                for (row, entry) in position.iter_mut().enumerate() {
                    *entry = self.centre[row] + dot(self.row(row), whitened);
                }
            },
        );
    }

    pub fn whiten_gradient(&self, gradient: &[f64], whitened: &mut [f64]) {
        whitened.fill(0.0);
        widest(
            #[inline(always)]
            || {
                for (row, &entry) in gradient.iter().enumerate() {
                    for (total, factor) in whitened.iter_mut().zip(self.row(row)) {
                        *total += entry * factor;
                    }
                }
            },
        );
    }
}
