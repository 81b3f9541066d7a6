//! Cholesky factors of sparse symmetric matrices, in an order that keeps them sparse.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::sparse::linalg::SupernodalThreshold;
use faer::sparse::linalg::cholesky::{
    CholeskySymbolicParams, LltRef, SymbolicCholesky, SymbolicCholeskyRaw, SymmetricOrdering,
    factorize_symbolic_cholesky,
};
use faer::sparse::{SparseColMatRef, SymbolicSparseColMatRef};
use faer::{ColMut, Conj, Par, Side};

/// Which entries of a symmetric matrix may differ from zero. A matrix is then a slice with an entry
/// at each [`place`](Self::place).
pub struct Sparsity {
    /// The upper triangle, by columns.
    starts: Vec<usize>,
    rows: Vec<usize>,
    symbolic: SymbolicCholesky<usize>,
}

/// The lower triangle L of a matrix L·Lᵀ, reordered as its `Sparsity` says.
pub struct Factor<'s> {
    sparsity: &'s Sparsity,
    values: Vec<f64>,
}

impl Sparsity {
    /// The diagonal and these entries, which may repeat. `None` if memory runs out.
    pub fn new(size: usize, entries: impl Iterator<Item = [usize; 2]>) -> Option<Self> {
        let by_column = entries.map(|[a, b]| (a.max(b), a.min(b)));
        let mut upper: Vec<_> = by_column.chain((0..size).map(|a| (a, a))).collect();
        upper.sort_unstable();
        upper.dedup();
        let start = |column| upper.partition_point(|entry| entry.0 < column);
        let starts: Vec<usize> = (0..=size).map(start).collect();
        let rows: Vec<usize> = upper.iter().map(|entry| entry.1).collect();
        let by_single_columns = CholeskySymbolicParams {
            supernodal_flop_ratio_threshold: SupernodalThreshold::FORCE_SIMPLICIAL,
            ..Default::default()
        };
        let shape = SymbolicSparseColMatRef::new_checked(size, size, &starts, None, &rows);
        let ordering = SymmetricOrdering::Amd;
        let symbolic = factorize_symbolic_cholesky(shape, Side::Upper, ordering, by_single_columns);
        Some(Self {
            symbolic: symbolic.ok()?,
            starts,
            rows,
        })
    }

    pub fn size(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn entry_count(&self) -> usize {
        self.rows.len()
    }

    pub fn factor_entry_count(&self) -> usize {
        self.symbolic.len_val()
    }

    /// Where an entry is kept, if it was declared.
    pub fn place(&self, [a, b]: [usize; 2]) -> usize {
        find(&self.starts, &self.rows, a.min(b), a.max(b))
    }

    /// `None` unless the matrix is positive definite.
    pub fn factor(&self, matrix: &[f64]) -> Option<Factor<'_>> {
        let size = self.size();
        let shape =
            SymbolicSparseColMatRef::new_checked(size, size, &self.starts, None, &self.rows);
        let scratch =
            (self.symbolic).factorize_numeric_llt_scratch::<f64>(Par::Seq, Default::default());
        let mut values = vec![0.0; self.symbolic.len_val()];
        (self.symbolic)
            .factorize_numeric_llt(
                &mut values,
                SparseColMatRef::new(shape, matrix),
                Side::Upper,
                Default::default(),
                Par::Seq,
                MemStack::new(&mut MemBuffer::new(scratch)),
                Default::default(),
            )
            .ok()?;
        let is_finite = values.iter().all(|value| value.is_finite());
        is_finite.then_some(Factor {
            sparsity: self,
            values,
        })
    }

    /// The starts of the factor's columns, and their ascending rows.
    fn factor_shape(&self) -> (&[usize], &[usize]) {
        match self.symbolic.raw() {
            SymbolicCholeskyRaw::Simplicial(shape) => (shape.col_ptr(), shape.row_idx()),
            SymbolicCholeskyRaw::Supernodal(_) => unreachable!("single columns were asked for"),
        }
    }
}

fn find(starts: &[usize], rows: &[usize], row: usize, column: usize) -> usize {
    starts[column] + rows[starts[column]..starts[column + 1]].partition_point(|&other| other < row)
}

impl Factor<'_> {
    pub fn solve(&self, right: &[f64]) -> Vec<f64> {
        let (symbolic, mut solution) = (&self.sparsity.symbolic, right.to_vec());
        let scratch = symbolic.solve_in_place_scratch::<f64>(1, Par::Seq);
        LltRef::new(symbolic, &self.values).solve_in_place_with_conj(
            Conj::No,
            ColMut::from_slice_mut(&mut solution).as_mat_mut(),
            Par::Seq,
            MemStack::new(&mut MemBuffer::new(scratch)),
        );
        solution
    }

    pub fn log_determinant(&self) -> f64 {
        let starts = &self.sparsity.factor_shape().0[..self.sparsity.size()];
        2.0 * starts.iter().map(|&at| self.values[at].ln()).sum::<f64>()
    }

    /// The entries of the inverse at the matrix's own places (Takahashi, Fagan and Chin 1973).
    pub fn selected_inverse(&self) -> Vec<f64> {
        let (sparsity, factor) = (self.sparsity, &self.values);
        let (starts, rows) = sparsity.factor_shape();
        let mut inverse = vec![0.0; factor.len()];
        for column in (0..sparsity.size()).rev() {
            let (diagonal, end) = (starts[column], starts[column + 1]);
            for first in diagonal + 1..end {
                let mut known = starts[rows[first]];
                for second in first..end {
                    if rows[known] != rows[second] {
                        known = find(starts, rows, rows[second], rows[first]);
                    }
                    inverse[first] -= inverse[known] * factor[second] / factor[diagonal];
                    if second != first {
                        inverse[second] -= inverse[known] * factor[first] / factor[diagonal];
                    }
                    known += 1;
                }
            }
            let below: f64 = (diagonal + 1..end).map(|at| inverse[at] * factor[at]).sum();
            inverse[diagonal] = (1.0 / factor[diagonal] - below) / factor[diagonal];
        }

        let order = sparsity.symbolic.perm().map(|order| order.arrays().1);
        let moved = |index: usize| order.map_or(index, |order| order[index]);
        let mut selected = Vec::with_capacity(sparsity.entry_count());
        for (column, span) in sparsity.starts.windows(2).enumerate() {
            selected.extend(sparsity.rows[span[0]..span[1]].iter().map(|&row| {
                let (a, b) = (moved(row), moved(column));
                inverse[find(starts, rows, a.max(b), a.min(b))]
            }));
        }
        selected
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::{solve_positive, symmetric_eigen};

    #[test]
    fn an_indefinite_matrix_has_no_factor() {
        let sparsity = Sparsity::new(2, [[0, 1]].into_iter()).unwrap();
        assert!(sparsity.factor(&[1.0, 2.0, 1.0]).is_none());
        assert!(sparsity.factor(&[1.0, f64::NAN, 1.0]).is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn results_are_those_of_the_dense_matrix(
            links in vec((0..12_usize, 0..12_usize, -2.0..2.0_f64), 0..30),
            right in vec(-2.0..2.0_f64, 12),
        ) {
            let size = right.len();
            let entries = || links.iter().map(|&(a, b, _)| [a, b]).chain((0..size).map(|a| [a, a]));
            let mut dense = vec![0.0; size * size];
            (0..size).for_each(|a| dense[a * size + a] = 1.0);
            for &(a, b, x) in &links {
                for (row, column, term) in [(a, a, 1.0), (a, b, x), (b, a, x), (b, b, x * x)] {
                    dense[row * size + column] += term;
                }
            }
            let sparsity = Sparsity::new(size, entries()).unwrap();
            let mut matrix = vec![0.0; sparsity.entry_count()];
            entries().for_each(|[a, b]| matrix[sparsity.place([a, b])] = dense[a * size + b]);
            let factor = sparsity.factor(&matrix).unwrap();

            for (a, b) in factor.solve(&right).iter().zip(solve_positive(&dense, &right).unwrap()) {
                prop_assert!((a - b).abs() < 1e-10);
            }
            let eigenvalues = symmetric_eigen(&dense, size).unwrap().values;
            let log_determinant: f64 = eigenvalues.iter().map(|x| x.ln()).sum();
            prop_assert!((factor.log_determinant() - log_determinant).abs() < 1e-10);
            let inverse = factor.selected_inverse();
            for [a, b] in entries() {
                let unit: Vec<f64> = (0..size).map(|row| f64::from(row == b)).collect();
                let expected = solve_positive(&dense, &unit).unwrap()[a];
                prop_assert!((inverse[sparsity.place([a, b])] - expected).abs() < 1e-10);
            }
        }
    }
}
