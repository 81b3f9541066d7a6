//! A fixed matrix that multiplies a vector at every gradient.

use std::array::from_fn;

use crate::vector::widest;

/// So many sums stay in registers.
const PANEL_ROWS: usize = 16;

/// A few rows, without the columns at either end in which they are all zero.
struct Panel {
    first: usize,
    columns: Vec<[f64; PANEL_ROWS]>,
}

pub struct Matrix {
    panels: Vec<Panel>,
}

impl Matrix {
    /// A square matrix, from its entry at each row and column.
    pub fn new(size: usize, entry: impl Fn(usize, usize) -> f64) -> Self {
        let padded = |row, column| if row < size { entry(row, column) } else { 0.0 };
        let panel = |top: usize| {
            let column = |column| from_fn(|row| padded(top + row, column));
            let is_used = |&at: &usize| column(at) != [0.0; PANEL_ROWS];
            let first = (0..size).find(is_used).unwrap_or(0);
            let end = (0..size).rfind(is_used).map_or(0, |last| last + 1);
            let columns = (first..end).map(column).collect();
            Panel { first, columns }
        };
        Self {
            panels: (0..size).step_by(PANEL_ROWS).map(panel).collect(),
        }
    }

    /// Overwrites `product`, which has the matrix's size. `vector` may be longer.
    pub fn multiply(&self, vector: &[f64], product: &mut [f64]) {
        widest(
            #[inline(always)]
            || {
                for (panel, product) in self.panels.iter().zip(product.chunks_mut(PANEL_ROWS)) {
                    let mut sums = [0.0; PANEL_ROWS];
                    for (column, x) in panel.columns.iter().zip(&vector[panel.first..]) {
                        for row in 0..PANEL_ROWS {
                            sums[row] += column[row] * x;
                        }
                    }
                    product.copy_from_slice(&sums[..product.len()]);
                }
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::Matrix;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn products_match_loops(vector in vec(-2.0..2.0_f64, 0..50), band in 0..50_usize) {
            let entry = |row: usize, column: usize| {
                f64::from(row.abs_diff(column) < band) * ((3 * row + column) as f64).sin()
            };
            let mut product = vec![f64::NAN; vector.len()];
            Matrix::new(vector.len(), entry).multiply(&vector, &mut product);
            for (row, found) in product.iter().enumerate() {
                let terms = vector.iter().enumerate().map(|(column, x)| entry(row, column) * x);
                prop_assert!((found - terms.sum::<f64>()).abs() < 1e-12);
            }
        }
    }
}
