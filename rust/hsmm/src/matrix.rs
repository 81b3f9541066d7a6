//! Small matrices of dual numbers, through which covariances are differentiated.

use std::ops::{Index, IndexMut};

use crate::dual::Dual;

#[derive(Clone, Default)]
pub struct Square {
    pub size: usize,
    entries: Vec<Dual>,
}

impl Index<(usize, usize)> for Square {
    type Output = Dual;

    fn index(&self, (row, column): (usize, usize)) -> &Dual {
        &self.entries[row * self.size + column]
    }
}

impl IndexMut<(usize, usize)> for Square {
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut Dual {
        &mut self.entries[row * self.size + column]
    }
}

/// The (row, column) pairs of a lower triangle with its diagonal, row by row.
pub fn triangle(size: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..size).flat_map(|row| (0..=row).map(move |column| (row, column)))
}

impl Square {
    pub fn new(size: usize, entry: impl Fn(usize, usize) -> Dual) -> Self {
        let mut matrix = Self::default();
        matrix.fill(size, entry);
        matrix
    }

    /// Becomes another matrix, in the memory that it has.
    pub fn fill(&mut self, size: usize, entry: impl Fn(usize, usize) -> Dual) {
        self.size = size;
        self.entries.clear();
        for row in 0..size {
            self.entries
                .extend((0..size).map(|column| entry(row, column)));
        }
    }

    /// The product of one of its rows with a row of another matrix.
    pub fn row_product(&self, row: usize, other: &Self, other_row: usize) -> Dual {
        (0..self.size)
            .map(|k| self[(row, k)] * other[(other_row, k)])
            .sum()
    }

    /// This matrix times the transpose of another.
    pub fn times_transposed(&self, other: &Self) -> Self {
        Self::new(self.size, |i, j| self.row_product(i, other, j))
    }

    /// Sweeps a covariance on some indices and returns the log determinant of their block.
    ///
    /// That block becomes minus its inverse, the other block becomes its covariance given the
    /// first, and the entries between them become regression slopes (Goodnight 1979).
    pub fn sweep(&mut self, indices: impl Iterator<Item = usize>) -> Dual {
        let mut ln_determinant = Dual::default();
        for k in indices {
            let pivot = self[(k, k)];
            ln_determinant = ln_determinant + pivot.ln();
            let size = self.size;
            let others = || (0..size).filter(|&index| index != k);
            for i in others() {
                for j in others() {
                    self[(i, j)] = self[(i, j)] - self[(i, k)] * self[(k, j)] / pivot;
                }
            }
            for i in others() {
                self[(i, k)] = self[(i, k)] / pivot;
                self[(k, i)] = self[(k, i)] / pivot;
            }
            self[(k, k)] = Dual::from(-1.0) / pivot;
        }
        ln_determinant
    }
}
